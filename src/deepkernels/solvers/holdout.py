"""Which samples are held out together, and from which others they are predicted."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

from deepkernels.runtime.arrays import Array

_FIRST_PERIOD_SHARE = 1 / 3
_LATER_PERIODS = 8


@dataclass(frozen=True)
class Holdout:
    """Each sample's unit, which is held out whole: a row, a set of copies, a group or a period.

    Attributes:
        units: A whole number for each sample. None holds every sample out alone.
        is_ordered: Whether units are periods of time, each predicted from the earlier ones alone.
            Period 0 has no past. Its samples are predicted from others, and are never scored.
    """

    units: Array | None = None
    is_ordered: bool = False

    @classmethod
    def by_time(cls, times: Array) -> "Holdout":
        """Cut time into a long first period and equal later ones. Equal times stay together."""
        earlier = (rankdata(times, method="min") - 1) / len(times)
        later = (earlier - _FIRST_PERIOD_SHARE) / (1 - _FIRST_PERIOD_SHARE)
        periods = np.maximum(np.floor(later * _LATER_PERIODS) + 1, 0)
        periods[times == times.max()] = max(periods.max(), 1)
        return cls(np.unique(periods, return_inverse=True)[1], is_ordered=True)

    def subset(self, rows: Array | slice) -> "Holdout":
        return self if self.units is None else replace(self, units=self.units[rows])

    def joined(self, copies: Array) -> "Holdout":
        """Return a holdout that also keeps together the samples with one number in `copies`."""
        copies = np.unique(copies, return_inverse=True)[1]
        if self.units is None:
            return self if copies.max() + 1 == len(copies) else Holdout(copies)
        if self.is_ordered:
            earliest = np.full(len(copies), self.units.max())
            np.minimum.at(earliest, copies, self.units)
            return replace(self, units=earliest[copies])
        links = sparse.csr_array((np.ones(len(copies)), (self.units, copies)))
        return Holdout(connected_components(links @ links.T)[1][self.units])

    def numbered(self, count: int) -> Array:
        """Return the units of `count` samples as 0, 1, 2, ..., in their order.

        A lone unit leaves nothing to predict it from, so its samples then count as units.
        """
        if self.units is None or np.ptp(self.units) == 0:
            return np.arange(count)
        return np.unique(self.units, return_inverse=True)[1]

    def members(self) -> list[Array]:
        """Return the samples of each unit in turn, or nothing if samples are held out alone."""
        if self.units is None or np.ptp(self.units) == 0:
            return []
        order = np.argsort(self.units, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.units[order])) + 1)

    def is_scored(self, count: int) -> Array:
        """Say which of `count` samples have held-out predictions like those of new samples."""
        if self.units is None or not self.is_ordered:
            return np.ones(count, bool)
        return self.units > 0

    def splits(self, folds: int, strata: Array) -> list[tuple[Array, Array]]:
        """Return at most `folds` pairs of training and test samples. Each sample is tested once.

        Units are dealt out so that the `strata`, a number for each sample, are spread evenly. In
        time order, the first pair tests the first period, and the others move forward.
        """
        units = self.numbered(len(strata))
        count = units.max() + 1
        is_forward = self.is_ordered and bool(self.members())
        if is_forward:
            later = min(folds, count) - 1
            fold_of_unit = np.r_[0, 1 + np.arange(count - 1) * later // (count - 1)]
        else:
            means = np.bincount(units, strata) / np.bincount(units)
            order = np.random.default_rng(0).permutation(count)
            fold_of_unit = np.argsort(order[np.argsort(means[order], kind="stable")]) % folds
        fold = fold_of_unit[units]
        return [
            (np.flatnonzero(fold < k if is_forward and k else fold != k), np.flatnonzero(fold == k))
            for k in range(fold.max() + 1)
        ]
