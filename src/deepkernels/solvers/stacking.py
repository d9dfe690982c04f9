"""Weights for an average of models, from their held-out scores."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.optimize import nnls

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.calibration import Calibration, from_logits, least_log_loss
from deepkernels.solvers.problem import Problem

_SHRINKAGE_ROWS = 20  # The pull towards equal weights is as strong as this many rows' errors.
# In log-odds: the priors' precisions for equal weights, for a total of one, and for no offsets.
_PULL_TO_EQUAL, _PULL_TO_ONE, _PULL_TO_NO_OFFSET = 25.0, 4.0, 5.0


@dataclass(frozen=True)
class Blend:
    """A weighted sum of models' scores, or with `links`, of their logits.

    Each model's link gives its logits. Their sum, plus the `offsets`, becomes probabilities.
    """

    weights: Array
    links: tuple[Calibration, ...] = ()
    offsets: Array | None = None

    def __call__(self, scores: Array) -> Array:
        """Combine scores (models, n, outputs)."""
        if not self.links:
            return np.tensordot(self.weights, scores, 1)
        logits = _logits(scores, self.links) @ self.weights + self.offsets
        return from_logits(logits, self.links[0].independent)


def _logits(scores: Array, links: tuple[Calibration, ...]) -> Array:
    return np.stack([link.logits(part) for link, part in zip(links, scores, strict=True)], axis=-1)


def stack_logits(held_out: Array, links: tuple[Calibration, ...], problem: Problem) -> Blend:
    """Return the blend in log-odds with the least log loss, for scores (models, n, outputs)."""
    count, logits = len(links), _logits(held_out, links)
    if problem.task == "classes":
        logits -= logits.mean(axis=1, keepdims=True)
    precision = _PULL_TO_EQUAL * (np.eye(count) - 1 / count) + _PULL_TO_ONE
    equal = np.full(count, 1 / count)
    weights, offsets = least_log_loss(
        logits, problem, equal, precision, [1e-6] * count, _PULL_TO_NO_OFFSET
    )
    return Blend(weights, links, offsets)


def stack(held_out: Array, problem: Problem) -> Array:
    """Return the convex weights with the least squared error, for scores (models, n, outputs)."""
    count = len(held_out)
    errors = (held_out - problem.targets) * np.sqrt(problem.scoring_weights)[:, None]
    if problem.task == "values":
        deviations = problem.targets.std(axis=0)
        errors /= np.where(deviations > 0, deviations, np.inf)
    products = errors.reshape(count, -1) @ errors.reshape(count, -1).T
    least = max(products.diagonal().min(), 1e-10 * products.diagonal().max())
    if least == 0:
        return np.full(count, 1 / count)
    products = products / least + np.eye(count) * _SHRINKAGE_ROWS / len(problem.weights)
    # Minimising w'Pw - 2 sum(w) over w >= 0 gives the same direction as w'Pw over the simplex.
    factor = linalg.cholesky(products)
    weights = nnls(factor, linalg.solve_triangular(factor, np.ones(count), trans="T"))[0]
    return weights / weights.sum()
