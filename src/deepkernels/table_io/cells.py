"""What one cell says: a gap, a number, a date or a time, as people and spreadsheets write it."""

import datetime as dt
import math
import re
import unicodedata
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from dateutil import parser

# These mean "no value" anywhere.
GAPS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "#n/a", "#na", "#nv"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "(blank)"}
)
# These mean it only among numbers or dates: "none" or "-" can be a category.
GAPS_AMONG_NUMBERS = GAPS | {"-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "*", "none"}
GAPS_AMONG_NUMBERS |= {"nil", "missing", "unknown", "n.d.", "nd", "k.a.", "not available", "tbd"}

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
_TIME = re.compile(rf"{_CLOCK}|(\d\d?)\.(\d\d)\.(\d\d)", re.IGNORECASE)
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})(?:[T, ]+(.+))?")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)[-/](0[1-9]|1[0-2])")
_ZONE = re.compile(r" ?(?:Z|UTC|([-+])(\d\d):?(\d\d))$")
_MONTH_NAME = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)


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


def as_number(cell: Any, decimal: str) -> float | None:
    """Return a cell's number under a decimal mark, or None if it is not one."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, Real) and not isinstance(cell, bool) else None
    text = cell.translate(_PLAIN_SIGNS).lstrip("'")
    if text.lower().lstrip("+-") in ("inf", "infinity"):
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


def as_date(cell: Any, order: str) -> dt.datetime | None:
    """Return a cell's date, in UTC if it has a zone, or None. `order` is "dmy" or "mdy"."""
    text = as_text(cell).translate(_PLAIN_SIGNS).lstrip("'")
    try:
        if match := _NUMERIC_DATE.fullmatch(text):
            return _numeric_date(match, order)
        if match := _YEAR_AND_MONTH.fullmatch(text):
            return dt.datetime(int(match[1]), int(match[2]), 1)
        if len(text) < 48 and _MONTH_NAME.search(text) and re.search(r"\d\d", text):
            # Under two defaults, a text that lacks its year gives two dates.
            first, second = (
                parser.parse(text, default=dt.datetime(year, 1, 1), ignoretz=True, dayfirst=True)
                for year in (2000, 2004)
            )
            return first if first == second else None
    except (ValueError, OverflowError):
        return None
    return None


def _numeric_date(match: re.Match[str], order: str) -> dt.datetime | None:
    first, mark, second, third, clock = match.groups()
    if len(first) == 4:
        year, month, day = int(first), int(second), int(third)
    elif len(third) in (2, 4):
        year = int(third) if len(third) == 4 else 1969 + (int(third) - 69) % 100
        day, month = int(first), int(second)
        if order == "mdy" and mark != ".":  # Nobody puts the month first between dots.
            day, month = month, day
    else:
        return None
    date = dt.datetime(year, month, day)
    if clock is None:
        return date
    if (zone := _ZONE.search(clock)) and zone[1]:
        date -= int(zone[1] + "1") * dt.timedelta(hours=int(zone[2]), minutes=int(zone[3]))
    time = as_time(_ZONE.sub("", clock))
    return None if time is None else date + time
