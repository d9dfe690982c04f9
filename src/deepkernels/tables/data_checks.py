"""Warnings about a training table: columns that give the target away, and missing-value codes."""

import re

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.stats import rankdata

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import listed, warn
from deepkernels.solvers.problem import Problem
from deepkernels.table_io.cells import as_text
from deepkernels.tables.encoding import Encoder

_LEAST_ROWS = 30
_MOST_ROWS = 5000
_LEAKING_SHARE = 0.995
_LIKE_A_CODE = re.compile(r"-[1-9]0*|-?9{2,}[89]?(\.9+)?|-9")


def warn_of_faults(encoder: Encoder, clean: pd.DataFrame, problem: Problem) -> None:
    if not encoder.used:
        warn("No column is of use: all are constant, identifiers or ignored.")
    numbers = {c.name: clean[c.name].to_numpy() for c in encoder.used if c.role == "number"}
    if problem.task == "values":
        numbers["the target"] = problem.targets[:, 0]
    _warn_of_missing_codes(numbers)
    _warn_of_leaks(encoder, clean, problem)


def _warn_of_missing_codes(columns: dict[str, Array]) -> None:
    """Warn of a round value that recurs far outside the rest of its column."""
    found: dict[str, list[str]] = {}
    for name, values in columns.items():
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])) if len(distinct) > 5 else ():
            code, distance = distinct[end], abs(distinct[end] - rest[end])
            is_apart = distance > np.ptp(rest) / 2 or (code < 0 <= rest[0] and len(rest) > 20)
            if counts[end] > 2 and is_apart and _LIKE_A_CODE.fullmatch(as_text(code)):
                found.setdefault(as_text(code), []).append(name)
    for text, names in found.items():
        warn(
            f"{text} looks like a code for a missing value in {listed(names)}. If it is, pass "
            f"--missing {text} (missing_values=[{text}] in Python)."
        )


def _warn_of_leaks(encoder: Encoder, clean: pd.DataFrame, problem: Problem) -> None:
    """Warn of a column, or an exact sum of columns, that all but determines the target."""
    if len(clean) < _LEAST_ROWS or problem.task == "labels":
        return
    rows = np.random.default_rng(0).permutation(len(clean))[:_MOST_ROWS]
    clean, targets = clean.iloc[rows], problem.targets[rows]
    if not np.ptp(targets, axis=0).any():
        return
    numbers = [column.name for column in encoder.used if column.role == "number"]
    leaks = [
        column.name
        for column in encoder.used
        if column.role != "text"
        and _determines(clean[column.name], column.role, targets, problem.task == "classes")
    ]
    advice = "If that is not known when you predict, leave it out (--drop)."
    if leaks:
        warn(f"The target is all but given away by {listed(leaks)}. {advice}")
    elif problem.task == "values" and (terms := _exact_terms(clean[numbers], targets[:, 0])):
        warn(f"The target is an exact weighted sum of {listed(terms)}. {advice}")


def _determines(values: pd.Series, role: str, targets: Array, are_classes: bool) -> bool:
    is_known = values.notna().to_numpy()
    if role == "category":
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        means = pd.DataFrame(targets).groupby(codes).transform("mean").to_numpy()
        unexplained = np.sum((targets - means) ** 2) / np.sum((targets - targets.mean(0)) ** 2)
        return bool(3 * codes.max() < len(codes) and unexplained < 1 - _LEAKING_SHARE)
    if is_known.mean() < 0.9 or values.nunique() < 2:
        return False
    ranks, targets = rankdata(values.to_numpy()[is_known].astype(float)), targets[is_known]
    if not are_classes:
        is_varied = np.ptp(targets[:, 0]) > 0
        return bool(
            is_varied and np.corrcoef(ranks, rankdata(targets[:, 0]))[0, 1] ** 2 > _LEAKING_SHARE
        )
    # Each class has a range of its own: in order of value, the class changes as seldom as it can.
    order = np.argsort(ranks)
    labels = targets.argmax(axis=1)[order]
    changes = np.flatnonzero(np.diff(labels))
    are_apart = np.diff(ranks[order])[changes].all()
    return bool(0 < len(changes) == len(np.unique(labels)) - 1 and are_apart)


def _exact_terms(numbers: pd.DataFrame, target: Array) -> list[str]:
    if not 0 < numbers.shape[1] < min(len(numbers) / 2, 500):
        return []
    values = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
    target = (target - target.mean()) / (target.std() or 1.0)
    coefficients = linalg.lstsq(values, target, cond=1e-10)[0]
    if np.mean((values @ coefficients - target) ** 2) > 1e-10:
        return []
    return list(numbers.columns[np.abs(coefficients) > 1e-4])
