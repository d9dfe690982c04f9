"""Activations. A kernel sees an activation f through two moments of a Gaussian pair (u, v).

They are `E[f(u) f(v)]`, the next covariance, and `E[f'(u) f'(v)]`, the slope that scales the
tangent kernel. If f is *homogeneous*, they are `gain n k(r)` and `gain k'(r)`, for the product n of
the two deviations, the correlation r, and a function k with k(1) = 1. Then a sample's scale factors
out of the whole network, which the dense look-up table and the CKN layer rely on.

`at_gap` works on the gap 1 - r, which keeps its precision where deep kernels are sharpest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from deepkernels.architectures.piecewise import PiecewisePolynomial, tabulate
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_number


@dataclass(frozen=True)
class ReLU:
    """The arc-cosine kernel: `k'(r) = 1 - acos(r) / pi`, `k(r) = r k'(r) + sqrt(1 - r^2) / pi`.

    This is the function `sqrt(2) max(u, 0)`, whose factor keeps the variance from layer to layer.
    """

    is_homogeneous: ClassVar[bool] = True
    gain: ClassVar[float] = 1.0
    linear_share: ClassVar[float] = 0.0

    def at_gap(self, gap: Array) -> tuple[Array, Array]:
        """Return 1 - k(r) and k'(r) for r = 1 - gap."""
        angle = 2 * np.arcsin(np.sqrt(np.clip(gap / 2, 0, 1)))
        return gap - (np.sin(angle) - angle * np.cos(angle)) / np.pi, 1 - angle / np.pi


@dataclass(frozen=True)
class LeakyReLU:
    """The function that is u above zero and `slope * u` below. A slope of -1 gives `abs`.

    Unlike `ReLU()`, it has no factor of sqrt(2): each layer scales the variance by
    `(1 + slope^2) / 2`, unless `weight_std` makes up for it.
    """

    slope: float = 0.01
    is_homogeneous: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number("slope", self.slope, -math.inf)

    @property
    def gain(self) -> float:
        """The ratio of the output's variance to the input's."""
        return (1 + self.slope**2) / 2

    @property
    def linear_share(self) -> float:
        """The weight of r in k, which is a mixture of r and ReLU's k."""
        return self.slope / self.gain

    def at_gap(self, gap: Array) -> tuple[Array, Array]:
        """Return 1 - k(r) and k'(r) for r = 1 - gap."""
        curved_gap, curved_slope = ReLU().at_gap(gap)
        share = self.linear_share
        return (1 - share) * curved_gap + share * gap, (1 - share) * curved_slope + share


@dataclass(frozen=True)
class Exponential:
    """The Gaussian kernel on the sphere: `k(r) = exp(alpha (r - 1))`.

    Args:
        alpha: One over the squared bandwidth.
    """

    alpha: float = 1.0
    is_homogeneous: ClassVar[bool] = True
    gain: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, strict=True)

    def at_gap(self, gap: Array) -> tuple[Array, Array]:
        """Return 1 - k(r) and k'(r) for r = 1 - gap."""
        return -np.expm1(-self.alpha * gap), self.alpha * np.exp(-self.alpha * gap)


@dataclass(frozen=True)
class Erf:
    """The error function, a sigmoid whose kernel has a closed form (Williams, 1997).

    For the covariance c and the variances p and q, let `rho = 2 c / sqrt((1 + 2 p) (1 + 2 q))`.
    The next covariance is `2 asin(rho) / pi`, and the slope is its derivative in c.
    """

    is_homogeneous: ClassVar[bool] = False


@dataclass(frozen=True)
class GELU:
    """The exact GELU, u times the normal distribution function at u (Tsuchida et al., 2021).

    With `m = 1 / sqrt((1 + p) (1 + q))`, `rho = c m` and `d = sqrt(1 - rho^2)`, the next covariance
    is `c / 4 + (c asin(rho) + m rho^2 / d + m p q d) / (2 pi)`. The slope is its derivative in c.
    """

    is_homogeneous: ClassVar[bool] = False


@dataclass(frozen=True)
class Activation:
    """Any function of one number. Its kernel is computed from its Hermite series.

    The function is tabulated once, as polynomial pieces that match it to about 1e-12, and is not
    called again. So it needs no derivative, and a kernel that holds it can be saved, pickled and
    differentiated even if it is a lambda.

    Args:
        function: Takes a float64 NumPy array, and returns its value at each entry.

    Examples:
        >>> import numpy as np, deepkernels as dk
        >>> dk.DenseKernel(1, kind="nngp", activation=dk.Activation(np.tanh))([[1.0]]).round(6)
        array([[0.394294]])
    """

    function: Callable[[Array], Array]
    is_homogeneous: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.function, PiecewisePolynomial):
            object.__setattr__(self, "function", tabulate(self.function))

    @property
    def table(self) -> PiecewisePolynomial:
        """The pieces that stand for the function."""
        assert isinstance(self.function, PiecewisePolynomial)
        return self.function

    def __repr__(self) -> str:
        return f"Activation({self.table.name})"


Homogeneous = ReLU | LeakyReLU | Exponential
AnyActivation = Homogeneous | Erf | GELU | Activation


def check_activation(activation: object) -> None:
    if not isinstance(activation, AnyActivation):
        raise InputError(
            "activation must be ReLU(), LeakyReLU(slope), Exponential(alpha), Erf(), GELU() or "
            f"Activation(function), not {activation!r}."
        )
