"""Conformal sets of classes (Sadinle, Lei and Wasserman, 2019), from held-out probabilities."""

import numpy as np

from deepkernels.estimators.record import HeldOutRecord
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.solvers.conformal import check_share, conformal_level, effective_count


def conformal_sets(
    probabilities: Array, record: HeldOutRecord, coverage: float, per_class: bool
) -> Array:
    """Keep the classes that are as likely as the true one was for `coverage` of held-out samples.

    The likeliest class is always kept. So is a class with too few samples to rule it out.
    """
    check_share("coverage", coverage)
    if record.task != "classes":
        raise InputError("Sets need one class a sample. For labels, give `predict` thresholds.")
    targets, held_out, weights = record.scored()
    doubts, rows = 1 - np.sum(targets * held_out, axis=1), record.rows[record.is_scored]

    def bound(samples: Array) -> float:
        distinct = len(np.unique(rows[samples]))
        if coverage * (distinct + 1) > distinct + 1e-9:
            return 1.0
        count = effective_count(doubts[samples], record.units[samples], distinct)
        level = conformal_level(coverage, count)
        return np.quantile(doubts[samples], level, weights=weights[samples], method="inverted_cdf")

    parts = targets.T > 0 if per_class else np.ones((1, len(targets)), bool)
    # The record holds float32, whose rounding must not break a tie.
    is_kept = 1 - probabilities <= np.array([bound(samples) for samples in parts]) + 1e-7
    is_kept[np.arange(len(is_kept)), probabilities.argmax(axis=1)] = True
    return is_kept
