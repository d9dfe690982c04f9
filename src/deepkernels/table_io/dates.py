"""Dates and times as people write them.

dateutil and pandas swap day and month, cell by cell, where the order given does not fit. So dates
in digits are read here, under one order for the whole column.
"""

import datetime as dt
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import pandas as pd
from babel.dates import get_month_names
from dateutil import parser

from deepkernels.table_io.cells import PLAIN_SIGNS, Format, as_text

_CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]\.?m\.?)?"
_TIME = re.compile(rf"{_CLOCK}|(\d\d?)\.(\d\d)\.(\d\d)", re.IGNORECASE)
_DURATION = re.compile(r"-?\d{1,5} days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?|\d{2,6}(:[0-5]\d){1,2}")
_IN_DIGITS = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})(?:[T, ]+(.+))?")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)[-/](0[1-9]|1[0-2])")
_ZONE = re.compile(r"(.*:\d\d[^-+]*?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?)")
_ENGLISH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_LANGUAGES = "en de de_AT fr es it pt nl sv da nb fi pl cs hu ro tr id ru uk el"
_WORD, _YEAR = r"[^\W\d_]+", r"((?:19|20)\d\d)"
_OF_BIRTH = re.compile(r"(?i)birth|born|\bdob\b|geb(urt|oren)|naissance|nacimiento")
_LONGEST = 47


@cache
def _months() -> dict[str, int]:
    """Return the number of each month's names and abbreviations, from Unicode's CLDR."""
    return {
        name.casefold().rstrip(".")[:length]: number
        for length in (3, None)  # Whole names come last, and so prevail.
        for language in reversed(_LANGUAGES.split())
        for width in ("abbreviated", "wide")
        for number, name in get_month_names(width, locale=language).items()
    }


def _in_digits(day: str, month: str, year: str) -> str:
    return f"{day}.{_months()[month.casefold()]}.{year}"


def _quarter(year: str, quarter: str) -> str:
    return f"{year}-{3 * int(quarter) - 2}-1"


# Each turns a local spelling into one that `_IN_DIGITS` reads. Between dots, the day is first.
_SPELLINGS: list[tuple[str, Callable[..., str]]] = [
    (rf"^{_WORD}\.?, (?=\d)|^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]* (?=\d)", str),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?", "{}-{}-{} ".format),
    (r"^(\d{4}) ?[年년M] ?(\d\d?) ?[月월]?$", "{}-{}-1".format),
    (rf"^{_YEAR}(\d\d)(\d\d)[T_ ](\d\d):?(\d\d):?(\d\d)", "{}-{}-{} {}:{}:{}".format),
    (
        rf"^(\d\d?)(?:\.|er)?[-/ ]?(?:de )?({_WORD})\.?[-/ ]?(?:de )?(\d{{4}}|\d\d)\b",
        _in_digits,
    ),
    (rf"^({_WORD})\.? {_YEAR}$", lambda *parts: _in_digits("1", *parts)),
    (rf"^({_ENGLISH})-(\d\d)$", lambda *parts: _in_digits("1", *parts)),
    (rf"^(0[1-9]|1[0-2])/{_YEAR}$", "1.{}.{}".format),
    (rf"^{_YEAR}[- ]?Q([1-4])$", _quarter),
    (rf"^Q([1-4])[-/ ]{_YEAR}$", lambda quarter, year: _quarter(year, quarter)),
    (rf"^{_YEAR}-?W(\d\d)$", lambda *parts: str(dt.date.fromisocalendar(*map(int, parts), 1))),  # type: ignore[call-arg]
    (r"^(\d+\. ?\d+\. ?\d{2,4})\.(?= |$)", str),
    (
        r"^(\d+([-/.]) ?\d+\2 ?\d+)[T,:_ -]+(\d\d?)([:.h-])(\d\d)(?:\4(\d\d))?",
        lambda day, _, h, __, m, s: f"{day} {h}:{m}:{s or '00'}",
    ),
    (r"(?<=\d) ?([ap])\. m\.", " {}m".format),
    (r"(?<=[\dMm]) (?!GMT)[A-Z]{1,3}[SDE]T$", str),  # Such names are ambiguous: local time.
]
_RESPELLINGS = [(re.compile(pattern), respell) for pattern, respell in _SPELLINGS]


def _respelled(text: str) -> str:
    for pattern, respell in _RESPELLINGS:
        if match := pattern.search(text):
            with suppress(KeyError, ValueError):
                text = text[: match.start()] + respell(*match.groups()) + text[match.end() :]
    return text.strip()


def read_time(cell: Any, form: Format) -> dt.timedelta | None:
    """Return a duration, or a time of day as the time since midnight, or None."""
    if form.is_extended and isinstance(cell, str) and _DURATION.fullmatch(cell):
        return pd.to_timedelta(cell + ":00" * (cell.count(":") == 1), errors="coerce")
    return cell if isinstance(cell, dt.timedelta) else _clock(as_text(cell))


def _clock(text: str) -> dt.timedelta | None:
    if (match := _TIME.fullmatch(text)) is None:
        return None
    hours, minutes, seconds = (match[i] or match[i + 4] or "0" for i in (1, 2, 3))
    hour, second = int(hours), float(seconds.replace(",", "."))
    if match[4]:
        hour = hour % 12 + 12 * (match[4][0] in "pP")
    if hour > 24 or int(minutes) > 59 or second >= 61:
        return None
    return dt.timedelta(hours=hour, minutes=int(minutes), seconds=second)


