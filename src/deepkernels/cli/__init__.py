"""The command line. Commands import the library only when they run, so that `--help` is instant."""

import os
import sys
import warnings

import typer

from deepkernels.cli import (
    audit,
    compare,
    demo,
    duplicates,
    evaluate,
    explain,
    fit,
    index,
    kernel,
    predict,
    search,
    train_upscaler,
    upscale,
)
from deepkernels.cli.console import say
from deepkernels.cli.flag_groups import with_flag_groups
from deepkernels.runtime.errors import DataWarning, InputError, MissingExtraError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    fit.fit,
    predict.predict,
    evaluate.evaluate,
    explain.explain,
    audit.audit,
    compare.compare,
    kernel.kernel,
    index.index,
    search.search,
    duplicates.duplicates,
    upscale.upscale,
    train_upscaler.train_upscaler,
):
    app.command()(with_flag_groups(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        import deepkernels

        typer.echo(deepkernels.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, help="Show the version."
    ),
) -> None:
    """Deep kernel machines for small tables and small sets of images."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends in one message and exit status 2."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", DataWarning)
        warnings.filterwarnings("ignore", module="PIL")  # Its faults come back as our errors.
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            app(arguments, prog_name="deepkernels")
        except (InputError, MissingExtraError) as error:
            _fail(str(error), 2)
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), 2)
        except MemoryError:
            _fail("The memory ran out. Use less data, or lower DEEPKERNELS_MEMORY.", 2)
        except Exception as error:
            if os.environ.get("DEEPKERNELS_DEBUG"):
                raise
            _fail(f"{error!r}. This is a bug; DEEPKERNELS_DEBUG=1 shows where it is.", 1)


def _fail(message: str, status: int) -> None:
    say(f"Error: {message}")
    sys.exit(status)
