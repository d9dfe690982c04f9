"""What one cell says: a number, a date, a time or a category, as people write it."""

import datetime as dt
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from dateutil import parser

# These mean "no value" anywhere.
MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "#n/a", "#na", "#nv"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "(blank)"}
)
GAPS = MISSING
# These mean it only among numbers or dates: "none" or "-" can be a category.
MISSING_AMONG_NUMBERS = (
    MISSING
    | {"-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "*", "none", "nil", "missing"}
    | {"unknown", "n.d.", "nd", "k.a.", "not available", "tbd"}
    | {"<lod", "< lod", "<loq", "< loq", "<lloq", "<dl", "bdl", "blq", "bql"}
)
# The conventions of text: NA is a value too, or everything is but a blank and a question mark.
KEEPS_NA, DECLARED = "NA is a value", "declared values"
BOUND = re.compile(r"([<≤]|[>≥])=? ?(?=.*\d)")

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u00ad\x1a"))
# Typographic dashes and apostrophes, and the full-width forms of East Asian keyboards.
_PLAIN_SIGNS = {0x2212: "-", 0x2013: "-", 0x2019: "'"} | {
    c + 0xFEE0: chr(c) for c in range(33, 127)
}
_TRUTHS = {"yes": "true", "no": "false", "1": "true", "0": "false"}
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF)"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?) ?{_CURRENCY}? ?(?P<inner>[-+]?)(?P<digits>[\d.,' ]*\d[.,]?)"
    rf"(?P<exponent>[eE][-+]?\d+)? ?(?:(?P<percent>%)|{_CURRENCY})?(?P<after>-?)"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{group}' ])(?:\d{{2,3}}\1)*\d{{3}})(?:{re.escape(mark)}\d*)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]\.?m\.?)?"
_DURATION = re.compile(r"-?\d{1,5} days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?|\d{2,6}:[0-5]\d:[0-5]\d")
_TIME = re.compile(rf"{_CLOCK}|(\d\d?)\.(\d\d)\.(\d\d)", re.IGNORECASE)
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})(?:[T, ]+(.+))?")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)[-/](0[1-9]|1[0-2])")
_ZONE = re.compile(r"(.*:\d\d[^-+]*?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?)")
_LONGEST_DATE = 47
_MONTH_NAME = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)


@dataclass(frozen=True)
class Format:
    """How a column's cells are read.

    Attributes:
        kind: Number, date, time or text.
        convention: The decimal mark, the order of day and month, or what text counts as missing.
        unit: The text after each number, such as "kg".
        first_year: The first of the hundred years that two digits stand for; 0 if not yet known.
        dates_as: If numbers may stand for dates, how: "serial" as in spreadsheets, or "yyyymmdd".
        is_extended: Whether `<0.5`, durations past a day, and the zone and century of a date with
            a named month are read. Models from format version 1 were fitted without them.
    """

    kind: str
    convention: str = ""
    unit: str = ""
    first_year: int = 0
    dates_as: str = ""
    is_extended: bool = True


def tidy(text: str) -> str:
    """Return text without stray spaces, invisible marks, or a spreadsheet's `="..."` wrapper."""
    text = " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())
    return text[2:-1] if len(text) > 2 and text.startswith('="') and text.endswith('"') else text


def as_text(cell: Any) -> str:
    """Return a cell of any type as the text that a spreadsheet would show."""
    if isinstance(cell, str):
        return tidy(cell)
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    if (
        isinstance(cell, float | np.floating)
        and float(cell).is_integer()
        and abs(float(cell)) < 1e16
    ):
        return str(int(cell))
    if isinstance(cell, dt.datetime) and cell.time() == dt.time():
        return cell.date().isoformat()
    return str(cell)


def name_key(name: Any) -> str:
    """Return what two spellings of a column's name have in common."""
    return unicodedata.normalize("NFKC", as_text(name)).casefold()


def category_key(cell: Any) -> str:
    """Return what spellings of a category share: `Yes` and `TRUE`, or `020`, `20` and `20.0`."""
    text = name_key(cell)
    text = text.removesuffix(".") or text
    if whole := re.fullmatch(r"0*(\d{1,15})(?:[.,]0{1,2})?", text):
        text = whole[1]
    return _TRUTHS.get(text, text)


def spellings_differ_in_meaning(counts: Mapping[str, int]) -> bool:
    """Say whether texts that share a `category_key` may be different values, as AA and Aa are.

    Spellings of a word are one value, and so is a rare slip. Codes that each recur are not.
    """
    groups = defaultdict[str, Counter[str]](Counter)
    for text, count in counts.items():
        plain = re.sub(r"(?<=\d)[.,]00?$|\.$", "", unicodedata.normalize("NFKC", text))
        groups[name_key(plain).lstrip("0") or "0"][plain] += count
    for key, spellings in groups.items():
        others = spellings.total() - max(spellings.values())
        if others > max(1, spellings.total() / 50) and key not in ("yes", "no"):
            is_genotype = re.fullmatch(r"(([a-z])\2+[ /|;,-]?)+", key)
            is_odd = any(not (s.islower() or s.isupper() or s[:1].isupper()) for s in spellings)
            has_word = re.search(r"[^\W\d]{3}", key)
            if is_genotype or (is_odd and len(key) < 5) or not has_word:
                return True
    return False


