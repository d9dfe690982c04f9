"""Whole pairs of images through a plan on the CPU: every plane of every stage, pools and read-outs.

The second images fill the vector lanes. The first is either one image (flat arrays) or a pack of
its own, as when images are compared with themselves. A table is indexed [stream, p, q].
"""

import math
from typing import Any

import numpy as np

from deepkernels.kernels.jit import compiled, inlined, inner
from deepkernels.kernels.plan import NOT_READ, Plan
from deepkernels.kernels.planes import Plane, apply_layer, sum_patches
from deepkernels.kernels.simd import LANES, load, store, widen, zero_for
from deepkernels.runtime.arrays import Array

# Two streams of a plane, a spare plane, and both streams pooled across but not yet down.
Scratch = tuple[Array, Array, Array, Array]


@inner
def _multiply_pixels(
    values: Array, plane: Plane, stage: Any, x: Array, p: int, y: Array, q: int
) -> None:
    at, stride, height, width = plane
    channels = len(y) // (stage.height * stage.width)
    for row in range(height):
        x_at, y_at = (p + row * stage.width) * channels, (q + row * stage.width) * channels
        for column in range(width):
            total = zero_for(values)
            if channels == 3:  # Unrolled, for colour.
                for channel in range(3):
                    total = total + load(x, x_at + channel) * load(y, y_at + channel)
            else:
                for channel in range(channels):
                    total = total + load(x, x_at + channel) * load(y, y_at + channel)
            store(values, at + row * stride + column, total)
            x_at += channels
            y_at += channels


@inner
def _read_table(values: Array, plane: Plane, stage: Any, table: Array, start: int) -> None:
    at, stride, height, width = plane
    step = stage.height * stage.width + 1
    for row in range(height):
        for column in range(width):
            entry = load(table, start + (row * stage.width + column) * step)
            store(values, at + row * stride + column, entry)


@inner
def _copy(source: Array, target: Array, plane: Plane) -> None:
    at, stride, height, _ = plane
    for index in range(at, at + height * stride):
        store(target, index, load(source, index))


@inner
def _read_out(scratch: Scratch, plane: Plane, streams: int, totals: Array, slot: int) -> None:
    at, stride, height, width = plane
    for stream in range(2):
        values = scratch[1] if stream == 1 and streams == 2 else scratch[0]
        total = load(totals, 2 * slot + stream)
        for row in range(height):
            line = zero_for(values)
            for column in range(width):
                line = line + load(values, at + row * stride + column)
            total = total + widen(line)
        store(totals, 2 * slot + stream, total)


@inner
def _pool_across(
    values: Array, plane: Plane, across: int, plan: Plan, index: int, row_sums: Array, start: int
) -> None:
    """Add a plane into `row_sums`, indexed [pooled column of p, pooled column of q, row]."""
    at, stride, height, width = plane
    weights, spans = plan.pool_weights[index, 1], plan.pool_spans[index, 1]
    pooled_width = plan.stages[index].pooled_width
    for column in range(width):
        p, q = column + max(0, -across), column + max(0, across)
        for a in range(spans[p, 0], spans[p, 1]):
            for b in range(spans[q, 0], spans[q, 1]):
                weight = weights[p, a] * weights[q, b]
                target = start + (a * pooled_width + b) * height
                for row in range(height):
                    entry = load(values, at + row * stride + column) * weight
                    store(row_sums, target + row, load(row_sums, target + row) + entry)


@inner
def _pool_down(row_sums: Array, down: int, plan: Plan, index: int, table: Array) -> None:
    """Move the row sums of one vertical displacement into the pooled table, and clear them."""
    stage = plan.stages[index]
    last = plan.layers[stage.stop - 1]
    weights, spans = plan.pool_weights[index, 0], plan.pool_spans[index, 0]
    height, width = last.height - abs(down), stage.pooled_width
    pixels = stage.pooled_height * width
    for stream in range(last.streams):
        for column in range(width):
            start = stream * plan.row_sum_size + column * width * height
            for row in range(height):
                p, q = row + max(0, -down), row + max(0, down)
                for a in range(spans[p, 0], spans[p, 1]):
                    for b in range(spans[q, 0], spans[q, 1]):
                        weight = weights[p, a] * weights[q, b]
                        target = (stream * pixels + a * width + column) * pixels + b * width
                        for other in range(width):
                            entry = load(row_sums, start + other * height + row) * weight
                            store(table, target + other, load(table, target + other) + entry)
            _clear(row_sums, start, start + width * height)


@inlined
def _clear(values: Array, start: int, stop: int) -> None:
    for index in range(start, stop):
        store(values, index, zero_for(values))


