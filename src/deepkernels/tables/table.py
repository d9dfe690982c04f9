"""What every learner of a member starts from, and what it returns."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem
from deepkernels.tables.members import Member
from deepkernels.tables.views import Layout, View, fit_view

Value = TypeVar("Value")

_MOST_VIEW_ROWS = 10_000


class Fold(NamedTuple):
    """Rows to learn from, rows to score, and whether what is learned joins the member."""

    train: Array
    test: Array
    is_kept: bool


@dataclass(frozen=True)
class Candidate:
    """A member, with scores of the table's rows from models that did not see their targets.

    The scores of a member with a likelihood `are_probabilities`, and need no calibration.
    """

    member: Member
    held_out: Array
    are_probabilities: bool = False


@dataclass(frozen=True)
class Table:
    """Distinct encoded rows in random order, and the `deadline` on the monotonic clock."""

    rows: Array
    layout: Layout
    problem: Problem
    deadline: float = math.inf
    _shared: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def features(self) -> Array:
        """The features that are quantities or indicators, not codes of text."""
        is_text = self.layout.is_text
        return np.arange(self.rows.shape[1]) if is_text is None else np.flatnonzero(~is_text)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def head(self, count: int) -> "Table":
        return Table(
            self.rows[:count], self.layout, self.problem.subset(slice(count)), self.deadline
        )

    def shared(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return something that several learners need, computed on its first use."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    def view(self, kind: str, *, unit: bool = True) -> View:
        rows = self.rows[:_MOST_VIEW_ROWS]
        return self.shared((kind, unit), lambda: fit_view(kind, rows, self.layout, unit=unit))

    def folds(self, count: int, *, bagged: bool = True) -> list[Fold]:
        """Return folds that score every row once.

        If `bagged`, the folds' models make up the member. Otherwise, the first fold has all rows to
        learn from and none to score. That is always so in time order, where the other folds lack
        the latest rows.
        """
        bagged = bagged and not self.problem.holdout.is_ordered
        folds = [Fold(train, test, bagged) for train, test in self.problem.splits(count)]
        return folds if bagged else [Fold(np.arange(len(self)), np.arange(0), True), *folds]


# A learner returns None if it does not suit the table, or runs out of time.
Learner = Callable[[str, Table], Candidate | None]
