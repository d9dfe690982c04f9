"""Results as CSV that a spreadsheet can open safely."""

import re
import sys
from typing import Any

import pandas as pd

from deepkernels.runtime.files import PathLike, replacing

_HARMLESS = re.compile(r"[-+=@]+|[-+][\d.,]+([eE][-+]?\d+)?%?")


def _inert(cell: Any) -> Any:
    """Mark text that a spreadsheet would run as a formula, with the apostrophe that it knows."""
    if not isinstance(cell, str):
        return cell
    cell = cell.encode(errors="backslashreplace").decode()  # A file's name may not be valid text.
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
