"""Files as grids of cells: delimited text, spreadsheets and ARFF. Nothing here knows of headers."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import python_calamine

from deepkernels.runtime import limits, memory
from deepkernels.runtime.errors import InputError, listed
from deepkernels.table_io.cells import name_key

SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",")  # On a tie the comma loses, since it may be a decimal mark.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "cp932"]
_BYTES_A_CELL, _BYTES_A_LINE = 24, 150  # At the least: short cells share their text.
_LINES_TO_SNIFF = 200
_ARFF_VALUE = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|"""


@dataclass(frozen=True)
class Grid:
    """Rows of cells with their line numbers, and the separator if they came from text."""

    rows: list[list[Any]]
    lines: list[int]
    separator: str | None = None


def decode(content: bytes, encoding: str | None) -> str:
    if encoding is not None:
        try:
            return content.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"It cannot be read as {encoding}: {error}.") from error
    with suppress(UnicodeError):
        if content.count(b"\0") <= len(content) / 100:  # More than strays mean UTF-16, or no text.
            return content.decode("utf-8-sig").replace("\0", "")
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=0.5).best()
    if match is None or "\0" in str(match):
        raise InputError(
            "It is not text in a usual encoding, a spreadsheet or Parquet. If it is text, name "
            "its encoding with --encoding."
        )
    return str(match).removeprefix("\ufeff")


def _check_size(text: str) -> None:
    """Refuse too large a text before it becomes cells, which take many times its memory."""
    lines = max(text.count("\n"), text.count("\r"))
    limits.check(lines, limits.ROWS, "Rows")
    cells = lines + max(text.count(mark) for mark in _SEPARATORS)
    memory.require(_BYTES_A_CELL * cells + _BYTES_A_LINE * lines, "Reading it", "Use fewer rows.")


def _reader(text: str, separator: str) -> Any:
    if separator == SPACES:
        text = re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text).replace("\t", " ")
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _sniff(text: str) -> str:
    """Return the separator that cuts most lines into the same number of cells."""
    sample = "".join(text[:1_000_000].splitlines(keepends=True)[:_LINES_TO_SNIFF])

    def agreement(separator: str) -> float:
        with suppress(csv.Error):
            widths = [len(row) for row in _reader(sample, separator) if any(map(str.strip, row))]
            split = Counter(width for width in widths if width > 1)
            if 2 * split.total() >= len(widths) > 0:
                return (max(split.values()) + split.total()) / 2 / len(widths)
        return 0.0

    best = max(_SEPARATORS, key=agreement)
    return SPACES if agreement(best) == 0 and agreement(SPACES) > 0.8 else best


def delimited(text: str, separator: str | None) -> Grid:
    _check_size(text)
    if declared := re.match(r"sep=(.)\r?\n", text):  # Excel's way to name the separator.
        separator, text = separator or declared[1], "\n" + text[declared.end() :]
    separator = {"tab": "\t", "\\t": "\t", "space": SPACES}.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator must be one character, 'tab' or 'space': {separator!r}.")
    separator = separator or _sniff(text)
    # An open quote swallows every later line, this last one too.
    end = "\ue000"
    reader = _reader(f"{text}\n{end}", separator)
    rows, lines, line = [], [], 1
    try:
        for row in reader:
            rows.append(row)
            lines.append(line)
            line = reader.line_num + 1
            limits.check(len(row), limits.COLUMNS, "Columns")
    except csv.Error as error:
        raise InputError(f"Line {line} cannot be read ({error}). Is a quote left open?") from error
    if rows[-1] != [end]:
        raise InputError(f"Line {lines[-1]} opens a quote that is never closed.")
    return Grid(rows[:-1], lines[:-1], separator)


def _unquote(value: str) -> str:
    value = value.strip()
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if is_quoted else value


def is_arff(text: str) -> bool:
    first = next((line for line in text[:100_000].splitlines() if line.strip()[:1] not in "%"), "")
    return first.lstrip().lower().startswith("@relation")


def arff(text: str) -> tuple[Grid, list[str]]:
    """Return the grid, with the names as its first row, and the names declared to be text."""
    _check_size(text)
    names, nominal, defaults = [], [], list[str]()
    rows: list[list[Any]] = []
    lines, in_data = [0], False
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("%"):
            continue
        if in_data:
            rows.append(_arff_row(line, number, defaults))
            lines.append(number)
        elif match := re.match(
            rf"@attribute\s+({_ARFF_VALUE}[^\s{{]+)\s*(.*)", line, re.IGNORECASE
        ):
            names.append(_unquote(match[1]))
            if match[2].lower().startswith(("{", "string")):
                nominal.append(names[-1])
            defaults.append(_unquote(re.split("[,}]", match[2][1:])[0]) if "{" in match[2] else "0")
        in_data = in_data or line.lower().startswith("@data")
    return Grid([names, *rows], lines, ","), nominal


def _arff_row(line: str, number: int, defaults: list[str]) -> list[str]:
    if not line.startswith("{"):
        return [
            _unquote(value) for value in re.findall(rf"\s*({_ARFF_VALUE}[^,]*)\s*,", line + ",")
        ]
    row = list(defaults)
    for index, value in re.findall(rf"(\d+)\s+({_ARFF_VALUE}[^,}}]+)", line):
        if int(index) >= len(row):
            raise InputError(f"Line {number} names attribute {index}, which is not declared.")
        row[int(index)] = _unquote(value)
    return row


def spreadsheet(path: Path, sheet: str | None, wanted: set[str]) -> Grid:
    """Return the named sheet, or the only one with a table. `wanted` names break a tie."""
    try:
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in book.sheet_names
            if sheet is None or name_key(name) == name_key(sheet)
        }
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The reader is in Rust, whose panics are no Exception.
        raise InputError(f"It is not a spreadsheet that can be opened: {error}.") from error
    if not sheets:
        raise InputError(f"It has no sheet {sheet!r}, only {listed(book.sheet_names, 20)}.")
    names = [name for name, rows in sheets.items() if _holds_table(rows)] or list(sheets)[:1]
    headed = [
        name
        for name in names
        if any(wanted <= {name_key(cell) for cell in row} for row in sheets[name][:30])
    ]
    names = headed or names
    if len(names) > 1:
        raise InputError(f"Several sheets hold tables: {listed(names, 20)}. Name one with --sheet.")
    rows: list[list[Any]] = list(sheets[names[0]])
    return Grid(rows, list(range(1, len(rows) + 1)))


def _holds_table(rows: list[Any]) -> bool:
    return sum(sum(cell != "" for cell in row) > 1 for row in rows[:_LINES_TO_SNIFF]) > 1