def _without_zone(text: str) -> tuple[str, dt.timedelta | None]:
    """Return the local time, and how far its zone is ahead of UTC if it names one."""
    if len(text) > _LONGEST or not (zone := _ZONE.fullmatch(text)):
        return text, None
    offset = dt.timedelta(hours=int(zone[3] or 0), minutes=int(zone[4] or 0))
    return zone[1], -offset if zone[2] == "-" else offset


def read(cell: Any, form: Format) -> dt.datetime | None:
    """Return a cell's date, in UTC if it has a zone, or None."""
    cell = cell.start_time if isinstance(cell, pd.Period) else cell
    text = str(cell).translate(PLAIN_SIGNS).lstrip("'")
    if len(text) > _LONGEST or not re.search(r"\d\d", text):
        return None
    if form.is_extended and text != (respelled := _respelled(text)):
        # A month's name or a full year settles the order, whatever the column's is.
        is_named = form.convention == "ymd" and re.match(rf"\d*\W*{_WORD}", text)
        text, form = respelled, Format("date", first_year=form.first_year) if is_named else form
    text, offset = _without_zone(text)
    with suppress(ValueError, OverflowError):
        if match := _IN_DIGITS.fullmatch(text):
            date = _from_digits(match, form)
            return date and date - (offset or dt.timedelta())
        if match := _YEAR_AND_MONTH.fullmatch(text):
            return dt.datetime(int(match[1]), int(match[2]), 1)
        if re.search(rf"(?i)\b({_ENGLISH})", text):
            # Under two defaults, a text that lacks its year gives two dates.
            date, other = (
                parser.parse(text, default=dt.datetime(year, 1, 1), ignoretz=True, dayfirst=True)
                for year in (2000, 2004)
            )
            if date != other or not form.is_extended:
                return date if date == other else None
            if not _has_century(text):
                date = date.replace(year=_in_full(date.year, form))
            return date - (offset or dt.timedelta())
    return None


def _has_century(cell: Any) -> bool:
    return re.search(r"(?<![+\d])\d{4}(?!\d)", str(cell)) is not None


def _in_full(year: int, form: Format) -> int:
    first = form.first_year or 1969
    return first + (year - first) % 100


def _from_digits(match: re.Match[str], form: Format) -> dt.datetime | None:
    day, mark, month, year, clock = match.groups()
    if len(day) == 4 or form.convention == "ymd":
        year, day = day, year
    elif form.convention == "mdy" and mark != ".":  # Nobody puts the month first between dots.
        day, month = month, day
    if len(year) not in (2, 4) or (time := _clock(clock or "0:00")) is None:
        return None
    full_year = int(year) if len(year) == 4 else _in_full(int(year), form)
    return dt.datetime(full_year, int(month), int(day)) + time


def starts_with_the_year(cells: list[Any]) -> bool:
    """Say whether dates like 24/03/17 run through a month's days in their last part alone."""
    matches = [re.match(r"(\d\d)([-/.])\d\d\2(\d\d)\b", str(cell)) for cell in cells]
    firsts, lasts = ({int(match[part]) for match in matches if match} for part in (1, 3))
    if len(lasts) < 7 or not (min(lasts) < 15 and 27 < max(lasts) < 32):
        return False
    return min(firsts) > 1 and 3 * (max(firsts) - min(firsts)) < max(lasts) - min(lasts)


def first_year(cells: list[Any], form: Format, name: str) -> int:
    """Return the first of the hundred years that two-digit years stand for, or 0 without any.

    They reach 30 years ahead, unless they are births or some would lie 30 to 60 years ahead.
    """
    now, dates = dt.date.today().year, (read(c, form) for c in cells if not _has_century(c))
    if not (ahead := {(date.year - now - 1) % 100 + 1 for date in dates if date is not None}):
        return 0
    return now - (99 if _OF_BIRTH.search(name) or any(30 < n < 60 for n in ahead) else 69)


def assumptions(cells: list[Any], form: Format) -> Iterator[str]:
    """Yield what a user should know of how these cells were read."""
    offsets = {_without_zone(str(cell))[1] for cell in cells}
    if None in offsets and len(offsets) > 1 and dt.timedelta() not in offsets:
        yield "has dates with and without a zone. Those without are taken to be UTC"
    short = [date for cell in cells if not _has_century(cell) and (date := read(cell, form))]
    if short and max(short).year > dt.date.today().year + 5:
        last = max(short).year
        yield f"has two-digit years that are read as up to {last}. If past, write them in full"
    if short and form.convention == "ymd":
        yield f"is read with the year first, as in {short[0]:%Y-%m-%d}; --date-order changes that"
    typed = [cell.day for cell in cells if isinstance(cell, dt.date)]
    texts = [cell for cell in cells if isinstance(cell, str)] if len(typed) > 5 else []
    if texts and max(typed) <= 12 and all((d := read(t, form)) and d.day > 12 for t in texts):
        yield (
            "has dates up to the 12th of a month, and later ones as text. A spreadsheet does that "
            "when it swaps day and month: import the original again"
        )