def read_cell(cell: Any, form: Format) -> Any:
    """Return a tidied cell's number, date or time, or None if it is not one."""
    if form.kind == "date":
        return as_date(cell, form.convention, form.first_year or 1969, form.is_extended)
    if form.kind == "time":
        is_duration = form.is_extended and isinstance(cell, str) and _DURATION.fullmatch(cell)
        return pd.to_timedelta(cell, errors="coerce") if is_duration else as_time(cell)
    if isinstance(cell, str):
        cell = cell.removesuffix(form.unit).rstrip()
        if form.is_extended and (bound := BOUND.match(cell)):
            # Half of a detection limit is the usual stand-in for a value below it.
            limit = as_number(cell[bound.end() :], form.convention)
            return limit / 2 if limit and limit > 0 and bound[1] in "<≤" else limit
    return as_number(cell, form.convention)


def as_number(cell: Any, decimal: str) -> float | None:
    """Return a cell's number under a decimal mark, or None if it is not one."""
    if not isinstance(cell, str):
        is_number = isinstance(cell, Real | Decimal) and not isinstance(cell, bool)
        return float(str(cell) if isinstance(cell, int) else cell) if is_number else None
    text = cell.translate(_PLAIN_SIGNS).lstrip("'")
    if re.fullmatch(r"[-+]?inf(inity)?", text.lower()):
        return float(text)
    in_brackets = text.startswith("(") and text.endswith(")")
    match = _AMOUNT.fullmatch(text[1:-1] if in_brackets else text)
    if match is None or not _DIGITS[decimal].fullmatch(match["digits"]):
        return None
    digits = re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".")
    value = float(digits + (match["exponent"] or ""))
    is_negative = in_brackets or "-" in match["sign"] + match["inner"] + match["after"]
    value = float(f"{value / 100:.15g}") if match["percent"] and math.isfinite(value) else value
    return -value if is_negative else value


def as_time(cell: Any) -> dt.timedelta | None:
    """Return a time of day as the time since midnight, or None."""
    if isinstance(cell, dt.timedelta):
        return cell
    match = _TIME.fullmatch(as_text(cell))
    if match is None:
        return None
    hours, minutes, seconds = (match[i] or match[i + 4] or "0" for i in (1, 2, 3))
    hour, second = int(hours), float(seconds.replace(",", "."))
    if match[4]:
        hour = hour % 12 + 12 * (match[4][0] in "pP")
    if hour > 24 or int(minutes) > 59 or second >= 61:
        return None
    return dt.timedelta(hours=hour, minutes=int(minutes), seconds=second)


def zone_offset(cell: Any) -> dt.timedelta | None:
    """Return how far a date's zone is ahead of UTC, or None if it names no zone."""
    if isinstance(cell, dt.datetime):
        return cell.utcoffset()
    if (
        not isinstance(cell, str)
        or len(cell) > _LONGEST_DATE
        or not (zone := _ZONE.fullmatch(cell))
    ):
        return None
    offset = dt.timedelta(hours=int(zone[3] or 0), minutes=int(zone[4] or 0))
    return -offset if zone[2] == "-" else offset


def as_date(
    cell: Any, order: str, first_year: int = 1969, is_extended: bool = True
) -> dt.datetime | None:
    """Return a cell's date, in UTC if it has a zone, or None. `order` is "dmy" or "mdy"."""
    cell = cell.start_time if isinstance(cell, pd.Period) else cell
    text = str(cell).translate(_PLAIN_SIGNS).lstrip("'")
    if len(text) > _LONGEST_DATE:
        return None
    offset = zone_offset(text)
    text = text if offset is None else _ZONE.sub(r"\1", text)
    with suppress(ValueError, OverflowError):
        if match := _NUMERIC_DATE.fullmatch(text):
            date = _numeric_date(match, order, first_year)
            return date and date - (offset or dt.timedelta())
        if match := _YEAR_AND_MONTH.fullmatch(text):
            return dt.datetime(int(match[1]), int(match[2]), 1)
        if _MONTH_NAME.search(text) and re.search(r"\d\d", text):
            # Under two defaults, a text that lacks its year gives two dates.
            date, other = (
                parser.parse(text, default=dt.datetime(year, 1, 1), ignoretz=True, dayfirst=True)
                for year in (2000, 2004)
            )
            if date != other or not is_extended:
                return date if date == other else None
            if not has_century(text):
                date = date.replace(year=first_year + (date.year - first_year) % 100)
            return date - (offset or dt.timedelta())
    return None


def has_century(cell: Any) -> bool:
    """Say whether a date is written with all four digits of its year."""
    return re.search(r"(?<![+\d])\d{4}(?!\d)", str(cell)) is not None


def _numeric_date(match: re.Match[str], order: str, first_year: int) -> dt.datetime | None:
    first, mark, second, third, clock = match.groups()
    if len(first) == 4:
        year, month, day = int(first), int(second), int(third)
    elif len(third) in (2, 4):
        year = int(third) if len(third) == 4 else first_year + (int(third) - first_year) % 100
        day, month = int(first), int(second)
        if order == "mdy" and mark != ".":  # Nobody puts the month first between dots.
            day, month = month, day
    else:
        return None
    time = as_time(clock or "0:00")
    return None if time is None else dt.datetime(year, month, day) + time
