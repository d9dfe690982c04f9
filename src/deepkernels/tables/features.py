"""How one column becomes features."""

import datetime as dt
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from deepkernels.runtime.arrays import Array
from deepkernels.table_io.cells import Format, as_text, category_key
from deepkernels.table_io.columns import SERIALS
from deepkernels.tables.roles import IGNORED
from deepkernels.tables.text import TextFeatures, fit_text

_MISSING = ""
_CYCLES = (365.2425, 7.0, 1.0)
_FOLDINGS = {"spelling": category_key, "none": as_text}
# A category has 100 to 500 indicators, fewer in a long table so that the matrix fits in memory.
_INDICATORS, _INDICATOR_CELLS = (100, 500), 25_000_000


@dataclass(frozen=True)
class Column:
    """How a column is read and encoded.

    Attributes:
        folding: What makes two texts one category: "spelling" for `category_key`, or "none".
        levels: A category's values. The first `indicators` have an indicator each. The others are
            numbered, and have one indicator for each of their two digits in base `base`.
        has_all_levels: Whether every value in the training table is among `levels`.
        cycles: The periods, in days, on which a date or time is placed by a sine and a cosine.
        marks_missing: Whether a last feature says that the value is missing.
    """

    name: str
    format: Format
    role: str
    folding: str = "spelling"
    levels: tuple[str, ...] = ()
    indicators: int = 0
    base: int = 0
    has_all_levels: bool = True
    cycles: tuple[float, ...] = ()
    marks_missing: bool = False
    text: TextFeatures | None = None

    def groups(self) -> list[tuple[int, bool]]:
        """Return the size of each group of features, and whether they are indicators."""
        if self.role in IGNORED:
            return []
        if self.role == "category":
            return [(self.indicators + 2 * self.base, True)]
        if self.text is not None:
            return [(self.text.width, False)]
        return [(1, False), *[(2, False)] * len(self.cycles), *[(1, True)] * self.marks_missing]

    def encode(self, values: pd.Series) -> Array:
        if self.text is not None:
            return self.text(values)
        if self.role == "category":
            codes = pd.Index(self.levels).get_indexer(values.fillna(_MISSING))[:, None]
            digits = np.divmod(codes - self.indicators, self.base or 1)
            shared = [(d == np.arange(self.base)) & (codes >= self.indicators) for d in digits]
            return np.hstack([codes == np.arange(self.indicators), *shared])
        features = [days := as_days(values)]
        for period in self.cycles:
            # Rounded, so that a phase that never varies is not amplified from rounding noise.
            angle = 2 * np.pi * (days / period % 1)
            features += [np.sin(angle).round(6), np.cos(angle).round(6)]
        return np.column_stack(features + [np.isnan(days)] * self.marks_missing)


def as_days(values: pd.Series) -> Array:
    since = values - np.datetime64(0, "us") if values.dtype.kind == "M" else values
    return (since / np.timedelta64(1, "D")).to_numpy(float)


def category_keys(values: pd.Series, folding: str) -> pd.Series:
    codes, distinct = pd.factorize(values)
    keys = np.array([*map(_FOLDINGS[folding], distinct), None], object)
    return pd.Series(keys[codes], values.index, object)


def fit_number(name: str, form: Format, values: Array) -> Column:
    filled = values[~np.isnan(values)]
    low, high = (filled.min(), filled.max()) if len(filled) else (0, 0)
    if SERIALS[0] < low and high < SERIALS[1]:
        form = replace(form, dates_as="serial")
    elif low > 1900_00_00 and high < 2100_00_00 and np.all(filled % 10_000 <= 12_31):
        form = replace(form, dates_as="yyyymmdd")
    return Column(name, form, "number", marks_missing=len(filled) < len(values))


def fit_column(column: Column, values: pd.Series) -> Column:
    """Return a column of any role but number, with what its features need from training."""
    if column.role == "text":
        return replace(column, text=fit_text(values))
    if column.role == "category":
        return _with_levels(column, values)
    if column.role in IGNORED or values.isna().all():
        return column
    days, form = as_days(values.dropna()), column.format
    cycles = tuple(
        period
        for period in _CYCLES
        if np.ptp(days) >= 0.9 * period and np.ptp((days % period).round(6)) > 0
    )
    if column.role == "date":  # Later two-digit years are read as the nearest to these.
        last = min(values.max().year, dt.date.today().year + 30)
        form = replace(form, first_year=max((values.min().year + last + 1) // 2 - 50, last - 99, 1))
    return replace(column, format=form, cycles=cycles, marks_missing=len(days) < len(values))


def _with_levels(column: Column, keys: pd.Series) -> Column:
    counts = keys.fillna(_MISSING).value_counts().sort_index()
    counts = counts.sort_values(ascending=False, kind="stable")
    most = int(np.clip(_INDICATOR_CELLS // len(keys), *_INDICATORS))
    # Past the first hundred, a value that occurs once is not worth a feature.
    levels = counts.index[: max(_INDICATORS[0], (counts > 1).sum())].tolist()
    own, base = len(levels), 0
    if own > most:
        own = 3 * most // 5
        base = min(most // 5, int(np.ceil(np.sqrt(len(levels) - own))))
    kept = (*sorted(levels[:own]), *levels[own : own + base**2])
    is_all = len(kept) == len(counts)
    return replace(column, levels=kept, indicators=own, base=base, has_all_levels=is_all)
