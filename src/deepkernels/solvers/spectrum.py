"""Ridge's held-out errors at many strengths, from one eigendecomposition.

Rows are weighted by the roots r of their weights, and centred. With the basis B = U sqrt(e), the
fitted values are H y for H = B diag(1 / (e + alpha)) B' + r r' / r'r. A unit u that is held out has
the errors (I - H_uu)^-1 (y - H y)_u, whose covariance is (I - H_uu)^-1 times the noise's variance.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from deepkernels.runtime.arrays import Array, blocks
from deepkernels.solvers.posterior import Posterior
from deepkernels.solvers.problem import Problem

ROWS_IN_A_BLOCK = 2048
_SMALL = 2000
_LEAST_SLACK = 1e-15  # Keeps I - H invertible where the fit interpolates.

# Some rows, their errors (alphas, rows, outputs), and the variances of those (alphas, rows).
_Part = tuple[Array, Array, Array]


def eigen(matrix: Array) -> tuple[Array, Array]:
    """Decompose a positive semidefinite matrix, which may be overwritten."""
    if len(matrix) <= _SMALL:  # NumPy copies the matrix, but lets other threads run.
        values, vectors = np.linalg.eigh(matrix)
    else:  # The transpose of a symmetric matrix has LAPACK's layout, so nothing is copied.
        values, vectors = linalg.eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    return np.maximum(values, 0), vectors


@dataclass(frozen=True)
class Spectrum:
    """`basis` gives rows of B, and `projected` is B' y."""

    basis: Callable[[Array], Array]
    eigenvalues: Array
    projected: Array
    problem: Problem

    def held_out(self, alphas: Array, count: int) -> tuple[Array, Array]:
        """Return the first rows' scores (alphas, count, outputs) and leverages (alphas, count)."""
        problem, units = self.problem, self.problem.holdout.members()
        roots = np.sqrt(problem.weights)
        mean = problem.weights @ problem.targets / problem.weights.sum()
        y = roots[:, None] * (problem.targets - mean)
        if not units:
            parts = self._leave_out(list(np.arange(count)[:, None]), y, roots, alphas)
        elif not problem.holdout.is_ordered:
            parts = self._leave_out([u for u in units if u[0] < count], y, roots, alphas)
        elif len(self.eigenvalues) >= len(roots):
            parts = self._forward_by_cholesky(alphas)
        else:
            parts = self._forward_by_refitting(units, y, roots, alphas)
        scores = np.empty((len(alphas), count, len(mean)))
        leverages = np.empty((len(alphas), count))
        for rows, errors, variances in parts:
            is_wanted = rows < count
            rows = rows[is_wanted]
            scores[:, rows] = problem.targets[rows] - errors[:, is_wanted] / roots[rows, None]
            leverages[:, rows] = 1 - 1 / np.clip(variances[:, is_wanted], 1, 1 / _LEAST_SLACK)
        return scores, leverages

    def _leave_out(
        self, units: list[Array], y: Array, roots: Array, alphas: Array
    ) -> Iterator[_Part]:
        """Hold each unit out from all the others. Those of one size are solved together."""
        inverses = 1 / (self.eigenvalues + alphas[:, None])
        solutions = np.hstack(inverses[:, :, None] * self.projected)
        directions = roots / np.linalg.norm(roots)
        for size in sorted({len(rows) for rows in units}):
            alike = np.array([rows for rows in units if len(rows) == size])
            if size > max(len(self.eigenvalues) / 2, 16):  # Then a new decomposition is cheaper.
                whole = self._whole_moments(y, roots)
                for rows in alike:
                    rest = whole - self._moments(rows, y, roots)
                    yield self._refitted(rest, rows, y, roots, alphas)
                continue
            for part in blocks(len(alike), ROWS_IN_A_BLOCK // size):
                rows = alike[part].ravel()
                basis = self.basis(rows)
                fitted = (basis @ solutions).reshape(len(rows), len(alphas), -1)
                residuals = y[rows] - fitted.swapaxes(0, 1)
                if size == 1:
                    slack = 1 - inverses @ (basis**2).T - directions[rows] ** 2
                    variances = 1 / np.maximum(slack, _LEAST_SLACK)
                    yield rows, residuals * variances[:, :, None], variances
                    continue
                basis = basis.reshape(-1, size, basis.shape[1])
                along = directions[alike[part]]
                free = (1 + size * _LEAST_SLACK) * np.eye(size) - along[:, None] * along[..., None]
                variances = np.empty(residuals.shape[:2])
                for index, inverse in enumerate(inverses):
                    covariances = np.linalg.inv(free - (basis * inverse) @ basis.swapaxes(1, 2))
                    errors = covariances @ residuals[index].reshape(len(basis), size, -1)
                    residuals[index] = errors.reshape(len(rows), -1)
                    variances[index] = np.einsum("uii->ui", covariances).ravel()
                yield rows, residuals, variances

    def _forward_by_cholesky(self, alphas: Array) -> Iterator[_Part]:
        problem, rows = self.problem, np.arange(len(self.problem.weights))
        roots = np.sqrt(problem.weights)[:, None]
        gram = self.basis(rows) / roots
        gram = gram @ gram.T
        errors, variances = [], []
        for alpha in alphas:
            # In time order, the matrix is copied before it is overwritten.
            scores, leverage = Posterior(
                gram, problem.weights, alpha, problem.holdout
            ).held_out_with_leverage(problem.targets)
            errors.append(roots * (problem.targets - scores))
            variances.append(1 / np.maximum(1 - leverage, _LEAST_SLACK))
        yield rows, np.array(errors), np.array(variances)

    def _forward_by_refitting(
        self, periods: list[Array], y: Array, roots: Array, alphas: Array
    ) -> Iterator[_Part]:
        past = self._moments(periods[0], y, roots)
        yield self._refitted(self._whole_moments(y, roots) - past, periods[0], y, roots, alphas)
        for rows in periods[1:]:
            yield self._refitted(past, rows, y, roots, alphas)
            past += self._moments(rows, y, roots)

    def _moments(self, rows: Array, y: Array, roots: Array) -> Array:
        """Return [r B]' [r B y] over some rows: all that ridge needs to know of them."""
        width = 1 + len(self.eigenvalues)
        moments = np.zeros((width, width + y.shape[1]))
        for part in blocks(len(rows), ROWS_IN_A_BLOCK):
            columns = np.c_[roots[rows[part]], self.basis(rows[part]), y[rows[part]]]
            moments += columns[:, :width].T @ columns
        return moments

    def _whole_moments(self, y: Array, roots: Array) -> Array:
        squares = np.diag(np.r_[roots @ roots, self.eigenvalues])
        return np.c_[squares, np.vstack([np.zeros(y.shape[1]), self.projected])]

    def _refitted(
        self, moments: Array, rows: Array, y: Array, roots: Array, alphas: Array
    ) -> _Part:
        """Predict some rows from the moments of others."""
        width, total = len(self.eigenvalues), moments[0, 0]
        means = moments[0, 1:] / total
        centred = moments[1:, 1:] - np.outer(moments[1:, 0], means)
        values, vectors = eigen(centred[:, :width].copy())
        inverses = 1 / (values + alphas[:, None])
        solutions = inverses[:, :, None] * (vectors.T @ centred[:, width:])
        errors, variances = [], []
        for part in (rows[part] for part in blocks(len(rows), ROWS_IN_A_BLOCK)):
            basis = (self.basis(part) - roots[part, None] * means[:width]) @ vectors
            errors.append(y[part] - roots[part, None] * means[width:] - basis @ solutions)
            variances.append(1 + inverses @ (basis**2).T + roots[part] ** 2 / total)
        return rows, np.concatenate(errors, axis=1), np.concatenate(variances, axis=1)
