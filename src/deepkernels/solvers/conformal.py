"""The sizes of held-out errors, which give standard deviations and conformal intervals."""

import math
from dataclasses import dataclass

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError


@dataclass(frozen=True)
class HeldOutErrors:
    """Held-out errors (rows, outputs), each divided by the deviation expected for its row.

    Identical rows are one piece of evidence, so `distinct` is the sample's size.
    """

    ratios: Array
    weights: Array
    distinct: int

    def root_mean_square(self) -> Array:
        return np.sqrt(np.average(self.ratios**2, axis=0, weights=self.weights))

    def quantile(self, coverage: float) -> Array:
        """Return the ratio that a new row stays below with probability `coverage`."""
        if not isinstance(coverage, float | np.floating) or not 0 < coverage < 1:
            raise InputError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}.")
        level = coverage * (self.distinct + 1) / self.distinct
        if level > 1 + 1e-12:
            needed = math.ceil(coverage / (1 - coverage) - 1e-9)
            raise InputError(
                f"A coverage of {coverage} needs {needed} distinct training rows, and the model "
                f"has {self.distinct}. Ask for a lower coverage."
            )
        return np.quantile(
            np.abs(self.ratios), min(level, 1), axis=0, weights=self.weights, method="inverted_cdf"
        )
