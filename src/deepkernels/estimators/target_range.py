"""The values that a target can take, within which predictions and intervals are kept."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError

_LEAST_SAMPLES = 8  # Fewer may all be positive by chance.
_MARGIN = 0.01  # A limit that no sample reaches is not predicted either, so logarithms stay finite.


@dataclass(frozen=True)
class TargetRange:
    """The least and the greatest value of each output, which may be infinite."""

    lower: Array
    upper: Array

    def clip(self, values: Array) -> Array:
        """Clip an array whose last axis is the outputs."""
        return np.clip(values, self.lower, self.upper)


def range_of(targets: Array, given: Any = "auto") -> TargetRange:
    """Return the range that `target_range` gives, for targets (samples, outputs).

    `"auto"` takes values that are never negative for counts or amounts, those up to 1 for shares,
    and those that stop at exactly 100 several times for percentages.
    """
    least, most = targets.min(axis=0), targets.max(axis=0)
    if isinstance(given, str) and given == "auto":
        is_bounded = (least >= 0) & (len(targets) >= _LEAST_SAMPLES)
        is_percentage = (most == 100) & (np.sum(targets == 100, axis=0) > 1)
        upper = np.where(most <= 1, 1 - _MARGIN * (1 - most), np.where(is_percentage, 100, np.inf))
        return TargetRange(
            np.where(is_bounded, _MARGIN * least, -np.inf), np.where(is_bounded, upper, np.inf)
        )
    try:
        low, high = (None, None) if given is None else given
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"target_range must be 'auto', None or a pair such as (0, None), not {given!r}."
        ) from error
    if not (low <= least.min() and most.max() <= high):
        raise InputError(
            f"The target runs from {least.min():g} to {most.max():g}, outside its range {given!r}."
        )
    return TargetRange(np.full(len(least), low), np.full(len(least), high))
