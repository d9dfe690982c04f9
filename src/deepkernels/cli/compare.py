"""`deepkernels compare`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from deepkernels.cli import options
from deepkernels.cli.reading import ReadingFlags
from deepkernels.runtime.errors import InputError


def compare(
    *,
    data: Annotated[Path, Argument(metavar="DATA", help="A table.")],
    target: options.Target = None,
    report: Annotated[
        Path | None, Option("--report", metavar="FILE.html", help="Also write a page with plots.")
    ] = None,
    folds: Annotated[int, Option("--folds", metavar="N", help="The number of folds.")] = 5,
    groups: Annotated[
        str | None,
        Option("--groups", metavar="COLUMN", help="Keep rows with the same value in one fold."),
    ] = None,
    order_by: Annotated[
        str | None,
        Option(
            "--order-by",
            metavar="COLUMN",
            help="Train on earlier rows and test on later ones, by this date or number.",
        ),
    ] = None,
    task: options.Task = None,
    drop: options.Drop = None,
    missing: options.Missing = None,
    keep_case: options.KeepCase = False,
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Cross-validate the NTK against the usual models on a table."""
    from deepkernels.cli import inputs
    from deepkernels.comparison import validation
    from deepkernels.runtime.files import about, check_writable
    from deepkernels.runtime.progress import note, showing
    from deepkernels.table_io.cells import category_key
    from deepkernels.tables.files import find_column

    if report is not None:  # Find out now, not after the work, whether it can be written.
        check_writable(report, data)
        import_module("deepkernels.comparison.report")
    reading = reading_flags.options()
    with about(data), showing(not quiet):
        if (table := inputs.read_data(data, reading, target)) is None:
            raise InputError("It is a folder, and compare takes a table.")
        left_out = [*(drop or []), *([groups] if groups else [])]
        training = inputs.training_table(table, target, task, left_out, missing, keep_case)
        rows = training.y.index
        if order_by is not None:
            name = find_column(table, order_by)
            times = table.typed({}, [name])[name].loc[rows]
            if times.dtype == object or times.isna().any():
                raise InputError(f"--order-by needs a date or a number in every row of {name!r}.")
            rows = times.sort_values(kind="stable").index
        note(f"Task: {training.task} of {training.source.target!r} (--task overrides this).")
        result = validation.compare(
            training.X.loc[rows],
            training.y.loc[rows],
            task=training.task,
            folds=folds,
            groups=table.cells[find_column(table, groups)].loc[rows].map(category_key)
            if groups
            else None,
            ordered=order_by is not None,
            missing_values=missing,
        )
    echo(result)
    if report is not None:
        result.write_report(report, f"{training.source.target} in {data.name}")
