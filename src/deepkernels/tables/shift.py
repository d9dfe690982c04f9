"""Whether new rows are like the training rows: warnings by column.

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
from deepkernels.tables.encoding import Encoder
from deepkernels.tables.ranges import Ranges, as_quantities, ranges_of

_FALSE_ALARMS = 1e-3
_MOST_REPORTS = 5
_TREND = 0.9  # The rank correlation with time from which a column is expected to leave its range.
_LEAST_RISE_IN_BLANKS = 0.3
_QUANTITIES = ("number", "date", "time")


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

    def warn_of_shift(self, clean: pd.DataFrame, encoder: Encoder) -> None:
        encoder.warn_of_unseen(clean, self._surprising_categories(clean, encoder))
        limit = _FALSE_ALARMS / max(len(self.blanks), 1)
        reports = [*self._gone_blank(clean, limit), *self._out_of_range(clean, limit)]
        for report in reports[:_MOST_REPORTS]:
            warn(report)
        if len(reports) > _MOST_REPORTS:
            more = counted(len(reports) - _MOST_REPORTS, "more column")
            warn(f"The new rows also differ from the training rows in {more}.")

    def _surprising_categories(self, clean: pd.DataFrame, encoder: Encoder) -> list[str]:
        """Return the columns with more unseen values than their rare ones lead one to expect."""
        names, share_of_training = [], self.rows / (self.rows + len(clean))
        for column in (column for column in encoder.columns if column.name in self.rare):
            rare = self.rare[column.name]
            unseen = np.sum(~clean[column.name].dropna().isin(column.levels))
            if unseen and (
                rare == 0
                or 2 * unseen >= len(clean)
                or nbinom.sf(unseen - 1, rare, share_of_training) < _FALSE_ALARMS / len(self.rare)
            ):
                names.append(column.name)
        return names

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
        chances = self.ranges.chances_outside(values)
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
        reported = {self.ranges.names[k] for k in np.flatnonzero(chances < limit)}
        return reports + [
            f"Column {name!r} is typically {max(factor, 1 / factor):,.0f} times "
            f"{'larger' if factor > 1 else 'smaller'} than in the training rows, few of which were "
            "like it. Has its unit or its meaning changed?"
            for name, factor in self.ranges.factors(values, limit).items()
            if name not in reported and clean[name].dtype.kind != "M"
        ]


def _shown(value: float, kind: str) -> str:
    if kind == "M":
        return str(np.datetime64(round(value), "s").astype("M8[D]"))
    return str(pd.Timedelta(seconds=round(value))) if kind == "m" else f"{value:.6g}"


def profile_of(clean: pd.DataFrame, roles: dict[str, str], holdout: Holdout) -> TrainingProfile:
    """Describe the used columns, whose `roles` are given, of the training rows."""
    blanks = clean[list(roles)].isna().sum()
    names = [n for n, role in roles.items() if role in _QUANTITIES and blanks[n] < len(clean)]
    values = as_quantities(clean[names])
    if holdout.is_ordered and holdout.units is not None and names:
        # The held-out scores have already met such columns beyond their range.
        stays = ~_follows_time(values, holdout.units)
        names, values = [n for n, kept in zip(names, stays, strict=True) if kept], values[:, stays]
    units = pd.Series(holdout.numbered(len(clean)) if not holdout.is_ordered else range(len(clean)))
    rare = {
        name: _rare_rows(clean[name], units) for name, role in roles.items() if role == "category"
    }
    if any(rare.values()):  # In a table with rare values, a column may lack them by chance.
        rare = {name: count + 0.5 for name, count in rare.items()}
    ranges = ranges_of(names, values, units.nunique())
    return TrainingProfile(len(clean), {n: int(count) for n, count in blanks.items()}, rare, ranges)


def _rare_rows(values: pd.Series, units: pd.Series) -> float:
    """Count the rows whose value no other unit has, which by Good and Turing foretell new ones.

    A value of two units counts as half a row.
    """
    found = units.groupby(values.to_numpy()).agg(["size", "nunique"])
    return float(found["size"][found["nunique"] == 1].sum() + np.sum(found["nunique"] == 2) / 2)


def _follows_time(values: Array, periods: Array) -> Array:
    ranks, times = (rankdata(v, axis=0, nan_policy="omit") for v in (values, periods))
    ranks, times = np.nan_to_num(ranks - np.nanmean(ranks, axis=0)), times - times.mean()
    return np.abs(times @ ranks) > _TREND * np.linalg.norm(times) * np.linalg.norm(ranks, axis=0)
