"""`deepkernels predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.reading import ReadingFlags
from deepkernels.runtime.errors import InputError


def predict(
    *,
    model_file: options.Model,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A table; or an image, a folder of images, or a table of image paths.",
        ),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The CSV file to write; standard output by default.",
        ),
    ] = None,
    identifiers: Annotated[
        list[str] | None,
        Option("--id", metavar="COLUMN", help="Tables: a column to copy beside the predictions."),
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability.")
    ] = False,
    coverage: Annotated[
        float | None,
        Option(
            "--coverage",
            metavar="SHARE",
            help="Regression: add an interval that covers this share, such as 0.9.",
        ),
    ] = None,
    backbone: options.MovedBackbone = None,
    device: options.Device = "cpu",
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Write a model's predictions as CSV, in the order of the input."""
    from deepkernels.cli import image_models, inputs, table_models
    from deepkernels.runtime.files import about, check_writable
    from deepkernels.runtime.progress import showing
    from deepkernels.table_io.output import write_csv

    if output is not None:
        check_writable(output, data, model_file)
        if output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
            raise InputError(f"Predictions are written as CSV; name the file {output.stem}.csv.")
    model, takes_images = inputs.load_model(model_file, quiet, device, backbone)
    if hasattr(model, "classes_") and coverage is not None:
        raise InputError("--coverage is for regression; this model has --probabilities.")
    if probabilities and not hasattr(model, "classes_"):
        raise InputError("--probabilities is for classification; this model has --coverage.")
    if takes_images and identifiers:
        raise InputError("--id is for tables; an image's row already holds its path.")
    reading = reading_flags.options()
    with about(data), showing(not quiet):
        if takes_images:
            result = image_models.predict(model, data, reading, probabilities)
        else:
            result = table_models.predict(
                model, data, reading, identifiers or [], probabilities, coverage
            )
    write_csv(result, output)
