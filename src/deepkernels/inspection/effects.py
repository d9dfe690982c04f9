"""The effect of one column: its partial dependence (Friedman, 2001)."""

from typing import Any

import numpy as np
import pandas as pd

from deepkernels.inspection.shapley import representative_rows
from deepkernels.runtime.arrays import Array

_BACKGROUND_ROWS = 100
_QUANTILES = np.linspace(0.025, 0.975, 16)  # The extremes would stretch the plot for a few rows.
_MOST_CATEGORIES = 10


def effects(model: Any, typed: pd.DataFrame, rows: Array) -> dict[str, pd.DataFrame]:
    """Return, for each column, the mean prediction if every row had one of its values.

    Args:
        model: A fitted table estimator.
        typed: Some columns of the training table, as numbers, dates, times or categories.
        rows: The same rows, encoded with all columns.

    Returns:
        For each column, a frame indexed by its values, with a column for each output.
    """
    sources, names = model.encoder_.sources(), list(model.column_roles_)
    background, found = representative_rows(rows, sources, _BACKGROUND_ROWS), {}
    for name, values in typed.items():
        is_own = sources == names.index(name)
        if model.column_roles_[name] == "category":
            donors = _commonest(rows[:, is_own])
        else:
            # The first feature is the value itself, and NaN where that is missing.
            donors = _spread_evenly(rows[:, is_own][:, 0])
        hybrids = np.where(is_own, rows[donors, None], background).reshape(-1, rows.shape[1])
        answers = model.predict_encoded(hybrids).reshape(len(donors), len(background), -1)
        found[name] = pd.DataFrame(answers.mean(axis=1), values.iloc[donors])
    return found


def _commonest(indicators: Array) -> Array:
    """Return a row of each of the commonest categories."""
    counts = indicators.sum(axis=0)
    order = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    return indicators.argmax(axis=0)[order[counts[order] > 0]]


def _spread_evenly(values: Array) -> Array:
    """Return a row of each of several quantiles, in increasing order."""
    distinct, first = np.unique(values, return_index=True)
    wanted = distinct[~np.isnan(distinct)]
    if len(wanted) > len(_QUANTILES):
        quantiles = np.unique(np.nanquantile(values, _QUANTILES, method="nearest"))
        wanted = quantiles if len(quantiles) > 1 else wanted[[0, -1]]
    return first[np.searchsorted(distinct, wanted)]
