"""The metrics that users can ask the table estimators to tune for."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import roc_auc_score

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.calibration import calibrate
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.stacking import stack


def _accuracy(scores: Array, problem: Problem) -> float:
    return float(problem.judged @ problem.hits(scores))


def _log_likelihood(scores: Array, problem: Problem) -> float:
    probabilities = calibrate(scores, problem).probabilities(scores)
    return float(problem.judged @ np.sum(problem.targets * np.log(probabilities + 1e-300), axis=1))


def _area_under_roc(scores: Array, problem: Problem) -> float:
    is_positive = np.repeat([True, False], len(scores))
    return sum(
        roc_auc_score(is_positive, np.tile(column, 2), sample_weight=weights.ravel())
        for column, shares in zip(scores.T, problem.targets.T, strict=True)
        if (weights := np.array([shares, 1 - shares]).clip(0) * problem.judged).any(axis=1).all()
    )


def _absolute_error(scores: Array, problem: Problem) -> float:
    return -float(problem.judged @ np.abs(scores - problem.targets).sum(axis=1))


# Balanced accuracy is accuracy under balanced class weights, which the classifier then applies.
FOR_CLASSES = {
    "accuracy": _accuracy,
    "balanced_accuracy": _accuracy,
    "neg_log_loss": _log_likelihood,
    "roc_auc": _area_under_roc,
}
FOR_VALUES: dict[str, Callable[[Array, Problem], float] | None] = {
    "r2": None,
    "neg_mean_absolute_error": _absolute_error,
}


def weigh(scoring: str | None, held_out: Array, problem: Problem) -> Array:
    """Return the members' weights: least squares, then moved towards a member while that helps."""
    weights = stack(held_out, problem)
    metric = {**FOR_CLASSES, **FOR_VALUES}.get(scoring or "")
    if metric is None:
        return weights
    for step in (1 / 2, 1 / 4):
        candidates = [weights, *((1 - step) * weights + step * np.eye(len(weights)))]
        values = [metric(np.tensordot(mix, held_out, 1), problem) for mix in candidates]
        weights = candidates[int(np.argmax(values))]
    return weights
