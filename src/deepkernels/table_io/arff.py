"""Weka's ARFF. SciPy and liac-arff read no comments after data, weights or sparse dates."""

import re
from typing import Any

import pandas as pd

from deepkernels.runtime.errors import InputError, warn
from deepkernels.table_io.cells import DECLARED, Format
from deepkernels.table_io.framing import distinct_names
from deepkernels.table_io.sources import check_size

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}}]|[^\s,{{}}%]+")
_BETWEEN_COMMAS = re.compile(rf"\s*+((?:{_QUOTED})(?=\s*,)|[^,]*+)\s*,")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# The fields of Java's SimpleDateFormat, each before any that it starts with.
_DATE_FIELDS = {
    "yyyy": "%Y", "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d",
    "D": "%j", "EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S",
    "S": "%f", "X": "%z", "Z": "%z", "z": "%Z",
}  # fmt: skip


def is_arff(text: str) -> bool:
    return re.match(r"(?i)(?:\s|%[^\r\n]*)*+@relation", text) is not None


def read(text: str) -> tuple[pd.DataFrame, dict[str, Format], pd.Series | None]:
    """Return the cells by line, the declared formats, and the rows' weights if any are given."""
    numbered = enumerate(re.split(r"\r\n?|\n", text), 1)
    headings, types = [], []
    for number, line in numbered:
        keyword, *words = _tokens(line) or [""]
        if keyword.lower() == "@data":
            break
        if keyword.lower() == "@attribute":
            if len(words) < 2 or words[1].lower() == "relational":
                raise InputError(f"Line {number} must declare a number, category, text or date.")
            headings.append(_value(words[0]))
            types.append((words[1].lower(), _value(words[2]) if len(words) > 2 else ""))
    data = {number: line for number, line in numbered if line.lstrip()[:1] not in "%"}
    if not (data and types):
        raise InputError("It has no attributes or no rows.")
    check_size(len(data), len(types))
    # A sparse row leaves out zeros, and the zero of a category is its first value.
    zeros = {"date": pd.Timestamp(0), "string": ""}
    defaults = [first if kind == "{" else zeros.get(kind, "0") for kind, first in types]
    rows, weights = zip(*(_row(*item, defaults) for item in data.items()), strict=True)
    cells = pd.DataFrame(
        list(rows), pd.Index(data, name="line"), distinct_names(headings), dtype=object
    )
    formats = {}
    for name, (kind, detail) in zip(cells, types, strict=True):
        if kind in ("{", "string"):
            formats[name] = Format("text", DECLARED)
        elif kind == "date" and detail:
            cells[name] = _dates(cells[name], detail)
    is_weighted = set(weights) != {1}
    return cells, formats, pd.Series(weights, cells.index, float) if is_weighted else None


def _tokens(line: str) -> list[str]:
    return [token for token in _TOKEN.findall(line) if token[0] != "%"]


def _value(token: str) -> str:
    if len(token) > 1 and token[0] == token[-1] and token[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])
    return "" if token == "?" else token


def _row(number: int, line: str, defaults: list[Any]) -> tuple[list[Any], float]:
    tokens, weight = _tokens(line), 1.0
    if len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}"):
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", tokens[-2]):
            raise InputError(f"Line {number} has the weight {tokens[-2]!r}; use 0 or more.")
        tokens, weight = tokens[:-3], float(tokens[-2])
    if tokens[:1] == ["{"]:
        if len(tokens) % 2 or tokens[-1] != "}":
            raise InputError(f"Line {number} must hold pairs of index and value within braces.")
        row = list(defaults)
        for index, token in zip(tokens[1:-1:2], tokens[2::2], strict=True):
            if not (re.fullmatch(r"\d{1,9}", index) and int(index) < len(row)):
                raise InputError(f"Line {number} names attribute {index}, which is not declared.")
            row[int(index)] = _value(token)
        return row, weight
    if len(tokens) != len(defaults):  # Other writers leave spaces unquoted, and cells empty.
        tokens = [token.strip() for token in _BETWEEN_COMMAS.findall(line + ",")]
    if len(tokens) > len(defaults):
        raise InputError(f"Line {number} has {len(tokens)} values for {len(defaults)} attributes.")
    if len(tokens) < len(defaults):
        warn(f"Line {number} has too few values, and is filled with missing ones at the end.")
    return [*map(_value, tokens), *[""] * (len(defaults) - len(tokens))], weight


def _dates(column: pd.Series, pattern: str) -> pd.Series:
    def translated(match: re.Match[str]) -> str:
        fields = (field for letters, field in _DATE_FIELDS.items() if match[0].startswith(letters))
        return next(fields, match[0].strip("'"))

    layout = re.sub(r"'[^']*'|([A-Za-z])\1*", translated, pattern)
    try:
        dates = pd.to_datetime(column, format=layout, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"The date format {pattern!r} cannot be used: {error}") from error
    if len(unread := column[dates.isna() & (column != "")]):
        raise InputError(
            f"Column {column.name!r}, line {unread.index[0]}: {unread.iloc[0]!r} is not a date in "
            f"the declared format {pattern!r}."
        )
    return dates.dt.tz_convert(None)
