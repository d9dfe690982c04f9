"""What a column is good for: a number, a category, a date, a time, or nothing."""

import re

import numpy as np
import pandas as pd

IGNORED = ("constant", "identifier", "free text")

_LEAST_ROWS = 20  # Fewer say nothing about whether values recur.
_ID_NAME = re.compile(
    r"(^|[\s_.-])(id|uuid|guid|key)$|^id[\s_.-]|^(index|unnamed: 0)$", re.IGNORECASE
)
_ID_SUFFIX = re.compile(r"[a-z]Id$|ID$")
_COUNTER_NAME = re.compile(r"(^|[\s_.-])(no|nr|number|row)\.?$|#$", re.IGNORECASE)


def role_of(name: str, kind: str, values: pd.Series) -> str:
    """Return a column's role. Text must have been reduced to category keys."""
    filled = values.dropna()
    distinct = filled.nunique()
    if distinct + (len(filled) < len(values)) < 2:
        return "constant"
    is_called_id = bool(_ID_NAME.search(name) or _ID_SUFFIX.search(name))
    if kind == "number":
        return "identifier" if _is_serial(name, filled.to_numpy(), is_called_id) else "number"
    if kind != "text":
        return kind
    words = filled.drop_duplicates().str.count(" ").mean() + 1
    rarely_recurs = distinct > len(filled) / 2 and (
        distinct >= _LEAST_ROWS or distinct == len(values) > 5
    )
    if rarely_recurs:
        return "free text" if words >= 3 and not is_called_id else "identifier"
    is_sparse_prose = words >= 4 and len(filled) < len(values) / 2 and distinct > 5
    return "free text" if is_sparse_prose else "category"


def _is_serial(name: str, values: np.ndarray, is_called_id: bool) -> bool:
    if np.any(values != np.round(values)):
        return False
    distinct = len(np.unique(values))
    if is_called_id:
        return distinct > len(values) / 2
    # Row numbers start near zero and leave few holes, even after a split. Years do not start so.
    is_dense = 0 <= values.min() <= 10 and values.max() < 1.5 * distinct + 1
    if _COUNTER_NAME.search(name):
        return distinct == len(values) or (
            is_dense and distinct >= max(_LEAST_ROWS, len(values) / 3)
        )
    return bool(is_dense and distinct == len(values) >= _LEAST_ROWS)
