"""Kernel ridge in the span of a few landmark rows, which never holds an n x n matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.ridge import EXACT_MATRICES, fit_features
from deepkernels.solvers.solutions import Fit

_LEAST_EIGENVALUE = 1e-9  # Relative to the largest; the solver squares the condition number.
_LANDMARKS_PER_EXACT_ROW = 1 / 3


def most_exact_rows() -> int:
    """Return the most distinct rows that the exact solver can take within the memory budget."""
    return max(16, int((memory.budget() / (8 * (EXACT_MATRICES + 1))) ** 0.5))


def landmark_count() -> int:
    return int(most_exact_rows() * _LANDMARKS_PER_EXACT_ROW)


def fit_nystrom(
    landmark_kernel: Callable[[Any], Array],
    landmark_gram: Array,
    problem: Problem,
    alpha: float | None = None,
    *,
    shrink: bool = True,
) -> Fit:
    """Fit ridge from the kernel between blocks of rows and the landmarks.

    The rows must be in random order. `squared_errors` takes `shrink`.
    """
    values, vectors = linalg.eigh(landmark_gram, driver="evd")
    kept = values > _LEAST_EIGENVALUE * values[-1]
    mapping = vectors[:, kept] / np.sqrt(values[kept]) if kept.any() else vectors[:, :1]
    del vectors
    return fit_features(landmark_kernel, problem, alpha, mapping, shrink=shrink)
