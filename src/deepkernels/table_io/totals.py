"""Rows that sum up other rows, and notes under a table."""

import re

import numpy as np
import pandas as pd

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import listed, warn
from deepkernels.table_io import bulk, cells, dates
from deepkernels.table_io.columns import kind_of
from deepkernels.table_io.numbers import as_number

_SUBTOTAL = "(sub|grand|sous)[- ]?totals?|(zwischen|gesamt)summe"
_TOTAL = f"{_SUBTOTAL}|totals?|totale|totaal|sum|summe|gesamt|ergebnis|average|mean"
_ROWS_TO_LOOK_AT, _LABEL_COLUMNS, _COLUMNS_TO_ADD_UP = 200, 3, 20


def without_footer(body: pd.DataFrame) -> pd.DataFrame:
    """Drop last rows of totals, and lone notes under a table of several columns."""
    rows = [list(map(cells.as_text, row)) for row in body.iloc[-_ROWS_TO_LOOK_AT:].to_numpy(object)]
    while len(rows) > 1 and any(len(row) - row.count("") > 1 for row in rows):
        filled = [(position, text) for position, text in enumerate(rows[-1]) if text]
        position, text = filled[0] if filled else (0, "")
        above = {row[position] for row in rows[:-1]}
        # A name in a column of names is a row whose other values are missing.
        is_like_others = sum(other.count(" ") >= text.count(" ") for other in above) > 2
        is_prose = " " in text and not is_like_others and not dates.read(text, cells.Format("date"))
        is_note = len(filled) == 1 and (is_prose or not any(map(str.isalnum, text)))
        if text in above or not (is_note or re.fullmatch(f"({_TOTAL}):?", text, re.IGNORECASE)):
            break
        line, body, rows = body.index[-1], body.iloc[:-1], rows[:-1]
        warn(f"Line {line} is left out, since it looks like a total or a note: {text[:60]!r}.")
    return body


def without_subtotals(body: pd.DataFrame) -> pd.DataFrame:
    """Drop rows that are labelled as totals or means, if their numbers bear that out.

    The label alone proves nothing: "Average" is also a grade, and "Subtotal" an operation.
    """
    labels = [
        column.astype(str) if column.dtype == object else column
        for _, column in body.iloc[:, :_LABEL_COLUMNS].items()
    ]
    for column in labels:
        is_labelled = _mentions(column, _TOTAL)
        if not is_labelled.any() or is_labelled.all():
            continue
        if _add_up(body, is_labelled):
            warn(f"Lines of totals are left out: {listed(body.index[is_labelled])}.")
            return without_subtotals(body[~is_labelled])
        if (is_suspect := _mentions(column, _SUBTOTAL)).any():
            warn(
                f"Lines {listed(body.index[is_suspect])} are kept as data: they are labelled as "
                "totals, but their numbers are no sums of the other rows."
            )
    return body


def _mentions(column: pd.Series, words: str) -> Array:
    pattern = re.compile(rf"^\s*({words})\b|\b({words}):?\s*$", re.IGNORECASE)
    found = bulk.may_mention(column, words).copy()
    found[found] = [bool(pattern.search(str(cell))) for cell in column[found]]
    return found


def _add_up(body: pd.DataFrame, is_labelled: Array) -> bool:
    """Say whether most labelled rows are sums or means of the block above, below, or of all."""
    top = body[~is_labelled].iloc[:_ROWS_TO_LOOK_AT]
    numeric = [name for name in top if kind_of(top[name]) == "number"][:_COLUMNS_TO_ADD_UP]
    if not numeric:
        return False
    # Totals in a row, such as a sum and a mean, share the blocks on either side.
    blocks = np.cumsum(np.r_[False, is_labelled[1:] > is_labelled[:-1]])
    own = blocks[is_labelled]
    for decimal in ".", ",":
        numbers = body[numeric].map(as_number, decimal=decimal).astype(float)
        claimed, data = numbers[is_labelled].to_numpy(), numbers[~is_labelled]
        is_borne_out = np.zeros(claimed.shape, bool)
        for summary, tolerance in ("sum", 1e-3), ("mean", 1e-2):
            by_block = data.groupby(blocks[~is_labelled]).agg(summary)
            for found in by_block.reindex(own - 1), by_block.reindex(own), data.agg(summary):
                is_borne_out |= np.isclose(claimed, found, tolerance, 0)
        # Zeros agree too easily, and in a few whole numbers so does one column of two.
        is_telling = np.nan_to_num(claimed) != 0
        votes = 2 * (is_borne_out & is_telling).sum(axis=1) - is_telling.sum(axis=1)
        is_largest = (claimed > data.max().to_numpy()) & is_borne_out
        if np.mean((votes > 0) | is_largest.any(axis=1)) >= 0.75:
            return True
    return False
