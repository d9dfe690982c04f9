"""A frame of cells as a typed one, with the conventions that its columns share."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, warn
from deepkernels.table_io import dates
from deepkernels.table_io.cells import Format
from deepkernels.table_io.columns import CONVENTIONS, DTYPES, SERIAL_ORIGIN, Cells

_NUMBER = Format("number")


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


def native_kind(dtype: np.dtype) -> str | None:
    """Return the kind that a column's type gives it, or None if its cells must be looked at."""
    if dtype.kind == "b" or isinstance(dtype, pd.CategoricalDtype):
        return "text"
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return "date"
    return "number" if dtype.kind in "fiu" else "time" if dtype.kind == "m" else None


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
    hints, frame = hints or Hints(), frame.infer_objects()
    names, dtypes = frame.columns.tolist(), frame.dtypes.tolist()
    if complex_ := [name for name, dtype in zip(names, dtypes, strict=True) if dtype.kind == "c"]:
        raise InputError(f"Complex data not supported: column {complex_[0]!r}.")
    formats = {name: known.get(name, _NUMBER) for name in names}
    # Numbers are converted as one block, since there may be thousands of such columns.
    in_block = np.array([dtype.kind in "fiu" for dtype in dtypes], bool)
    in_block &= np.array([form.kind == "number" for form in formats.values()], bool)
    block = frame.loc[:, in_block].to_numpy(float, na_value=np.nan)
    numbers = pd.DataFrame(block, frame.index, frame.columns[in_block], copy=False)
    for name in numbers.columns[(np.abs(block) >= 2**53).any(axis=0)]:
        if name not in known and Cells(frame[name]).guess().kind == "text":
            numbers, formats[name] = numbers.drop(columns=name), Format("text")
            known = known | {name: formats[name]}
    if numbers.shape == frame.shape:
        return numbers, formats
    others, found = _read_others(frame.drop(columns=numbers.columns), known, hints, strict)
    return pd.concat([numbers, others], axis=1)[frame.columns], formats | found


def _read_others(
    frame: pd.DataFrame, known: dict[str, Format], hints: Hints, strict: bool
) -> tuple[pd.DataFrame, dict[str, Format]]:
    typed, formats, pending = {}, {}, {}
    for name, column in frame.items():
        native, found = native_kind(column.dtype), Cells(column)
        form = known.get(name) or (Format(native) if native else found.guess())
        if form.kind == native != "text":
            typed[name], formats[name] = _native(column, native), form
        elif form.dates_as and (days := _dates_as_numbers(found, form, hints)) is not None:
            typed[name], formats[name] = days, form
        else:
            is_settled = name in known and form.kind == "text"
            pending[name] = found, form, "" if is_settled else found.evidence(form)
    orders = {shown for _, form, shown in pending.values() if form.kind == "date"} - {""}
    shared_order = orders.pop() if len(orders) == 1 else ""
    for name, (found, form, shown) in pending.items():
        chosen, earlier = hints.chosen.get(form.kind, ""), form.convention
        # A file saved again may have another decimal mark, and shows it. Days and months swap
        # unseen, so their order must not depend on which rows are sent.
        ranked = {
            "number": [chosen, shown, hints.proven_decimal, earlier, hints.usual_decimal],
            "date": [chosen, earlier, shown, shared_order],
        }.get(form.kind, [earlier, shown])
        form = found.settle(form, ranked)
        typed[name] = found.read(form, strict=strict)
        is_assumed = form.kind == "number" and not any(ranked[:-1])
        formats[name] = replace(form, convention="") if is_assumed else form
    series = {name: pd.Series(values, dtype=values.dtype) for name, values in typed.items()}
    return pd.DataFrame(series, copy=False).set_axis(frame.index), formats


def _native(column: pd.Series, kind: str) -> Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if kind == "date" and getattr(column.dt, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    values = column.astype(DTYPES[kind]).to_numpy()
    if kind == "time" and (column.dt.nanoseconds > 0).any():
        return column.astype("timedelta64[ns]").to_numpy()
    return values


def _dates_as_numbers(found: Cells, form: Format, hints: Hints) -> Array | None:
    """Return dates as the numbers that stood for them in training, or None if there are none."""
    orders = [Format("date", order) for order in CONVENTIONS["date"]]
    if not any(dates.read(cell, order) for cell in found.column.iloc[:200] for order in orders):
        return None
    as_dates = Format("date")
    as_dates = found.settle(as_dates, [hints.chosen.get("date", ""), found.evidence(as_dates)])
    days = pd.DatetimeIndex(found.read(as_dates))
    warn(f"Column {found.column.name!r} has dates, read as {form.dates_as} numbers as in training.")
    if form.dates_as == "serial":
        return ((days - SERIAL_ORIGIN) / pd.Timedelta(days=1)).to_numpy(float)
    return (10_000 * days.year + 100 * days.month + days.day).to_numpy(float)
