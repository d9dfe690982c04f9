"""Whether new rows are like the training rows: warnings by column, and a score for each row.

Each test asks how likely the new rows would be if they had been drawn with the training rows. Its
limit is shared among the columns, so that an ordinary batch is seldom reported, however wide.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import hypergeom, nbinom, rankdata

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import counted, warn
from deepkernels.solvers.holdout import Holdout

_FALSE_ALARMS = 1e-3
_TAIL_VALUES = 8
_MOST_REPORTS = 5
_TREND = 0.9  # The rank correlation with time from which a column is expected to leave its range.
_LEAST_RISE_IN_BLANKS = 0.3
QUANTITIES = ("number", "date", "time")


@dataclass(frozen=True)
class Ranges:
    """What the training rows held in the columns of numbers, dates and times.

    Tails are measured on the scale asinh((x - origin) / unit). For amounts it is logarithmic, so a
    change of units moves all values alike.

    Attributes:
        names: The columns.
        counts: How many values each had.
        ends: Their least and greatest value: (2, columns).
        origins: With `units`, the scale.
        units: See `origins`.
        tails: On that scale, the mean distance of the outermost values from the next: (2, columns).
    """

    names: list[str]
    counts: Array
    ends: Array
    origins: Array
    units: Array
    tails: Array

    def chances(self, values: Array) -> Array:
        """Return, for each column, the chance of as many values as far beyond an end by accident.

        One value passes an end with probability 1 / (n + 1). It goes a further d with probability
        (1 + d / (k s))^-k, if the tail is exponential and its k outermost values have the mean s.
        """
        scaled, ends = (np.arcsinh((v - self.origins) / self.units) for v in (values, self.ends))
        ranks, best = np.arange(1, len(values) + 1)[:, None], np.ones(len(self.names))
        for beyond, tail in zip((ends[0] - scaled, scaled - ends[1]), self.tails, strict=True):
            beyond = -np.sort(-np.nan_to_num(beyond), axis=0)
            further = (1 + np.maximum(beyond, 0) / (_TAIL_VALUES * tail)) ** -_TAIL_VALUES
            expected = len(values) * further / (self.counts + 1)
            # The count of such values is geometric, since the mass beyond the end is uncertain.
            chances = np.where(beyond > 0, (expected / (1 + expected)) ** ranks, 1)
            best = np.minimum(best, chances.min(axis=0))
        return best


@dataclass(frozen=True)
class TrainingProfile:
    """What new rows are compared with.

    Attributes:
        rows: The number of training rows.
        blanks: For each used column, how many were blank.
        rare: For each category, about how many rows held a value that the others lacked.
        ranges: The ranges of the other columns.
    """

    rows: int
    blanks: dict[str, int]
    rare: dict[str, float]
    ranges: Ranges

    def warn_of_shift(self, clean: pd.DataFrame) -> None:
        limit = _FALSE_ALARMS / max(len(self.blanks), 1)
        reports = [*self._gone_blank(clean, limit), *self._out_of_range(clean, limit)]
        for report in reports[:_MOST_REPORTS]:
            warn(report)
        if len(reports) > _MOST_REPORTS:
            more = counted(len(reports) - _MOST_REPORTS, "more column")
            warn(f"The new rows also differ from the training rows in {more}.")

    def surprising_categories(self, clean: pd.DataFrame, known: dict[str, set[str]]) -> list[str]:
        """Return the columns with more unseen values than their rare ones lead one to expect."""
        unseen = {name: np.sum(~clean[name].dropna().isin(known[name])) for name in self.rare}
        return [
            name
            for name, rare in self.rare.items()
            if unseen[name]
            and (
                rare == 0
                or nbinom.sf(unseen[name] - 1, rare, self.rows / (self.rows + len(clean)))
                < _FALSE_ALARMS / len(self.rare)
            )
        ]

    def _gone_blank(self, clean: pd.DataFrame, limit: float) -> list[str]:
        names, count = list(self.blanks), len(clean)
        then, now = np.array(list(self.blanks.values())), clean[names].isna().to_numpy().sum(axis=0)
        return [
            f"Column {names[k]!r} is blank in {now[k]:,} of {counted(count, 'row')}, but was in "
            f"{then[k] / self.rows:.0%} of the training rows. The predictions are less sure than "
            "they seem."
            for k in np.flatnonzero(now / count > then / self.rows + _LEAST_RISE_IN_BLANKS)
            if (then[k] == 0 and now[k] == count)
            or hypergeom.sf(now[k] - 1, self.rows + count, then[k] + now[k], count) < limit
        ]

    def _out_of_range(self, clean: pd.DataFrame, limit: float) -> list[str]:
        values, reports = as_quantities(clean[self.ranges.names]), []
        chances = self.ranges.chances(values)
        for k in np.argsort(chances)[: np.sum(chances < limit)]:
            name, (low, high) = self.ranges.names[k], self.ranges.ends[:, k]
            outside = values[(values[:, k] < low) | (values[:, k] > high), k]
            kind = clean[name].dtype.kind
            example = _shown(np.sort(outside)[len(outside) // 2], kind)
            advice = (
                "For a forecast, fit with --order-by (order_by= in Python)."
                if kind == "M" and outside.max() > high
                else "Has its unit or its meaning changed?"
            )
            reports.append(
                f"Column {name!r} is outside the range of the training rows, {_shown(low, kind)} "
                f"to {_shown(high, kind)}, in {len(outside):,} of {counted(len(values), 'row')}, "
                f"such as {example}. Their predictions and intervals may be far off. {advice}"
            )
        return reports


def as_quantities(frame: pd.DataFrame) -> Array:
    """Return numbers as they are, and dates and times in seconds."""
    is_number = np.array([dtype.kind not in "Mm" for dtype in frame.dtypes], bool)
    values = np.empty(frame.shape)
    values[:, is_number] = frame.loc[:, is_number].to_numpy(float)
    for k in np.flatnonzero(~is_number):
        moments = frame.iloc[:, k].to_numpy()
        values[:, k] = (moments - np.zeros(1, moments.dtype)) / np.timedelta64(1, "s")
    return values


def _shown(value: float, kind: str) -> str:
    if kind == "M":
        return str(np.datetime64(round(value), "s").astype("M8[D]"))
    return str(pd.Timedelta(seconds=round(value))) if kind == "m" else f"{value:.6g}"


def scale_of(values: Array) -> tuple[Array, Array]:
    """Return the origins and units of `Ranges`, for columns that each hold some value."""
    is_amount = np.nanmin(values, axis=0) >= 0
    origins = np.where(is_amount, 0, np.nanmedian(values, axis=0))
    distances = np.abs(values - origins)
    nearest = np.where(distances > 0, distances, np.inf).min(axis=0)
    units = np.where(is_amount, nearest / 2, np.nanmean(distances, axis=0))
    return origins, np.where(np.isfinite(units) & (units > 0), np.maximum(units, 1e-150), 1.0)


def profile_of(clean: pd.DataFrame, roles: dict[str, str], holdout: Holdout) -> TrainingProfile:
    """Describe the used columns, whose `roles` are given, of the training rows."""
    blanks = clean[list(roles)].isna().sum()
    names = [n for n, role in roles.items() if role in QUANTITIES and blanks[n] < len(clean)]
    values = as_quantities(clean[names])
    if holdout.is_ordered:  # The held-out scores have already met these beyond their range.
        ranks = np.nan_to_num(rankdata(values, axis=0, nan_policy="omit") - (len(clean) + 1) / 2)
        periods = rankdata(holdout.units) - (len(clean) + 1) / 2
        stays = np.abs(periods @ ranks) <= _TREND * np.linalg.norm(periods) * np.linalg.norm(
            ranks, axis=0
        )
        names, values = [n for n, kept in zip(names, stays, strict=True) if kept], values[:, stays]
    rare = {}
    for name in (name for name, role in roles.items() if role == "category"):
        counts = pd.Series(holdout.numbered(len(clean))).groupby(clean[name].to_numpy())
        is_rare = counts.nunique() == 1
        # Good and Turing: values seen once tell how often the next will be new. Those seen twice
        # keep a chance lack of them from meaning never.
        rare[name] = float(counts.size()[is_rare].sum() + np.sum(counts.nunique() == 2) / 2)
    ranges = _ranges(names, values, holdout)
    return TrainingProfile(len(clean), {n: int(count) for n, count in blanks.items()}, rare, ranges)


def _ranges(names: list[str], values: Array, holdout: Holdout) -> Ranges:
    origins, units = scale_of(values)
    tails = np.empty((2, len(names)))
    for k, column in enumerate(np.arcsinh((values - origins) / units).T):
        distinct = np.unique(column[~np.isnan(column)])
        for side, outer in enumerate(
            (distinct[: _TAIL_VALUES + 1], distinct[::-1][: _TAIL_VALUES + 1])
        ):
            tails[side, k] = np.abs(outer[:-1] - outer[-1]).mean() if len(outer) > 1 else 1.0
    counts = np.sum(~np.isnan(values), axis=0)
    if holdout.units is not None and not holdout.is_ordered:  # A group's rows may be all alike.
        counts = np.minimum(counts, len(np.unique(holdout.units)))
    ends = np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
    return Ranges(names, counts, ends, origins, units, tails)
