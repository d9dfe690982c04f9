"""`deepkernels predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.answer_flags import AnswerFlags
from deepkernels.cli.reading import ReadingFlags
from deepkernels.runtime.errors import InputError


def predict(
    *,
    model_file: options.Model,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A table (- for standard input); or an image, a folder of images, "
            "or a table of image paths.",
        ),
    ],
    output: options.CsvOutput = None,
    identifiers: options.Identifiers = None,
    answer_flags: AnswerFlags,
    novelty: Annotated[
        bool,
        Option(
            "--novelty",
            help="Tables: add the share of training rows that are less unusual than each row.",
        ),
    ] = False,
    backbone: options.MovedBackbone = None,
    device: options.Device = "cpu",
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Write a model's predictions as CSV, in the order of the input."""
    from deepkernels.cli import image_models, inputs, table_models
    from deepkernels.runtime.files import about
    from deepkernels.runtime.progress import showing
    from deepkernels.table_io.output import write_csv

    inputs.check_csv_output(output, data, model_file)
    model, takes_images = inputs.load_model(model_file, quiet, device, backbone)
    answer_flags.check(model)
    if takes_images and identifiers:
        raise InputError("--id is for tables; an image's row already holds its path.")
    if takes_images and novelty:
        raise InputError("--novelty is for tables.")
    if novelty:
        model.held_out_record("--novelty")
    reading = reading_flags.options()
    with about(data), showing(not quiet):
        if takes_images:
            result = image_models.predict(model, data, reading, answer_flags)
        else:
            result = table_models.predict(
                model, data, reading, identifiers or [], answer_flags, novelty
            )
    write_csv(result, output)
