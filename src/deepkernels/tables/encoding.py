"""From a raw frame or array to a matrix of numbers, in which a gap is NaN."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from deepkernels.runtime import limits, memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.table_io.cells import category_key
from deepkernels.table_io.columns import Format, native_kind, read_columns
from deepkernels.table_io.reader import formats_of, match_names
from deepkernels.tables.roles import IGNORED, role_of
from deepkernels.tables.views import Layout

_MOST_CATEGORIES = 100
_LARGEST_NUMBER = 1e150  # Its square is finite.
_GAP = ""
_CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """Return a pandas frame with text for names, and whether the names were the user's."""
    if sparse.issparse(X):
        raise TypeError("Sparse data is not supported; pass X.toarray().")
    if type(X).__module__.startswith(("polars", "pyarrow")) and hasattr(X, "columns"):
        X = X.to_pandas()
    if not isinstance(X, pd.DataFrame):
        array = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
        if array.ndim != 2:
            raise InputError(
                f"X must be a table of rows and columns, not of shape {array.shape}. Reshape your "
                "data: one row is x.reshape(1, -1), and one column x.reshape(-1, 1)."
            )
        X = pd.DataFrame(array)
    if 0 in X.shape:
        what = "feature" if len(X) else "sample"
        raise InputError(f"X has 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required.")
    limits.check(len(X), limits.ROWS, "Rows")
    limits.check(X.shape[1], limits.COLUMNS, "Columns")
    is_named = any(isinstance(name, str) for name in X.columns)
    names = pd.Index(
        [str(name) for name in X.columns] if is_named else map("x{}".format, range(X.shape[1]))
    )
    if names.has_duplicates:
        raise InputError(f"X has several columns named {listed(set(names[names.duplicated()]))}.")
    return X.set_axis(names, axis=1), is_named


@dataclass(frozen=True)
class Column:
    """How a column is read and encoded.

    `levels` holds a category's values, or the cycles that a date or time is placed on.
    """

    name: str
    format: Format
    role: str
    levels: tuple[str, ...] = ()
    marks_gaps: bool = False

    def groups(self) -> list[tuple[int, bool]]:
        """Return the size of each group of features, and whether they are indicators."""
        if self.role == "category":
            return [(len(self.levels), True)]
        return [(1, False), *[(2, False)] * len(self.levels), *[(1, True)] * self.marks_gaps]

    def encode(self, values: pd.Series) -> Array:
        if self.role == "category":
            codes = pd.Index(self.levels).get_indexer(values.fillna(_GAP))
            return codes[:, None] == np.arange(len(self.levels))
        numbers = _as_days(values) if self.role != "number" else values.to_numpy(float)
        features = [numbers]
        for cycle in self.levels:
            # Rounded, so that a phase that never varies is not amplified from rounding noise.
            angle = 2 * np.pi * (numbers / _CYCLES[cycle] % 1)
            features += [np.sin(angle).round(6), np.cos(angle).round(6)]
        return np.column_stack(features + [np.isnan(numbers)] * self.marks_gaps)


def _as_days(values: pd.Series) -> Array:
    since = values - pd.Timestamp(0) if values.dtype.kind == "M" else values
    return (since / pd.Timedelta(days=1)).to_numpy(float)


