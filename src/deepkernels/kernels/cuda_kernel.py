"""The fused CUDA kernel: one stage of a plan, for a list of pairs of images.

Displacements are taken modulo the map's size, which fits four planes together into one full map.
So a block has a thread for each pixel p and none is idle. A thread keeps both streams in
registers through all layers, and trades with its neighbours through shared memory; a neighbour
across a seam between planes counts as zero padding.
"""

from functools import cache
from typing import Any

import numpy as np

from deepkernels.kernels import formulas
from deepkernels.kernels.plan import NOT_READ
from deepkernels.kernels.simd import zero_below
from deepkernels.runtime.errors import needs_extra

with needs_extra("cuda", "device='cuda'"):
    import numba_cuda  # noqa: F401
    from numba import cuda

__all__ = ["MOST_DEPTHS", "MOST_PIXELS", "cuda", "stage_function"]

MOST_PIXELS = 1024  # The threads in a block.
MOST_DEPTHS = 8
_WARP = 32


@cache
def stage_function(dtype: str) -> Any:
    """Return the kernel's Python function, for `cuda.jit` or `cuda.compile_ptx`."""
    number = np.dtype(dtype).type
    constants = formulas.SINGLE if dtype == "float32" else formulas.DOUBLE
    zero = constants.zero
    on_device = cuda.jit(device=True)
    activate = formulas.activation_formula(on_device, on_device(zero_below))

    def add_neighbours(
        board: Any, nngp: Any, ntk: Any, p: int, step: int, has_before: bool, has_after: bool
    ) -> tuple[Any, Any]:
        board[0, p], board[1, p] = nngp, ntk
        cuda.syncthreads()
        if has_before:
            nngp, ntk = nngp + board[0, p - step], ntk + board[1, p - step]
        if has_after:
            nngp, ntk = nngp + board[0, p + step], ntk + board[1, p + step]
        return nngp, ntk

    window = on_device(add_neighbours)

    def run_stage(
        stages: Any,
        index: int,
        layers: Any,
        weights: Any,
        spans: Any,
        flatten: bool,
        pairs: Any,
        x_pixels: Any,
        x_deviations: Any,
        y_pixels: Any,
        y_deviations: Any,
        source: Any,
        target: Any,
        totals: Any,
    ) -> None:
        # Two boards in turn, so that one barrier a pass is enough.
        boards = cuda.shared.array((2, 2, MOST_PIXELS), number)
        sums = cuda.local.array((MOST_DEPTHS, 2), np.float64)
        for slot in range(MOST_DEPTHS):
            sums[slot, 0], sums[slot, 1] = 0.0, 0.0
        stage, pair, down, p = stages[index], cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x
        x, y = pairs[pair, 0], pairs[pair, 1]
        height, width, pooled_width = stage["height"], stage["width"], stage["pooled_width"]
        pixels, pooled_pixels = height * width, stage["pooled_height"] * pooled_width
        p_row, p_column = p // width, p % width
        q_row = (p_row + down) % height
        has_up, has_down = min(p_row, q_row) > 0, max(p_row, q_row) < height - 1
        for across in range(width if stage["reach_across"] else 1):
            q_column = (p_column + across) % width
            q = q_row * width + q_column
            has_left, has_right = min(p_column, q_column) > 0, max(p_column, q_column) < width - 1
            nngp = zero
            if index == 0:
                channels = x_pixels.shape[1] // pixels
                for channel in range(channels):
                    nngp += (
                        x_pixels[x, p * channels + channel] * y_pixels[y, q * channels + channel]
                    )
                ntk = nngp
            else:
                nngp = source[pair, p * pixels + q]
                ntk = source[pair, ((stage["streams"] - 1) * pixels + p) * pixels + q]
            is_read = not flatten or p == q
            if is_read and stage["slot"] != NOT_READ:
                sums[stage["slot"], 0] += nngp
                sums[stage["slot"], 1] += ntk
            streams = stage["streams"]
            for position in range(stage["start"], stage["stop"]):
                layer = layers[position]
                if layer["patch"] == 3:
                    nngp, ntk = window(boards[0], nngp, ntk, p, 1, has_left, has_right)
                    nngp, ntk = window(boards[1], nngp, ntk, p, width, has_up, has_down)
                x_at, y_at = layer["deviations_at"] + 2 * p, layer["deviations_at"] + 2 * q
                cosine = nngp * (x_deviations[x, x_at + 1] * y_deviations[y, y_at + 1])
                value, slope = activate(
                    layer["activation"], cosine, number(layer["alpha"]), constants
                )
                nngp = value * (x_deviations[x, x_at] * y_deviations[y, y_at])
                streams = layer["streams"]
                ntk = ntk * number(layer["scale"]) * slope + nngp if streams == 2 else nngp
                if is_read and layer["slot"] != NOT_READ:
                    sums[layer["slot"], 0] += nngp
                    sums[layer["slot"], 1] += ntk
            if pooled_width == 0:
                continue
            for a in range(spans[index, 0, p_row, 0], spans[index, 0, p_row, 1]):
                for b in range(spans[index, 1, p_column, 0], spans[index, 1, p_column, 1]):
                    p_weight = weights[index, 0, p_row, a] * weights[index, 1, p_column, b]
                    for c in range(spans[index, 0, q_row, 0], spans[index, 0, q_row, 1]):
                        for d in range(spans[index, 1, q_column, 0], spans[index, 1, q_column, 1]):
                            weight = (
                                p_weight
                                * weights[index, 0, q_row, c]
                                * weights[index, 1, q_column, d]
                            )
                            at = (a * pooled_width + b) * pooled_pixels + c * pooled_width + d
                            cuda.atomic.add(target, (pair, at), nngp * weight)
                            if streams == 2:
                                cuda.atomic.add(target, (pair, pooled_pixels**2 + at), ntk * weight)
        # One warp adds up the block, so that few threads queue at each total.
        for slot in range(totals.shape[1] // 2):
            cuda.syncthreads()
            boards[0, 0, p], boards[0, 1, p] = sums[slot, 0], sums[slot, 1]
            cuda.syncthreads()
            for stream in range(2 if p < _WARP else 0):
                total = 0.0
                for other in range(p, pixels, _WARP):
                    total += boards[0, stream, other]
                cuda.atomic.add(totals, (pair, 2 * slot + stream), total)

    return run_stage
