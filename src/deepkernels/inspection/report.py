"""`write_report`: one page about a fitted model, for a reader who has not built it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deepkernels.estimators.evaluation import Estimate
from deepkernels.estimators.record import HeldOutRecord
from deepkernels.inspection import image_sections, page, plots, sections, table_sections
from deepkernels.inspection.models import check_inspectable, output_names, takes_tables
from deepkernels.inspection.page import Html, number, paragraph, tag
from deepkernels.metrics import METRICS
from deepkernels.runtime.errors import InputError, counted
from deepkernels.runtime.files import PathLike, check_writable
from deepkernels.runtime.progress import showing

_MOST_OUTPUTS = 4
_FEW_SAMPLES = 100
_LEAST_UNITS_TO_BE_SURE = 8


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
            _verdict(record, noun),
            _warnings(warnings),
            _scores(model, record, noun),
            *_errors(model, record),
            *particular.sections(model, X),
        ]
    page.write_page(path, title, *content)


def _verdict(record: HeldOutRecord, noun: str) -> Html:
    """Say in a few sentences whether the model is of use."""
    score, margin, baseline = record.score, 2 * record.standard_error, record.baseline
    is_clear = score - margin > baseline and record.units.max() + 1 >= _LEAST_UNITS_TO_BE_SURE
    if record.task == "values":
        found = f"explains {max(score, 0):.0%} of the variation in the outcome"
        against = "Always guessing the average would explain none."
        if record.targets.shape[1] == 1:
            error = record.evaluation().estimate(METRICS["values"]["neg_mean_absolute_error"])
            # One wild value can blur R^2, but not the absolute error.
            is_clear |= (
                record.beats_baseline and error.value + 4 * error.standard_error < error.baseline
            )
            against = (
                f"It is off by {number(error.value)} on average, where always guessing the average "
                f"is off by {number(error.baseline)}."
            )
    else:
        found = f"answers correctly {score:.0%} of the time"
        against = f"Always giving the commonest answer would be right {baseline:.0%} of the time."
    if is_clear:
        judgement = "The model is clearly better than guessing."
    elif not record.beats_baseline:
        judgement = "The model is no better than guessing. Do not rely on it."
    elif record.task == "values" or score - margin > baseline:
        judgement = "The model seems better than guessing, but that may still be chance."
    else:
        judgement = (
            "The model's answers are not clearly better than guessing, but its probabilities seem "
            "to tell likely cases from unlikely ones."
        )
    points = f", give or take {100 * margin:.{int(margin < 0.01)}f} points" * (margin > 0)
    return tag(
        "p",
        tag("strong", judgement),
        f" On {noun}s that it had not learned from, it {found}{points}. {against}",
        kind="verdict",
    )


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
