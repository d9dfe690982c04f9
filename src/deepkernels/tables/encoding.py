"""From a raw frame or array to a matrix of numbers, in which a missing value is NaN."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from deepkernels.runtime import limits, memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.table_io.cells import Format, spellings_differ_in_meaning
from deepkernels.table_io.frames import native_kind, read_columns
from deepkernels.table_io.reader import formats_of, match_names
from deepkernels.tables import roles as guesses
from deepkernels.tables.features import Column, as_days, category_keys, fit_column, fit_number
from deepkernels.tables.roles import IGNORED
from deepkernels.tables.views import Layout

_LARGEST_NUMBER = 1e150  # Its square is finite.
# The key in `DataFrame.attrs` that says that a frame's columns were labelled 0, 1, 2 and so on.
_NUMBERED = "deepkernels.numbered"


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """Return a pandas frame with text for names, and whether the names were the user's."""
    if sparse.issparse(X):
        raise TypeError("Sparse data is not supported; pass X.toarray().")
    if type(X).__module__.startswith(("polars", "pyarrow")) and hasattr(X, "columns"):
        X = X.to_pandas()
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(_as_matrix(X))
    if 0 in frame.shape:
        what = "feature" if len(frame) else "sample"
        raise InputError(
            f"X has 0 {what}(s) (shape={frame.shape}) while a minimum of 1 is required."
        )
    limits.check(len(frame), limits.ROWS, "Rows")
    limits.check(frame.shape[1], limits.COLUMNS, "Columns")
    labels = frame.columns.tolist()
    # Frames that were joined side by side repeat pandas' default labels, which name nothing.
    is_joined = frame.columns.has_duplicates and all(isinstance(n, Integral) for n in labels)
    is_named = not is_joined and labels != list(range(len(labels)))
    names = pd.Index(map(str, labels) if is_named else map("x{}".format, range(len(labels))))
    if names.has_duplicates:
        raise InputError(f"X has several columns named {listed(set(names[names.duplicated()]))}.")
    frame = frame.set_axis(names, axis=1)
    frame.attrs[_NUMBERED] = isinstance(X, pd.DataFrame) and not (is_named or is_joined)
    return frame, is_named


def _as_matrix(X: Any) -> Array:
    array = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if array.ndim != 2:
        raise InputError(
            f"X must be a table of rows and columns, not of shape {array.shape}. Reshape your "
            "data: one row is x.reshape(1, -1), and one column x.reshape(-1, 1)."
        )
    rows = X if isinstance(X, list | tuple) else [X]
    if not any(np.ma.is_masked(row) for row in rows):
        return array
    is_masked = np.reshape([np.ma.getmaskarray(row) for row in rows], array.shape)
    return np.where(is_masked, np.nan, array if array.dtype.kind == "f" else array.astype(object))


