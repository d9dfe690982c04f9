"""Every activation's next covariance and slope, compiled for a row of vectors.

Each formula is given in its activation's docstring. Here they are arranged to need one square root
and no inverse trigonometric function: `asin(rho) = rho R(1 - d)` for `d = sqrt(1 - rho^2)`, where R
is smooth enough to be a short polynomial. This keeps the relative precision of small covariances.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from deepkernels.kernels.general.factors import ARC_COSINE, ERF, EXPONENTIAL, GAUSSIAN_LINEAR
from deepkernels.kernels.jit import inlined, inner
from deepkernels.kernels.simd import LANES, Vector, load, store, zero_below, zero_for
from deepkernels.runtime.arrays import Array

# Where a row's factors start, the step from one entry's to the next's, and how many each has.
Walk = tuple[int, int, int]

# A smaller gap 1 - |r| is rounding error on equal inputs, which a deep network would magnify.
_LEAST_GAP_SINGLE, _LEAST_GAP_DOUBLE = 2e-6, 2e-14


def _angle_over_sine(degree: int) -> tuple[float, ...]:
    def ratio(versine: Array) -> Array:
        return 2 * np.arcsin(np.sqrt(versine / 2)) / np.sqrt(versine * (2 - versine))

    fitted = Chebyshev.interpolate(ratio, degree, domain=[0, 1]).convert(kind=Polynomial)
    return tuple(fitted.coef[::-1].tolist())


_RATIO_SINGLE, _RATIO_DOUBLE = _angle_over_sine(8), _angle_over_sine(18)


@inlined
def _horner(series: tuple[float, ...], point: Vector) -> Vector:
    total = point * series[0] + series[1]
    for index in range(2, len(series)):
        total = total * point + series[index]
    return total


@inlined
def _arcsine(sine: Vector, cosine: Vector, is_single: bool) -> Vector:
    if is_single:
        return sine * _horner(_RATIO_SINGLE, 1 - cosine)
    return sine * _horner(_RATIO_DOUBLE, 1 - cosine)


@inlined
def first_side(x: Array, y: Array, at: int) -> Vector:
    """Load a number of the first sample, or of every lane's own sample if `x` is empty."""
    return load(x, at) if len(x) else load(y, at)


@inlined
def _terms_needed(work: Array, correlation: Vector, tolerance: float, most: int) -> int:
    """Return after how many terms the powers of every lane's correlation have died away."""
    store(work, 0, abs(correlation))
    largest = tolerance
    for lane in range(LANES):
        largest = max(largest, work[0, lane])
    return int(min(most, 2 + math.log(tolerance) / min(math.log(largest), -1e-9)))


@inlined
def _sweep(
    formula: int,
    layer: Any,
    work: Array,
    at: int,
    tangent_at: int,
    count: int,
    x: Array,
    x_walk: Walk,
    y: Array,
    y_walk: Walk,
) -> None:
    is_single = np.finfo(work.dtype).bits == 32
    least_gap = _LEAST_GAP_SINGLE if is_single else _LEAST_GAP_DOUBLE
    parameter, gain = layer.parameter, layer.gain
    for entry in range(count):
        i, j = x_walk[0] + entry * x_walk[1], y_walk[0] + entry * y_walk[1]
        covariance = load(work, at + entry)
        correlation = covariance * (first_side(x, y, i) * load(y, j))
        raw_gap = 1 - abs(correlation)
        gap = zero_below(raw_gap, least_gap)
        rounding = raw_gap - gap  # Removing it makes the correlation of equal inputs exactly one.
        correlation = correlation + correlation * rounding
        left, right = first_side(x, y, i + 1), load(y, j + 1)
        if formula == ARC_COSINE:
            sine = math.sqrt(gap * (2 - gap))
            step = 0.5 + _arcsine(correlation, sine, is_single) * (1 / math.pi)
            slope = step * (1 - parameter) + parameter
            value = (correlation * slope + sine * ((1 - parameter) / math.pi)) * (left * right)
            slope = slope * gain
        elif formula == EXPONENTIAL:
            shape = math.exp(zero_below(1 - correlation, least_gap) * -parameter)
            value, slope = shape * (left * right), shape * parameter
        elif formula in (ERF, GAUSSIAN_LINEAR):
            shrink, own = left * right, left * left
            # This is 1 - rho^2, as a sum of terms that cannot cancel at large variances.
            floor = own + right * right * (1 - own)
            square = floor + (1 - floor) * (gap * (2 - gap))
            cosine = math.sqrt(square)
            secant = 1 / cosine
            rho = (covariance + covariance * rounding) * shrink  # For Erf, half of it.
            if formula == ERF:
                value = _arcsine(rho, cosine, is_single) * (4 / math.pi)
                slope = shrink * secant * (4 / math.pi)
            else:
                norms = first_side(x, y, i + 2) * load(y, j + 2)
                step = 0.25 + _arcsine(rho, cosine, is_single) * (0.5 / math.pi)
                tilt, damping = rho * secant * (0.5 / math.pi), shrink * shrink
                bend = norms * shrink * cosine * (0.5 / math.pi)
                value = norms * (correlation * (step + tilt * damping) + bend)
                slope = step + tilt * (own + right * right + damping * secant * secant)
        else:
            value = slope = zero_for(work)
            terms = _terms_needed(work, correlation, least_gap, min(x_walk[2], y_walk[2]) // 2)
            for k in range(2 * terms - 1, 0, -2):
                value = value * correlation + first_side(x, y, i + k) * load(y, j + k)
                slope = slope * correlation + first_side(x, y, i + k + 1) * load(y, j + k + 1)
        if layer.streams == 2:
            store(work, tangent_at + entry, load(work, tangent_at + entry) * slope + value)
        store(work, at + entry, value)


@inner
def activate(
    layer: Any,
    work: Array,
    at: int,
    tangent_at: int,
    count: int,
    x: Array,
    x_walk: Walk,
    y: Array,
    y_walk: Walk,
) -> None:
    """Apply a layer's activation in place to `count` vectors of S, and of T + S if it has both.

    `x` holds the factors of one sample and `y` those of a sample a lane. Row 0 of `work` is spare.
    """
    _sweep(layer.formula, layer, work, at, tangent_at, count, x, x_walk, y, y_walk)
