"""What a column of cells holds, and its values."""

import datetime as dt
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.table_io import bulk, cells, dates, numbers
from deepkernels.table_io.cells import Format

CONVENTIONS = {"number": (".", ","), "date": ("dmy", "mdy"), "time": ("",)}
DTYPES = {"number": "float64", "date": "datetime64[us]", "time": "timedelta64[us]"}
SERIAL_ORIGIN, SERIALS = dt.datetime(1899, 12, 30), (10_000, 80_000)
_WAYS_OUT = {
    "number": "--decimal . or --decimal , (decimal= in read_table)",
    "date": "--date-order dmy, mdy or ymd (date_order= in read_table)",
}
_SHARE_THAT_MUST_PARSE = 0.9
_PROBE, _SAMPLE = 200, 2000
_FEW_VALUES, _MANY_VALUES, _FEW_WORDS = 6, 30, 4
_YEAR_FIRST = Format("date", "ymd")
_READERS: dict[str, Callable[[Any, Format], Any]] = {
    "number": numbers.read,
    "date": dates.read,
    "time": dates.read_time,
}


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
    def values(self) -> list[Any]:
        """The distinct cells that are not missing."""
        return [self._factors[1][code] for code in np.flatnonzero(self._filled)]

    @property
    def count(self) -> int:
        """The number of cells that are not missing."""
        return int(self._factors[2][self._filled].sum())

    @cached_property
    def _sample(self) -> "Cells":
        """Cells from all over a long column, by which its kind is guessed."""
        if len(self.column) <= _SAMPLE:
            return self
        for size in _SAMPLE, 50 * _SAMPLE:
            rows = np.random.default_rng(0).integers(len(self.column), size=size)
            sample = Cells(self.column.iloc[np.unique(rows)])
            if sample.count > _PROBE:
                return sample
        return self

    @cached_property
    def _plain_numbers(self) -> Array | None:
        """The column, if it is all plain numbers with decimal points: the usual case."""
        return bulk.all_numbers(self.column)

    def _reading(self, form: Format) -> list[Any]:
        if form not in self._readings:
            self._readings[form] = [_READERS[form.kind](cell, form) for cell in self._factors[1]]
        return self._readings[form]

    def _failures(self, form: Format) -> Array:
        return self._filled & np.array([value is None for value in self._reading(form)], bool)

    def guess(self) -> Format:
        """Return the kind that all cells have, or all but a few stray ones, and their unit."""
        if self._plain_numbers is not None:
            is_long = (np.abs(self._plain_numbers) >= 2**53).any()
            return Format("text" if is_long and self._sample.are_codes() else "number")
        if self._sample is not self:
            return self._sample.guess()
        # The first of equals is taken: 01.02.23 could be a time too.
        forms = [Format("number"), Format("date"), Format("time"), _YEAR_FIRST]
        if dates.starts_with_the_year(self.values[:_SAMPLE]):
            forms.insert(0, _YEAR_FIRST)
        if len(self.values) > _FEW_VALUES and (unit := numbers.usual_unit(self.values[:_PROBE])):
            forms.append(Format("number", unit=unit))
        strays = {}
        for form in forms:
            strays[form] = self._strays(form)
            if strays[form] == 0:
                break
        best = min(strays, key=strays.__getitem__)
        if best.kind == "number" and self.are_codes():
            return Format("text")
        if best.kind == "number" and (words := self._words_among_numbers(best)):
            return replace(best, words=words)
        return Format("text") if strays[best] == np.inf else best

    def _unread(self, form: Format) -> Array:
        """Return which distinct cells are not of this kind under any convention."""
        forms, read = _either(form), _READERS[form.kind]
        if all(read(cell, each) is None for cell in self.values[:_PROBE] for each in forms):
            return self._filled
        return np.logical_and.reduce(list(map(self._failures, forms)))

    def _strays(self, form: Format) -> float:
        """Return how many cells are not of this kind, or infinity if too many are not."""
        failures, counts = self._unread(form), self._factors[2]
        strays = counts[failures].sum()
        are_few = strays <= max(1, (1 - _SHARE_THAT_MUST_PARSE) * self.count)
        # Among a few values, "5+" is one more category and not a slip.
        has_many_values = np.sum(self._filled & ~failures) > _FEW_VALUES
        return strays if (self.values and strays == 0) or (are_few and has_many_values) else np.inf

    def _words_among_numbers(self, form: Format) -> tuple[str, ...]:
        """Return the few words, if any, that stand among measurements however often they do."""
        failures, distinct = self._unread(form), self._factors[1]
        read = [str(distinct[code]) for code in np.flatnonzero(self._filled & ~failures)]
        has_fractions = any(re.search(r"[.,]\d*[1-9]", text) for text in read)
        is_measured = len(read) > (_FEW_VALUES if has_fractions else _MANY_VALUES)
        words = [str(distinct[code]) for code in np.flatnonzero(failures)[: _FEW_WORDS + 1]]
        return tuple(words) if is_measured and len(words) <= _FEW_WORDS else ()

    def are_codes(self) -> bool:
        """Say whether numbers are digits too long for a float, or a few bands like <1, 2, >3."""
        texts = list(map(str, self.values))
        exact = [text for text in texts if not numbers.LIMIT.match(text)]
        recur = 2 * len(texts) <= self.count
        if not all(re.fullmatch(r"'?\d+", text) for text in exact):
            return False
        if len(exact) < len(texts):
            return not exact or (recur and len(exact) <= _FEW_VALUES)
        floats = {float(text.lstrip("'")) for text in texts}
        are_nanoseconds = len(floats) == len(texts) and all(6e17 < n < 2.2e18 for n in floats)
        return max(floats, default=0) >= 2**53 and (recur or not are_nanoseconds)

    def evidence(self, form: Format) -> str:
        """Return the convention that the cells themselves prove, if any."""
        if form.kind == "text":
            return bulk.text_convention(self.column)
        if form.kind == "number" and self._plain_numbers is not None:
            with_points = (c for c in self.column.iloc[:_PROBE] if isinstance(c, str) and "." in c)
            if any(numbers.as_number(cell, ",") is None for cell in with_points):
                return "."
        return self._sample.proof(form) or self._doubtful(form).proof(form)

    def proof(self, form: Format) -> str:
        """Return the convention under which the fewest cells fail, unless all are equal."""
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
            self._doubtful(form).refuse_doubt(form)
        if form.kind == "date" and not form.first_year:
            first = dates.first_year(self._sample.values, form, str(self.column.name))
            form = replace(form, first_year=first)
        return form

    def refuse_doubt(self, form: Format) -> None:
        for code, (one, other) in enumerate(zip(*map(self._reading, _either(form)), strict=True)):
            if one != other and None not in (one, other):
                raise InputError(
                    f"{self._place(code)} could be {cells.as_text(one)} or {cells.as_text(other)}. "
                    f"Say which with {_WAYS_OUT[form.kind]}."
                )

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
            values[is_left] = rest.read_each(form, int(np.sum(~is_left)), strict)
        return values

    def read_each(self, form: Format, already_read: int, strict: bool) -> Array:
        """Like `read`, cell by cell, for the rest of a column."""
        codes, distinct, counts = self._factors
        values, failures = list(self._reading(form)), self._failures(form)
        for code in np.flatnonzero(failures):
            values[code] = self._rescue(int(code), form)
            failures[code] = values[code] is None
        if failures.any():
            strays = int(counts[failures].sum())
            fault = f"{self._place(int(np.argmax(failures)))} is not a {form.kind}"
            is_new = failures & np.array([str(cell) not in form.words for cell in distinct], bool)
            if strict or 2 * counts[is_new].sum() > already_read + self.count:
                raise InputError(f"{fault}. Correct the cell, or leave it blank.")
            others = listed(distinct[code] for code in np.flatnonzero(failures))
            warn(f"{fault}. Read as missing values in {counted(strays, 'row')}: {others}.")
        read = [distinct[code] for code in np.flatnonzero(~failures & self._filled)]
        assumptions = numbers.assumptions if form.kind == "number" else dates.assumptions
        for assumption in assumptions(read, form) if form.kind != "time" else ():
            warn(f"Column {self.column.name!r} {assumption}.")
        return np.array([None if v is pd.NaT else v for v in values], DTYPES[form.kind])[codes]

    def _rescue(self, code: int, form: Format) -> Any:
        """Read a cell that does not fit its column's convention, where that is safe."""
        cell = self._factors[1][code]
        readings = (_READERS[form.kind](cell, other) for other in _either(form))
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
        if SERIALS[0] < (number := numbers.as_number(cell, ".") or 0) < SERIALS[1]:
            return SERIAL_ORIGIN + dt.timedelta(days=number)
        digits = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", cells.as_text(cell))
        return digits and dates.read("-".join(digits.groups()), form)


def _either(form: Format) -> list[Format]:
    """Return the format under each convention that it could be mistaken for."""
    conventions = ["ymd"] if form.convention == "ymd" else CONVENTIONS[form.kind]
    return [replace(form, convention=convention) for convention in conventions]
