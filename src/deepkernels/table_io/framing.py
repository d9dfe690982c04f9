"""Finding the table in a grid: its header and body, without titles, totals and blank lines."""

import re
from collections import Counter
from typing import Any

import pandas as pd

from deepkernels.runtime import limits
from deepkernels.runtime.errors import InputError, listed, warn
from deepkernels.table_io import cells
from deepkernels.table_io.columns import Cells
from deepkernels.table_io.grids import Grid

_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean|summe|gesamt):?", re.IGNORECASE)
_ROWS_TO_LOOK_AT, _COLUMNS_TO_LOOK_AT = 200, 100


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip(" \t\u00a0\x1a")


def _filled(row: list[Any]) -> int:
    return sum(not _is_blank(cell) for cell in row)


def _usual(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def find_table(grid: Grid, header: bool | None, wanted: set[str]) -> tuple[pd.DataFrame, bool]:
    """Return the cells, indexed by line, and whether they had a header.

    `wanted` holds keys of names that the caller expects; a row with them is the header.
    """
    numbered = [
        (line, row)
        for line, row in zip(grid.lines, grid.rows, strict=True)
        if not all(map(_is_blank, row))
    ]
    if not numbered:
        raise InputError("It is empty.")
    limits.check(len(numbered), limits.ROWS, "Rows")
    start, is_named = _first_row([row for _, row in numbered[:_ROWS_TO_LOOK_AT]], header, wanted)
    numbered = _without_footer(numbered[start:])
    first = numbered[0][1]
    width = _width(numbered, may_name_rows=header is not False and grid.separator != ",")
    if width == len(first) + 1:  # R leaves its row names without a heading.
        numbered[0] = (numbered[0][0], ["", *first])
    padded = [row if len(row) == width else (row + [""] * width)[:width] for _, row in numbered]
    index = pd.Index([line for line, _ in numbered], name="line" if grid.separator else "row")
    frame = pd.DataFrame(padded, index=index, dtype=object)
    if header is None:  # A lone row without any of the wanted names can only be data.
        header = is_named or (not (wanted and len(frame) == 1) and _has_header(frame))
    if not header:
        return frame, False
    headings, body = frame.iloc[0], frame.iloc[1:]
    body = body[~(body == headings).all(axis=1)]  # Pasted files repeat the header.
    body = body.iloc[1:] if _has_units(body) else body
    used = [c for c in frame if not (_is_blank(headings[c]) and all(map(_is_blank, body[c])))]
    return body[used].set_axis(distinct_names(list(headings[used])), axis=1), True


def _first_row(rows: list[list[Any]], header: bool | None, wanted: set[str]) -> tuple[int, bool]:
    """Return the number of title rows, and whether the next row has the wanted names."""
    usual_filled, usual_length = (
        _usual([_filled(row) for row in rows]),
        _usual(list(map(len, rows))),
    )
    for number, row in enumerate(rows[:30] if wanted else []):
        found = wanted & {cells.name_key(cell) for cell in row}
        if 2 * len(found) > len(wanted) and 2 * _filled(row) > usual_filled:
            return number, True
    for number, row in enumerate(rows):
        is_comment = str(row[0]).startswith(("# ", "//")) and len(row) != usual_length
        is_short = _filled(row) <= 2 and (
            2 * _filled(row) <= usual_filled or (len(row) < usual_length and len(rows) > 2)
        )
        # Names that are one too few, straight above numbers, are a header all the same.
        below = rows[number + 1] if number + 1 < len(rows) and header is not False else []
        heads_numbers = _filled(row) == len(row) == usual_length - 1 and any(
            cells.as_number(cell, ".") is not None for cell in below
        )
        if not (is_comment or is_short) or heads_numbers or usual_filled == 1:
            return number, False
    return 0, False


def _without_footer(numbered: list[tuple[int, list[Any]]]) -> list[tuple[int, list[Any]]]:
    """Drop a last row of totals, and lone notes under a table of several columns."""
    usual = _usual([_filled(row) for _, row in numbered[:_ROWS_TO_LOOK_AT]])
    end = len(numbered)
    while end > 2 and usual > 1:
        line, row = numbered[end - 1]
        position, text = next((i, cells.as_text(c)) for i, c in enumerate(row) if not _is_blank(c))
        above = {
            cells.as_text(other[position])
            for _, other in numbered[: end - 1][-_ROWS_TO_LOOK_AT:]
            if len(other) > position
        }
        is_prose = " " in text and cells.as_date(text, "dmy") is None
        is_note = _filled(row) == 1 and (is_prose or not any(map(str.isalnum, text)))
        if text in above or not (is_note or _TOTAL.fullmatch(text)):
            break
        warn(f"Line {line} is left out, since it looks like a total or a note: {text[:60]!r}.")
        end -= 1
    return numbered[:end]


def _width(numbered: list[tuple[int, list[Any]]], may_name_rows: bool) -> int:
    """Return the number of columns, and refuse rows whose cells cannot be matched to them.

    One cell too many in every row is R's row names; among commas it could be a decimal comma.
    """
    width = len(numbered[0][1])
    body = [row for _, row in numbered[1:]]
    has_row_names = (
        may_name_rows
        and all(len(row) == width + 1 for row in body)
        and len({cells.as_text(row[0]) for row in body}) == len(body)
        and not all(_is_blank(row[-1]) for row in body)
    )
    if has_row_names:
        return width + 1
    needed = max(index for index, cell in enumerate(numbered[0][1]) if not _is_blank(cell)) + 1
    for line, row in numbered:
        if len(row) > width and _filled(row[width:]):
            raise InputError(
                f"Line {line} has {len(row)} cells, but line {numbered[0][0]} has {width}. Put "
                "quotes around cells that hold the separator, or name it with --separator."
            )
    if short := [line for line, row in numbered if len(row) < needed]:
        warn(f"Lines with too few cells are filled with gaps at the end: {listed(short)}.")
    return width


def _first_cells(frame: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Return, for each column, its first cell, that cell's kind, and the kind of the others."""
    sample = frame.iloc[:_ROWS_TO_LOOK_AT, :_COLUMNS_TO_LOOK_AT]
    return [
        (text, Cells("", column.iloc[:1]).kind(), Cells("", column.iloc[1:]).kind())
        for _, column in sample.items()
        if (text := cells.as_text(column.iloc[0])).casefold() not in cells.GAPS_AMONG_NUMBERS
    ]


def _has_header(frame: pd.DataFrame) -> bool:
    columns = _first_cells(frame)
    texts = [text for text, _, _ in columns]
    typed = [own for _, own, rest in columns if rest != "text"]
    if "text" in typed or (len(texts) > 2 and texts == [str(i) for i in range(len(texts))]):
        return True
    if len(frame) == 1:
        return all(own == "text" for _, own, _ in columns)
    sample = frame.iloc[:_ROWS_TO_LOOK_AT, :_COLUMNS_TO_LOOK_AT].map(cells.name_key)
    # A category's value comes again further down; its heading does not.
    recurs = [
        column.iloc[0] in set(column.iloc[1:])
        for _, column in sample.items()
        if Cells("", column.iloc[1:]).kind() == "text" and 2 * column.nunique() <= len(column)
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


def _has_units(body: pd.DataFrame) -> bool:
    """Say whether the first row is only dashes, or has text over every column of numbers."""
    if len(body) < 2:
        return False
    over_numbers = [own for _, own, rest in _first_cells(body) if rest == "number"]
    is_rule = re.fullmatch(r"[-:=]+", "".join(map(cells.as_text, body.iloc[0])))
    if not is_rule and (len(body) < 3 or len(over_numbers) < 2 or set(over_numbers) != {"text"}):
        return False
    warn(f"Line {body.index[0]} is left out, since it looks like units or a second header.")
    return True


def distinct_names(headings: list[Any]) -> list[str]:
    """Name blank headings `column_N`, and number repeated ones."""
    names, taken = [], set[str]()
    for position, heading in enumerate(headings, 1):
        name = base = cells.as_text(heading) or f"column_{position}"
        copies = 1
        while name in taken:
            copies += 1
            name = f"{base}_{copies}"
        taken.add(name)
        names.append(name)
    return names
