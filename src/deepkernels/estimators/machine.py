"""A kernel and a solver put together: fitting on distinct samples, and scoring new ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import each, note
from deepkernels.solvers import nystrom, ridge
from deepkernels.solvers.posterior import INTERCEPT_VARIANCE, Posterior, held_out_variances
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.solutions import Fit, Linear, Pairwise
from deepkernels.solvers.svm import fit_svm

_SVM_MATRICES = 6  # The Gram matrix, and the copies that two folds at a time need.
_ENTRIES_IN_A_BLOCK = 2**24


def _block_size(columns: int) -> int:
    return min(_ENTRIES_IN_A_BLOCK, memory.budget() // 64) // columns


@dataclass(frozen=True)
class Machine:
    """Scores samples from their kernel with the support `samples`."""

    kernel: Any
    samples: Array
    solution: Linear | Pairwise

    def scores(self, X: Array) -> Array:
        parts = each(blocks(len(X), _block_size(len(self.samples))), "Predicting")
        return np.concatenate(
            [self.solution.scores(self.kernel(X[p], self.samples)) for p in parts]
        )


@dataclass(frozen=True)
class PredictiveDeviation:
    """How a prediction's deviation grows away from the samples, up to a constant factor."""

    kernel: Any
    samples: Array
    weights: Array
    alpha: float
    intercept_variance: float = INTERCEPT_VARIANCE

    @cached_property
    def posterior(self) -> Posterior:
        # Built on first use: it is n x n, too large to keep in every model file.
        gram = self.kernel(self.samples)
        try:
            return Posterior(gram.copy(), self.weights, self.alpha, None, self.intercept_variance)
        except np.linalg.LinAlgError:  # A float32 kernel's rounding can outweigh a tiny alpha.
            least = -2 * np.linalg.eigvalsh(gram)[0] * self.weights.max()
            alpha = max(self.alpha, least)
            return Posterior(gram, self.weights, alpha, None, self.intercept_variance)

    def deviations(self, X: Array) -> Array:
        variances = [
            self.posterior.variances(self.kernel(X[part], self.samples), self.kernel.diag(X[part]))
            for part in blocks(len(X), _block_size(len(self.samples)))
        ]
        return np.sqrt(np.concatenate(variances))


def is_past_exact(count: int) -> bool:
    return count > nystrom.most_exact_rows()


def note_nystrom(count: int) -> None:
    note(
        f"{count:,} distinct rows are past the exact solver's {nystrom.most_exact_rows():,}, so a "
        f"Nystrom solver with {nystrom.landmark_count():,} landmarks takes over. "
        "DEEPKERNELS_MEMORY raises both."
    )


def check_fits_exactly(count: int, solver: str) -> None:
    matrices = ridge.EXACT_MATRICES if solver == "ridge" else _SVM_MATRICES
    memory.require(
        8 * matrices * count**2,
        f"The {solver} solver on {count:,} distinct samples",
        "Use fewer samples, or solver='ridge' with a lower DEEPKERNELS_MEMORY, which approximates.",
    )


def solve(
    kernel: Callable[..., Array],
    samples: Array,
    problem: Problem,
    solver: str = "ridge",
    regularization: float | None = None,
) -> tuple[Fit, str]:
    """Fit on distinct samples in random order. Return the fit, and the solver that made it."""
    count = len(samples)
    if solver == "ridge" and is_past_exact(count):
        note_nystrom(count)
        landmarks = samples[: nystrom.landmark_count()]
        fit = nystrom.fit_nystrom(
            lambda rows: kernel(samples[rows], landmarks),
            kernel(landmarks),
            problem,
            regularization,
        )
        return fit, "nystrom"
    check_fits_exactly(count, solver)
    gram = kernel(samples)
    if gram.shape != (count, count) or not np.isfinite([gram.min(), gram.max()]).all():
        raise InputError("The kernel must give a finite matrix with a row and column per sample.")
    return (ridge.fit_gram if solver == "ridge" else fit_svm)(gram, problem, regularization), solver


def looking_up(read: Callable[[Any], Array]) -> Callable[..., Array]:
    """Return a kernel between row numbers, given a function that indexes a finished matrix."""
    return lambda rows, columns=None: read(np.ix_(rows, rows if columns is None else columns))


def held_out_deviations(fit: Fit, weights: Array) -> Array:
    """Return `PredictiveDeviation.deviations` for the held-out rows of an exact ridge fit."""
    assert fit.leverage is not None
    return np.sqrt(held_out_variances(fit.leverage, weights, fit.regularization))
