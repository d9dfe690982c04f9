"""`deepkernels evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from deepkernels.cli import options
from deepkernels.cli.console import show
from deepkernels.cli.reading import ReadingFlags


def evaluate(
    *,
    model_file: options.Model,
    data: Annotated[Path, Argument(metavar="DATA", help="Labelled data, laid out as for `fit`.")],
    target: options.Target = None,
    backbone: options.MovedBackbone = None,
    device: options.Device = "cpu",
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Score a model on labelled data that it was not fitted on."""
    from deepkernels.cli import image_models, inputs, table_models
    from deepkernels.runtime.files import about
    from deepkernels.runtime.progress import showing

    model, takes_images = inputs.load_model(model_file, quiet, device, backbone)
    reading = reading_flags.options()
    with about(data), showing(not quiet):
        count, scores = (image_models if takes_images else table_models).evaluate(
            model, data, reading, target
        )
    shown = {
        name: f"{value:.4f}" if 1e-3 < abs(value) < 1e9 else f"{value:.4g}"
        for name, value in scores.items()
    }
    show({"images" if takes_images else "rows": str(count)} | shown)