@dataclass(frozen=True)
class Encoder:
    """Every column of the training table.

    Attributes:
        missing_values: Numbers that stand for a missing value, as do those past `largest_number`.
        is_numbered: Whether the table was a frame whose columns were labelled 0, 1, 2 and so on.
    """

    columns: list[Column]
    is_named: bool
    missing_values: tuple[float, ...]
    largest_number: float
    is_numbered: bool

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.role not in IGNORED]

    def formats(self) -> dict[str, Format]:
        """Return how to read each column. Ignored ones are text, which anything can be read as."""
        return {c.name: Format("text") if c.role in IGNORED else c.format for c in self.columns}

    def layout(self) -> Layout:
        groups = [(*group, c.role == "text") for c in self.columns for group in c.groups()]
        sizes, *flags = map(np.array, zip(*groups or [(1, False, False)], strict=True))
        return Layout(*(np.repeat(each, sizes) for each in (np.arange(len(sizes)), *flags)))

    @cached_property
    def _starts(self) -> Array:
        """The position of each column's first feature, and last the number of features."""
        return np.cumsum([0, *(sum(size for size, _ in c.groups()) for c in self.columns)])

    def sources(self) -> Array:
        """Return the position in `columns` of each feature's column."""
        return np.repeat(np.arange(len(self.columns)), np.diff(self._starts))

    def encode(self, clean: pd.DataFrame) -> Array:
        starts, job = self._starts, f"Encoding {len(clean):,} rows"
        memory.require(3 * 8 * len(clean) * int(starts[-1]), job, "Use fewer rows or columns.")
        matrix = np.zeros((len(clean), max(1, starts[-1])))
        numbers = [place for place, column in enumerate(self.columns) if column.role == "number"]
        block = clean[[self.columns[place].name for place in numbers]].to_numpy(float)
        is_marked = np.diff(starts)[numbers] > 1
        matrix[:, starts[numbers]] = block
        matrix[:, starts[numbers][is_marked] + 1] = np.isnan(block[:, is_marked])
        for place, column in enumerate(self.columns):
            if column.role != "number" and column.role not in IGNORED:
                matrix[:, starts[place] : starts[place + 1]] = column.encode(clean[column.name])
        return matrix

    def transform(self, X: Any, owner: str) -> Array:
        """Encode new rows. Named columns may come in any order, among others."""
        clean = self.clean(X, owner)
        self.warn_of_unseen(clean, clean.columns)
        return self.encode(clean)

    def clean(self, X: Any, owner: str) -> pd.DataFrame:
        """Return the used columns of new rows, typed, as `encode` takes them."""
        typed, _ = read_columns(self._select(X, owner), self.formats())
        clean = _without_codes(typed, self.missing_values, self.largest_number)
        for column in self.columns:
            if column.role == "category":
                clean[column.name] = category_keys(clean[column.name], column.folding)
        return clean

    def warn_of_unseen(self, clean: pd.DataFrame, names: Container[str]) -> None:
        """Warn of categories in the named columns that training did not have."""
        for column in self.columns:
            is_checked = (
                column.role == "category" and column.has_all_levels and column.name in names
            )
            if is_checked and (unseen := set(clean[column.name].dropna()) - set(column.levels)):
                warn(
                    f"Column {column.name!r} has categories that the model has not seen, and "
                    f"treats as none of the known ones: {listed(sorted(unseen))}."
                )

    def _select(self, X: Any, owner: str) -> pd.DataFrame:
        """Return the columns that the model uses, under its names for them."""
        frame, is_named = as_frame(X)
        wanted, labels = [column.name for column in self.used], frame.columns.tolist()
        by_name = is_named and self.is_named
        if self.is_numbered if is_named else self.is_named and frame.attrs[_NUMBERED]:
            # Labels 0, 1, 2 on one side are names, if the other side has them in another order.
            labels = [f"x{label}" if is_named else label[1:] for label in labels]
            by_name = set(wanted) <= set(labels)
        if by_name:
            found = match_names(wanted, labels)
            if missing := [name for name in wanted if name not in found]:
                raise InputError(
                    f"The data lacks {counted(len(missing), 'column')} that the model needs: "
                    f"{listed(missing)}. It has {listed(labels, 8)}."
                )
            places = {label: place for place, label in enumerate(labels)}
            positions = [places[found[name]] for name in wanted]
        elif len(labels) == len(self.columns):
            positions = [place for place, c in enumerate(self.columns) if c.role not in IGNORED]
        else:
            raise InputError(
                f"X has {len(labels)} features, but {owner} is expecting {len(self.columns)} "
                "features as input."
            )
        return frame.iloc[:, positions].set_axis(wanted, axis=1)


def _without_codes(typed: pd.DataFrame, codes: tuple[float, ...], largest: float) -> pd.DataFrame:
    """Turn codes for missing values, and infinities, into missing values."""
    is_number = np.array([dtype.kind == "f" for dtype in typed.dtypes], bool)
    names, block = typed.columns[is_number], typed.loc[:, is_number].to_numpy(float)
    is_huge = np.abs(block) > largest
    for place in np.flatnonzero(is_huge.any(axis=0)):
        rows = counted(is_huge[:, place].sum(), "row")
        warn(f"Column {names[place]!r} is infinite in {rows}, read as missing values.")
    numbers = pd.DataFrame(
        np.where(is_huge | np.isin(block, codes), np.nan, block), typed.index, names
    )
    return pd.concat([numbers, typed.loc[:, ~is_number]], axis=1)[typed.columns]


