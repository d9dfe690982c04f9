"""`deepkernels compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from deepkernels.cli import options
from deepkernels.cli.flag_groups import given
from deepkernels.cli.reading import ReadingFlags
from deepkernels.runtime.errors import InputError, warn


def compare(
    *,
    data: Annotated[Path, Argument(metavar="DATA", help="A table.")],
    target: options.Target = None,
    report: options.Report = None,
    folds: Annotated[int, Option("--folds", metavar="N", help="The number of folds.")] = 5,
    groups: options.Groups = None,
    order_by: options.OrderBy = None,
    scoring: options.Scoring = None,
    search: options.Search = None,
    time_limit: options.TimeLimit = None,
    task: options.Task = None,
    role: options.Role = None,
    drop: options.Drop = None,
    missing: options.Missing = None,
    keep_case: options.KeepCase = False,
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Cross-validate the NTK against the usual models on a table."""
    from deepkernels.cli import inputs, reporting
    from deepkernels.cli.training import training_table
    from deepkernels.comparison import validation
    from deepkernels.runtime.files import about
    from deepkernels.runtime.progress import note, showing
    from deepkernels.table_io.cells import category_key
    from deepkernels.tables.files import find_column

    reporting.check_report(report, data)
    reading = reading_flags.options()
    with about(data), showing(not quiet):
        if (table := inputs.read_data(data, reading, target)) is None:
            raise InputError("It is a folder, and compare takes a table.")
        left_out = [*(drop or []), *([groups] if groups else [])]
        training = training_table(
            table, target, task, left_out, missing, keep_case, order_by=order_by, role_flags=role
        )
        if training.weights is not None:
            warn("The file gives its rows weights, which compare does not use.")
        times = training.order_by
        rows = training.y.index if times is None else times.sort_values(kind="stable").index
        # Rows without a group count as one more group.
        units = table.cells.loc[rows, find_column(table, groups)] if groups else None
        note(f"Task: {training.task} of {training.source.target!r} (--task overrides this).")
        result = validation.compare(
            training.X.loc[rows],
            training.y.loc[rows],
            task=training.task,
            folds=folds,
            groups=None if units is None else units.map(category_key),
            ordered=times is not None,
            roles=training.roles,
            missing_values=missing,
            **given(scoring=scoring, search=search, time_limit=time_limit),
        )
    echo(result)
    if report is not None:
        result.write_report(report, f"{training.source.target} in {data.name}")
