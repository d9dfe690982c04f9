"""The compiled look-up in a table of cubics, which `profile.py` builds."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from deepkernels.kernels.jit import compiled, inner
from deepkernels.kernels.simd import LANES, load, store, zero_below
from deepkernels.runtime.arrays import Array

# A smaller gap 1 - |r| is rounding error on parallel rows, which the square root would magnify.
LEAST_GAP = 1e-14

_RING = 8
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_CUBIC = ir.VectorType(ir.DoubleType(), 4)


def _shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(picks))(picks))


def _transposed(builder: Any, cubics: list[Any]) -> list[Any]:
    """Turn a cubic for each lane into a vector for each coefficient."""
    groups = []
    for first in range(4):  # A group joins every fourth lane's cubics.
        parts = cubics[first::4]
        while len(parts) > 1:
            both = list(range(2 * parts[0].type.count))
            parts = [
                _shuffle(builder, parts[i], parts[i + 1], both) for i in range(0, len(parts), 2)
            ]
        groups += parts

    def in_each_block(left: Any, right: Any, picks: tuple[int, ...]) -> Any:
        places = [block + p % 4 + p // 4 * LANES for block in range(0, LANES, 4) for p in picks]
        return _shuffle(builder, left, right, places)

    evens = [in_each_block(groups[i], groups[i + 1], (0, 4, 2, 6)) for i in (0, 2)]
    odds = [in_each_block(groups[i], groups[i + 1], (1, 5, 3, 7)) for i in (0, 2)]
    halves = (0, 1, 4, 5), (2, 3, 6, 7)
    return [in_each_block(pair[0], pair[1], picks) for picks in halves for pair in (evens, odds)]


def _cubics_at(_: Any, table: Any, pieces: Any, index: Any, offsets: Any) -> Any:
    """Evaluate a cubic in each lane. Row `index` of `pieces` has their numbers in its low bits.

    One load a lane and a transposition replace four gathers, which many processors run slowly.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pointer(kind: Any, array: Any, element: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.bitcast(data, element.as_pointer())

        rows = pointer(table, values[0], _CUBIC)
        numbers = pointer(pieces, values[1], ir.ArrayType(_INT64, LANES))
        cubics = []
        for lane in range(LANES):
            bits = builder.load(builder.gep(numbers, [values[2], _INT32(lane)]))
            piece = builder.and_(bits, _INT64(2**32 - 1))
            cubics.append(builder.load(builder.gep(rows, [piece]), align=8))
        total, *others = _transposed(builder, cubics)
        for coefficient in others:
            product = builder.fmul(total, values[3], flags=("contract",))
            total = builder.fadd(product, coefficient, flags=("contract",))
        return total

    return offsets(table, pieces, types.intp, offsets), generate


cubics_at = intrinsic(_cubics_at)


@inner
def _look_up_row(
    table: Array, cosines: Array, scale: float, scales: Array, out: Array, ahead: Array
) -> None:
    """Look up rows of vectors. `ahead` is a ring of pieces, then one of the offsets in them."""
    half = (len(table) - 1) / 2
    # Pieces are found a few vectors early, so that the slow root overlaps with the cubics.
    for index in range(len(out) + _RING):
        place = index & (_RING - 1)
        if index >= _RING:
            found = cubics_at(table, ahead, place, load(ahead, _RING + place))
            store(out, index - _RING, found * scale * load(scales, index - _RING))
        if index < len(out):
            cosine = load(cosines, index)
            root = math.sqrt(zero_below(1 - abs(cosine), LEAST_GAP))
            position = half + math.copysign(half - half * root, cosine)
            piece = position - 0.5 + _ROUNDER
            store(ahead, place, piece)
            store(ahead, _RING + place, position - (piece - _ROUNDER))


@compiled
def look_up(
    table: Array,
    cosines: Array,
    row_scales: Array,
    column_scales: Array,
    out: Array,
    corner: tuple[int, int],
) -> None:
    """Write the kernel at `cosines`, times its row's and column's scales, at `corner` of `out`.

    The table covers u from -1 to 1, and has one more row for u = 1. Arrays must be C-contiguous.
    """
    count = len(column_scales)
    whole = count - count % LANES
    scales = column_scales[:whole].reshape(-1, LANES)
    ahead = np.empty((2 * _RING, LANES))
    # The columns that fill no vector are gathered from all rows, and looked up together.
    rest = np.zeros((-(-len(cosines) * (count - whole) // LANES), LANES))
    flat = rest.ravel()
    for row in range(len(cosines)):
        line = out[corner[0] + row, corner[1] : corner[1] + whole].reshape(-1, LANES)
        vectors = cosines[row, :whole].reshape(-1, LANES)
        _look_up_row(table, vectors, row_scales[row], scales, line, ahead)
        for column in range(whole, count):
            flat[row * (count - whole) + column - whole] = cosines[row, column]
    _look_up_row(table, rest, np.float64(1), np.ones_like(rest), rest, ahead)
    for row in range(len(cosines)):
        for column in range(whole, count):
            value = flat[row * (count - whole) + column - whole] * row_scales[row]
            out[corner[0] + row, corner[1] + column] = value * column_scales[column]
