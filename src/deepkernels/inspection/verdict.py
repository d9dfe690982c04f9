"""The first lines of a report: whether the model is of use."""

import numpy as np

from deepkernels.estimators.record import HeldOutRecord
from deepkernels.inspection.page import Html, number, tag
from deepkernels.metrics import METRICS

_LEAST_UNITS_TO_BE_SURE = 5


def verdict(record: HeldOutRecord, noun: str) -> Html:
    if not np.ptp(record.scored()[0], axis=0).any():
        judgement = "The model cannot be judged."
        evidence = f"The outcome is the same in all held-out {noun}s."
    else:
        describe = _of_values if record.task == "values" else _of_classes
        found, against, is_clear = describe(record)
        judgement = _judgement(record, is_clear)
        points = 200 * record.standard_error
        margin = f", give or take {number(points, 1)} points" * (points >= 0.05)
        evidence = f"On {noun}s that it had not learned from, it {found}{margin}. {against}"
    return tag("p", tag("strong", judgement), " ", evidence, kind="verdict")


def _percent(share: float) -> str:
    """Round a share, but never up to perfection."""
    return f"{min(share, 0.999):.1%}" if 0.99 < share < 1 else f"{max(share, 0):.0%}"


def _of_classes(record: HeldOutRecord) -> tuple[str, str, bool]:
    """Return what the model does, what guessing does, and whether the difference is clear."""
    return (
        f"answers correctly {_percent(record.score)} of the time",
        f"Always giving the commonest answer is right {_percent(record.baseline)} of the time.",
        record.score - 2 * record.standard_error > record.baseline,
    )


def _of_values(record: HeldOutRecord) -> tuple[str, str, bool]:
    found = f"explains {_percent(record.score)} of the variation in the outcome"
    is_clear = record.score > 2 * record.standard_error
    if record.targets.shape[1] > 1:
        return found, "Always guessing the average explains none.", is_clear
    error = record.evaluation().estimate(METRICS["values"]["neg_mean_absolute_error"])
    against = (
        f"It is off by {number(error.value)} on average, where always guessing the average is off "
        f"by {number(error.baseline)}."
    )
    # One wild value can blur R^2, but not the absolute error. The baseline's is uncertain too.
    is_nearer = error.value + 4 * error.standard_error < error.baseline
    return found, against, is_clear or (is_nearer and record.beats_baseline)


def _judgement(record: HeldOutRecord, is_clear: bool) -> str:
    if is_clear and record.units.max() + 1 >= _LEAST_UNITS_TO_BE_SURE:
        return "The model is clearly better than guessing."
    if is_clear or (record.beats_baseline and record.task == "values"):
        return "The model seems better than guessing, but that may still be chance."
    if record.beats_baseline:
        return (
            "The model's answers are not clearly better than guessing, but its probabilities seem "
            "to tell likely cases from unlikely ones."
        )
    return "The model is no better than guessing. Do not rely on it."
