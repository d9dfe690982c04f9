"""A supervised problem: what is to be predicted, how much each sample counts, and the holdout."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.holdout import Holdout

# One of several classes, any number of labels, or real values.
Task = Literal["classes", "labels", "values"]


@dataclass(frozen=True)
class Problem:
    """Targets (n, outputs) and positive weights (n,). For classes, targets are their shares."""

    task: Task
    targets: Array
    weights: Array
    holdout: Holdout = field(default_factory=Holdout)

    def subset(self, rows: Array | slice) -> "Problem":
        holdout = self.holdout.subset(rows)
        return replace(
            self, targets=self.targets[rows], weights=self.weights[rows], holdout=holdout
        )

    @cached_property
    def scoring_weights(self) -> Array:
        """The weights of held-out scores, for whatever is chosen by them.

        They are 0 where nothing could predict a sample: in the first period of time, and in a
        class that only one unit has. All are 0 unless two classes, or both sides of some label,
        occur in several units.
        """
        weights = self.weights * self.holdout.is_scored(len(self.weights))
        if self.task == "values":
            return weights
        is_shared = self._occurs_in_several_units(self.targets > 0)
        if self.task == "labels":
            return weights * np.any(is_shared & self._occurs_in_several_units(self.targets < 1))
        return weights * (self.targets[:, is_shared].sum(axis=1) > 0) * (is_shared.sum() > 1)

    def _occurs_in_several_units(self, occurs: Array) -> Array:
        units = self.holdout.numbered(len(occurs))
        return np.array([column.any() and np.ptp(units[column]) > 0 for column in occurs.T])

    def splits(self, folds: int) -> list[tuple[Array, Array]]:
        """Return the training and test rows of each fold, with the classes spread evenly."""
        return self.holdout.splits(folds, self.targets.argmax(axis=1) * (self.task == "classes"))
