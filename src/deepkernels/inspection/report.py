"""`write_report`: one page about a fitted model, for a reader who has not built it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deepkernels.estimators.evaluation import Estimate
from deepkernels.estimators.record import HeldOutRecord
from deepkernels.inspection import image_sections, page, plots, sections, table_sections
from deepkernels.inspection.models import check_inspectable, output_names, takes_tables
from deepkernels.inspection.page import Html, paragraph, tag
from deepkernels.inspection.verdict import verdict
from deepkernels.metrics import METRICS
from deepkernels.runtime.errors import InputError, counted
from deepkernels.runtime.files import PathLike, check_writable
from deepkernels.runtime.progress import showing

_MOST_OUTPUTS = 4
_FEW_SAMPLES = 100


def write_report(
    model: Any,
    X: Any,
    path: PathLike,
    *,
    title: str = "Model report",
    warnings: Sequence[object] | None = None,
) -> None:
    """Write one self-contained HTML page about a model. It needs the `[plot]` extra.

    The page has the held-out score against its baseline, the mistakes, the calibration and the
    suspicious samples. A table adds its columns' importances and effects, at the cost of about one
    more fit. Images add thumbnails and heat maps. So the page shows some of the training data.

    Args:
        model: A fitted `NTKClassifier`, `NTKRegressor`, `ImageClassifier` or `ImageRegressor`.
        X: The table or images that it was fitted on, in the same order.
        path: The file to write.
        title: The page's heading.
        warnings: Messages to put at the top, such as the warnings of `fit`.
    """
    record = check_inspectable(model, "A report")
    check_writable(path)
    plots.check_installed()
    if len(X) <= record.positions.max():
        raise InputError(f"X has {counted(len(X), 'sample')}, fewer than the model was fitted on.")
    noun, particular = ("row", table_sections) if takes_tables(model) else ("image", image_sections)
    with showing(model.progress):
        content = [
            verdict(record, noun),
            _warnings(warnings),
            _scores(model, record, noun),
            *_errors(model, record),
            *particular.sections(model, X),
        ]
    page.write_page(path, title, *content)


def _warnings(messages: Sequence[object] | None) -> Html:
    if not messages:
        return page.join() if messages is None else paragraph("Fitting raised no warnings.")
    items = (tag("li", text) for text in dict.fromkeys(map(str, messages)))
    return page.section("Warnings", tag("ul", *items, kind="warnings"))


def _scores(model: Any, record: HeldOutRecord, noun: str) -> Html:
    count = int(record.is_scored.sum())
    if record.holdout.is_ordered:
        how = "Each was predicted from earlier periods alone, as a forecast would be."
    elif record.holdout.units is not None:
        how = (
            f"They fall into {counted(int(record.units.max()) + 1, 'group')}, and each group was "
            "predicted from the others, as a new group would be."
        )
    else:
        how = (
            f"Each was predicted from the other {noun}s. If several come from one person, site or "
            "day, expect worse results on new ones."
        )
    few = f" With so few {noun}s, the scores are rough and a little high." * (count < _FEW_SAMPLES)
    estimates = {METRICS[record.task][name].label: e for name, e in record.summary().items()}
    rows = [[label, *_figures(estimate)] for label, estimate in estimates.items()]
    classes = output_names(model).tolist() if record.task == "classes" else None
    return page.section(
        "Scores: how good is it?",
        paragraph(
            f"The scores come from {counted(count, noun)}. {how}{few} The margin is two standard "
            "errors. The baseline is a model that gives the same answer every time."
        ),
        page.table(["Measure", "Model", "Margin", "Baseline"], rows),
        sections.glossary(list(estimates), record.evaluation().truth, classes),
    )


def _figures(estimate: Estimate) -> list[str]:
    form = page.format_for(max(abs(estimate.value), abs(estimate.baseline)))
    margin = 2 * estimate.standard_error
    shown = f"±{margin:{form}}" if np.isfinite(margin) else "unknown"
    return [f"{estimate.value:{form}}", shown, f"{estimate.baseline:{form}}"]


def _errors(model: Any, record: HeldOutRecord) -> list[Html]:
    evaluation, names = record.evaluation(), output_names(model).tolist()
    truth, predictions = evaluation.truth, evaluation.predictions
    if record.task == "values":
        return [
            sections.residuals(truth[:, k], predictions[:, k], f" of output {k}" * (len(names) > 1))
            for k in names[:_MOST_OUTPUTS]
        ]
    calibration = sections.calibration(truth, predictions, names)
    if record.task == "labels":
        return [calibration]
    return [sections.confusion(truth, predictions.argmax(axis=1), names), calibration]
