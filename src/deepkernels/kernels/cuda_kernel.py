"""The fused CUDA kernel: one segment of a plan, for a list of pairs of images.

Displacements are taken modulo the map's size, which fits four planes together into one full map;
a neighbour across a seam between them counts as zero padding. Planes that are not wanted are
computed with the rest of their map, and neither read out nor pooled.

A thread holds a *strip* of a few pixels, one above the other, and keeps both streams in registers
through all layers. It trades with its neighbours through shared memory. A block works on several
maps in step, so that they share the images' deviations in the cache.

Indices are cast to unsigned, which spares Numba's check for negative ones.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from deepkernels.kernels import formulas
from deepkernels.kernels.formulas import POSITIVE_RELU
from deepkernels.kernels.plan import NOT_READ
from deepkernels.kernels.simd import one_above
from deepkernels.runtime.errors import needs_extra

with needs_extra("cuda", "device='cuda'"):
    import numba_cuda  # noqa: F401
    from numba import cuda

__all__ = ["MOST_DEPTHS", "MOST_THREADS", "STRIP", "cuda", "segment_function"]

STRIP = 8
MOST_THREADS = 512
MOST_DEPTHS = 8
_WARP = 32
# Array shapes must be plain constants.
_BOARD_ROWS, _BOARD_COLUMNS, _LINKS, _SUMS = STRIP + 2, MOST_THREADS + 1, STRIP + 1, 2 * MOST_DEPTHS
unsigned = np.uint32
Function = TypeVar("Function", bound=Callable[..., Any])


def _on_device(function: Function) -> Function:
    return cuda.jit(device=True, fastmath=True)(function)


@_on_device
def _sum_windows(values: Any, links: Any, neighbours: Any, board: Any) -> None:
    """Replace a strip by its 3 x 3 sums. `links` are 1 between pixels of one plane, and else 0."""
    thread = unsigned(cuda.threadIdx.x)
    above, below, left, right = neighbours
    board[STRIP, thread], board[STRIP + 1, thread] = values[0], values[STRIP - 1]
    cuda.syncthreads()
    before, last = board[STRIP + 1, above], board[STRIP, below]
    for row in range(STRIP):
        after = values[row + 1] if row < STRIP - 1 else last
        before, values[row] = (
            values[row],
            values[row] + links[row] * before + links[row + 1] * after,
        )
        board[row, thread] = values[row]
    cuda.syncthreads()
    for row in range(STRIP):
        values[row] = values[row] + board[row, left] + board[row, right]


@_on_device
def _read_out(slot: int, read: Any, nngp: Any, ntk: Any, sums: Any) -> None:
    if slot != NOT_READ:
        first, second = nngp[0] * read[0], ntk[0] * read[0]
        for row in range(1, STRIP):
            first, second = first + nngp[row] * read[row], second + ntk[row] * read[row]
        sums[2 * slot] += first
        sums[2 * slot + 1] += second


@_on_device
def _pool(
    entry: Any, p: Any, q: Any, segment: Any, streams: int, weights: Any, spans: Any, table: Any
) -> None:
    """Add both streams at pixels p and q, each a row and a column, to the pooled table."""
    width = segment["pooled_width"]
    pixels = segment["pooled_height"] * width
    for a in range(spans[0, p[0], 0], spans[0, p[0], 1]):
        for b in range(spans[1, p[1], 0], spans[1, p[1], 1]):
            p_weight = weights[0, p[0], unsigned(a)] * weights[1, p[1], unsigned(b)]
            for c in range(spans[0, q[0], 0], spans[0, q[0], 1]):
                for d in range(spans[1, q[1], 0], spans[1, q[1], 1]):
                    q_weight = weights[0, q[0], unsigned(c)] * weights[1, q[1], unsigned(d)]
                    at = unsigned((a * width + b) * pixels + c * width + d)
                    cuda.atomic.add(table, at, entry[0] * p_weight * q_weight)
                    if streams == 2:
                        at = unsigned(at + pixels * pixels)
                        cuda.atomic.add(table, at, entry[1] * p_weight * q_weight)


@_on_device
def _add_up(sums: Any, board: Any, totals: Any) -> None:
    """Add the block's sums to the pair's. One warp does it, so that few queue at each total."""
    thread = cuda.threadIdx.x
    for index in range(len(totals)):
        cuda.syncthreads()
        board[0, thread] = sums[index]
        cuda.syncthreads()
        if thread < _WARP:
            total = 0.0
            for other in range(thread, cuda.blockDim.x, _WARP):
                total += board[0, other]
            cuda.atomic.add(totals, index, total)


@cache
def segment_function(dtype: str) -> Any:
    """Return the kernel's Python function, for `cuda.jit` or `cuda.compile_ptx`."""
    number = np.dtype(dtype).type
    constants = formulas.SINGLE if dtype == "float32" else formulas.DOUBLE
    zero, one, least_norm = constants.zero, constants.one, number(np.finfo(dtype).tiny * 2**10)
    snap, activate = formulas.activation_formulas(_on_device, _on_device(one_above))

    @_on_device
    def activate_strip(kind: int, layer: Any, norms: Any, nngp: Any, ntk: Any) -> None:
        alpha, scale = number(layer["alpha"]), number(layer["output_scale"])
        carried = scale if layer["streams"] == 2 else zero
        for row in range(STRIP):
            cosine = snap(kind, nngp[row] * scale / max(norms[row], least_norm), constants)
            value, slope = activate(kind, cosine, alpha, constants)
            nngp[row] = value * norms[row]
            ntk[row] = ntk[row] * carried * slope + nngp[row]

    def run_segment(
        segments: Any,
        index: int,
        maps: Any,
        layers: Any,
        weights: Any,
        spans: Any,
        flatten: bool,
        pairs: Any,
        deviation_count: int,
        x_pixels: Any,
        x_deviations: Any,
        y_pixels: Any,
        y_deviations: Any,
        source: Any,
        target: Any,
        totals: Any,
    ) -> None:
        # A row for each pixel of a strip, and two for its ends. The last column stays zero.
        board = cuda.shared.array((_BOARD_ROWS, _BOARD_COLUMNS), number)
        nngp, ntk = cuda.local.array(STRIP, number), cuda.local.array(STRIP, number)
        norms, read = cuda.local.array(STRIP, number), cuda.local.array(STRIP, number)
        p, q = cuda.local.array(STRIP, unsigned), cuda.local.array(STRIP, unsigned)
        links, sums = cuda.local.array(_LINKS, number), cuda.local.array(_SUMS, np.float64)
        for slot in range(_SUMS):
            sums[slot] = 0.0
        for row in range(_BOARD_ROWS):
            board[row, MOST_THREADS] = zero
        block, pair, thread = cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x
        segment, down, map_count = segments[index], maps[block, 0, 0], maps.shape[1]
        x, y = unsigned(pairs[pair, 0]), unsigned(pairs[pair, 1])
        height, width = segment["height"], segment["width"]
        pixels, threads_a_map = height * width, (height + STRIP - 1) // STRIP * width
        top, p_column = thread % threads_a_map // width * STRIP, thread % width
        for row in range(STRIP + 1):
            is_linked = 0 < top + row < height and top + row + down != height
            links[row] = one if is_linked else zero
        above = unsigned(thread - width if top > 0 else MOST_THREADS)
        below = unsigned(thread + width if top + STRIP < height else MOST_THREADS)
        for first_map in range(0, map_count, cuda.blockDim.x // threads_a_map):
            # Threads past the last map or row go through the motions, since all meet at barriers.
            place = first_map + thread // threads_a_map
            across = maps[block, min(place, map_count - 1), 1]
            q_column = (p_column + across) % width
            # Bit 0 tells whether this column's upper plane is wanted, and bit 2 its lower one.
            wanted = maps[block, place, 2] if place < map_count else 0
            wanted = wanted >> 1 if q_column < p_column else wanted
            left = unsigned(thread - 1 if min(p_column, q_column) > 0 else MOST_THREADS)
            right = unsigned(thread + 1 if max(p_column, q_column) < width - 1 else MOST_THREADS)
            for row in range(STRIP):
                p_row = min(top + row, height - 1)
                q_row = p_row + down - (height if p_row + down >= height else 0)
                p[row], q[row] = p_row * width + p_column, q_row * width + q_column
                is_kept = top + row < height and (wanted & (4 if q_row < p_row else 1)) != 0
                is_read = is_kept and (p[row] == q[row] or not flatten)
                nngp[row], read[row] = zero, one if is_read else zero
            streams = segment["streams"]
            if index == 0:
                for start in range(0, x_pixels.shape[1], pixels):
                    for row in range(STRIP):
                        x_value = x_pixels[x, unsigned(start + p[row])]
                        nngp[row] += x_value * y_pixels[y, unsigned(start + q[row])]
                for row in range(STRIP):
                    ntk[row] = nngp[row]
            else:
                for row in range(STRIP):
                    at = unsigned(p[row] * pixels + q[row])
                    nngp[row] = source[pair, at]
                    ntk[row] = source[pair, unsigned(at + (streams - 1) * pixels * pixels)]
            _read_out(segment["slot"], read, nngp, ntk, sums)
            for position in range(segment["start"], segment["stop"]):
                layer = layers[unsigned(position)]
                at = layer["deviations_at"] >> 1
                x_at, y_at = unsigned(x * deviation_count + at), unsigned(y * deviation_count + at)
                for row in range(STRIP):
                    x_deviation = x_deviations[unsigned(x_at + p[row])]
                    norms[row] = x_deviation * y_deviations[unsigned(y_at + q[row])]
                if layer["patch"] == 3:
                    _sum_windows(nngp, links, (above, below, left, right), board)
                    if streams == 2:
                        _sum_windows(ntk, links, (above, below, left, right), board)
                    else:
                        for row in range(STRIP):
                            ntk[row] = nngp[row]
                if layer["activation"] == POSITIVE_RELU:  # The usual kind, free of branches.
                    activate_strip(POSITIVE_RELU, layer, norms, nngp, ntk)
                else:
                    activate_strip(layer["activation"], layer, norms, nngp, ntk)
                streams = layer["streams"]
                _read_out(layer["slot"], read, nngp, ntk, sums)
            if segment["pooled_width"]:
                pool = weights[index], spans[index], target[pair]
                for row in range(STRIP):
                    q_row = top + row + down - (height if top + row + down >= height else 0)
                    if top + row < height and (wanted & (4 if q_row < top + row else 1)) != 0:
                        here = unsigned(top + row), unsigned(p_column)
                        there = unsigned(q_row), unsigned(q_column)
                        _pool((nngp[row], ntk[row]), here, there, segment, streams, *pool)
        _add_up(sums, board, totals[pair])

    return run_segment
