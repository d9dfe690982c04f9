"""The activations as the CPU and CUDA loops compute them.

For a cosine r >= 0 with sine t and angle a, ReLU has `pi k' = pi - a` and `pi k = r pi k' + t`.
Turned by 45 degrees, the angle has a sine proportional to t - r and a cosine to t + r, so

    a = pi / 4 + (t - r) P(t + r),

where P is smooth far beyond the range [1, sqrt 2] of its argument. One square root and a cubic
thus give both k and k' in float32. The formulas hold no literals, so the same source compiles for
vectors and for GPU threads, in either precision.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from deepkernels.kernels.simd import Vector

# After any activation no cosine is negative, which lets later ReLU layers skip the signs.
RELU, POSITIVE_RELU, EXPONENTIAL = range(3)
# What turns the formulas' results into k and k'. The plan folds it into its other factors.
UNITS = {RELU: 1 / math.pi, POSITIVE_RELU: 1 / math.pi, EXPONENTIAL: 1.0}


class Constants(NamedTuple):
    """The numbers that the formulas need, in one precision."""

    zero: float
    one: float
    right_angle: float
    one_and_a_half_right_angles: float
    # A larger cosine is 1 with rounding error, which the square root would magnify.
    largest_cosine: float
    series: tuple[float, ...]


def _constants(number: Any, rounding_error: float, terms: int) -> Constants:
    # P is interpolated at Chebyshev's nodes, stretched so that it is exact for equal patches.
    nodes = np.cos((2 * np.arange(terms) + 1) * np.pi / (4 * terms + 2))
    turned = np.pi / 4 * nodes / nodes[0]
    sines, cosines = np.sqrt(2) * np.sin(turned), np.sqrt(2) * np.cos(turned)
    series = np.linalg.solve(np.vander(cosines), turned / sines)
    zero, one, right_angle, wider, largest = map(
        number, (0, 1, np.pi / 2, 3 * np.pi / 4, 1 - rounding_error)
    )
    return Constants(zero, one, right_angle, wider, largest, tuple(map(number, series)))


SINGLE = _constants(np.float32, 1e-6, 4)
DOUBLE = _constants(np.float64, 4e-15, 10)


def activation_formulas(
    compile_for_device: Callable[[Any], Any], one_above: Callable[[Vector, float], Vector]
) -> tuple[
    Callable[[int, Vector, Constants], Vector],
    Callable[[int, Vector, float, Constants], tuple[Vector, Vector]],
]:
    """Return `snap(kind, cosine, constants)` and `activate(kind, cosine, alpha, constants)`.

    The first rounds a cosine near 1 or -1 to it. From that, the second gives k and k' in `UNITS`.
    """

    def snap(kind: int, cosine: Vector, constants: Constants) -> Vector:
        if kind == RELU:
            return math.copysign(one_above(abs(cosine), constants.largest_cosine), cosine)
        return one_above(cosine, constants.largest_cosine)

    def activate(
        kind: int, cosine: Vector, alpha: float, constants: Constants
    ) -> tuple[Vector, Vector]:
        _, one, right_angle, one_and_a_half_right_angles, _, series = constants
        if kind == EXPONENTIAL:
            value = math.exp((cosine - one) * alpha)
            return value, value * alpha
        size = abs(cosine) if kind == RELU else cosine
        sine = math.sqrt(one - cosine * cosine)
        point = sine + size
        factor = point * series[0] + series[1]
        for index in range(2, len(series)):
            factor = factor * point + series[index]
        slope = one_and_a_half_right_angles - (sine - size) * factor
        if kind == RELU:
            slope = right_angle + math.copysign(slope - right_angle, cosine)
        return cosine * slope + sine, slope

    return compile_for_device(snap), compile_for_device(activate)
