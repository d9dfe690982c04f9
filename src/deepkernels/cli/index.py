"""`deepkernels index`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.console import show
from deepkernels.runtime.errors import InputError, counted


def index(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Images, at any depth.")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="INDEX", help="The file to write or bring up to date."),
    ],
    refit: Annotated[
        bool, Option("--refit", help="Learn the filters and the vocabulary again.")
    ] = False,
    descriptor: Annotated[
        str | None,
        Option(
            "--descriptor", metavar="KIND", help="colour (the default), raw, white, grad or mix."
        ),
    ] = None,
    regions: Annotated[
        str | None,
        Option("--regions", metavar="KIND", help="both (the default), dense or hessian-affine."),
    ] = None,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Index a folder for `search`. Run it again to add new files and drop deleted ones."""
    import deepkernels as dk
    from deepkernels.cli.inputs import load_as
    from deepkernels.image_io.folders import image_files
    from deepkernels.runtime.files import check_writable

    paths = image_files(folder.resolve() if folder.is_dir() else folder)
    check_writable(output, folder, *paths)
    model = load_as(output, dk.ImageIndex, "index") if output.exists() else dk.ImageIndex()
    before = set(zip(model.paths_, model.stamps_, strict=True)) if output.exists() else set()
    given = {"descriptor": descriptor, "regions": regions}
    changes = {name: v for name, v in given.items() if v not in (None, getattr(model, name))}
    if before and changes and not refit:
        name = next(iter(changes))
        raise InputError(f"{output} was made with --{name} {getattr(model, name)}. Add --refit.")
    model.set_params(**changes, device=device, progress=not quiet)
    (model.update if before and not refit else model.fit)(paths)
    dk.save(model.set_params(device="cpu", progress=False), output)
    added = len(set(zip(model.paths_, model.stamps_, strict=True)) - before)
    dropped = len({path for path, _ in before} - set(model.paths_))
    news = f" ({added:,} new or changed, {dropped:,} dropped)" if before else ""
    show({"Indexed": counted(len(model.paths_), "image") + news, "Saved": str(output)})
