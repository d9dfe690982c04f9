"""Ridge at one strength, as a Gaussian process: a Cholesky factor, far cheaper than `fit_gram`."""

import numpy as np
from scipy import linalg

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.holdout import Holdout
from deepkernels.solvers.solutions import Linear

# The constant added to a kernel, relative to its diagonal, to leave the intercept all but free.
INTERCEPT_VARIANCE = 100.0


class Posterior:
    """The factor L of K + diag(alpha / weights), which gives held-out scores in closed form.

    With the precision Q = (L L')^-1, the errors of a unit u that is held out are Q_uu^-1 (Q y)_u.
    With rows in time order, those of a period t predicted from its past are L_tt (L^-1 y)_t.
    """

    def __init__(
        self,
        gram: Array,
        weights: Array,
        alpha: float,
        holdout: Holdout | None = None,
        intercept_variance: float = INTERCEPT_VARIANCE,
    ) -> None:
        """Factorise a Gram matrix, which is overwritten.

        In float32, pass an `intercept_variance` near 1, since a large one costs digits.
        """
        holdout = holdout or Holdout()
        self._units = holdout.members()
        self._is_ordered = holdout.is_ordered and bool(self._units)
        self._order: Array | slice = slice(None)
        if self._is_ordered:
            self._order = np.concatenate(self._units)
            gram = gram[np.ix_(self._order, self._order)]
        self._noise = alpha / weights.mean()
        self._constant = intercept_variance * (float(gram.diagonal().mean()) or 1.0)
        gram += self._constant
        # The floor covers the rounding errors of the matrix, which must stay positive definite.
        floor = (1e-9 if gram.dtype == np.float64 else 1e-5) * self._constant
        self._row_noise = np.maximum(alpha / weights, floor)
        gram[np.diag_indices_from(gram)] += self._row_noise[self._order]
        self._factor = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)

    def solve(self, targets: Array) -> Linear:
        mean = targets.mean(axis=0)
        coefficients = np.empty(targets.shape)
        centred = (targets[self._order] - mean).astype(self._factor.dtype)
        coefficients[self._order] = linalg.cho_solve(
            (self._factor, True), centred, check_finite=False
        )
        return Linear(coefficients, mean + self._constant * coefficients.sum(axis=0))

    def held_out(self, targets: Array, first: int = 0) -> Array:
        """Return the held-out scores of the rows from `first` on."""
        return self.held_out_with_leverage(targets, first)[0]

    def held_out_with_leverage(self, targets: Array, first: int = 0) -> tuple[Array, Array]:
        """Return those scores, and their leverages as `Fit` defines them."""
        errors, variances = (
            self._forward(targets) if self._is_ordered else self._apart(targets, first)
        )
        leverage = np.maximum(1 - self._row_noise / variances, 0)
        return (targets - errors)[first:], leverage[first:]

    def _apart(self, targets: Array, first: int) -> tuple[Array, Array]:
        """Return the errors and their variances, at least for the rows from `first` on."""
        units = [rows for rows in self._units if rows[-1] >= first and len(rows) > 1]
        start = min([first, *(rows[0] for rows in units)])
        inverse, variances = self._inverse(slice(start, None)), np.ones(len(targets))
        variances[start:] = 1 / np.einsum("ij,ij->j", inverse, inverse)
        coefficients = self.solve(targets).coefficients
        errors = coefficients * variances[:, None]
        for rows in units:
            columns = inverse[rows[0] - start :, rows - start]
            covariance = np.linalg.inv(columns.T @ columns)
            errors[rows], variances[rows] = covariance @ coefficients[rows], covariance.diagonal()
        return errors, variances

    def _forward(self, targets: Array) -> tuple[Array, Array]:
        ordered = np.c_[np.ones(len(targets)), targets - targets.mean(axis=0)][self._order]
        ones, whitened = np.hsplit(self._whiten(ordered), [1])
        errors, variances = np.empty(targets.shape), np.empty(len(targets))
        # The first period has no past, so each of its rows is predicted from the period's others.
        rows, start = self._units[0], len(self._units[0])
        inverse = self._inverse(slice(start))
        variances[rows] = 1 / np.einsum("ij,ij->j", inverse, inverse)
        errors[rows] = inverse.T @ whitened[:start] * variances[rows, None]
        for rows in self._units[1:]:
            now, past = slice(start, start + len(rows)), slice(start)
            # The intercept is estimated from the past too, by generalised least squares.
            evidence, block = np.sum(ones[past] ** 2), self._factor[now, now]
            intercept = ones[past].T @ whitened[past] / evidence
            errors[rows] = block @ (whitened[now] - ones[now] * intercept)
            variances[rows] = np.sum(block**2, axis=1) + (block @ ones[now, 0]) ** 2 / evidence
            start = now.stop
        return errors, variances

    def _inverse(self, rows: slice) -> Array:
        invert = linalg.get_lapack_funcs("trtri", [self._factor])
        return invert(self._factor[rows, rows], lower=True)[0]

    def _whiten(self, columns: Array) -> Array:
        columns = columns.astype(self._factor.dtype, copy=False)
        return linalg.solve_triangular(self._factor, columns, lower=True, check_finite=False)

    def variances(self, cross: Array, diagonal: Array) -> Array:
        """Return the variance of a new observation, in the kernel's units."""
        whitened = self._whiten((cross[:, self._order] + self._constant).T)
        explained = np.einsum("ij,ij->j", whitened, whitened)
        return np.maximum(diagonal + self._constant - explained, 0) + self._noise


def held_out_variances(leverage: Array, weights: Array, alpha: float) -> Array:
    """Return `Posterior.variances` for each training row, as if its unit had been left out."""
    return alpha * (leverage / (1 - leverage) / weights + 1 / weights.mean())
