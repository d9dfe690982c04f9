"""The metrics that users can ask the table estimators to tune for.

Each takes probabilities or values, and is higher for better ones. The targets of merged rows are
shares of classes, which `deepkernels.metrics` does not take.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.calibration import Calibration
from deepkernels.solvers.losses import hits
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.stacking import Blend, stack, stack_logits

Metric = Callable[[Array, Problem], float]


def _accuracy(probabilities: Array, problem: Problem) -> float:
    return float(problem.scoring_weights @ hits(probabilities, problem))


def _of_rankings(score: Callable[..., float], probabilities: Array, problem: Problem) -> float:
    """Add up a score of each class against the rest, or take that of the rarer of two."""
    totals = problem.weights @ problem.targets
    is_positive, total = np.repeat([True, False], len(probabilities)), 0.0
    for column in [totals.argmin()] if len(totals) == 2 else range(len(totals)):
        shares = problem.targets[:, column]
        weights = np.array([shares, 1 - shares]).clip(0) * problem.scoring_weights
        if weights.any(axis=1).all():
            ranking = np.tile(probabilities[:, column], 2)
            total += score(is_positive, ranking, sample_weight=weights.ravel())
    return total


def _absolute_error(values: Array, problem: Problem) -> float:
    return -float(problem.scoring_weights @ np.abs(values - problem.targets).sum(axis=1))


# None marks what stacking minimises anyway. Balanced accuracy and recall are accuracy under
# balanced class weights, which the classifier applies.
FOR_CLASSES: dict[str, Metric | None] = {
    "accuracy": _accuracy,
    "balanced_accuracy": _accuracy,
    "recall": _accuracy,
    "neg_log_loss": None,
    "roc_auc": partial(_of_rankings, roc_auc_score),
    "average_precision": partial(_of_rankings, average_precision_score),
}
FOR_VALUES: dict[str, Metric | None] = {
    "r2": None,
    "neg_root_mean_squared_error": None,
    "neg_mean_absolute_error": _absolute_error,
}


def weigh(
    scoring: str | None, held_out: Array, links: tuple[Calibration, ...], problem: Problem
) -> Blend:
    """Stack the members, and then move the weights towards one of them while that helps the metric.

    Classes and labels are stacked in log-odds, which each member's link gives. Values have none.
    """
    blend = stack_logits(held_out, links, problem) if links else Blend(stack(held_out, problem))
    metric = {**FOR_CLASSES, **FOR_VALUES}.get(scoring or "")
    if metric is None:
        return blend
    for step in (1 / 2, 1 / 4):
        moves = (1 - step) * blend.weights + step * blend.weights.sum() * np.eye(len(held_out))
        blends = [blend, *(replace(blend, weights=weights) for weights in moves)]
        blend = max(blends, key=lambda option: metric(option(held_out), problem))
    return blend
