"""What a solver returns."""

from dataclasses import dataclass

import numpy as np

from deepkernels.runtime.arrays import Array


@dataclass(frozen=True)
class Linear:
    """Scores that are linear in a sample's kernel values or features."""

    coefficients: Array
    intercept: Array

    def scores(self, values: Array) -> Array:
        return values @ self.coefficients + self.intercept


@dataclass(frozen=True)
class Pairwise:
    """One SVM for each pair of classes, in libsvm's layout. A class scores its worst margin.

    So a class that wins all its duels has the highest score, as it has the most votes.
    """

    coefficients: Array
    intercept: Array
    support_counts: Array
    classes: Array
    class_count: int

    def scores(self, values: Array) -> Array:
        count = len(self.classes)
        ends = np.cumsum(self.support_counts)
        parts = [
            slice(end - size, end) for end, size in zip(ends, self.support_counts, strict=True)
        ]
        sums = np.stack([values[:, part] @ self.coefficients[:, part].T for part in parts], axis=1)
        first, second = np.triu_indices(count, 1)
        margins = np.full((len(values), count, count), np.inf)
        margins[:, first, second] = sums[:, first, second - 1] + sums[:, second, first]
        margins[:, first, second] += self.intercept
        margins[:, second, first] = -margins[:, first, second]
        # Margins of -1 and 1 become 0 and 1, the scale of ridge's scores.
        worst = (margins.min(axis=2) + 1) / 2
        scores = np.tile(np.minimum(worst.min(axis=1, keepdims=True), 0) - 1, self.class_count)
        scores[:, self.classes] = worst
        return scores


@dataclass(frozen=True)
class Fit:
    """A solver's result.

    Attributes:
        solution: Scores a sample from its kernel values with the rows `support`.
        support: The training rows that the solution uses.
        regularization: The ridge's alpha, or the SVM's C.
        held_out: Scores of the first rows, each from a model that did not see the row's unit.
        leverage: For ridge, h such that each of those scores has an error of 1 / (1 - h) times the
            noise's variance. When rows are held out alone, it is a row's influence on its own fit.
    """

    solution: Linear | Pairwise
    support: Array
    regularization: float
    held_out: Array
    leverage: Array | None = None
