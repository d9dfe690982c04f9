"""Grids of cells, and delimited text as one. Nothing here knows of headers."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from deepkernels.runtime.errors import InputError
from deepkernels.table_io.sources import check_size

_SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",")  # On a tie the comma loses, since it may be a decimal mark.
_LINES_TO_SNIFF = 200
_LINES_BEFORE_BULK = 1000
_TEXT = pd.StringDtype("pyarrow")
# This line is put after the last one. A quote that is left open swallows it.
_END = "\ue000"


@dataclass(frozen=True)
class Grid:
    """Cells indexed by line and padded with "", each line's own length, and a text's separator."""

    cells: pd.DataFrame
    lengths: pd.Series
    separator: str | None = None


def grid_of(rows: list[list[Any]], lines: Any, separator: str | None = None) -> Grid:
    index = pd.Index(lines, dtype=int, name="line" if separator else "row")
    lengths = pd.Series(list(map(len, rows)), index, int)
    width = int(lengths.to_numpy().max(initial=1))
    check_size(len(rows), width)
    cells = np.full((len(rows), width), "", object)
    for padded, row in zip(cells, rows, strict=True):
        padded[: len(row)] = row
    return Grid(pd.DataFrame(cells, index, dtype=object, copy=False), lengths, separator)


def _reader(content: bytes, separator: str) -> Any:
    lines: Any = io.TextIOWrapper(io.BytesIO(content), "utf-8", "replace", newline="")
    if separator == _SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _sniff(content: bytes) -> str:
    """Return the separator that cuts most lines into the same number of cells.

    The sniffers of `csv`, CleverCSV and DuckDB are misled by titles and by lists such as `a;b`.
    """

    def agreement(separator: str) -> float:
        with suppress(csv.Error):
            rows = islice(_reader(content[:1_000_000], separator), _LINES_TO_SNIFF)
            widths = [len(row) for row in rows if any(map(str.strip, row))]
            split = Counter(width for width in widths if width > 1)
            if 2 * split.total() >= len(widths) > 0:
                return (max(split.values()) + split.total()) / 2 / len(widths)
        return 0.0

    best = max(_SEPARATORS, key=agreement)
    return _SPACES if agreement(best) == 0 and agreement(_SPACES) > 0.8 else best


def delimited(text: str, separator: str | None) -> Grid:
    if declared := re.match(r"sep=(.)\r?\n", text):  # Excel's way to name the separator.
        separator, text = separator or declared[1], "\n" + text[declared.end() :]
    separator = {"tab": "\t", "\\t": "\t", "space": _SPACES}.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator must be one character, 'tab' or 'space': {separator!r}.")
    content = text.rstrip("\r\n").encode(errors="replace")
    count = 1 + (content.count(b"\n") or content.count(b"\r"))
    check_size(count)
    separator = separator or _sniff(content)
    content += f"\n{_END}".encode()
    reader = _reader(content, separator)
    rows, lines, width = list[list[str]](), [1], 0
    try:
        for row in reader:
            if len(row) > width:
                check_size(count, width := len(row))
            rows.append(row)
            lines.append(reader.line_num + 1)
            if len(rows) == _LINES_BEFORE_BULK and row != [_END]:
                bulk = _in_bulk(content, separator, range(lines[-1], count + 1), len(row))
                if bulk is not None:
                    return _joined(grid_of(rows, lines[:-1], separator), bulk)
    except csv.Error as error:
        fault = f"Line {lines[-1]} cannot be read ({error}). Is a quote left open?"
        raise InputError(fault) from error
    if rows[-1] != [_END]:
        raise InputError(f"Line {lines[-2]} opens a quote that is never closed.")
    return grid_of(rows[:-1], lines[:-2], separator)


def _in_bulk(content: bytes, separator: str, lines: range, width: int) -> pd.DataFrame | None:
    """Return the last lines as Arrow reads them, many times faster, if each is one full row."""
    has_spaced_quotes = b'"' in content and f'{separator} "'.encode() in content
    if separator == _SPACES or has_spaced_quotes or not width:
        return None
    names = list(map(str, range(width)))
    with suppress(ValueError):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content + separator.encode() * (width - 1)),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**24, skip_rows=lines.start - 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
        if len(table) == len(lines) + 1 and table[0][-1].as_py() == _END:
            frame = table[:-1].to_pandas(types_mapper=lambda _: _TEXT, use_threads=False)
            return frame.set_axis(range(width), axis=1).set_axis(pd.Index(lines, name="line"))
    return None


def _joined(head: Grid, bulk: pd.DataFrame) -> Grid:
    parts = head.cells, bulk.reindex(columns=head.cells.columns, fill_value="")
    lengths = pd.concat([head.lengths, pd.Series(bulk.shape[1], bulk.index)])
    return Grid(pd.concat([part.astype(_TEXT) for part in parts]), lengths, head.separator)
