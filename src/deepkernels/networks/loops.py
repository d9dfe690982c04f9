"""The passes over a layer's maps between its matrix products, compiled for a CPU.

Maps are (pixels, channels), of float32 or of bfloat16's bits as uint16. Arithmetic is in float32.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from deepkernels.kernels.jit import compiled, inlined
from deepkernels.runtime.arrays import Array

intrinsic: Callable[[Any], Any] = extending.intrinsic

_FLOAT, _INT32, _INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
_ONE, _LOG2_E = np.float32(1), np.float32(1 / math.log(2))
_LOWEST_POWER = np.float32(-60)  # Keeps products of the result clear of slow subnormal numbers.
# 2^x on [0, 1], to within float32's rounding.
_SERIES = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)


@intrinsic
def _read(_: Any, value: Any) -> Any:
    """Return a map's entry as a float32. A bfloat16 is the upper half of one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if value == types.float32:
            return values[0]
        return builder.bitcast(builder.shl(builder.zext(values[0], _INT32), _INT32(16)), _FLOAT)

    return types.float32(value), generate


@intrinsic
def _entry_for(_: Any, maps: Any, value: Any) -> Any:
    """Return a float32 as the nearest entry of these maps."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if maps.dtype == types.float32:
            return values[1]
        rounded = builder.add(builder.bitcast(values[1], _INT32), _INT32(0x8000))
        return builder.trunc(builder.lshr(rounded, _INT32(16)), _INT16)

    return maps.dtype(maps, types.float32), generate


@intrinsic
def _plus(_: Any, total: Any, term: Any) -> Any:
    """Add in any order, which lets a sum over channels run in vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(*values, flags=("reassoc", "contract", "nsz"))

    return types.float32(types.float32, types.float32), generate


@intrinsic
def _power_of_two(_: Any, whole: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        exponent = builder.add(builder.fptosi(values[0], _INT32), _INT32(127))
        return builder.bitcast(builder.shl(exponent, _INT32(23)), _FLOAT)

    return types.float32(types.float32), generate


@inlined
def _kernel(cosine: Any, alpha: Any) -> Any:
    """Return exp(alpha (cosine - 1)). A call of libm would keep the loop from using vectors."""
    power = (cosine - _ONE) * (alpha * _LOG2_E)
    power = power if power > _LOWEST_POWER else _LOWEST_POWER
    whole = np.floor(power)
    x, c = power - whole, _SERIES
    return (c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * (c[4] + x * c[5]))))) * _power_of_two(
        whole
    )


@compiled
def square_lengths(maps: Array, squares: Array) -> None:
    """Fill in each pixel's squared length."""
    for pixel in range(len(maps)):
        total = np.float32(0)
        for channel in range(maps.shape[1]):
            value = _read(maps[pixel, channel])
            total = _plus(total, value * value)
        squares[pixel] = total


@compiled
def add_scaled(maps: Array, factors: Array, totals: Array) -> None:
    """Add each pixel, times its factor, to `totals`."""
    for pixel in range(len(maps)):
        factor = factors[pixel]
        for channel in range(maps.shape[1]):
            total = _read(totals[pixel, channel]) + factor * _read(maps[pixel, channel])
            totals[pixel, channel] = _entry_for(totals, total)


@compiled
def activate(products: Array, norms: Array, encoded: Array, alpha: Any) -> None:
    """Fill `encoded` with `norm exp(alpha (product / norm - 1))`."""
    for pixel in range(len(products)):
        norm = norms[pixel]
        inverse = _ONE / norm
        for channel in range(products.shape[1]):
            cosine = _read(products[pixel, channel]) * inverse
            encoded[pixel, channel] = _entry_for(encoded, norm * _kernel(cosine, alpha))


@compiled
def activate_backward(
    products: Array, norms: Array, gradients: Array, at_products: Array, sums: Array, alpha: Any
) -> None:
    """Fill in the gradients at the products, and in `sums` those at each norm and at alpha.

    With cosines c and h = gradient exp(alpha (c - 1)), they are alpha h, sum(h - alpha h c) and
    norm sum(h c - h).
    """
    for pixel in range(len(products)):
        inverse = _ONE / norms[pixel]
        plain = weighted = np.float32(0)
        for channel in range(products.shape[1]):
            cosine = _read(products[pixel, channel]) * inverse
            pulled = _read(gradients[pixel, channel]) * _kernel(cosine, alpha)
            plain, weighted = _plus(plain, pulled), _plus(weighted, pulled * cosine)
            at_products[pixel, channel] = _entry_for(at_products, alpha * pulled)
        sums[pixel, 0] = plain - alpha * weighted
        sums[pixel, 1] = norms[pixel] * (weighted - plain)
