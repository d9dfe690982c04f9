"""Pools. Each is separable: `weights(side)` is the matrix that it applies along every axis."""

import math
from dataclasses import dataclass

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import check_integer, check_number


@dataclass(frozen=True)
class AveragePool:
    """The mean over adjacent windows, each `size` pixels a side. A ragged edge is lost."""

    size: int = 2

    def __post_init__(self) -> None:
        check_integer("size", self.size, 1)

    def weights(self, side: int) -> Array:
        window = np.arange(side) // self.size
        return (window == np.arange(side // self.size)[:, None]) / self.size

    _weights = weights


@dataclass(frozen=True)
class GaussianPool:
    """Gaussian subsampling by a factor s that need not be whole.

    A side of H pixels becomes `max(1, floor(H / s + 1/2))` centres, s apart and centred on the
    map. Each weighs the pixels within `d <= 2 s` by `exp(-d^2 / s^2)`, scaled to sum to one.
    """

    factor: float = 2.0

    def __post_init__(self) -> None:
        check_number("factor", self.factor, 1)

    def weights(self, side: int) -> Array:
        count = max(1, math.floor(side / self.factor + 0.5))
        centres = (side - 1) / 2 + (np.arange(count) - (count - 1) / 2) * self.factor
        distance = np.abs(np.arange(side) - centres[:, None]) / self.factor
        weights = np.exp(-(distance**2)) * (distance <= 2 + 1e-12)
        return weights / weights.sum(axis=1, keepdims=True)

    _weights = weights


@dataclass(frozen=True)
class GlobalPool:
    """The mean over the whole map, which leaves one pixel."""

    def weights(self, side: int) -> Array:
        return np.full((1, side), 1 / side)

    _weights = weights


Pool = AveragePool | GaussianPool | GlobalPool