def fit_encoder(
    frame: pd.DataFrame,
    is_named: bool,
    missing_values: tuple[float, ...],
    keep_all_numbers: bool = False,
    *,
    roles: Mapping[Any, str] | None = None,
    target: Array | None = None,
) -> tuple[Encoder, pd.DataFrame]:
    """Return the encoder, and the cleaned frame that its `encode` takes.

    `roles` override the guesses. `target` (rows, outputs) tells a series of doses from row numbers.
    """
    chosen = guesses.chosen_roles(roles, frame.columns)
    ignored = [name for name, role in chosen.items() if role in IGNORED]
    blanked = frame.drop(columns=ignored).reindex(columns=frame.columns)  # They may hold anything.
    typed, formats = read_columns(blanked, _known_formats(frame, chosen))
    clean = _without_codes(typed, missing_values, _LARGEST_NUMBER)
    names = [name for name in formats if formats[name].kind == "number"]
    names = [name for name in names if chosen.get(name, "number") == "number"]
    numbers = dict(zip(names, clean[names].to_numpy(float).T, strict=True))
    dates = [as_days(clean[name]) for name in formats if formats[name].kind == "date"]
    columns = {}
    for name, form in formats.items():
        if name not in numbers:
            columns[name], clean[name] = _fit_other(name, form, chosen.get(name), clean[name])
            continue
        columns[name], values = fit_number(name, form, numbers[name]), numbers[name]
        filled = values[~np.isnan(values)]
        if keep_all_numbers:
            continue
        if guesses.is_constant(filled):
            if name not in chosen and len(filled) in (0, len(values)):
                columns[name] = Column(name, form, "constant")
            elif len(filled):  # Standardising would amplify the noise of rounding.
                clean[name] = np.where(np.isnan(values), np.nan, filled.min())
        elif is_named and name not in chosen and guesses.is_identifier(name, values, target, dates):
            columns[name] = Column(name, form, "identifier")
    if all(column.role in IGNORED for column in columns.values()):
        # With nothing else to go by, a column of 1, 2, 3, ... is a measurement.
        counters = [name for name in numbers if columns[name].role == "identifier"]
        columns |= {name: fit_number(name, formats[name], numbers[name]) for name in counters}
    guesses.warn_of_ignored({name: c.role for name, c in columns.items() if name not in chosen})
    settings = is_named, missing_values, _LARGEST_NUMBER, frame.attrs.get(_NUMBERED, False)
    return Encoder(list(columns.values()), *settings), clean


def _known_formats(frame: pd.DataFrame, chosen: dict[str, str]) -> dict[str, Format]:
    """Return the formats that the chosen roles need, and those that `read_table` found."""
    kinds = {name: native_kind(dtype) or "text" for name, dtype in frame.dtypes.items()}
    # What was found in the file holds, unless the column has been changed since.
    known = {name: form for name, form in formats_of(frame).items() if kinds.get(name) == form.kind}
    for name, form in guesses.formats_for(chosen).items():
        # Categories that are numbers or dates stay so, and match however a file spells them.
        is_typed = chosen[name] == "category" and kinds[name] != "text"
        if not is_typed and (name not in known or known[name].kind != form.kind):
            known[name] = form
    return known


def _fit_other(
    name: str, form: Format, role: str | None, values: pd.Series
) -> tuple[Column, pd.Series]:
    """Return a column that is no number, and its values as its `encode` takes them."""
    folding = "spelling"
    if role == "category" or (role is None and form.kind == "text"):
        if form.kind == "text" and spellings_differ_in_meaning(values.value_counts().to_dict()):
            folding = "none"
        keys = category_keys(values, folding)
        role = role or guesses.role_of_text(keys)
        values = keys if role == "category" else values
    role = role or (form.kind if values.nunique(dropna=False) > 1 else "constant")
    return fit_column(Column(name, form, role, folding), values), values
