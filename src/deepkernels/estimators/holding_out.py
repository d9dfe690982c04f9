"""`groups` and `order_by`, checked and turned into a holdout."""

from typing import Any

import numpy as np
import pandas as pd

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.solvers.holdout import Holdout


def holdout_of(groups: Any, order_by: Any, weights: Array) -> Holdout:
    """Return how samples are held out. With both arguments, a group counts at its median time."""
    units = None
    if groups is not None:
        units = pd.factorize(_per_sample(groups, "groups", weights))[0]
    if order_by is None:
        return Holdout(units)
    values = _per_sample(order_by, "order_by", weights)
    if pd.api.types.infer_dtype(values) in ("string", "mixed", "mixed-integer"):
        raise InputError(
            f"order_by must hold numbers or dates, not text such as {values.iloc[0]!r}. "
            "Convert it with pandas.to_datetime."
        )
    times = values.rank(method="dense")
    if units is not None:
        times = times.groupby(units).transform("median")
        if times.nunique() < 2:
            raise InputError(
                "All groups span the same times, so none is later than another. Give groups to "
                "score new groups, or order_by to score later rows."
            )
    return Holdout.by_time(times.to_numpy())


def _per_sample(given: Any, name: str, weights: Array) -> pd.Series:
    is_pandas = isinstance(given, pd.Series | pd.Index)
    array = (
        given.array if is_pandas else np.asarray(given, None if hasattr(given, "dtype") else object)
    )
    if array.shape not in (weights.shape, (*weights.shape, 1)):
        raise InputError(
            f"{name} must have a value for each of the {len(weights)} samples, but has shape "
            f"{array.shape}."
        )
    values = pd.Series(array if is_pandas else array.ravel()).infer_objects()
    if values.isna().any():
        raise InputError(
            f"{name} has a missing value, first in row {values.isna().argmax()}. Fill it in, or "
            "drop such rows."
        )
    if values[weights > 0].nunique() < 2:
        raise InputError(f"{name} has one value for all samples, so nothing can be held out by it.")
    return values
