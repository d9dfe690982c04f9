"""`deepkernels evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.answer_flags import DecisionFlags
from deepkernels.cli.console import show_rows
from deepkernels.cli.reading import ReadingFlags


def evaluate(
    *,
    model_file: options.Model,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA", help="Labelled data, laid out as for `fit`; - for standard input."
        ),
    ],
    target: options.Target = None,
    scoring: options.Scoring = None,
    groups: Annotated[
        str | None,
        Option(
            "--groups",
            metavar="COLUMN",
            help="Rows with one value here count as one piece of evidence in the standard errors.",
        ),
    ] = None,
    decision_flags: DecisionFlags,
    backbone: options.MovedBackbone = None,
    device: options.Device = "cpu",
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Score a model on labelled data that it was not fitted on."""
    from deepkernels.cli import image_models, inputs, scores, table_models
    from deepkernels.runtime.files import about
    from deepkernels.runtime.progress import showing

    model, takes_images = inputs.load_model(model_file, quiet, device, backbone)
    decision_flags.check(model)
    reading = reading_flags.options()
    with about(data), showing(not quiet):
        if takes_images:
            outcome = image_models.evaluate(model, data, reading, target, groups)
        else:
            outcome = table_models.evaluate(model, data, reading, target, groups)
    lines = [
        ("images" if takes_images else "rows", str(len(outcome.truth))),
        *scores.evaluation_lines(model, outcome, scoring, decision_flags),
    ]
    width = max(len(name) for name, _ in lines)
    show_rows([[f"{name:<{width}}  {value}"] for name, value in lines])
