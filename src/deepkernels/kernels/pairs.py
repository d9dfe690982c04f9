"""Pairs of images through a plan on the CPU: the planes of every segment, pools and read-outs.

The second images fill the vector lanes. The first is either one image (flat arrays) or a pack of
its own, as when images are compared with themselves. A table is indexed [stream, p, q].
"""

import math
from typing import Any

import numpy as np

from deepkernels.kernels.jit import compiled, inlined, inner
from deepkernels.kernels.plan import NOT_READ, Plan
from deepkernels.kernels.planes import Plane, apply_layer, sum_patches
from deepkernels.kernels.simd import LANES, empty_lanes, load, store, widen, zero_for
from deepkernels.runtime.arrays import Array

PLANES_AT_ONCE = 4

# Two streams of the planes, a spare plane, and both streams pooled across but not yet down.
Scratch = tuple[Array, Array, Array, Array]
# With the tables that the even and the odd segments leave.
Workspace = tuple[Scratch, tuple[Array, Array]]


@inner
def _multiply_pixels(
    values: Array, plane: Plane, segment: Any, x: Array, p: int, y: Array, q: int
) -> None:
    at, stride, height, width = plane
    channels = len(y) // (segment.height * segment.width)
    for row in range(height):
        x_at, y_at = (p + row * segment.width) * channels, (q + row * segment.width) * channels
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
def _read_table(values: Array, plane: Plane, segment: Any, table: Array, start: int) -> None:
    at, stride, height, width = plane
    step = segment.height * segment.width + 1
    for row in range(height):
        for column in range(width):
            entry = load(table, start + (row * segment.width + column) * step)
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
    pooled_width = plan.segments[index].pooled_width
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
    segment = plan.segments[index]
    last = plan.layers[segment.stop - 1]
    weights, spans = plan.pool_weights[index, 0], plan.pool_spans[index, 0]
    height, width = last.height - abs(down), segment.pooled_width
    pixels = segment.pooled_height * width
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


@inlined
def _plane(plan: Plan, segment: Any, done: int, down: int, across: int, place: int) -> Plane:
    """Return where a plane lies in the scratch arrays once the first `done` layers have run."""
    height, width = segment.height, segment.width
    stride = width - abs(across) + 1
    if done > segment.start:
        height, width = plan.layers[done - 1].height, plan.layers[done - 1].width
    at = place * plan.plane_size + (segment.stop - done + 1) * stride
    return at, stride, height - abs(down), width - abs(across)


@inlined
def _corner(down: int, across: int, width: int) -> int:
    """Return the first pixel q that has a displacement; for p, negate the displacement."""
    return max(0, down) * width + max(0, across)


