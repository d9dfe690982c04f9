"""Weights for an average of models, from their held-out scores."""

import numpy as np
from scipy import linalg
from scipy.optimize import nnls

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem

_SHRINKAGE_ROWS = 10  # The pull towards equal weights is as strong as this many rows' errors.


def stack(held_out: Array, problem: Problem) -> Array:
    """Return the convex weights with the least squared error, for scores (models, n, outputs)."""
    count = len(held_out)
    errors = (held_out - problem.targets) * np.sqrt(problem.judged)[:, None]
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