@dataclass(frozen=True)
class Encoder:
    """Every column of the training table, and the values that stand for a gap."""

    columns: list[Column]
    is_named: bool
    missing_values: tuple[float, ...]

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.role not in IGNORED]

    def formats(self) -> dict[str, Format]:
        """Return how to read each column. Ignored ones are text, which anything can be read as."""
        return {c.name: Format("text") if c.role in IGNORED else c.format for c in self.columns}

    def layout(self) -> Layout:
        groups = [group for column in self.used for group in column.groups()] or [(1, False)]
        sizes, are_indicators = zip(*groups, strict=True)
        return Layout(np.repeat(np.arange(len(sizes)), sizes), np.repeat(are_indicators, sizes))

    def sources(self) -> Array:
        """Return the position in `columns` of each feature's column."""
        widths = [0 if c.role in IGNORED else sum(n for n, _ in c.groups()) for c in self.columns]
        return np.repeat(np.arange(len(widths)), widths)

    def encode(self, clean: pd.DataFrame) -> Array:
        sources = self.sources()
        size = 3 * 8 * len(clean) * len(sources)
        memory.require(size, f"Encoding {len(clean):,} rows", "Use fewer rows or columns.")
        matrix = np.zeros((len(clean), max(1, len(sources))))
        starts = np.searchsorted(sources, np.arange(len(self.columns) + 1))
        for column, start, stop in zip(self.columns, starts, starts[1:], strict=False):
            if start < stop:
                matrix[:, start:stop] = column.encode(clean[column.name])
        return matrix

    def transform(self, X: Any, owner: str) -> Array:
        """Encode new rows. Named columns may come in any order, among others."""
        frame, is_named = as_frame(X)
        wanted = [column.name for column in self.used]
        if is_named and self.is_named:
            found = match_names(wanted, frame.columns)
            if missing := [name for name in wanted if name not in found]:
                raise InputError(
                    f"The data lacks {counted(len(missing), 'column')} that the model needs: "
                    f"{listed(missing)}. It has {listed(frame.columns, 8)}."
                )
            frame = frame[[found[name] for name in wanted]].set_axis(wanted, axis=1)
        elif frame.shape[1] == len(self.columns):
            frame = frame.set_axis([column.name for column in self.columns], axis=1)[wanted]
        else:
            raise InputError(
                f"X has {frame.shape[1]} features, but {owner} is expecting {len(self.columns)} "
                "features as input."
            )
        clean = _cleaned(read_columns(frame, self.formats())[0], self.missing_values)
        for column in self.used:
            knows_all = column.role == "category" and len(column.levels) < _MOST_CATEGORIES
            if knows_all and (unseen := set(clean[column.name].dropna()) - set(column.levels)):
                warn(
                    f"Column {column.name!r} has categories that the model has not seen, and "
                    f"treats as none of the known ones: {listed(sorted(unseen))}."
                )
        return self.encode(clean)


def _cleaned(typed: pd.DataFrame, missing_values: tuple[float, ...]) -> pd.DataFrame:
    """Reduce text to category keys, and turn codes for gaps and infinities into gaps."""
    columns = {}
    for name, values in typed.items():
        if values.dtype.kind == "O":
            keys = {text: category_key(text) for text in values.dropna().unique()}
            values = values.map(keys).astype(object)
        elif values.dtype.kind == "f":
            numbers = values.to_numpy()
            if (is_huge := np.abs(numbers) > _LARGEST_NUMBER).any():
                warn(
                    f"Column {name!r} is infinite in {counted(is_huge.sum(), 'row')}, read as gaps."
                )
            values = np.where(is_huge | np.isin(numbers, missing_values), np.nan, numbers)
        columns[name] = values
    return pd.DataFrame(columns, index=typed.index)


def fit_encoder(
    frame: pd.DataFrame,
    is_named: bool,
    missing_values: tuple[float, ...],
    keep_all_numbers: bool = False,
) -> tuple[Encoder, pd.DataFrame]:
    """Return the encoder, and the cleaned frame that its `encode` takes."""
    # What `read_table` found in the file holds, unless the column has been changed since.
    known = {
        name: form
        for name, form in formats_of(frame).items()
        if name in frame and form.kind == (native_kind(frame[name]) or "text")
    }
    typed, formats = read_columns(frame, known)
    clean = _cleaned(typed, missing_values)
    roles = {name: role_of(name, formats[name].kind, clean[name]) for name in clean}
    # In an array, or with nothing else to go by, a column of 1, 2, 3, ... is a measurement.
    if not is_named or all(role in IGNORED for role in roles.values()):
        serial = [n for n in roles if roles[n] == "identifier" and formats[n].kind == "number"]
        roles |= dict.fromkeys(serial, "number")
    if keep_all_numbers:
        roles |= {name: "number" for name in roles if formats[name].kind == "number"}
    columns = [_described(Column(name, formats[name], roles[name]), clean[name]) for name in clean]
    return Encoder(columns, is_named, missing_values), clean


def _described(column: Column, values: pd.Series) -> Column:
    if column.role == "category":
        counts = values.fillna(_GAP).value_counts().sort_index()
        commonest = counts.sort_values(ascending=False, kind="stable").index[:_MOST_CATEGORIES]
        return replace(column, levels=tuple(sorted(commonest)))
    cycles: tuple[str, ...] = ()
    if column.role in ("date", "time"):
        days = _as_days(values.dropna())
        cycles = tuple(
            cycle
            for cycle, period in _CYCLES.items()
            if (np.ptp(days) >= 0.9 * period) and np.ptp((days % period).round(6)) > 0
        )
    return replace(column, levels=cycles, marks_gaps=bool(values.isna().any()))
