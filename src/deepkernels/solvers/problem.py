"""A supervised problem: what is to be predicted, how much each sample counts, and the holdout."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.holdout import Holdout
from deepkernels.solvers.solutions import Fit as Fit  # ALIAS
from deepkernels.solvers.solutions import Linear as Linear  # ALIAS
from deepkernels.solvers.solutions import Pairwise as Pairwise  # ALIAS

# One of several classes, any number of labels, or real values.
Task = Literal["classes", "labels", "values"]


@dataclass(frozen=True)
class Problem:
    """Targets (n, outputs) and positive weights (n,). For classes, targets are their shares."""

    task: Task
    targets: Array
    weights: Array
    holdout: Holdout = field(default_factory=Holdout)
    keeps_scale: bool = False  # ALIAS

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

    # ALIAS: everything below goes once its callers have moved.
    @property
    def judged(self) -> Array:
        return self.scoring_weights

    def folds(self, count: int) -> list[Array]:
        return [test for _, test in self.splits(count)]

    def hits(self, scores: Array) -> Array:
        from deepkernels.solvers.losses import hits

        return hits(scores, self)

    def errors(self, held_out: Array) -> Array:
        from deepkernels.solvers.losses import squared_errors

        return squared_errors(held_out, self)


def __getattr__(name: str) -> Any:  # ALIAS
    if name not in ("Merged", "merge_identical"):
        raise AttributeError(name)
    from deepkernels.solvers import merging

    return getattr(merging, name)
