"""`deepkernels fit`."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.console import show
from deepkernels.cli.flag_groups import given
from deepkernels.cli.image_flags import ImageFitFlags
from deepkernels.cli.reading import ReadingFlags
from deepkernels.runtime.errors import InputError


def fit(
    *,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A table (- for standard input), a folder with a subfolder for each class, "
            "or a table of image paths and labels.",
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    target: options.Target = None,
    task: options.Task = None,
    drop: options.Drop = None,
    role: options.Role = None,
    missing: options.Missing = None,
    keep_case: options.KeepCase = False,
    balanced: Annotated[
        bool, Option("--balanced", help="Give every class the same total weight.")
    ] = False,
    groups: options.Groups = None,
    order_by: options.OrderBy = None,
    scoring: options.Scoring = None,
    search: options.Search = None,
    time_limit: options.TimeLimit = None,
    trees: Annotated[
        bool | None,
        Option(
            "--trees/--no-trees",
            show_default=False,
            help="Tables: whether trees may join the kernels, as they do by default.",
        ),
    ] = None,
    report: options.Report = None,
    image_flags: ImageFitFlags,
    device: options.Device = "cpu",
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Train a model on a table or on images, and save it."""
    start = time.perf_counter()
    from deepkernels.cli import image_inputs, image_models, inputs, reporting, table_models
    from deepkernels.cli.training import training_table
    from deepkernels.image_io.folders import lists_images
    from deepkernels.runtime.files import about, check_writable
    from deepkernels.runtime.progress import format_duration, showing
    from deepkernels.storage.models import save

    check_writable(output, data)
    reporting.check_report(report, data, output)
    reading = reading_flags.options()
    for_images = given(**vars(image_flags))
    for_tables = given(scoring=scoring, search=search, time_limit=time_limit, trees=trees)
    shared = given(class_weight="balanced" if balanced else None)
    with about(data), showing(not quiet), reporting.recording_warnings() as warned:
        table = inputs.read_data(data, reading, target)
        column = for_images.pop("images", None)
        if table is not None and not (column or lists_images(table.cells, bool(for_images))):
            _refuse(for_images, "a table")
            training = training_table(
                table,
                target,
                task,
                drop,
                missing,
                keep_case,
                groups=groups,
                order_by=order_by,
                role_flags=role,
            )
            samples: Any = training.X
            model, lines = table_models.fit(
                training, shared | for_tables | given(missing_values=missing)
            )
        else:
            _refuse(for_tables | given(drop=drop, role=role, order_by=order_by), "images")
            columns = image_inputs.Columns(column, target, groups)
            examples = image_inputs.read_examples(data, table, columns, task, missing=missing)
            samples = examples.paths
            check_writable(output, *samples)
            model, lines = image_models.fit(examples, shared | for_images | {"device": device})
    save(model, output)
    show(lines | {"Saved": str(output), "Time": format_duration(time.perf_counter() - start)})
    if report is not None:
        reporting.write(model, samples, report, data, warned, quiet)


def _refuse(arguments: dict[str, Any], kind: str) -> None:
    if arguments:
        raise InputError(f"--{next(iter(arguments)).replace('_', '-')} does not apply to {kind}.")
