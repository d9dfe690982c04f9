"""Finding the table in a grid: its header and body, without titles, totals and blank lines."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.runtime.errors import InputError, listed, warn
from deepkernels.table_io import cells
from deepkernels.table_io.columns import kind_of
from deepkernels.table_io.grids import Grid
from deepkernels.table_io.numbers import as_number
from deepkernels.table_io.totals import without_footer, without_subtotals

_ROWS_TO_LOOK_AT, _COLUMNS_TO_LOOK_AT = 200, 100
_BLANKS = " \t\u00a0\x1a"


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip(_BLANKS)


def _filled(row: Any) -> int:
    return sum(not _is_blank(cell) for cell in row)


def _usual(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def _lines_like(frame: pd.DataFrame, row: Any) -> pd.Index:
    """Return the lines that have this row's cells. Each column narrows the search for the next."""
    lines = frame.index
    for position, cell in enumerate(row):
        if len(lines):
            column = frame.iloc[:, position]
            column = column if len(lines) == len(frame) else column.loc[lines]
            if _is_blank(cell):
                text = column.astype(str) if column.dtype == object else column
                lines = lines[(text.str.strip(_BLANKS) == "").to_numpy(bool)]
            else:
                lines = lines[(column == cell).to_numpy(bool)]
    return lines


def _without(frame: pd.DataFrame, lines: pd.Index) -> pd.DataFrame:
    return frame.drop(index=lines) if len(lines) else frame


def find_table(
    grid: Grid, header: bool | None, wanted: set[str], keep_blank_rows: bool
) -> tuple[pd.DataFrame, bool]:
    """Return the cells, indexed by line, and whether they had a header.

    `wanted` holds keys of names that the caller expects; a row with them is the header.
    """
    blank = _lines_like(grid.cells, [""] * grid.cells.shape[1])
    frame = _without(grid.cells, blank)
    if frame.empty:
        raise InputError("It is empty.")
    top = frame.iloc[:_ROWS_TO_LOOK_AT]
    rows = [
        row[:n] for row, n in zip(top.to_numpy(object), grid.lengths.loc[top.index], strict=True)
    ]
    start, is_named = _first_row(rows, header, wanted)
    frame = pd.concat([frame.iloc[start : start + 1], without_footer(frame.iloc[start + 1 :])])
    may_name_rows = header is not False and grid.separator != ","
    frame = _aligned(frame, grid.lengths.loc[frame.index], may_name_rows)
    if header is None:  # A lone row without any of the wanted names can only be data.
        header = is_named or (not (wanted and len(frame) == 1) and _has_header(frame))
    body = without_subtotals(_below_header(frame) if header else frame)
    if keep_blank_rows:
        body = _with_blank_rows(body, grid, blank[blank > frame.index[0]])
    return body, header


def _below_header(frame: pd.DataFrame) -> pd.DataFrame:
    headings, body = frame.iloc[:1].to_numpy(object)[0], frame.iloc[1:]
    body = _without(body, _lines_like(body, headings))  # Pasted files repeat the header.
    body = body.iloc[1:] if _has_units(body) else body
    is_used = [not (_is_blank(h) and all(map(_is_blank, body[c]))) for c, h in enumerate(headings)]
    return body.loc[:, is_used].set_axis(distinct_names(list(headings[is_used])), axis=1)


def _with_blank_rows(body: pd.DataFrame, grid: Grid, blank: pd.Index) -> pd.DataFrame:
    """Put back rows whose values are all missing, but no empty lines or padding at the end."""
    blank = blank[(grid.lengths.loc[blank] > 1).to_numpy() | (grid.cells.shape[1] == 1)]
    inner = blank[blank < body.index.max()]
    ends_with_one = list(blank.difference(inner)) == [grid.cells.index[-1]]
    if not len(kept := blank if ends_with_one else inner):
        return body
    warn(f"Lines without any value keep their place among the rows: {listed(kept)}.")
    return body.reindex(body.index.union(kept), fill_value="")


def _first_row(rows: list[Any], header: bool | None, wanted: set[str]) -> tuple[int, bool]:
    """Return the number of title rows, and whether the next row has the wanted names."""
    usual_filled, usual_length = _usual(list(map(_filled, rows))), _usual(list(map(len, rows)))
    for number, row in enumerate(rows[:30] if wanted else []):
        found = wanted & {cells.name_key(cell) for cell in row}
        is_full = 2 * _filled(row) > usual_filled and not _heads_groups(rows[number : number + 3])
        if 2 * len(found) > len(wanted) and is_full:
            return number, True
    for number, row in enumerate(rows):
        is_comment = str(row[0]).startswith(("# ", "//")) and len(row) != usual_length
        is_short = _filled(row) <= 2 and (
            2 * _filled(row) <= usual_filled or (len(row) < usual_length and len(rows) > 2)
        )
        # Names that are one too few, straight above numbers, are a header all the same.
        below = rows[number + 1] if number + 1 < len(rows) and header is not False else []
        heads_numbers = _filled(row) == len(row) == usual_length - 1 and _has_numbers(below)
        is_title = is_comment or is_short or _heads_groups(rows[number : number + 3])
        if not is_title or heads_numbers or usual_filled == 1:
            return number, False
    return 0, False


def _has_numbers(row: Any) -> bool:
    return any(as_number(cell, mark) is not None for cell in row for mark in ".,")