@inner
def _run_stage(
    plan: Plan,
    index: int,
    x: tuple[Array, Array],
    y: tuple[Array, Array],
    source: Array,
    target: Array,
    scratch: Scratch,
    totals: Array,
    stop: Array,
) -> None:
    """Run a stage from the table `source`, or from the pixels if it is empty, into `target`.

    `x` and `y` each hold pixels and deviations.
    """
    nngp, ntk, spare, row_sums = scratch
    stage = plan.stages[index]
    pixels = stage.height * stage.width
    if stage.pooled_width:
        pooled_pixels = stage.pooled_height * stage.pooled_width
        _clear(target, 0, plan.layers[stage.stop - 1].streams * pooled_pixels**2)
    for down in range(-stage.reach_down, stage.reach_down + 1):
        if stop[0]:
            return
        for across in range(-stage.reach_across, stage.reach_across + 1):
            x_row, x_column = max(0, -down), max(0, -across)
            y_row, y_column = max(0, down), max(0, across)
            height, width = stage.height - abs(down), stage.width - abs(across)
            plane = ((stage.stop - stage.start + 1) * (width + 1), width + 1, height, width)
            p, q = x_row * stage.width + x_column, y_row * stage.width + y_column
            streams = stage.streams
            if len(source) == 0:
                _multiply_pixels(nngp, plane, stage, x[0], p, y[0], q)
            else:
                _read_table(nngp, plane, stage, source, p * pixels + q)
                if streams == 2:
                    _read_table(ntk, plane, stage, source, (pixels + p) * pixels + q)
            is_read = not plan.flatten or (down == 0 and across == 0)
            if is_read and stage.slot != NOT_READ:
                _read_out(scratch, plane, streams, totals, stage.slot)
            for number in range(stage.start, stage.stop):
                layer = plan.layers[number]
                if layer.streams > streams:
                    _copy(nngp, ntk, plane)
                    streams = layer.streams
                x_at = layer.deviations_at + 2 * (x_row * layer.width + x_column)
                y_at = layer.deviations_at + 2 * (y_row * layer.width + y_column)
                plane = apply_layer(nngp, ntk, spare, plane, layer, x[1], x_at, y[1], y_at)
                if is_read and layer.slot != NOT_READ:
                    _read_out(scratch, plane, streams, totals, layer.slot)
            if stage.pooled_width:
                for stream in range(streams):
                    start = stream * plan.row_sum_size
                    _pool_across(scratch[stream], plane, across, plan, index, row_sums, start)
        if stage.pooled_width:
            _pool_down(row_sums, down, plan, index, target)


@inner
def _find_deviations(
    plan: Plan, index: int, pack: tuple[Array, Array], source: Array, scratch: Scratch
) -> None:
    """Fill in a stage's deviations. Since k(1) = 1, variances change only by the patch means."""
    pixels, deviations = pack
    variances, spare = scratch[0], scratch[2]
    stage = plan.stages[index]
    plane = (0, stage.width, stage.height, stage.width)
    if len(source) == 0:
        _multiply_pixels(variances, plane, stage, pixels, plane[0], pixels, plane[0])
    else:
        _read_table(variances, plane, stage, source, plane[0])
    least = np.finfo(variances.dtype).tiny * 1e3
    for number in range(stage.start, stage.stop):
        layer = plan.layers[number]
        sum_patches(variances, spare, plane, layer.patch, layer.margin)
        plane = (0, stage.width, layer.height, layer.width)
        for row in range(layer.height):
            for column in range(layer.width):
                at = layer.deviations_at + 2 * (row * layer.width + column)
                for lane in range(LANES):
                    total = np.float64(variances[row * stage.width + column, lane])
                    root = math.sqrt(total) if total > least else 0.0
                    deviations[at, lane] = root * math.sqrt(layer.scale)
                    deviations[at + 1, lane] = 1 / root if total > least else 0.0
                    variances[row * stage.width + column, lane] = total * layer.scale


@compiled
def empty_lanes(count: int, like: Array) -> Array:
    """Return `count` vectors. Unlike NumPy's, Numba's memory is aligned for them."""
    return np.empty((count, LANES), like.dtype)


@compiled
def _allocate(plan: Plan) -> tuple[Scratch, tuple[Array, Array]]:
    dtype = plan.pool_weights.dtype
    planes = np.zeros((3, plan.plane_size, LANES), dtype)
    row_sums = np.zeros((2 * plan.row_sum_size, LANES), dtype)
    tables = np.empty((2, plan.table_size, LANES), dtype)
    return (planes[0], planes[1], planes[2], row_sums), (tables[0], tables[1])


@compiled
def compare_with_themselves(
    plan: Plan, pack: tuple[Array, Array], products: Array, stop: Array
) -> Array:
    """Fill in a pack's deviations, and return each image's sums with itself: (2 slots, LANES)."""
    scratch, tables = _allocate(plan)
    totals = np.zeros((2 * len(plan.readout_scales), LANES))
    for index in range(len(plan.stages)):
        source, target = tables[(index + 1) % 2] if index else products, tables[index % 2]
        _find_deviations(plan, index, pack, source, scratch)
        _run_stage(plan, index, pack, pack, source, target, scratch, totals, stop)
    return totals


@compiled
def compare_with_pack(
    plan: Plan, images: tuple[Array, Array], pack: tuple[Array, Array], products: Array, stop: Array
) -> Array:
    """Return the sums of several images with a pack: (images, 2 slots, LANES).

    `products` holds each image's first table, or has no rows if that is left to the pixels.
    """
    scratch, tables = _allocate(plan)
    totals = np.zeros((len(products), 2 * len(plan.readout_scales), LANES))
    for image in range(len(products)):
        x = (images[0][image], images[1][image])
        for index in range(len(plan.stages)):
            source = tables[(index + 1) % 2] if index else products[image]
            _run_stage(
                plan, index, x, pack, source, tables[index % 2], scratch, totals[image], stop
            )
    return totals
