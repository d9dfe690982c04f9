"""What a column of cells holds, and under which convention it is read."""

import datetime as dt
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.table_io import cells

CONVENTIONS = {"number": (".", ","), "date": ("dmy", "mdy"), "time": ("",)}
_READERS: dict[str, Callable[[Any, str], Any]] = {
    "number": cells.as_number,
    "date": cells.as_date,
    "time": lambda cell, _: cells.as_time(cell),
}
_DTYPES = {"number": "float64", "date": "datetime64[us]", "time": "timedelta64[us]"}
_WAYS_OUT = {
    "number": "--decimal . or --decimal , (decimal= in read_table)",
    "date": "--date-order dmy or --date-order mdy (date_order= in read_table)",
}
_SHARE_THAT_MUST_PARSE = 0.9
_PROBE = 200
KEEPS_NA = "NA is a value"


@dataclass(frozen=True)
class Format:
    """A column's kind (number, date, time or text) and its convention, where one is known."""

    kind: str
    convention: str = ""


class Cells:
    """A column of text, or of mixed values. Each distinct cell is parsed once."""

    def __init__(self, name: str, column: pd.Series) -> None:
        self.name, self.index = name, column.index
        self._column = column
        self._readings: dict[tuple[str, str], list[Any]] = {}

    @cached_property
    def _plain_numbers(self) -> Array | None:
        """The column, if it is plainly numbers with decimal points: the usual case, read fast."""
        with suppress(pa.ArrowException):
            text = pa.array(
                self._column.mask(self._column.isin([""])), pa.string(), from_pandas=True
            )
            numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
            probe = (cell for cell in self._column.iloc[:_PROBE] if isinstance(cell, str))
            if any("." in cell and cells.as_number(cell, ",") is None for cell in probe):
                return numbers
        return None

    @cached_property
    def _factors(self) -> tuple[Array, list[Any], Array]:
        """Each cell's code, the distinct cells, and their counts."""
        try:
            codes, distinct = pd.factorize(self._column.astype(object), use_na_sentinel=False)
        except TypeError as error:
            raise TypeError(
                f"Column {self.name!r} cannot be used: each argument must be a string or a number, "
                f"a date or a gap ({error})."
            ) from error
        tidied = [cells.as_text(c) if isinstance(c, str) or pd.isna(c) else c for c in distinct]
        return codes, tidied, np.bincount(codes, minlength=len(tidied))

    @cached_property
    def _filled(self) -> Array:
        keys = (cell.casefold() if isinstance(cell, str) else 0 for cell in self._factors[1])
        return np.array([key not in cells.GAPS_AMONG_NUMBERS for key in keys], bool)

    def _reading(self, kind: str, convention: str) -> list[Any]:
        if (kind, convention) not in self._readings:
            read = _READERS[kind]
            self._readings[kind, convention] = [read(cell, convention) for cell in self._factors[1]]
        return self._readings[kind, convention]

    def _failures(self, kind: str, convention: str) -> Array:
        return self._filled & np.array([v is None for v in self._reading(kind, convention)], bool)

    def kind(self) -> str:
        """Return the kind that all cells have, or all but a few stray ones."""
        if self._plain_numbers is not None:
            return "number"
        _, distinct, counts = self._factors
        filled = counts[self._filled].sum()
        probe = [distinct[index] for index in np.flatnonzero(self._filled)[:_PROBE]]
        # Times come first, since 18.00.00 has the shape of a date.
        for kind in ("number", "time", "date") if filled else ():
            conventions = CONVENTIONS[kind]
            if all(_READERS[kind](c, way) is None for c in probe for way in conventions):
                continue
            failures = np.logical_and.reduce([self._failures(kind, way) for way in conventions])
            strays = counts[failures].sum()
            are_few = strays <= max(1, (1 - _SHARE_THAT_MUST_PARSE) * filled)
            # Among a few values, "5+" is one more category and not a slip.
            if strays == 0 or (are_few and np.sum(self._filled & ~failures) > 6):
                return kind
        return "text"

    def evidence(self, kind: str) -> str:
        """Return the convention that the cells themselves prove, if any."""
        if kind == "number" and self._plain_numbers is not None:
            return "."
        if kind == "text":
            return KEEPS_NA if self._has_na_as_value() else ""
        if kind == "time":
            return ""
        failed = {
            way: self._factors[2][self._failures(kind, way)].sum() for way in CONVENTIONS[kind]
        }
        return min(failed, key=failed.__getitem__) if len(set(failed.values())) > 1 else ""

    def _has_na_as_value(self) -> bool:
        """Say whether NA stands beside blanks, or among two-letter codes such as regions."""
        texts = {cells.as_text(cell) for cell in self._factors[1]}
        are_codes = len(texts) > 2 and all(len(text) == 2 and text.isupper() for text in texts)
        return "NA" in texts and ("" in texts or are_codes)

    def settle(self, kind: str, hints: Iterable[str]) -> Format:
        """Return the format with the first convention that is hinted at, unless none is needed."""
        convention = next((hint for hint in hints if hint), "")
        if convention or kind not in _WAYS_OUT:
            return Format(kind, convention)
        first, second = (self._reading(kind, way) for way in CONVENTIONS[kind])
        for code, (one, other) in enumerate(zip(first, second, strict=True)):
            if one != other and None not in (one, other):
                raise InputError(
                    f"{self._place(code)} could be {cells.as_text(one)} or {cells.as_text(other)}. "
                    f"Say which with {_WAYS_OUT[kind]}."
                )
        return Format(kind)

    def _place(self, code: int) -> str:
        codes, distinct, _ = self._factors
        row = self.index[np.argmax(codes == code)]
        return f"Column {self.name!r}, {self.index.name or 'row'} {row}: {distinct[code]!r}"

    def read(self, form: Format, *, strict: bool = False) -> pd.Series:
        """Return the typed column. Unless `strict`, a few stray cells become gaps and a warning."""
        series = partial(pd.Series, index=self.index, name=self.name)
        if form.kind == "number" and form.convention == "." and self._plain_numbers is not None:
            return series(self._plain_numbers)
        codes, distinct, counts = self._factors
        if form.kind == "text":
            kept = "NA" if form.convention == KEEPS_NA else None
            texts = (cells.as_text(cell) for cell in distinct)
            values = [None if t.casefold() in cells.GAPS and t != kept else t for t in texts]
            return series(np.array(values, object)[codes], dtype=object)
        convention = form.convention or CONVENTIONS[form.kind][0]
        values, failures = (
            list(self._reading(form.kind, convention)),
            self._failures(form.kind, convention),
        )
        for code in np.flatnonzero(failures):
            values[code] = self._rescue(int(code), form.kind, convention)
            failures[code] = values[code] is None
        if failures.any():
            strays = int(counts[failures].sum())
            fault = f"{self._place(int(np.argmax(failures)))} is not a {form.kind}"
            if strict or 2 * strays > counts[self._filled].sum():
                raise InputError(f"{fault}. Correct the cell, or leave it blank.")
            others = listed(distinct[code] for code in np.flatnonzero(failures))
            warn(f"{fault}. Read as gaps in {counted(strays, 'row')}: {others}.")
        return series(np.array(values, _DTYPES[form.kind])[codes])

    def _rescue(self, code: int, kind: str, convention: str) -> Any:
        """Read a cell that does not fit its column's convention, where that is safe."""
        cell = self._factors[1][code]
        other = next((way for way in CONVENTIONS[kind] if way != convention), convention)
        value = self._reading(kind, other)[code]
        if kind == "number":
            truths = {"true": 1.0, "false": 0.0}
            return truths.get(cells.category_key(cell)) if value is None else value
        if kind == "date" and value is not None:
            raise InputError(
                f"{self._place(code)} does not fit the date order {convention}. Write all dates "
                f"in one order, and name it with {_WAYS_OUT[kind]}."
            )
        number = cells.as_number(cell, ".")
        if kind == "date" and number is not None and 10_000 < number < 80_000:
            return dt.datetime(1899, 12, 30) + dt.timedelta(days=number)  # A spreadsheet's serial.
        text = cells.as_text(cell)
        if kind == "date" and len(text) == 8 and text.isdigit():
            return cells.as_date(f"{text[:4]}-{text[4:6]}-{text[6:]}", convention)
        return None


