"""What a column of cells holds, and its values."""

import datetime as dt
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.table_io import bulk, cells
from deepkernels.table_io.cells import Format

CONVENTIONS = {"number": (".", ","), "date": ("dmy", "mdy"), "time": ("",)}
DTYPES = {"number": "float64", "date": "datetime64[us]", "time": "timedelta64[us]"}
SERIAL_ORIGIN, SERIALS = dt.datetime(1899, 12, 30), (10_000, 80_000)
_WAYS_OUT = {
    "number": "--decimal . or --decimal , (decimal= in read_table)",
    "date": "--date-order dmy or --date-order mdy (date_order= in read_table)",
}
_SHARE_THAT_MUST_PARSE = 0.9
_PROBE, _SAMPLE = 200, 2000
_FEW_VALUES = 6
_WITH_UNIT = re.compile(r"[^A-Za-z]*\d(?: |(?=[a-zµμ°]))([^\d\s.,-][^\s,]{0,9})")
_OF_BIRTH = re.compile(r"(?i)birth|born|\bdob\b|geb(urt|oren)|naissance|nacimiento")


def kind_of(column: pd.Series) -> str:
    return Cells(column).guess().kind


class Cells:
    """A column of text, or of mixed values. Each distinct cell is parsed once."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        self._readings: dict[Format, list[Any]] = {}

    @cached_property
    def _factors(self) -> tuple[Array, list[Any], Array]:
        """Each cell's code, the distinct cells, and their counts."""
        codes, distinct = bulk.factorize(self.column)
        tidied = [cells.as_text(c) if isinstance(c, str) or pd.isna(c) else c for c in distinct]
        return codes, tidied, np.bincount(codes, minlength=len(tidied))

    @cached_property
    def _filled(self) -> Array:
        keys = (cell.casefold() if isinstance(cell, str) else 0 for cell in self._factors[1])
        return np.array([key not in cells.MISSING_AMONG_NUMBERS for key in keys], bool)

    @cached_property
    def _values(self) -> list[Any]:
        """The distinct cells that are not missing."""
        return [self._factors[1][code] for code in np.flatnonzero(self._filled)]

    @cached_property
    def _sample(self) -> "Cells":
        """Cells from all over a long column, by which its kind is guessed."""
        if len(self.column) <= _SAMPLE:
            return self
        for size in _SAMPLE, 50 * _SAMPLE:
            rows = np.random.default_rng(0).integers(len(self.column), size=size)
            sample = Cells(self.column.iloc[np.unique(rows)])
            if sample._factors[2][sample._filled].sum() > _PROBE:
                return sample
        return self

    @cached_property
    def _plain_numbers(self) -> Array | None:
        """The column, if it is all plain numbers with decimal points: the usual case."""
        return bulk.all_numbers(self.column)

    def _reading(self, form: Format) -> list[Any]:
        if form not in self._readings:
            self._readings[form] = [cells.read_cell(cell, form) for cell in self._factors[1]]
        return self._readings[form]

    def _failures(self, form: Format) -> Array:
        return self._filled & np.array([value is None for value in self._reading(form)], bool)

    def guess(self) -> Format:
        """Return the kind that all cells have, or all but a few stray ones, and their unit."""
        if self._plain_numbers is not None:
            is_long = (np.abs(self._plain_numbers) >= 2**53).any()
            return Format("text" if is_long and self._sample._are_codes() else "number")
        sample = self._sample
        units = (_WITH_UNIT.fullmatch(str(cell)) for cell in sample._values[:1])
        forms = [Format("number"), Format("date"), Format("time")]  # 01.02.23 could be a time too.
        if len(sample._values) > _FEW_VALUES:
            forms += [Format("number", unit=match[1]) for match in units if match]
        best = min(forms, key=sample._strays)
        is_text = sample._strays(best) == np.inf or (best.kind == "number" and sample._are_codes())
        return Format("text") if is_text else best

    def _strays(self, form: Format) -> float:
        """Return how many cells are not of this kind, or infinity if too many are not."""
        forms = _either(form)
        if all(cells.read_cell(cell, f) is None for cell in self._values[:_PROBE] for f in forms):
            return np.inf
        failures, counts = np.logical_and.reduce(list(map(self._failures, forms))), self._factors[2]
        strays = counts[failures].sum()
        are_few = strays <= max(1, (1 - _SHARE_THAT_MUST_PARSE) * counts[self._filled].sum())
        # Among a few values, "5+" is one more category and not a slip.
        has_many_values = np.sum(self._filled & ~failures) > _FEW_VALUES
        return strays if strays == 0 or (are_few and has_many_values) else np.inf

    def _are_codes(self) -> bool:
        """Say whether numbers are digits too long for a float, or a few bands like <1, 2, >3."""
        texts = list(map(str, self._values))
        exact = [text for text in texts if not cells.BOUND.match(text)]
        recur = 2 * len(texts) <= self._factors[2][self._filled].sum()
        if not all(re.fullmatch(r"'?\d+", text) for text in exact):
            return False
        if len(exact) < len(texts):
            return not exact or (recur and len(exact) <= _FEW_VALUES)
        numbers = {float(text.lstrip("'")) for text in texts}
        are_nanoseconds = len(numbers) == len(texts) and all(6e17 < n < 2.2e18 for n in numbers)
        return max(numbers, default=0) >= 2**53 and (recur or not are_nanoseconds)

    def evidence(self, form: Format) -> str:
        """Return the convention that the cells themselves prove, if any."""
        if form.kind == "text":
            return bulk.text_convention(self.column)
        if form.kind == "number" and self._plain_numbers is not None:
            with_points = (c for c in self.column.iloc[:_PROBE] if isinstance(c, str) and "." in c)
            if any(cells.as_number(cell, ",") is None for cell in with_points):
                return "."
        return self._sample._proof(form) or self._doubtful(form)._proof(form)

    def _proof(self, form: Format) -> str:
        failed = {f.convention: self._factors[2][self._failures(f)].sum() for f in _either(form)}
        return min(failed, key=failed.__getitem__) if len(set(failed.values())) > 1 else ""

    def _doubtful(self, form: Format) -> "Cells":
        """Return the cells whose value may depend on the convention."""
        if self._sample is self:
            return self
        return Cells(self.column[bulk.may_differ(self.column, form.kind)])

    def settle(self, form: Format, hints: Iterable[str]) -> Format:
        """Return the format with the first convention that is hinted at, unless none is needed."""
        form = replace(form, convention=next((hint for hint in hints if hint), ""))
        if form.kind in _WAYS_OUT and not form.convention:
            self._doubtful(form)._refuse_doubt(form)
        if form.kind == "date" and not form.first_year:
            form = replace(form, first_year=self._sample._first_year(form))
        return form

    def _refuse_doubt(self, form: Format) -> None:
        for code, (one, other) in enumerate(zip(*map(self._reading, _either(form)), strict=True)):
            if one != other and None not in (one, other):
                raise InputError(
                    f"{self._place(code)} could be {cells.as_text(one)} or {cells.as_text(other)}. "
                    f"Say which with {_WAYS_OUT[form.kind]}."
                )

    def _first_year(self, form: Format) -> int:
        """Return the first of the hundred years that two-digit years stand for, or 0 without any.

        They reach 30 years ahead, unless they are births or some would lie 30 to 60 years ahead.
        """
        dates = [cells.read_cell(c, form) for c in self._values if not cells.has_century(c)]
        now = dt.date.today().year
        ahead = {(date.year - now - 1) % 100 + 1 for date in dates if date is not None}
        if not ahead:
            return 0
        if _OF_BIRTH.search(str(self.column.name)) or any(30 < years < 60 for years in ahead):
            return now - 99
        if any(5 < years <= 30 for years in ahead):
            warn(
                f"Column {self.column.name!r} has two-digit years that are read as up to "
                f"{now + max(years for years in ahead if years <= 30)}. If they are past, write "
                "them in full."
            )
        return now - 69

    def _place(self, code: int) -> str:
        codes, distinct, _ = self._factors
        row = f"{self.column.index.name or 'row'} {self.column.index[np.argmax(codes == code)]}"
        return f"Column {self.column.name!r}, {row}: {distinct[code]!r}"

    def read(self, form: Format, *, strict: bool = False) -> Array:
        """Return the values. Unless `strict`, a few stray cells become missing, with a warning."""
        if form.kind == "text":
            return bulk.texts(self.column, form.convention)
        form = replace(form, convention=form.convention or CONVENTIONS[form.kind][0])
        if form.convention == "." and self._plain_numbers is not None:
            return self._plain_numbers
        values = bulk.plain_values(self.column, form, DTYPES[form.kind])
        if (is_left := pd.isna(values)).any():
            rest = self if is_left.all() else Cells(self.column[is_left])
            values[is_left] = rest._read_each(form, int(np.sum(~is_left)), strict)
        return values

    def _read_each(self, form: Format, already_read: int, strict: bool) -> Array:
        codes, distinct, counts = self._factors
        values, failures = list(self._reading(form)), self._failures(form)
        for code in np.flatnonzero(failures):
            values[code] = self._rescue(int(code), form)
            failures[code] = values[code] is None
        if failures.any():
            strays = int(counts[failures].sum())
            fault = f"{self._place(int(np.argmax(failures)))} is not a {form.kind}"
            if strict or 2 * strays > already_read + counts[self._filled].sum():
                raise InputError(f"{fault}. Correct the cell, or leave it blank.")
            others = listed(distinct[code] for code in np.flatnonzero(failures))
            warn(f"{fault}. Read as missing values in {counted(strays, 'row')}: {others}.")
        self._warn_of_assumptions(
            form, [distinct[c] for c in np.flatnonzero(~failures & self._filled)]
        )
        return np.array([None if v is pd.NaT else v for v in values], DTYPES[form.kind])[codes]

    def _warn_of_assumptions(self, form: Format, read: list[Any]) -> None:
        name = f"Column {self.column.name!r}"
        if form.kind == "number" and (bounds := [c for c in read if cells.BOUND.match(str(c))]):
            warn(f"{name} has limits, {listed(bounds)}: <x is read as half of x, and >x as x.")
        offsets = set(map(cells.zone_offset, read)) if form.kind == "date" else set()
        if None in offsets and len(offsets) > 1 and dt.timedelta() not in offsets:
            warn(f"{name} has dates with and without a zone. Those without are taken to be UTC.")

    def _rescue(self, code: int, form: Format) -> Any:
        """Read a cell that does not fit its column's convention, where that is safe."""
        cell = self._factors[1][code]
        readings = (cells.read_cell(cell, other) for other in _either(form))
        value = next((value for value in readings if value is not None), None)
        if form.kind == "number":
            truths = {"true": 1.0, "false": 0.0}
            return truths.get(cells.category_key(cell)) if value is None else value
        if form.kind == "time":
            return None
        if value is not None:
            raise InputError(
                f"{self._place(code)} does not fit the date order {form.convention}. Write all "
                f"dates in one order, and name it with {_WAYS_OUT['date']}."
            )
        if SERIALS[0] < (number := cells.as_number(cell, ".") or 0) < SERIALS[1]:
            return SERIAL_ORIGIN + dt.timedelta(days=number)
        digits = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", cells.as_text(cell))
        return digits and cells.as_date("-".join(digits.groups()), form.convention)


def _either(form: Format) -> list[Format]:
    """Return the format under each convention of its kind."""
    return [replace(form, convention=convention) for convention in CONVENTIONS[form.kind]]


def read_columns(*arguments: Any) -> Any:
    """Call `frames.read_columns`, for callers that have yet to move."""
    from deepkernels.table_io import frames

    return frames.read_columns(*arguments)
