"""Predictions for new rows that repeat a training row exactly.

Members are scored on rows unlike any that they were fitted on, so they cannot learn how far copies
agree. Here a row seen c times with the mean target y, whose held-out prediction is p, predicts
(c y + k p) / (c + k) for its next copy. The strength k is chosen by leaving out one copy at a time.
This is a Gaussian process with a term for identical rows, or a Dirichlet prior for classes.
"""

from dataclasses import dataclass

import numpy as np

from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.solvers.merging import Merged
from deepkernels.solvers.problem import Problem

_LEAST_EXTRA_COPIES = 20
_STRENGTHS = np.logspace(-3, 2, 21)


@dataclass(frozen=True)
class Copies:
    """The `samples` before merging, and the number of them in each distinct row."""

    samples: Problem
    merged: Merged
    counts: Array

    def strength(self, held_out: Array) -> float | None:
        """Return the best k, or None if a row's copies say too little about each other."""
        distinct, rows = self.merged.problem, self.merged.row_of
        is_repeated = (rows >= 0) & (self.counts[rows] > 1)
        samples, rows = self.samples.subset(np.flatnonzero(is_repeated)), rows[is_repeated]
        weights, totals = samples.weights[:, None], distinct.weights[rows, None]
        others = (totals * distinct.targets[rows] - weights * samples.targets) * reciprocal(
            totals - weights
        )
        counts, spreads = self.counts[rows, None] - 1, distinct.targets.var(axis=0)

        def loss(strength: float) -> float:
            estimates = (counts * others + strength * held_out[rows]) / (counts + strength)
            if samples.task == "classes":
                return -np.sum(weights * samples.targets * np.log(np.maximum(estimates, 1e-12)))
            return np.sum(weights * (estimates - samples.targets) ** 2 * reciprocal(spreads))

        # However well the copies agree, so few cannot rule out that the next one differs.
        strengths = _STRENGTHS[2 / len(rows) <= _STRENGTHS]
        best = int(np.argmin([loss(strength) for strength in strengths]))
        return float(strengths[best]) if best < len(strengths) - 1 else None

    def weights(self, strength: float) -> Array:
        """Return the rows' weights, lowered since copies share part of their error."""
        return self.merged.problem.weights * (1 + strength) / (self.counts + strength)

    def predictions(self, held_out: Array, strength: float) -> Array:
        """Return the prediction for one more copy of each row."""
        counts = self.counts[:, None]
        return (counts * self.merged.problem.targets + strength * held_out) / (counts + strength)


def copies_of(rows: Array, samples: Problem, merged: Merged) -> Copies | None:
    """Return the copies among the samples of the distinct `rows`, if they are enough to learn from.

    With groups or time order, copies within a unit say nothing of a new unit. Where merging has
    kept copies apart, the members have seen them. A table that is simply repeated has no copies.
    """
    counts = np.bincount(merged.row_of[merged.row_of >= 0])
    counts //= np.gcd.reduce(counts)
    if samples.holdout.units is not None or np.sum(counts - 1) < _LEAST_EXTRA_COPIES:
        return None
    return Copies(samples, merged, counts) if len(set(keys_of(rows))) == len(rows) else None


def keys_of(rows: Array) -> list[bytes]:
    """Return bytes that are equal for identical rows."""
    return [row.tobytes() for row in np.where(np.isnan(rows), np.nan, rows + 0.0)]
