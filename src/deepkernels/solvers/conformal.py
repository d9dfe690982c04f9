"""The sizes of held-out errors, which give standard deviations, intervals and quantiles."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError


def check_share(name: str, value: object) -> None:
    if not isinstance(value, float | np.floating) or not 0 < value < 1:
        raise InputError(f"{name} must be between 0 and 1, such as 0.9, not {value!r}.")


def conformal_level(share: float, count: float) -> float:
    """Return the quantile of `count` values below which a new one falls with this probability."""
    return min(share * (count + 1) / count, 1.0)


def effective_count(values: Array, units: Array, distinct: int) -> float:
    """Return how many independent values would fix a quantile as well as these, at most `distinct`.

    Values of one unit resemble each other, so the mean of their ranks varies more than it would.
    """
    count, ranks = len(np.unique(units)), rankdata(values) - (len(values) + 1) / 2
    clustered = np.sum(np.bincount(units, ranks) ** 2)
    if count == distinct or clustered == 0:
        return float(distinct)
    return float(np.clip(len(values) * (ranks @ ranks) / clustered, count, distinct))


@dataclass(frozen=True)
class HeldOutErrors:
    """Held-out errors (samples, outputs), each divided by the deviation expected for its sample.

    Identical samples are one piece of evidence, so `distinct` limits the coverage that can be
    asked for. `effective` is their `effective_count`, if groups or periods make it lower.
    """

    ratios: Array
    weights: Array
    distinct: int
    effective: float | None = None

    def root_mean_square(self) -> Array:
        return np.sqrt(np.average(self.ratios**2, axis=0, weights=self.weights))

    def supports(self, share: float) -> bool:
        """Say whether there are enough errors to bound this share of new ones."""
        return share * (self.distinct + 1) / self.distinct <= 1 + 1e-12

    def size_quantile(self, coverage: float) -> Array:
        """Return the size that a new ratio stays within with probability `coverage`."""
        check_share("coverage", coverage)
        return self._bound(np.abs(self.ratios), coverage, f"A coverage of {coverage}")

    def quantile(self, level: float) -> Array:
        """Return the ratio that a new one stays below with probability `level`."""
        check_share("A quantile", level)
        if level == 0.5:
            return np.quantile(self.ratios, 0.5, 0, weights=self.weights, method="inverted_cdf")
        sign = 1 if level > 0.5 else -1
        return sign * self._bound(
            sign * self.ratios, max(level, 1 - level), f"The quantile {level}"
        )

    def _bound(self, values: Array, share: float, request: str) -> Array:
        if not self.supports(share):
            needed = math.ceil(share / (1 - share) - 1e-9)
            raise InputError(
                f"{request} needs {needed} distinct training rows that were held out, and the "
                f"model has {self.distinct}. Ask for less."
            )
        level = conformal_level(share, self.effective or self.distinct)
        return np.quantile(values, level, axis=0, weights=self.weights, method="inverted_cdf")
