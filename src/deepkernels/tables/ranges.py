"""The values that columns of quantities held in training, and how unlikely new ones are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import betabinom

from deepkernels.runtime.arrays import Array

_TAIL_VALUES = 8
_LEAST_SHARE_OUTSIDE, _GROSS = 0.05, 1e-6
_OUTER_SHARE, _LEAST_FACTOR, _LEAST_SIZES = 0.05, 3.0, 5


@dataclass(frozen=True)
class Ranges:
    """Columns of numbers, dates and times. The last axis of each array is the columns.

    Tails are measured on the scale asinh((x - origin) / unit). For amounts it is logarithmic, so a
    change of units moves all values alike.

    Attributes:
        names: The columns.
        counts: How many independent values each had.
        ends: Their least and their greatest value.
        origins: The origins of the scale.
        units: The units of the scale.
        tails: At each end, the mean distance of the outermost values from the next, on that scale.
        sizes: A low quantile, the median and a high quantile of the magnitudes that are not 0.
    """

    names: list[str]
    counts: Array
    ends: Array
    origins: Array
    units: Array
    tails: Array
    sizes: Array

    def chances_outside(self, values: Array) -> Array:
        """Return, for each column, the chance of as many values as far beyond an end by accident.

        One value passes an end with probability 1 / (n + 1). It goes a further d with probability
        (1 + d / (k s))^-k, if the tail is exponential and its k outermost values have the mean s.
        Real columns have stray values too, so a few among many count only if they are gross.
        """
        scaled, ends = (np.arcsinh((v - self.origins) / self.units) for v in (values, self.ends))
        ranks, best = np.arange(1, len(values) + 1)[:, None], np.ones(len(self.names))
        for beyond, tail in zip((ends[0] - scaled, scaled - ends[1]), self.tails, strict=True):
            # Zero often means "none", so its distance from the other values says nothing.
            beyond = np.where(values == 0, np.minimum(beyond, 1e-9), beyond)
            beyond = -np.sort(-np.nan_to_num(beyond), axis=0)
            further = (1 + np.maximum(beyond, 0) / (_TAIL_VALUES * tail)) ** -_TAIL_VALUES
            expected = len(values) * further / (self.counts + 1)
            counts = (beyond > 0) & (
                (ranks >= _LEAST_SHARE_OUTSIDE * len(values)) | (further < _GROSS)
            )
            # The number of such values is geometric, since the mass beyond the end is uncertain.
            chances = np.where(counts, (expected / (1 + expected)) ** ranks, 1)
            best = np.minimum(best, chances.min(axis=0))
        return best

    def factors(self, values: Array, limit: float) -> dict[str, float]:
        """Return the columns whose values are mostly several times too large or small, by how much.

        This finds a change of units that stays within the range, as in a column with zeros.
        """
        sizes, (low, middle, high), found = np.abs(values), self.sizes, {}
        present = np.sum(sizes > 0, axis=0)
        outer = np.maximum(
            np.sum((sizes > 0) & (sizes < low), axis=0), np.sum(sizes > high, axis=0)
        )
        for k in np.flatnonzero((present >= _LEAST_SIZES) & (outer > present / 2)):
            seen = sizes[sizes[:, k] > 0, k]
            factor, beyond = np.median(seen) / middle[k], _OUTER_SHARE * self.counts[k]
            chance = betabinom.sf(outer[k] - 1, present[k], beyond + 1, self.counts[k] - beyond)
            is_varied = len(np.unique(seen)) >= _LEAST_SIZES
            if is_varied and chance < limit and max(factor, 1 / factor) >= _LEAST_FACTOR:
                found[self.names[k]] = float(factor)
        return found


def ranges_of(names: list[str], values: Array, independent_rows: int) -> Ranges:
    """Describe columns that each hold some value."""
    origins, units = scale_of(values)
    tails, sizes = np.ones((2, len(names))), np.full((3, len(names)), np.nan)
    counts = np.minimum(np.sum(~np.isnan(values), axis=0), independent_rows)
    for k, column in enumerate(values.T):
        distinct = np.arcsinh((np.unique(column[~np.isnan(column)]) - origins[k]) / units[k])
        for side, outer in enumerate(d[: _TAIL_VALUES + 1] for d in (distinct, distinct[::-1])):
            if np.ptp(outer) > 0:
                tails[side, k] = np.abs(outer[:-1] - outer[-1]).mean()
        magnitudes = np.sort(np.abs(column[np.abs(column) > 0]))
        if len(magnitudes) >= 1 / _OUTER_SHARE:
            shares = np.array([_OUTER_SHARE, 0.5, 1 - _OUTER_SHARE])
            sizes[:, k] = magnitudes[(shares * len(magnitudes)).astype(int)]
    ends = np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
    return Ranges(names, counts, ends, origins, units, tails, sizes)


def scale_of(values: Array) -> tuple[Array, Array]:
    """Return the origins and units of `Ranges`, for columns that each hold some value."""
    is_amount = np.nanmin(values, axis=0) >= 0
    origins = np.where(is_amount, 0, np.nanmedian(values, axis=0))
    distances = np.abs(values - origins)
    nearest = np.where(distances > 0, distances, np.inf).min(axis=0)
    units = np.where(is_amount, nearest / 2, np.nanmean(distances, axis=0))
    return origins, np.where(np.isfinite(units) & (units > 0), np.maximum(units, 1e-150), 1.0)


def as_quantities(frame: pd.DataFrame) -> Array:
    """Return numbers as they are, and dates and times in seconds."""
    is_number = np.array([dtype.kind not in "Mm" for dtype in frame.dtypes], bool)
    values = np.empty(frame.shape)
    values[:, is_number] = frame.loc[:, is_number].to_numpy(float)
    for k in np.flatnonzero(~is_number):
        moments = frame.iloc[:, k].to_numpy()
        values[:, k] = (moments - np.zeros(1, moments.dtype)) / np.timedelta64(1, "s")
    return values
