"""One layer applied to one displacement plane, for `LANES` pairs of images at once.

A plane is a tuple (at, stride, height, width): `height` rows of `width` vectors that start at row
`at` of the arrays `nngp` and `ntk`. An image's deviations are flat, with two entries a pixel and
layer: the deviation that scales the output, and the inverse that turns a patch sum into a cosine.
"""

from typing import Any

from numba import types
from numba.extending import overload

from deepkernels.kernels import formulas
from deepkernels.kernels.formulas import POSITIVE_RELU, RELU, Constants
from deepkernels.kernels.jit import inlined, inner
from deepkernels.kernels.simd import Vector, load, store, zero_below, zero_for
from deepkernels.runtime.arrays import Array

Plane = tuple[int, int, int, int]

_activate = formulas.activation_formula(inlined, zero_below)


def _constants_for(array: Array) -> Constants:
    return formulas.SINGLE if array.dtype.itemsize == 4 else formulas.DOUBLE


def _compiled_constants_for(array: Any) -> Any:
    constants = formulas.SINGLE if array.dtype == types.float32 else formulas.DOUBLE
    return lambda array: constants


overload(_constants_for, strict=False)(_compiled_constants_for)


@inlined
def _column(values: Array, at: int, stride: int) -> Vector:
    return load(values, at - stride) + load(values, at) + load(values, at + stride)


@inlined
def _sweep(
    nngp: Array,
    ntk: Array,
    plane: Plane,
    layer: Any,
    x: Array,
    x_at: int,
    y: Array,
    y_at: int,
    activation: int,
    tangent: bool,
    sliding: bool,
) -> None:
    """Apply the activation, after a 3 x 3 window if `sliding`, and write the result one row up.

    The row above is free once the window has passed it, so a plane needs no second copy. Each row
    takes two loops: in one, the chain of dependent operations is too long for the CPU to overlap.
    """
    at, stride, height, width = plane
    constants = _constants_for(nngp)
    scale, alpha, map_width = layer.scale, layer.alpha, layer.width
    for _ in range(height):
        left = tangent_left = middle = tangent_middle = zero_for(nngp)
        if sliding:
            middle, tangent_middle = _column(nngp, at, stride), _column(ntk, at, stride)
        for column in range(width):
            here = at + column
            if sliding:
                right = _column(nngp, here + 1, stride)
                tangent_right = _column(ntk, here + 1, stride)
                total = left + middle + right
                tangent_total = tangent_left + tangent_middle + tangent_right
                left, middle = middle, right
                tangent_left, tangent_middle = tangent_middle, tangent_right
            else:
                total, tangent_total = load(nngp, here), load(ntk, here)
            inverses = load(x, x_at + 2 * column + 1) * load(y, y_at + 2 * column + 1)
            store(nngp, here - stride, total * inverses)
            if tangent:
                store(ntk, here - stride, tangent_total * scale)
        for column in range(width):
            above = at - stride + column
            value, slope = _activate(activation, load(nngp, above), alpha, constants)
            covariance = value * (load(x, x_at + 2 * column) * load(y, y_at + 2 * column))
            if tangent:
                store(ntk, above, load(ntk, above) * slope + covariance)
            store(nngp, above, covariance)
        at += stride
        x_at += 2 * map_width
        y_at += 2 * map_width


@inlined
def _frame_with_zeros(values: Array, plane: Plane) -> None:
    at, stride, height, width = plane
    for column in range(width + 1):
        store(values, at - stride + column, zero_for(values))
        store(values, at + height * stride + column, zero_for(values))
    for row in range(height):
        store(values, at + row * stride + width, zero_for(values))


@inner
def sum_patches(values: Array, spare: Array, plane: Plane, patch: int, margin: int) -> None:
    """Replace a plane by its sums over square patches of any size."""
    at, stride, height, width = plane
    lost = patch - 1 - 2 * margin
    for row in range(height):
        for column in range(width - lost):
            total = zero_for(values)
            for source in range(max(0, column - margin), min(width, column - margin + patch)):
                total = total + load(values, at + row * stride + source)
            store(spare, row * stride + column, total)
    for row in range(height - lost):
        for column in range(width - lost):
            total = zero_for(values)
            for source in range(max(0, row - margin), min(height, row - margin + patch)):
                total = total + load(spare, source * stride + column)
            store(values, at + row * stride + column, total)


@inner
def apply_layer(
    nngp: Array,
    ntk: Array,
    spare: Array,
    plane: Plane,
    layer: Any,
    x: Array,
    x_at: int,
    y: Array,
    y_at: int,
) -> Plane:
    """Sum the patches and apply the activation. Return the new plane, which may be empty."""
    at, stride, height, width = plane
    lost = layer.patch - 1 - 2 * layer.margin
    result = (at, stride, height - lost, width - lost)
    if min(height, width) <= lost:
        return result
    tangent = layer.streams == 2
    sliding = layer.patch == 3 and layer.margin == 1
    if sliding:
        _frame_with_zeros(nngp, plane)
        if tangent:
            _frame_with_zeros(ntk, plane)
    elif layer.patch > 1:
        sum_patches(nngp, spare, plane, layer.patch, layer.margin)
        if tangent:
            sum_patches(ntk, spare, plane, layer.patch, layer.margin)
    # Constant flags give each usual case a copy of the sweep whose loops have no branches. They
    # are cast because Numba would type the sweep again for each literal.
    arguments = (nngp, ntk, result, layer, x, x_at, y, y_at)
    yes, no = bool(1), bool(0)
    if not sliding:
        _sweep(*arguments, layer.activation, tangent, no)
    elif layer.activation == POSITIVE_RELU and tangent:
        _sweep(*arguments, int(POSITIVE_RELU), yes, yes)
    elif layer.activation == POSITIVE_RELU:
        _sweep(*arguments, int(POSITIVE_RELU), no, yes)
    elif layer.activation == RELU and not tangent:
        _sweep(*arguments, int(RELU), no, yes)
    else:
        _sweep(*arguments, layer.activation, tangent, yes)
    return (at - stride, stride, height - lost, width - lost)
