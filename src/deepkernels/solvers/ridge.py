"""Ridge regression with a free intercept, its strength chosen by exact leave-one-out.

With weighted, centred data, the fitted values are U diag(e / (e + alpha)) U' y for an orthonormal
basis U and eigenvalues e. So one eigendecomposition, of the Gram matrix or of the features'
covariance, gives every row's leave-one-out prediction at every alpha.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.progress import each
from deepkernels.solvers.problem import Fit, Linear, Problem

# Relative to the mean eigenvalue.
_STRENGTHS = np.logspace(-7, 1.5, 18)
_STRENGTH_WITHOUT_EVIDENCE = 1e-2
_ROWS_IN_A_BLOCK = 2048
_SMALL = 2000
HELD_OUT_ROWS = 20_000  # Or all, if there are fewer.
# The constant added to a kernel, relative to its diagonal, to leave the intercept all but free.
_INTERCEPT_VARIANCE = 100.0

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


def _eigen(matrix: Array) -> tuple[Array, Array]:
    if len(matrix) <= _SMALL:  # NumPy copies the matrix, but lets other threads run.
        values, vectors = np.linalg.eigh(matrix)
    else:  # The transpose of a symmetric matrix has LAPACK's layout, so nothing is copied.
        values, vectors = linalg.eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    return np.maximum(values, 0), vectors


def _leave_one_out(
    basis: Callable[[slice], Array],
    eigenvalues: Array,
    projected: Array,
    problem: Problem,
    count: int,
    alpha: float | None,
    uncentred_trace: float,
) -> tuple[float, Array, Array]:
    """Return the best alpha for the first `count` rows, their held-out scores and leverages.

    `basis` gives rows of U sqrt(e), and `projected` is the targets' product with that matrix.
    """
    weights, total = problem.weights, problem.weights.sum()
    mean = weights @ problem.targets / total
    # If centring leaves next to nothing, what it leaves is rounding error.
    scale = max(eigenvalues.sum(), 1e-6 * uncentred_trace) / len(weights) or 1.0
    if alpha is not None:
        alphas = np.array([max(alpha, 1e-13 * scale * len(weights) ** 0.5)])
    elif problem.judged.any():
        alphas = _STRENGTHS * scale
    else:
        alphas = np.array([_STRENGTH_WITHOUT_EVIDENCE * scale])
    inverses = 1 / (eigenvalues[:, None] + alphas)
    solutions = (inverses[:, :, None] * projected[:, None]).reshape(len(eigenvalues), -1)
    residuals = np.empty((count, len(alphas), len(mean)))
    leverages = np.empty((count, len(alphas)))
    for rows in blocks(count, _ROWS_IN_A_BLOCK):
        block = basis(rows)
        leverages[rows] = np.minimum(block**2 @ inverses + weights[rows, None] / total, 1 - 1e-15)
        fitted = (block @ solutions / np.sqrt(weights[rows, None])).reshape(residuals[rows].shape)
        errors = (problem.targets[rows] - mean)[:, None] - fitted
        residuals[rows] = errors / (1 - leverages[rows, :, None])
    held_out = problem.targets[:count] - residuals.swapaxes(0, 1)
    loss = problem.errors(held_out)
    # Among equals, the most stable.
    best = np.flatnonzero(loss <= loss.min() + 1e-6 * abs(loss.min()))[-1]
    return float(alphas[best]), held_out[best].copy(), leverages[:, best]


def fit_gram(gram: Array, problem: Problem, alpha: float | None = None) -> Fit:
    """Fit kernel ridge on a Gram matrix, which is overwritten."""
    weights, roots = problem.weights, np.sqrt(problem.weights)[:, None]
    mean = weights @ problem.targets / weights.sum()
    trace = float(weights @ gram.diagonal())
    means = _centre(gram, weights)
    eigenvalues, vectors = _eigen(gram)
    projected = vectors.T @ (roots * (problem.targets - mean))
    scales = np.sqrt(eigenvalues)
    alpha, held_out, leverage = _leave_one_out(
        lambda rows: vectors[rows] * scales,
        eigenvalues,
        projected * scales[:, None],
        problem,
        len(weights),
        alpha,
        trace,
    )
    coefficients = roots * (vectors @ (projected / (eigenvalues + alpha)[:, None]))
    coefficients -= np.outer(weights / weights.sum(), coefficients.sum(axis=0))
    solution = Linear(coefficients, mean - means @ coefficients)
    return Fit(solution, np.arange(len(weights)), alpha, held_out, leverage)


def fit_features(
    features: Callable[[slice], Array],
    problem: Problem,
    alpha: float | None = None,
    mapping: Array | None = None,
) -> Fit:
    """Fit ridge on `features(rows) @ mapping`, a block of rows at a time.

    Rows must be in random order, since only the first are held out. The solution applies to the
    features before the mapping.
    """
    weights, roots = problem.weights, np.sqrt(problem.weights)[:, None]
    count, total = len(weights), weights.sum()
    mean = weights @ problem.targets / total
    # Near the true centre, so that subtracting the rest afterwards loses no digits.
    guess = features(slice(0, min(count, _ROWS_IN_A_BLOCK))).mean(axis=0, dtype=float)
    covariance = np.zeros((len(guess), len(guess)))
    cross, offset = np.zeros((len(guess), len(mean))), np.zeros(len(guess))
    for rows in each(blocks(count, _ROWS_IN_A_BLOCK), "Fitting ridge"):
        block = features(rows) - guess
        block *= roots[rows]
        covariance += block.T @ block
        cross += block.T @ (roots[rows] * (problem.targets[rows] - mean))
        offset += roots[rows, 0] @ block / total
    covariance -= total * np.outer(offset, offset)
    centre = guess + offset
    eigenvalues, vectors = _eigen(
        covariance if mapping is None else mapping.T @ covariance @ mapping
    )
    vectors = vectors if mapping is None else mapping @ vectors
    projected = vectors.T @ cross
    alpha, held_out, leverage = _leave_one_out(
        lambda rows: (features(rows) - centre) @ vectors * roots[rows],
        eigenvalues,
        projected,
        problem,
        min(count, max(HELD_OUT_ROWS, 2 * len(guess))),
        alpha,
        total * float(np.sum((centre @ vectors) ** 2)),
    )
    coefficients = vectors @ (projected / (eigenvalues + alpha)[:, None])
    solution = Linear(coefficients, mean - centre @ coefficients)
    return Fit(solution, np.arange(len(guess)), alpha, held_out, leverage)


class Posterior:
    """Ridge at one alpha, as a Gaussian process: a Cholesky factor, far cheaper than `fit_gram`."""

    def __init__(self, gram: Array, weights: Array, alpha: float) -> None:
        """Factorise a Gram matrix, which is overwritten."""
        self._noise = alpha / weights.mean()
        self._constant = _INTERCEPT_VARIANCE * (float(gram.diagonal().mean()) or 1.0)
        gram += self._constant
        # The floor covers the rounding errors of the matrix, which must stay positive definite.
        floor = 1e-9 * self._constant
        gram[np.diag_indices_from(gram)] += np.maximum(alpha / weights, floor)
        self._factor = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)

    def solve(self, targets: Array) -> Linear:
        mean = targets.mean(axis=0)
        coefficients = linalg.cho_solve((self._factor, True), targets - mean, check_finite=False)
        return Linear(coefficients, mean + self._constant * coefficients.sum(axis=0))

    def held_out(self, targets: Array, first: int = 0) -> Array:
        """Return the leave-one-out scores of the rows from `first` on."""
        inverse, _ = linalg.lapack.dtrtri(self._factor[first:, first:], lower=True)
        precisions = np.einsum("ij,ij->j", inverse, inverse)
        return targets[first:] - self.solve(targets).coefficients[first:] / precisions[:, None]

    def variances(self, cross: Array, diagonal: Array) -> Array:
        """Return the variance of a new observation, in the kernel's units."""
        columns = (cross + self._constant).T
        whitened = linalg.solve_triangular(self._factor, columns, lower=True, check_finite=False)
        explained = np.einsum("ij,ij->j", whitened, whitened)
        return np.maximum(diagonal + self._constant - explained, 0) + self._noise


def held_out_variances(leverage: Array, weights: Array, alpha: float) -> Array:
    """Return `Posterior.variances` for each training row, as if it had been left out."""
    return alpha * (leverage / (1 - leverage) / weights + 1 / weights.mean())
