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
from deepkernels.kernels.simd import Vector, load, one_above, store, zero_for
from deepkernels.runtime.arrays import Array

Plane = tuple[int, int, int, int]

_snap, _activate = formulas.activation_formulas(inlined, one_above)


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
def _sweep_row(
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
    row: int,
    starts: bool,
    finishes: bool,
) -> None:
    """Start a row, and finish the row before it.

    Starting takes the 3 x 3 window if `sliding`, and leaves the cosines one row up. That row is
    free once the window has passed it, so a plane needs no second copy. Finishing applies the
    activation in place. For one entry, the two would make a chain of dependent operations too long
    for the CPU to overlap with the next; a row apart, they keep each other's idle units busy.
    """
    at, stride, _, width = plane
    at, x_at, y_at = at + row * stride, x_at + 2 * row * layer.width, y_at + 2 * row * layer.width
    constants = _constants_for(nngp)
    scale, alpha = layer.output_scale, layer.alpha
    x_before, y_before = x_at - 2 * layer.width, y_at - 2 * layer.width
    left = tangent_left = middle = tangent_middle = zero_for(nngp)
    if starts and sliding:
        middle, tangent_middle = _column(nngp, at, stride), _column(ntk, at, stride)
    for column in range(width):
        here = at + column
        if finishes:
            before = here - 2 * stride
            value, slope = _activate(activation, load(nngp, before), alpha, constants)
            norms = load(x, x_before + 2 * column) * load(y, y_before + 2 * column)
            covariance = value * norms
            if tangent:
                store(ntk, before, load(ntk, before) * slope + covariance)
            store(nngp, before, covariance)
        if starts:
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
            store(nngp, here - stride, _snap(activation, total * inverses, constants))
            if tangent:
                store(ntk, here - stride, tangent_total * scale)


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
) -> None:
    """Apply a layer of 3 x 3 patches, with the first and the last row in loops of their own."""
    yes, no, height = bool(1), bool(0), plane[2]
    arguments = (nngp, ntk, plane, layer, x, x_at, y, y_at, activation, tangent, yes)
    _sweep_row(*arguments, 0, yes, no)
    for row in range(1, height):
        _sweep_row(*arguments, row, yes, yes)
    _sweep_row(*arguments, height, no, yes)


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
) -> None:
    """Sum the patches and apply the activation. The plane moves up a row, and may shrink."""
    at, stride, height, width = plane
    lost = layer.patch - 1 - 2 * layer.margin
    if min(height, width) <= lost:
        return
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
    height, width, kind = height - lost, width - lost, layer.activation
    arguments = (nngp, ntk, (at, stride, height, width), layer, x, x_at, y, y_at)
    # Constant flags give each usual case a copy of the loops that has no branches. They are cast
    # because Numba would type the function again for each literal.
    yes, no = bool(1), bool(0)
    if sliding and kind == POSITIVE_RELU and tangent:
        _sweep(*arguments, int(POSITIVE_RELU), yes)
    elif sliding and kind == POSITIVE_RELU:
        _sweep(*arguments, int(POSITIVE_RELU), no)
    elif sliding and kind == RELU:
        _sweep(*arguments, int(RELU), tangent)
    else:
        for row in range(height):
            _sweep_row(*arguments, kind, tangent, sliding, row, yes, no)
            _sweep_row(*arguments, kind, tangent, sliding, row + 1, no, yes)
