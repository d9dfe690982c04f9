"""The activations as the CPU and CUDA loops compute them.

With gap = 1 - r, s = sqrt(gap) and r >= 0, ReLU has k' = 1 - s P(gap) and k = r + gap s Q(gap),
where P and Q are smooth: one square root and two short polynomials replace acos. The formulas
hold no literals, so the same source compiles for vectors and for GPU threads, in either precision.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from deepkernels.kernels.simd import Vector
from deepkernels.runtime.arrays import Array

# After any activation no cosine is negative, which lets later ReLU layers skip the signs.
RELU, POSITIVE_RELU, EXPONENTIAL = range(3)


class Constants(NamedTuple):
    """The numbers that the formulas need, in one precision."""

    zero: float
    half: float
    one: float
    # A smaller gap is rounding error on equal patches, which the square root would magnify.
    least_gap: float
    slope_series: tuple[float, ...]
    value_series: tuple[float, ...]


def _slope_factor(gap: Array) -> Array:
    return 2 * np.arcsin(np.sqrt(gap / 2)) / (np.pi * np.sqrt(gap))


def _value_factor(gap: Array) -> Array:
    # k - r integrates 1 - k' over the gap; unlike the closed form, this does not cancel near 0.
    nodes, weights = np.polynomial.legendre.leggauss(32)
    roots = (nodes + 1) / 2
    return _slope_factor(np.multiply.outer(gap, roots**2)) @ (weights * roots**2)


def _constants(number: Any, least_gap: float, slope_degree: int, value_degree: int) -> Constants:
    def series(function: Callable[[Array], Array], degree: int) -> tuple[float, ...]:
        fitted = Chebyshev.interpolate(function, degree, domain=[0, 1]).convert(kind=Polynomial)
        return tuple(number(coefficient) for coefficient in fitted.coef[::-1])

    slopes, values = series(_slope_factor, slope_degree), series(_value_factor, value_degree)
    return Constants(number(0), number(0.5), number(1), number(least_gap), slopes, values)


SINGLE = _constants(np.float32, 1e-6, 5, 4)
DOUBLE = _constants(np.float64, 4e-15, 14, 14)


def activation_formula(
    compile_for_device: Callable[[Any], Any], zero_below: Callable[[Vector, float], Vector]
) -> Callable[[int, Vector, float, Constants], tuple[Vector, Vector]]:
    """Return `activate(kind, cosine, alpha, constants)`, which gives k and k' at the cosine."""

    def horner(series: tuple[float, ...], point: Vector) -> Vector:
        total = point * series[0] + series[1]
        for index in range(2, len(series)):
            total = total * point + series[index]
        return total

    polynomial = compile_for_device(horner)

    def activate(
        kind: int, cosine: Vector, alpha: float, constants: Constants
    ) -> tuple[Vector, Vector]:
        zero, half, one, least_gap, slope_series, value_series = constants
        if kind == EXPONENTIAL:
            value = math.exp(zero_below(one - cosine, least_gap) * (zero - alpha))
            return value, value * alpha
        gap = zero_below(one - (abs(cosine) if kind == RELU else cosine), least_gap)
        root = math.sqrt(gap)
        value_tail = polynomial(value_series, gap) * (gap * root)
        slope_tail = polynomial(slope_series, gap) * root
        if kind == RELU:
            return max(cosine, zero) + value_tail, half + math.copysign(half - slope_tail, cosine)
        return cosine + value_tail, one - slope_tail

    return compile_for_device(activate)
