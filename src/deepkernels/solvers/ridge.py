"""Ridge regression with a free intercept, its strength chosen by exact held-out errors.

With weighted, centred data, the fitted values are U diag(e / (e + alpha)) U' y for an orthonormal
basis U and eigenvalues e. So one eigendecomposition, of the Gram matrix or of the features'
covariance, gives every row's held-out prediction at every alpha.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.progress import each
from deepkernels.solvers.losses import squared_errors
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.solutions import Fit, Linear
from deepkernels.solvers.spectrum import ROWS_IN_A_BLOCK, Spectrum, eigen

# Relative to the mean eigenvalue.
_STRENGTHS = np.logspace(-7, 1.5, 18)
_STRENGTH_WITHOUT_EVIDENCE = 1e-2
HELD_OUT_ROWS = 20_000  # Or all, if there are fewer.

EXACT_MATRICES = 3  # How many n x n matrices `fit_gram` holds at its peak.


def _centre(gram: Array, weights: Array) -> Array:
    """Centre and weight a Gram matrix in place, and return the column means that it had."""
    shares, roots = weights / weights.sum(), np.sqrt(weights)
    means = shares @ gram
    gram -= means
    gram -= (means - means @ shares)[:, None]
    gram *= roots
    gram *= roots[:, None]
    return means


def _choose_strength(
    spectrum: Spectrum, count: int, alpha: float | None, uncentred_trace: float, shrink: bool
) -> tuple[float, Array, Array]:
    """Return the best alpha for the first `count` rows, their held-out scores and leverages."""
    problem, rows = spectrum.problem, len(spectrum.problem.weights)
    # If centring leaves next to nothing, what it leaves is rounding error.
    scale = max(spectrum.eigenvalues.sum(), 1e-6 * uncentred_trace) / rows or 1.0
    if alpha is not None:
        alphas = np.array([max(alpha, 1e-13 * scale * rows**0.5)])
    elif problem.scoring_weights.any():
        alphas = _STRENGTHS * scale
    else:
        alphas = np.array([_STRENGTH_WITHOUT_EVIDENCE * scale])
    held_out, leverages = spectrum.held_out(alphas, count)
    loss = squared_errors(held_out, problem, shrink=shrink)
    # Among equally good strengths, the strongest is the most stable.
    best = np.flatnonzero(loss <= loss.min() + 1e-6 * abs(loss.min()))[-1]
    return float(alphas[best]), held_out[best].copy(), leverages[best]


def fit_gram(
    gram: Array, problem: Problem, alpha: float | None = None, *, shrink: bool = True
) -> Fit:
    """Fit kernel ridge on a Gram matrix, which is overwritten. `squared_errors` takes `shrink`."""
    weights, roots = problem.weights, np.sqrt(problem.weights)[:, None]
    mean = weights @ problem.targets / weights.sum()
    trace = float(weights @ gram.diagonal())
    means = _centre(gram, weights)
    eigenvalues, vectors = eigen(gram)
    projected = vectors.T @ (roots * (problem.targets - mean))
    scales = np.sqrt(eigenvalues)
    spectrum = Spectrum(
        lambda rows: vectors[rows] * scales, eigenvalues, projected * scales[:, None], problem
    )
    alpha, held_out, leverage = _choose_strength(spectrum, len(weights), alpha, trace, shrink)
    coefficients = roots * (vectors @ (projected / (eigenvalues + alpha)[:, None]))
    coefficients -= np.outer(weights / weights.sum(), coefficients.sum(axis=0))
    solution = Linear(coefficients, mean - means @ coefficients)
    return Fit(solution, np.arange(len(weights)), alpha, held_out, leverage)


def fit_features(
    features: Callable[[Any], Array],
    problem: Problem,
    alpha: float | None = None,
    mapping: Array | None = None,
    *,
    shrink: bool = True,
) -> Fit:
    """Fit ridge on `features(rows) @ mapping`, for a slice or an array of rows at a time.

    Rows must be in random order, since only the first are held out. The solution applies to the
    features before the mapping.
    """
    weights, roots = problem.weights, np.sqrt(problem.weights)[:, None]
    count, total = len(weights), weights.sum()
    mean = weights @ problem.targets / total
    # Near the true centre, so that subtracting the rest afterwards loses no digits.
    guess = features(slice(0, min(count, ROWS_IN_A_BLOCK))).mean(axis=0, dtype=float)
    covariance = np.zeros((len(guess), len(guess)))
    cross, offset = np.zeros((len(guess), len(mean))), np.zeros(len(guess))
    for rows in each(blocks(count, ROWS_IN_A_BLOCK), "Fitting ridge"):
        block = features(rows) - guess
        block *= roots[rows]
        covariance += block.T @ block
        cross += block.T @ (roots[rows] * (problem.targets[rows] - mean))
        offset += roots[rows, 0] @ block / total
    covariance -= total * np.outer(offset, offset)
    centre = guess + offset
    eigenvalues, vectors = eigen(
        covariance if mapping is None else mapping.T @ covariance @ mapping
    )
    vectors = vectors if mapping is None else mapping @ vectors
    projected = vectors.T @ cross
    spectrum = Spectrum(
        lambda rows: (features(rows) - centre) @ vectors * roots[rows],
        eigenvalues,
        projected,
        problem,
    )
    scored = min(count, max(HELD_OUT_ROWS, 2 * len(guess)))
    trace = total * float(np.sum((centre @ vectors) ** 2))
    alpha, held_out, leverage = _choose_strength(spectrum, scored, alpha, trace, shrink)
    coefficients = vectors @ (projected / (eigenvalues + alpha)[:, None])
    solution = Linear(coefficients, mean - centre @ coefficients)
    return Fit(solution, np.arange(len(guess)), alpha, held_out, leverage)
