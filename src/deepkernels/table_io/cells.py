"""A cell as text: what counts as missing, and which spellings are one name or category."""

import datetime as dt
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

# These mean "no value" anywhere.
MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "#n/a", "#na", "#nv"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "(blank)"}
)
# These mean it only among numbers or dates: "none" or "-" can be a category.
MISSING_AMONG_NUMBERS = (
    MISSING
    | {"-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "*", "none", "nil", "missing"}
    | {"unknown", "n.d.", "nd", "k.a.", "not available", "tbd", ":", "n/d", "s/d", "n.b.", "н/д"}
    | {"0000-00-00", "0000-00-00 00:00:00", "00.00.0000", "00/00/0000"}
    | {"<lod", "< lod", "<loq", "< loq", "<lloq", "<dl", "bdl", "blq", "bql"}
)
# The conventions of text: NA is a value too, or everything is but a blank and a question mark.
KEEPS_NA, DECLARED = "NA is a value", "declared values"

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u00ad\x1a"))
# Typographic dashes and apostrophes, and the full-width forms of East Asian keyboards.
PLAIN_SIGNS = {0x2212: "-", 0x2013: "-", 0x2019: "'"} | {c + 0xFEE0: chr(c) for c in range(33, 127)}
_TRUTHS = {"yes": "true", "no": "false", "1": "true", "0": "false"}


@dataclass(frozen=True)
class Format:
    """How a column's cells are read.

    Attributes:
        kind: Number, date, time or text.
        convention: The decimal mark, the order of a date's parts, or what text counts as missing.
        unit: The text after each number, such as "kg".
        first_year: The first of the hundred years that two digits stand for; 0 if not yet known.
        dates_as: If numbers may stand for dates, how: "serial" as in spreadsheets, or "yyyymmdd".
        words: Words that stand for a missing number, such as "Undetermined".
        is_extended: Whether limits such as `<0.5`, durations, and local spellings of numbers and
            dates are read. Models from format version 1 were fitted without them.
    """

    kind: str
    convention: str = ""
    unit: str = ""
    first_year: int = 0
    dates_as: str = ""
    words: tuple[str, ...] = ()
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