@inlined
def _run_planes(
    plan: Plan,
    band: Any,
    first: int,
    x: tuple[Array, Array],
    y: tuple[Array, Array],
    source: Array,
    scratch: Scratch,
    sums: Array,
) -> None:
    """Take the next few planes of a band through their segment, from the displacement `first`.

    They start from the table `source`, or from the pixels if it is empty. All finish a layer before
    any starts the next, since the deviations of every layer would not fit in the cache together.
    """
    nngp, ntk, spare, row_sums = scratch
    segment, down = plan.segments[band.segment], band.down
    count = min(PLANES_AT_ONCE, (segment.reach_across - first) // segment.across_step + 1)
    pixels, streams = segment.height * segment.width, segment.streams
    for done in range(segment.start, segment.stop + 1):
        slot, streams_before = segment.slot, streams
        if done > segment.start:
            slot, streams = plan.layers[done - 1].slot, plan.layers[done - 1].streams
        for place in range(count):
            across = first + place * segment.across_step
            plane = _plane(plan, segment, done, down, across, place)
            if done > segment.start:
                layer, before = (
                    plan.layers[done - 1],
                    _plane(plan, segment, done - 1, down, across, place),
                )
                if streams > streams_before:
                    _copy(nngp, ntk, before)
                x_at = layer.deviations_at + 2 * _corner(-down, -across, layer.width)
                y_at = layer.deviations_at + 2 * _corner(down, across, layer.width)
                apply_layer(nngp, ntk, spare, before, layer, x[1], x_at, y[1], y_at)
            else:
                p, q = _corner(-down, -across, segment.width), _corner(down, across, segment.width)
                if len(source) == 0:
                    _multiply_pixels(nngp, plane, segment, x[0], p, y[0], q)
                for stream in range(streams if len(source) else 0):
                    start = (stream * pixels + p) * pixels + q
                    _read_table(scratch[stream], plane, segment, source, start)
            if slot != NOT_READ and (not plan.flatten or (down == 0 and across == 0)):
                _read_out(scratch, plane, streams, sums, slot)
            if segment.pooled_width and done == segment.stop:
                for stream in range(streams):
                    start = stream * plan.row_sum_size
                    _pool_across(
                        scratch[stream], plane, across, plan, band.segment, row_sums, start
                    )


@compiled
def run_bands(
    plan: Plan,
    bands: Array,
    x_pixels: Array,
    x_deviations: Array,
    y: tuple[Array, Array],
    products: Array,
    workspace: Workspace,
    totals: Array,
    stop: Array,
) -> None:
    """Add what some consecutive bands of the plan give to `totals`, (images, 2 slots, LANES).

    `y` holds a pack's pixels and deviations. `products` holds the first table of each image of x,
    or has no rows if that is left to the pixels. The workspace carries one image's tables from
    a call to the next, so several images need all the bands at once.
    """
    scratch, tables = workspace
    for image in range(len(totals)):
        x = x_pixels[image], x_deviations[image]
        for band in bands:
            index, segment = band.segment, plan.segments[band.segment]
            source = tables[(index + 1) % 2] if index else products[image]
            target, pooled_pixels = tables[index % 2], segment.pooled_height * segment.pooled_width
            if pooled_pixels and band.is_first:
                _clear(target, 0, plan.layers[segment.stop - 1].streams * pooled_pixels**2)
            step = PLANES_AT_ONCE * segment.across_step
            for first in range(band.first_across, segment.reach_across + 1, step):
                if stop[0]:
                    return
                _run_planes(plan, band, first, x, y, source, scratch, totals[image])
            if pooled_pixels:
                _pool_down(scratch[3], band.down, plan, index, target)


@compiled
def find_deviations(
    plan: Plan, index: int, pack: tuple[Array, Array], products: Array, workspace: Workspace
) -> None:
    """Fill in a segment's deviations. Since k(1) = 1, variances change only by the patch means."""
    pixels, deviations = pack
    (variances, _, spare, _), tables = workspace
    source = tables[(index + 1) % 2] if index else products
    segment = plan.segments[index]
    plane = (0, segment.width, segment.height, segment.width)
    if len(source) == 0:
        _multiply_pixels(variances, plane, segment, pixels, plane[0], pixels, plane[0])
    else:
        _read_table(variances, plane, segment, source, plane[0])
    least = np.finfo(variances.dtype).tiny * 1e3
    for number in range(segment.start, segment.stop):
        layer = plan.layers[number]
        sum_patches(variances, spare, plane, layer.patch, layer.margin)
        plane = (0, segment.width, layer.height, layer.width)
        for row in range(layer.height):
            for column in range(layer.width):
                at = layer.deviations_at + 2 * (row * layer.width + column)
                for lane in range(LANES):
                    total = np.float64(variances[row * segment.width + column, lane])
                    root = math.sqrt(total) if total > least else 0.0
                    deviations[at, lane] = root * math.sqrt(layer.output_scale)
                    deviations[at + 1, lane] = 1 / root if total > least else 0.0
                    variances[row * segment.width + column, lane] = total * layer.scale


def workspace_vectors(plan: Plan) -> int:
    return (
        (2 * PLANES_AT_ONCE + 1) * plan.plane_size + 2 * plan.row_sum_size + sum(plan.table_sizes)
    )


def new_workspace(plan: Plan) -> Workspace:
    like = plan.pool_weights
    nngp, ntk = (empty_lanes(PLANES_AT_ONCE * plan.plane_size, like) for _ in range(2))
    spare = empty_lanes(plan.plane_size, like)
    row_sums = empty_lanes(2 * plan.row_sum_size, like)
    for array in nngp, ntk, spare, row_sums:
        array[:] = 0
    even, odd = (empty_lanes(size, like) for size in plan.table_sizes)
    return (nngp, ntk, spare, row_sums), (even, odd)
