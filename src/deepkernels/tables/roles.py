"""What a column is good for: a number, a category, text, a date, a time, or nothing."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, listed, warn
from deepkernels.table_io.cells import Format, as_text
from deepkernels.table_io.reader import match_names

ROLES = ("number", "category", "text", "date", "time", "ignore")
# Only models from format version 1 have free text, which they ignore.
IGNORED = ("constant", "identifier", "free text", "ignore")

_LEAST_ROWS = 20  # Fewer say nothing about whether values recur.
_LEAST_ROWS_TO_RULE_OUT = 100  # In fewer, a real effect on the target is easily missed.
_RECORD = "row|record|line|entry|item|serial|case|sample|obs|observation|instance|order|invoice"
_RECORD += "|patient|subject|participant|respondent|customer|client|employee|student|account|roll"
_NUMBERING = r"(no|nr|num|number|id|#)\.?"
_NAMES_RECORDS = re.compile(
    rf"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^(({_RECORD})[\W_]*)?{_NUMBERING}$|^({_RECORD})$"
    r"|^(index|idx|[cpsu]id|s\W*no\.?|unnamed: 0|rownames)$)|[a-z]I[dD]$"
)
# A word, or two characters of a script that is written without spaces.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")


def chosen_roles(roles: Mapping[Any, str] | None, names: Iterable[str]) -> dict[str, str]:
    """Return the user's roles, checked, under the table's own spelling of its columns."""
    if not isinstance(roles, Mapping | None):
        raise InputError(f"roles must be a dict such as {{'dose': 'number'}}, not {roles!r}.")
    given, names = {str(key): role for key, role in (roles or {}).items()}, list(names)
    # The columns of an array are named x0, x1 and so on, and can be given by their number.
    numbered = {key: f"x{key}" for key in given if key.isdecimal() and f"x{key}" in names}
    found = numbered | match_names(given, names)
    for key, role in given.items():
        if key not in found:
            raise InputError(
                f"A role is given to {key!r}, but the columns are {listed(names, 30)}."
            )
        if role not in (*ROLES, *IGNORED):
            raise InputError(
                f"The role of {key!r} must be one of {listed(ROLES, 9)}, not {role!r}."
            )
    return {found[key]: role for key, role in given.items()}


def formats_for(roles: Mapping[str, str]) -> dict[str, Format]:
    """Return how to read columns that have these roles. Anything can be read as text."""
    kinds = ("number", "date", "time")
    return {name: Format(role if role in kinds else "text") for name, role in roles.items()}


def role_of_text(keys: pd.Series) -> str:
    """Return the role of a column of category keys."""
    counts = keys.value_counts()
    filled, distinct = counts.sum(), len(counts)
    if distinct + (filled < len(keys)) < 2:
        return "constant"
    words = np.mean([len(_WORD.findall(text)) for text in counts.index[:1000]])
    if distinct > filled / 2 and (distinct >= _LEAST_ROWS or distinct == len(keys) > 5):
        # The share of values that occur once is the chance that the next is new (Good, 1953).
        is_mostly_new = (counts == 1).sum() > 0.4 * filled
        return "text" if words >= 3 else "identifier" if is_mostly_new else "category"
    is_sparse_prose = words >= 4 and filled < len(keys) / 2 and distinct > 5
    return "text" if is_sparse_prose or (words >= 4 and distinct > 100) else "category"


def is_constant(values: Array) -> bool:
    """Say whether numbers, none of them missing, differ by no more than rounding."""
    if not len(values) or (spread := np.ptp(values)) == 0:
        return True
    size = np.abs(values).max()
    if size < 1e-12:  # What is left when equal numbers cancel has only a few bits.
        return bool(np.all(values * 2.0**62 % 1 == 0))
    if spread > 5e-7 * size or np.all(values % 1 == 0):
        return False
    went_through_float32 = size < 1e6 and np.any(values == values.astype(np.float32))
    return bool(spread < 1e-14 * size or (went_through_float32 and len(np.unique(values)) < 6))


def is_identifier(name: str, values: Array, target: Array | None, dates: list[Array]) -> bool:
    """Say whether numbers only tell rows apart.

    They must be whole and seldom recur. So do doses from 1 to 40, so more is needed: a name that
    says so, or a long count from about one that adds nothing about the target.
    """
    is_filled = ~np.isnan(values)
    filled = values[is_filled]
    if np.any(filled % 1):
        return False
    distinct = len(np.unique(filled))
    is_dense = np.ptp(filled) < 3 * distinct  # Row numbers leave few holes, even after a split.
    target = None if target is None else target[is_filled]
    if _NAMES_RECORDS.search(name.strip()):
        if is_dense:
            return distinct > len(filled) / 2 or distinct >= max(_LEAST_ROWS, len(filled) / 3)
        is_long = filled.min() >= 10_000
        return distinct > len(filled) / 2 and (is_long or not _is_related(filled, target))
    if not (is_dense and 0 <= filled.min() <= 10 and distinct == len(values) >= _LEAST_ROWS):
        return False
    repeats_a_date = any(np.all(np.diff(days[np.argsort(values)]) > 0) for days in dates)
    if repeats_a_date or (distinct >= _LEAST_ROWS_TO_RULE_OUT and not _is_related(values, target)):
        return True
    if np.all(np.diff(values) == 1):
        warn(
            f"Column {name!r} counts up from {as_text(values[0])}, and is used as a number. If it "
            f"only numbers the rows, leave it out with {_way_out(name, 'ignore')}."
        )
    return False


def _is_related(values: Array, target: Array | None) -> bool:
    """Say whether the target or its spread, in the values' order, has a trend or runs smoothly."""
    if target is None:
        return False
    ranks = rankdata(target.reshape(len(values), -1)[np.argsort(values), :20], axis=0)
    series = np.hstack([ranks, np.abs(ranks - ranks.mean(axis=0))])
    series = (series - series.mean(axis=0)) / (series.std(axis=0) + 1e-9)
    trend = np.abs(np.linspace(-(3**0.5), 3**0.5, len(series)) @ series)
    smoothness = np.sum(series[1:] * series[:-1], axis=0)
    # Without a relation, both sums are about normal with a variance of the number of rows.
    return bool(max(trend.max(), smoothness.max()) > 3 * np.sqrt(len(series)))


def warn_of_ignored(roles: Mapping[str, str]) -> None:
    """Warn of the columns that are left out by a guess."""
    if identifiers := [name for name, role in roles.items() if role == "identifier"]:
        warn(
            f"Ignored as identifiers, since their values seldom recur: {listed(identifiers, 50)}. "
            f"To use one, give it a role, as in {_way_out(identifiers[0], 'category')}."
        )
    if constants := [name for name, role in roles.items() if role == "constant"]:
        warn(f"Ignored as constant: {listed(constants, 50)}.")


def _way_out(name: str, role: str) -> str:
    return f"--role {f'{name}={role}'!r} (roles={ {name: role} } in Python)"
