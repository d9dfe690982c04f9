"""Scores as `fit` and `evaluate` print them, each with its baseline and its standard error."""

from typing import Any

import numpy as np

from deepkernels.cli.answer_flags import DecisionFlags
from deepkernels.cli.answers import decided, label_names
from deepkernels.cli.outcomes import Outcome, task_of
from deepkernels.estimators.evaluation import Estimate, Evaluation
from deepkernels.metrics import METRICS, classes_of_interest
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import check_choice, counted, warn

_MOST_CLASSES_IN_A_MATRIX = 10
_MOST_MISTAKES = 10


def held_out_lines(model: Any, scoring: str | None = None) -> dict[str, str]:
    """Return the lines of `fit` on held-out scores, the one that `scoring` names first."""
    record = model.held_out_
    if record.task == "classes" and record.targets.sum(axis=0).max() < 2:
        return {"Held out": "unknown: with one sample of each class, none can be held out"}
    evaluation, estimates = record.evaluation(), record.summary()
    texts = [
        f"{_label(model, evaluation, name)} {_with_context(estimates[name])}"
        for name in sorted(estimates, key=lambda name: name != scoring)
    ]
    lines = {"Held out": "\n".join(texts), "Scored on": _how_held_out(record)}
    if record.task == "classes":
        lines["Confusion"] = _confusion_text(evaluation.confusion(), label_names(model))
    return lines


def _with_context(estimate: Estimate) -> str:
    largest = max(abs(estimate.value), abs(estimate.baseline))
    digits = ".3g"
    if 0.01 <= largest < 1e9 or largest == 0:
        digits = f",.{3 - sum(largest >= power for power in (10, 100, 1000))}f"
    error = estimate.standard_error
    known = "" if np.isnan(error) else f"standard error {error:{digits}}, "
    return f"{estimate.value:{digits}} ({known}baseline {estimate.baseline:{digits}})"


def _label(model: Any, evaluation: Evaluation, name: str) -> str:
    label = METRICS[evaluation.task][name].label
    if evaluation.task != "classes" or name not in ("recall", "average_precision"):
        return label
    classes = classes_of_interest(evaluation.truth, len(model.classes_))
    return f"{label} of {label_names(model)[classes[0]]}" if len(classes) == 1 else f"mean {label}"


def _how_held_out(record: Any) -> str:
    samples, units = counted(record.is_scored.sum(), "sample"), record.units.max() + 1
    if record.holdout.is_ordered:
        return f"{samples} in {counted(units, 'period')}, each predicted from earlier ones"
    if record.holdout.units is not None:
        return f"{samples} in {counted(units, 'group')}, each held out whole"
    return f"{samples}, each predicted from the others"


def _confusion_text(counts: Array, names: list[str]) -> str:
    if len(names) > _MOST_CLASSES_IN_A_MATRIX:
        return "\n".join(f"{cell}: {count:,}" for cell, count in _cells(counts, names))
    recalls = [f"{row[k] / row.sum():.3f}" if row.any() else "" for k, row in enumerate(counts)]
    rows = [["true \\ predicted", *names, "recall"]]
    rows += [[n, *map(str, row), r] for n, row, r in zip(names, counts, recalls, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def _cells(counts: Array, names: list[str]) -> list[tuple[str, int]]:
    """Return the confusion matrix's cells: for many classes, only the commonest mistakes."""
    cells = [cell for cell in np.ndindex(counts.shape) if counts[cell] or len(names) == 2]
    if len(names) > _MOST_CLASSES_IN_A_MATRIX:
        mistakes = (cell for cell in cells if cell[0] != cell[1])
        cells = sorted(mistakes, key=lambda cell: -counts[cell])[:_MOST_MISTAKES]
    return [(f"{names[a]} predicted as {names[b]}", int(counts[a, b])) for a, b in cells]


def evaluation_lines(
    model: Any, outcome: Outcome, scoring: str | None, flags: DecisionFlags
) -> list[tuple[str, str]]:
    """Return the lines of `evaluate`. Each is a name and one number, for scripts to read."""
    evaluation, lines = _evaluation(model, outcome, flags), []
    metrics = METRICS[evaluation.task]
    check_choice("--scoring", scoring, (None, *metrics))
    for name in [scoring] if scoring else metrics:
        found, label = evaluation.estimate(metrics[name]), _label(model, evaluation, name)
        if not np.isnan(found.value):
            context = {"  standard error": found.standard_error, "  baseline": found.baseline}
            lines += [(label, found.value), *context.items()]
        elif scoring:
            warn(f"The {label} is not defined, since the target does not vary in this data.")
    if scoring is None and evaluation.task == "labels":
        precision = metrics["average_precision"]
        lines += [
            (f"average precision of {name}", precision(truth[:, None], found[:, None]))
            for name, truth, found in zip(
                label_names(model), outcome.truth.T, outcome.predictions.T, strict=True
            )
        ]
    lines += [] if scoring else outcome.extras.items()
    shown = [
        (name, f"{value:.4f}" if 1e-3 < abs(value) < 1e9 else f"{value:.4g}")
        for name, value in lines
        if not np.isnan(value)
    ]
    if scoring is None and evaluation.task == "classes":
        shown += [(cell, str(n)) for cell, n in _cells(evaluation.confusion(), label_names(model))]
    return shown


def _evaluation(model: Any, outcome: Outcome, flags: DecisionFlags) -> Evaluation:
    task, truth, choices = task_of(model), outcome.truth, None
    if flags.threshold or flags.cost:
        choices = decided(model, outcome.predictions, flags)
        choices = choices if task == "labels" else choices[:, None] == model.classes_
    if hasattr(model, "held_out_"):
        constant = np.average(model.held_out_.targets, axis=0, weights=model.held_out_.weights)
    else:  # An older model does not know its training targets.
        targets = truth[:, None] == np.arange(len(model.classes_)) if task == "classes" else truth
        constant = targets.mean(axis=0)
    return Evaluation(task, truth, outcome.predictions, constant, None, outcome.units, choices)
