"""Probabilities from scores, fitted on held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem

_KNEE_OF_SCORES = 0.05
_KNEE_OF_PROBABILITIES = 1e-12
_PRIOR = np.array([0.5, 0.5, 0.0])
_PRIOR_WEIGHT = 0.5
_LEAST_SLOPE = 1e-3


@dataclass(frozen=True)
class Calibration:
    """Logits `4 a s + b asinh(s / knee) + c` of scores s that estimate 0 or 1, with a, b >= 0.

    Above the knee, the second term is a logarithm, which suits scores that are near probabilities
    already. All classes share one increasing map, so it never changes which is likeliest. Labels
    are `independent`, and their logit is the difference of the map at s and at 1 - s.
    """

    parameters: Array
    independent: bool
    knee: float = _KNEE_OF_SCORES

    @classmethod
    def of_probabilities(
        cls, independent: bool, knee: float = _KNEE_OF_PROBABILITIES
    ) -> "Calibration":
        """Return the map that leaves probabilities as they are, if they are well above the knee."""
        return cls(np.array([0.0, 1.0, 0.0]), independent, knee)

    def terms(self, scores: Array) -> Array:
        """Return what a, b and c multiply, along a new last axis."""

        def of(values: Array) -> Array:
            return np.stack([4 * values, np.arcsinh(values / self.knee), np.ones_like(values)], -1)

        return of(scores) - of(1 - scores) * [1, 1, 0] if self.independent else of(scores)

    def logits(self, scores: Array) -> Array:
        return self.terms(scores) @ self.parameters

    def probabilities(self, scores: Array) -> Array:
        return from_logits(self.logits(scores), self.independent)


def from_logits(logits: Array, independent: bool) -> Array:
    """Return the probabilities of labels, which are independent, or of classes."""
    return expit(logits) if independent else softmax(logits, axis=-1)


def calibrate(held_out: Array, problem: Problem) -> Calibration:
    """Minimise the log loss of held-out scores, whose rows are those of `problem`."""
    prior = Calibration(_PRIOR, problem.task == "labels")
    precision, lower = _PRIOR_WEIGHT * np.eye(3), [_LEAST_SLOPE, 0, None]
    best, _ = least_log_loss(prior.terms(held_out), problem, _PRIOR, precision, lower)
    return Calibration(best, prior.independent)


def least_log_loss(
    terms: Array,
    problem: Problem,
    prior: Array,
    precision: Array,
    lower: Sequence[float | None],
    offset_precision: float | None = None,
) -> tuple[Array, Array]:
    """Return the best coefficients and offsets for the logits `terms @ coefficients + offsets`.

    `terms` has the shape (n, outputs, coefficients). The coefficients have lower bounds, and a
    normal prior whose `precision` is on the scale of one row's loss. Each output has an offset with
    a prior around zero, unless `offset_precision` is None.
    """
    count, (_, outputs, size) = np.count_nonzero(problem.scoring_weights), terms.shape
    if count == 0:
        return prior, np.zeros(outputs)
    independent = problem.task == "labels"
    weights = (problem.scoring_weights * count / problem.scoring_weights.sum())[:, None]
    # As in Platt's method, softened targets keep a perfect record from meaning certainty.
    targets = (problem.targets * count + 1 / (2 if independent else outputs)) / (count + 1)
    free = 0 if offset_precision is None else outputs
    flat = terms.reshape(-1, size)

    def loss(parameters: Array) -> tuple[float, Array]:
        coefficients, offsets = parameters[:size], parameters[size:]
        logits = (flat @ coefficients).reshape(-1, outputs) + (offsets if free else 0)
        if independent:
            normaliser = np.logaddexp(0, logits)
        else:
            top = logits.max(axis=1, keepdims=True)
            normaliser = top + np.log(np.exp(logits - top).sum(axis=1, keepdims=True))
        residuals = weights * (np.exp(logits - normaliser) - targets)
        pull = np.r_[precision @ (coefficients - prior), (offset_precision or 0) * offsets]
        value = np.sum(weights * normaliser) - np.sum(weights * targets * logits)
        gradient = np.r_[residuals.ravel() @ flat, residuals.sum(axis=0)[:free]]
        return value + pull @ (parameters - start) / 2, gradient + pull

    start, bounds = np.r_[prior, np.zeros(free)], [(low, None) for low in [*lower, *[None] * free]]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12).x
    return best[:size], best[size:] if free else np.zeros(outputs)
