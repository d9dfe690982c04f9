"""`deepkernels explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.reading import ReadingFlags
from deepkernels.runtime.errors import InputError


def explain(
    *,
    model_file: options.Model,
    data: Annotated[
        Path, Argument(metavar="DATA", help="The rows or images to explain, as for predict.")
    ],
    output: options.CsvOutput = None,
    identifiers: options.Identifiers = None,
    explained_class: Annotated[
        str | None,
        Option(
            "--class",
            metavar="LABEL",
            help="Explain this class's probability, and not the predicted class's.",
        ),
    ] = None,
    neighbours: Annotated[
        int,
        Option("--neighbours", metavar="N", min=0, help="How many training samples to name."),
    ] = 3,
    heat_maps: Annotated[
        Path | None,
        Option("--heat-maps", metavar="FOLDER", help="Images: also write each one's heat map."),
    ] = None,
    backbone: options.MovedBackbone = None,
    device: options.Device = "cpu",
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Write the reasons for predictions as CSV: contributions, and the training samples behind."""
    from deepkernels.cli import explanations, inputs
    from deepkernels.runtime.files import about
    from deepkernels.runtime.progress import showing
    from deepkernels.table_io.output import write_csv

    inputs.check_csv_output(output, data, model_file)
    model, takes_images = inputs.load_model(model_file, quiet, device, backbone)
    if takes_images and identifiers:
        raise InputError("--id is for tables; an image's row already holds its path.")
    if heat_maps is not None and not takes_images:
        raise InputError("--heat-maps is for images; this model was fitted on a table.")
    with about(model_file):
        arguments = {"of": explanations.class_for(model, explained_class), "neighbours": neighbours}
    reading = reading_flags.options()
    with about(data), showing(not quiet):
        if takes_images:
            result = explanations.of_images(model, data, reading, heat_maps, arguments)
        else:
            result = explanations.of_table(model, data, reading, identifiers or [], arguments)
    write_csv(result, output)
