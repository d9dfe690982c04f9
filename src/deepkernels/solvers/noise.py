"""How the size of an error depends on the sample, learned from held-out errors.

The logarithm of the size is a sum of piecewise-linear functions of a few inputs, such as the
prediction or a column. An input joins only if the sizes clearly depend on it. The sum is fitted by
ridge, and its own held-out values scale the errors, so conformal intervals stay honest.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import chi2, rankdata

from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.ridge import fit_features

_LEAST_ROWS = 40
_MOST_INPUTS = 6
_MOST_SCREENED_CELLS, _LEAST_SCREENED_ROWS = 2**20, 500
_KNOTS = (0.005, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.995)
_FALSE_ALARMS = 0.05
_OFFSET = 0.25  # Added to relative sizes, so that an error near zero has no extreme logarithm.
_POWERS = np.linspace(0, 2, 21)


@dataclass(frozen=True)
class NoiseLevel:
    """exp(sum of coefficient x ramp). A ramp rises from 0 to 1 over a stretch of one input."""

    inputs: Array
    starts: Array
    widths: Array
    coefficients: Array
    intercept: float = 0.0

    def ramps(self, inputs: Array) -> Array:
        ramps = np.clip((inputs[:, self.inputs] - self.starts) / self.widths, 0, 1)
        return np.nan_to_num(ramps, nan=0.5)

    def __call__(self, inputs: Array) -> Array:
        return np.exp(self.ramps(inputs) @ self.coefficients + self.intercept)


def fit_noise_level(inputs: Array, sizes: Problem, favoured: int) -> tuple[NoiseLevel, Array]:
    """Return the level, and its held-out value for each row of a problem whose targets are sizes.

    The first `favoured` inputs are likely causes, so they need less evidence than the others.
    """
    best = NoiseLevel(np.empty(0, int), *np.empty((3, 0))), np.ones(len(inputs))
    weights = sizes.weights / sizes.weights.sum()
    if len(inputs) < _LEAST_ROWS or not sizes.targets.any():
        return best
    relative = sizes.targets[:, 0] / (weights @ sizes.targets[:, 0])
    screened = slice(max(_LEAST_SCREENED_ROWS, _MOST_SCREENED_CELLS // inputs.shape[1]))
    bins, chosen, least_loss = _bins(inputs[screened]), list[int](), 0.0
    trials = np.where(np.arange(inputs.shape[1]) < favoured, 1, inputs.shape[1] - favoured)
    while len(chosen) < _MOST_INPUTS:
        chances = _chances(bins, np.log(relative / best[1] + _OFFSET)[screened]) * trials
        chances[chosen] = np.inf
        if chances.min() > _FALSE_ALARMS:
            break
        chosen.append(int(chances.argmin()))
        level, held_out, loss = _fit(_ramps_of(inputs, chosen), inputs, relative, sizes)
        if loss >= least_loss:
            break
        best, least_loss = (level, held_out), loss
    return best


def _bins(inputs: Array) -> Array:
    """Cut each input at its quantiles. Equal values share a bin, and missing ones have theirs."""
    count = int(np.clip(len(inputs) // 30, 3, 6))
    shares = (rankdata(inputs, axis=0, nan_policy="omit") - 0.5) / len(inputs)
    return np.nan_to_num(np.floor(shares * count), nan=count).astype(np.int8)


def _chances(bins: Array, values: Array) -> Array:
    """Return, for each input, the chance that its bins' means would differ so much by accident."""
    values = (values - values.mean()) / (values.std() or 1.0)
    statistics, used = np.zeros((2, bins.shape[1]))
    for number in range(bins.max() + 1):
        is_inside = bins == number
        counts = is_inside.sum(axis=0)
        statistics += (values @ is_inside) ** 2 * reciprocal(counts)
        used += counts > 0
    return np.where(used > 1, chi2.sf(statistics, np.maximum(used - 1, 1)), 1.0)


def _ramps_of(inputs: Array, chosen: list[int]) -> NoiseLevel:
    parts = []
    for index in chosen:
        knots = np.unique(np.nanquantile(inputs[:, index], _KNOTS, method="nearest"))
        parts.append([np.full(len(knots) - 1, index), knots[:-1], np.diff(knots)])
    indices, starts, widths = np.hstack(parts)
    return NoiseLevel(indices.astype(int), starts, widths, np.zeros(len(starts)))


def _fit(
    level: NoiseLevel, inputs: Array, sizes: Array, problem: Problem
) -> tuple[NoiseLevel, Array, float]:
    """Return the fitted level, its held-out values, and their loss against a constant level."""
    ramps, weights = level.ramps(inputs), problem.weights / problem.weights.sum()
    if not ramps.size:
        return level, np.ones(len(sizes)), 0.0
    logs = np.log(sizes + _OFFSET)
    fit = fit_features(
        ramps.__getitem__, replace(problem, targets=(logs - weights @ logs)[:, None])
    )
    held_out = fit.solution.scores(ramps)[:, 0]
    held_out[: len(fit.held_out)] = fit.held_out[:, 0]
    # The offset flattens the fit, so it is raised to the power that makes the errors likeliest
    # under a Laplace distribution of the best scale.
    exponents = _POWERS[:, None] * held_out
    losses = exponents @ weights + np.log((sizes * np.exp(-exponents)) @ weights)
    power = _POWERS[losses.argmin()]
    coefficients, intercept = fit.solution.coefficients[:, 0], float(fit.solution.intercept[0])
    level = replace(level, coefficients=power * coefficients, intercept=power * intercept)
    return level, np.exp(power * held_out), float(losses.min()) if power else 0.0
