"""Numbers as people write them: with thousands marks, currencies, units, limits and flags."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Any

from deepkernels.runtime.errors import listed
from deepkernels.table_io.cells import PLAIN_SIGNS, Format

LIMIT = re.compile(r"([<≤]|[>≥])=? ?(?=.*\d)")

_SIGN = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF)"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?) ?{_SIGN}? ?(?P<inner>[-+]?)(?P<digits>[\d.,' ]*\d[.,]?)"
    rf"(?P<exponent>[eE][-+]?\d+)? ?(?:(?P<percent>%)|{_SIGN})?(?P<after>-?)"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{group}' ])(?:\d{{2,3}}\1)*\d{{3}})(?:{re.escape(mark)}\d*)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_CURRENCY = re.compile(
    rf"{_SIGN}|[\u20a0-\u20c0฿￥円元원]|(?:kr|Rs|Rp|Fr)(?:\. ?| )(?=[-\d])"
    r"|(?<=[\d -])(?:kr\.?|zł|Kč)$"
    r"|\b(?:AUD|BRL|CAD|CNY|CZK|DKK|HUF|INR|JPY|KRW|MXN|NOK|NZD|PLN|RUB|SEK|SGD|TRY|ZAR)(?: |$)"
)
# Footnote marks, a laboratory's high and low, Eurostat's flags, and an uncertainty.
_FLAG = re.compile(r"(?<=[\d%])(?: ?[*†‡]+| [HL]| [bepu]{1,3}| ?(?:±|\+/-) ?[\d.,]+)$")
_RESPELLINGS = [
    (_FLAG, ""),
    (_CURRENCY, "$"),
    (re.compile(r"^[▲△\u2010\u2011]"), "-"),
    (re.compile(r"(?<=\d)[.,](?:--?|\u2014)(?= ?\$?$)"), ""),  # 12,- is twelve, and not negative.
    (re.compile(r"^\$ ?-$|^- ?\$$"), "0"),  # As a spreadsheet's accounting format shows it.
    (re.compile(r"(?<=\d)(?:D(?=[-+]\d)| ?[x\u00d7*] ?10\^)"), "e"),
]
_IS_PLAIN = re.compile(r"-?[\d.,]*\d")
_WITH_UNIT = re.compile(r"[^A-Za-z]*\d(?: |(?=[^\0-`{-~]))([^\d\s.,-][^\s,]{0,9})")


def read(cell: Any, form: Format) -> float | None:
    """Return a tidied cell's number, or None if it is not one."""
    if not (isinstance(cell, str) and form.is_extended) or _IS_PLAIN.fullmatch(cell):
        return as_number(cell, form.convention)
    text = cell.removesuffix(form.unit).rstrip().translate(PLAIN_SIGNS)
    for pattern, plain in _RESPELLINGS:
        text = pattern.sub(plain, text)
    if not (side := LIMIT.match(text)):
        return as_number(text, form.convention)
    # Half of a detection limit is the usual stand-in for a value below it.
    limit = as_number(text[side.end() :], form.convention)
    return limit / 2 if limit and limit > 0 and side[1] in "<≤" else limit


def as_number(cell: Any, decimal: str) -> float | None:
    """Return a cell's number under a decimal mark, or None if it is not one."""
    if not isinstance(cell, str):
        is_number = isinstance(cell, Real | Decimal) and not isinstance(cell, bool)
        return float(str(cell) if isinstance(cell, int) else cell) if is_number else None
    text = cell.translate(PLAIN_SIGNS).lstrip("'")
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


def usual_unit(cells: list[Any]) -> str:
    """Return the text that follows the most numbers, if any does."""
    units = Counter(match[1] for cell in cells if (match := _WITH_UNIT.fullmatch(str(cell))))
    return max(units, key=units.__getitem__, default="")


def assumptions(cells: list[Any], form: Format) -> Iterator[str]:
    """Yield what a user should know of how these cells were read."""
    texts = [cell.removesuffix(form.unit) for cell in cells if isinstance(cell, str)]
    texts = [text for text in texts if not _IS_PLAIN.fullmatch(text)]
    if limits := list(filter(LIMIT.match, texts)):
        yield f"has limits, {listed(limits)}: <x is read as half of x, and >x as x"
    if flagged := list(filter(_FLAG.search, texts)):
        yield f"has marks after its numbers, which are passed over: {listed(flagged)}"
    if len(signs := {sign[0].strip() for text in texts if (sign := _CURRENCY.search(text))}) > 1:
        yield f"has the currencies {listed(sorted(signs))}, which are not converted"