def _heads_groups(rows: list[Any]) -> bool:
    """Say whether the first of three rows names groups of the columns that the second names."""
    return (
        len(rows) == 3
        and _filled(rows[0]) < _filled(rows[1]) == len(rows[1]) == len(rows[0])
        and any(map(_is_blank, rows[0][1:]))
        and [_has_numbers(row) for row in rows[1:]] == [False, True]
    )


def _aligned(frame: pd.DataFrame, lengths: pd.Series, may_name_rows: bool) -> pd.DataFrame:
    """Return the first row's columns, and refuse rows whose cells cannot be matched to them.

    One cell too many in every row is R's row names; among commas it could be a decimal comma.
    """
    width, first = int(lengths.iloc[0]), list(frame.iloc[:1].to_numpy(object)[0])
    beyond = frame.iloc[:, width:]
    too_long = frame.index.difference(_lines_like(beyond, [""] * beyond.shape[1]))
    if len(too_long):
        are_one_longer = (lengths.iloc[1:] == width + 1).all()
        if not (may_name_rows and are_one_longer and frame.iloc[1:, 0].is_unique):
            raise InputError(
                f"Line {too_long[0]} has {lengths[too_long[0]]} cells, but line {frame.index[0]} "
                f"has {width}. Put quotes around cells that hold the separator, or name it with "
                "--separator."
            )
        frame = frame.iloc[:, : width + 1].copy()
        frame.iloc[0] = ["", *first[:width]]
        return frame
    needed = max(index for index, cell in enumerate(first) if not _is_blank(cell)) + 1
    if len(short := frame.index[lengths < needed]):
        warn(f"Lines with too few cells get missing values at the end: {listed(short)}.")
    return frame.iloc[:, :width]


def _sample(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[:_ROWS_TO_LOOK_AT, :_COLUMNS_TO_LOOK_AT].astype(object)


def _first_cells(frame: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Return, for each column, its first cell, that cell's kind, and the kind of the others."""
    return [
        (text, kind_of(column.iloc[:1]), kind_of(column.iloc[1:]))
        for _, column in _sample(frame).items()
        if (text := cells.as_text(column.iloc[0])).casefold() not in cells.MISSING_AMONG_NUMBERS
    ]


def _has_header(frame: pd.DataFrame) -> bool:
    columns = _first_cells(frame)
    texts = [text for text, _, _ in columns]
    typed = [own for _, own, rest in columns if rest != "text"]
    if "text" in typed or (len(texts) > 2 and texts == [str(i) for i in range(len(texts))]):
        return True
    if len(frame) == 1:
        return all(own == "text" for _, own, _ in columns)
    if any(own == "date" and rest == "number" for _, own, rest in columns) or _is_an_axis(frame):
        return True
    # A category's value comes again further down; its heading does not.
    recurs = [
        column.iloc[0] in set(column.iloc[1:])
        for _, column in _sample(frame).map(cells.name_key).items()
        if kind_of(column.iloc[1:]) == "text" and 2 * column.nunique() <= len(column)
    ]
    if not typed:
        return 2 * sum(recurs) <= len(recurs)
    years = [text for text in texts if re.fullmatch(r"(19|20)\d\d", text)]
    if len(years) == len(set(years)) == len(typed) > 1 and not any(recurs):
        raise InputError(
            f"Line {frame.index[0]} could be a header or data. Say which with --header or "
            "--no-header."
        )
    return False


def _is_an_axis(frame: pd.DataFrame) -> bool:
    """Say whether the first row runs like wavelengths or times do, unlike the rows below."""
    for decimal in ".", ",":
        numbers = _sample(frame).map(as_number, decimal=decimal).to_numpy(float)
        numbers = numbers[:, np.isfinite(numbers[0]) & np.isfinite(numbers[1:]).any(axis=0)]
        if numbers.shape[1] < 4:
            continue
        steps = np.diff(numbers)
        is_monotone = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
        is_even = np.ptp(steps, axis=1) < 0.1 * np.abs(steps).max(axis=1)
        low, high = np.nanmin(numbers[1:], axis=0), np.nanmax(numbers[1:], axis=0)
        is_apart = np.mean(np.abs(numbers[0] - (low + high) / 2) > 3 * (high - low)) > 0.75
        # Ten numbers are in order by chance once in two million rows.
        is_unlike = (is_even[0] and not is_even[1:].any()) or (
            numbers.shape[1] >= 10 and not is_monotone[1:].any()
        )
        if is_monotone[0] and len(numbers) > 3 and (is_apart or is_unlike):
            return True
    return False


def _has_units(body: pd.DataFrame) -> bool:
    """Say whether the first row is only dashes, or has text over every column of numbers."""
    if len(body) < 2:
        return False
    over_numbers = [own for _, own, rest in _first_cells(body) if rest == "number"]
    is_rule = re.fullmatch(r"[-:=]+", "".join(map(cells.as_text, _sample(body).iloc[0])))
    if not is_rule and (len(body) < 3 or len(over_numbers) < 2 or set(over_numbers) != {"text"}):
        return False
    warn(f"Line {body.index[0]} is left out, since it looks like units or a second header.")
    return True


def distinct_names(headings: list[Any]) -> list[str]:
    """Name blank headings `column_N`, and number repeated ones."""
    names, copies = dict[str, None](), Counter[str]()
    for position, heading in enumerate(headings, 1):
        name = base = cells.as_text(heading) or f"column_{position}"
        while name in names:
            copies[base] += 1
            name = f"{base}_{copies[base] + 1}"
        names[name] = None
    return list(names)
