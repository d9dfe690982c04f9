"""Whole columns at once, through Arrow. What is not plainly spelled is left to `cells.py`."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepkernels.runtime.arrays import Array
from deepkernels.table_io import cells

_PROBE = 200
_NO_VALUE = pa.array(["", "NA", "?", "NULL"])
_YEAR_LAST = r"^(\d\d)[-/.](\d\d)[-/.](\d{4})"
_AS_ISO = {"dmy": ("[-/.]", r"\3-\2-\1"), "mdy": ("[-/]", r"\3-\1-\2")}
_UNTIDY = r"[^ -~]|^[ =]| $|  "


def factorize(column: pd.Series) -> tuple[Array, Array]:
    """Return each cell's code, and the distinct cells."""
    try:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r} cannot be used: each argument must be a string or a number, "
            f"a date or a missing value ({error})."
        ) from error
    return codes, distinct.astype(object).to_numpy(copy=True)


def _strings(values: Any) -> Any:
    """Return an Arrow array, or None unless every value is a string or missing."""
    if pd.api.types.infer_dtype(values) == "string":
        with suppress(pa.ArrowException, UnicodeError):
            return pa.array(values, pa.large_string(), from_pandas=True)
    return None


def _matches(text: Any, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def _may_hold(text: Any, pattern: str) -> bool:
    """Search the cells laid end to end, which is far quicker than one by one."""
    joined = pa.concat_arrays(getattr(text, "chunks", [text])).buffers()[2]
    return bool(_matches(pa.array([bytes(joined or b"")], pa.large_binary()), pattern)[0])


def _cast(text: Any, to: pa.DataType) -> Array | None:
    with suppress(pa.ArrowInvalid):
        for part in text[:_PROBE], text:  # A cast that fails still goes through every cell.
            is_missing = pc.is_in(part, _NO_VALUE)
            values = (
                pc.if_else(is_missing, None, part) if pc.any(is_missing).as_py() else part
            ).cast(to)
        return np.array(values)
    return None


def all_numbers(column: pd.Series) -> Array | None:
    """Return the column as floats if it has a number, and nothing else but missing values."""
    text = _strings(column)
    numbers = None if text is None else _cast(text, pa.float64())
    return None if numbers is None or np.isnan(numbers).all() else numbers


def plain_values(column: pd.Series, form: cells.Format, dtype: str) -> Array:
    """Return the plain numbers or dates, with NaN or NaT in place of the other cells."""
    text, values = _strings(column), None
    if text is not None and form.convention == "," and not _may_hold(text, r"\."):
        values = _cast(pc.replace_substring(text, ",", "."), pa.float64())
    if text is not None and form.kind == "number" and values is None:
        text = pc.ascii_trim_whitespace(text)
        plain = rf"^-?\d+([{form.convention}]\d+)?([eE][-+]?\d+)?$"
        text = pc.if_else(pc.match_substring_regex(text, plain), text, None)
        values = _cast(pc.replace_substring(text, ",", "."), pa.float64())
    if text is not None and form.kind == "date":
        if form.convention in _AS_ISO and _matches(text[:_PROBE], _YEAR_LAST).any():
            marks, iso = _AS_ISO[form.convention]
            text = pc.replace_substring_regex(text, _YEAR_LAST.replace("[-/.]", marks), iso)
        for zone in None, "UTC":
            values = _cast(text, pa.timestamp("us", zone)) if values is None else values
    return np.full(len(column), None).astype(dtype) if values is None else values


def may_differ(column: pd.Series, kind: str) -> Array:
    """Return False for cells that mean the same under every convention: integers and ISO dates."""
    if (text := _strings(column)) is None:
        return np.ones(len(column), bool)
    if kind == "number" and not _may_hold(text, r"[^-\d]"):
        return np.zeros(len(column), bool)
    return ~_matches(text, r"^-?\d*$" if kind == "number" else r"^\d{4}-|^$")


def may_mention(column: pd.Series, words: str) -> Array:
    """Return False for cells in which nothing matches `words`, in any case."""
    if (text := _strings(column)) is None:
        return np.ones(len(column), bool)
    pattern = f"(?i){words}"
    return _matches(text, pattern) if _may_hold(text, pattern) else np.zeros(len(column), bool)


def _tidied(distinct: Array) -> Any:
    text = _strings(distinct)
    untidy = slice(None) if text is None else _matches(text, _UNTIDY) | pd.isna(distinct)
    distinct[untidy] = [cells.as_text(cell) for cell in distinct[untidy]]
    return distinct


def text_convention(column: pd.Series) -> str:
    """Return `KEEPS_NA` if NA stands beside blanks, or among two-letter codes such as regions."""
    if (text := _strings(column)) is not None and not pc.any(
        pc.match_substring(text, "NA")
    ).as_py():
        return ""
    found = set(_tidied(factorize(column)[1]))
    are_codes = len(found) > 2 and all(len(each) == 2 and each.isupper() for each in found)
    return cells.KEEPS_NA if "NA" in found and ("" in found or are_codes) else ""


def texts(column: pd.Series, convention: str) -> Array:
    """Return tidied strings, with None for a missing value."""
    codes, distinct = factorize(column)
    distinct = _tidied(distinct)
    missing = {"", "?"} if convention == cells.DECLARED else cells.MISSING
    is_missing = np.array([text.lower() in missing for text in distinct], bool)
    is_missing &= (distinct != "NA") | (convention != cells.KEEPS_NA)
    return np.where(is_missing, np.array(None), distinct)[codes]
