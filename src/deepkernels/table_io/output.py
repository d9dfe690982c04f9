"""Results as CSV that is safe to open in a spreadsheet or to show in a terminal."""

import re
import sys
from typing import Any

import pandas as pd

from deepkernels.runtime.files import PathLike, replacing
from deepkernels.runtime.text import printable

_HARMLESS = re.compile(r"[-+=@]+|[-+][\d.,]+([eE][-+]?\d+)?%?")

# Control characters but for tab and newline, marks that reorder text, and bytes that are no text.
_UNSAFE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _inert(cell: Any) -> Any:
    """Spell out what would act on a terminal, and mark a formula as text with an apostrophe."""
    if not isinstance(cell, str):
        return cell
    cell = _UNSAFE.sub(lambda match: printable(match[0]), cell)
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _HARMLESS.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def write_csv(frame: pd.DataFrame, path: PathLike | None) -> None:
    """Write UTF-8 CSV to a file, atomically, or to standard output."""
    safe = frame.apply(lambda column: column if column.dtype.kind in "fiub" else column.map(_inert))
    options = {"index": False, "header": [_inert(name) for name in frame], "float_format": "%.10g"}
    if path is None:
        safe.to_csv(sys.stdout, lineterminator="\n", **options)
        return
    with replacing(path) as draft:
        safe.to_csv(draft, encoding="utf-8", compression=None, **options)
