"""Activations, each described by the function k that it applies to a cosine r.

`_step` works on the gap 1 - r, which keeps its precision where deep kernels are sharpest.
"""

from dataclasses import dataclass

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_number


@dataclass(frozen=True)
class ReLU:
    """The arc-cosine kernel: `k'(r) = 1 - acos(r) / pi`, `k(r) = r k'(r) + sqrt(1 - r^2) / pi`."""

    def _step(self, gap: Array) -> tuple[Array, Array]:
        """Return 1 - k(r) and k'(r) for r = 1 - gap."""
        angle = 2 * np.arcsin(np.sqrt(np.clip(gap / 2, 0, 1)))
        return gap - (np.sin(angle) - angle * np.cos(angle)) / np.pi, 1 - angle / np.pi


@dataclass(frozen=True)
class Exponential:
    """The Gaussian kernel on the sphere: `k(r) = exp(alpha (r - 1))`.

    Args:
        alpha: One over the squared bandwidth.
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, strict=True)

    def _step(self, gap: Array) -> tuple[Array, Array]:
        """Return 1 - k(r) and k'(r) for r = 1 - gap."""
        return -np.expm1(-self.alpha * gap), self.alpha * np.exp(-self.alpha * gap)


Activation = ReLU | Exponential


def check_activation(activation: object) -> None:
    if not isinstance(activation, Activation):
        raise InputError(f"activation must be ReLU() or Exponential(alpha), not {activation!r}.")