def native_kind(column: pd.Series) -> str | None:
    """Return the kind that a column's type gives it, or None if its cells must be looked at."""
    types = pd.api.types
    if types.is_complex_dtype(column):
        raise InputError(f"Complex data not supported: column {column.name!r}.")
    if types.is_bool_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return "text"
    if types.is_numeric_dtype(column):
        return "number"
    if types.is_datetime64_any_dtype(column):
        return "date"
    return "time" if types.is_timedelta64_dtype(column) else None


@dataclass(frozen=True)
class Hints:
    """What is known of a whole table's conventions.

    Attributes:
        chosen: The user's convention for a kind, which overrides everything.
        proven_decimal: The mark that some column of the same file shows.
        usual_decimal: The mark to assume when nothing shows it; if empty, doubt is an error.
    """

    chosen: dict[str, str] = field(default_factory=dict)
    proven_decimal: str = ""
    usual_decimal: str = "."


def read_columns(
    frame: pd.DataFrame,
    known: dict[str, Format],
    hints: Hints | None = None,
    *,
    strict: bool = False,
) -> tuple[pd.DataFrame, dict[str, Format]]:
    """Return a frame of floats, dates, times and text, and each column's format.

    `known` formats, from an earlier reading, fix kinds and the order of dates.
    """
    hints = hints or Hints()
    typed, formats, pending = {}, {}, {}
    for name, column in frame.items():
        native = native_kind(column)
        kind = known[name].kind if name in known else native
        if native is not None and kind == native != "text":
            typed[name], formats[name] = _native(column, native), known.get(name, Format(native))
        else:
            found = Cells(name, column)
            pending[name] = found, kind or found.kind()
    orders = {found.evidence(kind) for found, kind in pending.values() if kind == "date"} - {""}
    shared_order = orders.pop() if len(orders) == 1 else ""
    for name, (found, kind) in pending.items():
        chosen, shown = hints.chosen.get(kind, ""), found.evidence(kind)
        earlier = known.get(name, Format(kind)).convention
        # A file saved again may have another decimal mark, and shows it. Days and months swap
        # unseen, so their order must not depend on which rows are sent.
        ranked = {
            "number": [chosen, shown, hints.proven_decimal, earlier, hints.usual_decimal],
            "date": [chosen, earlier, shown, shared_order],
        }.get(kind, [earlier if name in known else shown])
        form = found.settle(kind, ranked)
        typed[name] = found.read(form, strict=strict)
        is_assumed = kind == "number" and not any(ranked[:-1])
        formats[name] = Format(kind) if is_assumed else form
    return pd.DataFrame({name: typed[name] for name in frame}, index=frame.index), formats


def _native(column: pd.Series, kind: str) -> pd.Series:
    if kind == "number":
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    if kind == "date" and column.dt.tz is not None:
        column = column.dt.tz_convert(None)
    return column.astype(_DTYPES[kind])
