"""Probabilities from scores, fitted on held-out scores."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem

_KNEE = 0.05  # Above it, a score's second term is its logarithm.
_PRIOR = np.array([0.5, 0.5, 0.0])
_PRIOR_WEIGHT = 0.5
_LEAST_SLOPE = 1e-3


def _terms(scores: Array, independent: bool) -> Array:
    def of(values: Array) -> Array:
        return np.stack([4 * values, np.arcsinh(values / _KNEE), np.ones_like(values)], axis=-1)

    return of(scores) - of(1 - scores) * [1, 1, 0] if independent else of(scores)


@dataclass(frozen=True)
class Calibration:
    """Logits `a s + b asinh(s / knee) + c` of scores s that estimate 0 or 1, with a, b >= 0.

    Ridge scores are near probabilities already, hence the logarithmic term. All classes share one
    increasing map, so it never changes which is likeliest. Labels are `independent`.
    """

    parameters: Array
    independent: bool

    def logits(self, scores: Array) -> Array:
        return _terms(scores, self.independent) @ self.parameters

    def probabilities(self, scores: Array) -> Array:
        logits = self.logits(scores)
        return expit(logits) if self.independent else softmax(logits, axis=1)


def calibrate(held_out: Array, problem: Problem) -> Calibration:
    """Minimise the log loss of held-out scores, whose rows are those of `problem`."""
    independent = problem.task == "labels"
    count = np.count_nonzero(problem.judged)
    if count == 0:
        return Calibration(_PRIOR, independent)
    weights = (problem.judged * count / problem.judged.sum())[:, None]
    # As in Platt's method, softened targets keep a perfect record from meaning certainty.
    outcomes = 2 if independent else held_out.shape[1]
    targets = (problem.targets * count + 1 / outcomes) / (count + 1)
    terms = _terms(held_out, independent)

    def loss(parameters: Array) -> tuple[float, Array]:
        logits = terms @ parameters
        if independent:
            normaliser = np.logaddexp(0, logits)
        else:
            top = logits.max(axis=1, keepdims=True)
            normaliser = top + np.log(np.exp(logits - top).sum(axis=1, keepdims=True))
        offset = parameters - _PRIOR
        value = np.sum(weights * normaliser) - np.sum(weights * targets * logits)
        gradient = np.tensordot(weights * (np.exp(logits - normaliser) - targets), terms, 2)
        return value + _PRIOR_WEIGHT * offset @ offset / 2, gradient + _PRIOR_WEIGHT * offset

    bounds = [(_LEAST_SLOPE, None), (0, None), (None, None)]
    best = minimize(loss, _PRIOR, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12)
    return Calibration(best.x, independent)
