"""One stage of `layout.py` for pairs of samples: every displacement plane, its pool and read-outs.

The second samples fill the vector lanes. A plane lies in `work` as [stream, depth, row, column],
and `shift` is its displacement. Along an axis of n positions it has n - |shift| entries, and entry
i pairs position `i + max(0, -shift)` of the first sample with `i + max(0, shift)` of the second.
"""

from typing import Any

import numpy as np

from deepkernels.kernels.general.layout import NOT_NEEDED, NOT_READ, Stage, Table
from deepkernels.kernels.general.moments import activate, first_side
from deepkernels.kernels.jit import compiled, inlined, inner, plain_int
from deepkernels.kernels.simd import LANES, load, store, widen, zero_for
from deepkernels.runtime.arrays import Array

Triple = tuple[int, int, int]


@inlined
def _extent(size: Array, shift: Triple) -> Triple:
    return size[0] - abs(shift[0]), size[1] - abs(shift[1]), size[2] - abs(shift[2])


@inlined
def _position(size: Array, shift: Triple, sign: int, depth: int, row: int) -> int:
    """Return where a plane's row starts in the first (`sign` -1) or second (1) sample's map."""
    down = (depth + max(0, sign * shift[0])) * size[1] + row + max(0, sign * shift[1])
    return down * size[2] + max(0, sign * shift[2])


@inner
def _clear(values: Array, start: int, count: int) -> None:
    for index in range(start, start + count):
        store(values, index, zero_for(values))


@inner
def _add(source: Array, start: int, weight: float, target: Array, at: int, count: int) -> None:
    for index in range(count):
        store(target, at + index, load(target, at + index) + load(source, start + index) * weight)


@inner
def _multiply_pixels(work: Array, at: int, size: Array, shift: Triple, x: Array, y: Array) -> None:
    """Write the plane of inner products. `x` and `y` hold one channel after another."""
    depths, rows, columns = _extent(size, shift)
    _clear(work, at, depths * rows * columns)
    for line in range(depths * rows):
        p = _position(size, shift, -1, line // rows, line % rows)
        q = _position(size, shift, 1, line // rows, line % rows)
        for channel in range(0, len(y), size[0] * size[1] * size[2]):
            for column in range(columns):
                product = first_side(x, y, channel + p + column) * load(y, channel + q + column)
                store(work, at + column, load(work, at + column) + product)
        at += columns


@inner
def _read_table(work: Array, at: int, table: Table, shift: Triple, source: Array) -> None:
    depths, rows, columns = _extent(table.size, shift)
    starts, lengths = table.starts, table.lengths
    for stream in range(table.streams):
        for line in range(depths * rows):
            start = (stream * lengths[0] + starts[0, shift[0]] + line // rows) * lengths[1]
            start = (start + starts[1, shift[1]] + line % rows) * lengths[2] + starts[2, shift[2]]
            for column in range(columns):
                store(work, at + column, load(source, start + column))
            at += columns


@inner
def _read_out(work: Array, at: int, extent: Triple, streams: int, totals: Array, slot: int) -> None:
    count = extent[0] * extent[1] * extent[2]
    for stream in range(2):
        start = at + min(stream, streams - 1) * count
        total = load(totals, 2 * slot + stream)
        for index in range(start, start + count):
            total = total + widen(load(work, index))
        store(totals, 2 * slot + stream, total)


@inlined
def _window(work: Array, at: int, step: int, terms: int) -> Any:
    if terms == 3:  # The usual patch is unrolled.
        return load(work, at) + load(work, at + step) + load(work, at + 2 * step)
    total = load(work, at)
    for term in range(1, terms):
        total = total + load(work, at + term * step)
    return total


@inlined
def _sum_patches(
    work: Array, at: int, extent: Triple, layer: Any, depth: int, row: int, target: int, count: int
) -> None:
    """Write one row of patch means, scaled and with the bias, from one stream of a plane.

    The patch's rows are first added up in a line at the start of `work`, between margins of zeros.
    """
    depths, rows, columns = extent
    patch, margin, stride = layer.patch, layer.margin, layer.stride
    weight, bias = layer.weight, layer.bias
    front, top, line = depth * stride - margin, row * stride - margin, 1 + margin
    height = min(top + patch, rows) - max(top, 0)
    for level in range(max(front, 0), min(front + patch, depths)):
        start = at + (level * rows + max(top, 0)) * columns
        for column in range(columns):
            total = _window(work, start + column, columns, height)
            if level > max(front, 0):
                total = total + load(work, line + column)
            store(work, line + column, total)
    for column in range(count):
        store(work, target + column, _window(work, 1 + column * stride, 1, patch) * weight + bias)


@inner
def _apply_layer(
    work: Array,
    source: int,
    source_extent: Triple,
    streams: int,
    target: int,
    shift: Triple,
    layer: Any,
    x: Array,
    x_place: Array,
    y: Array,
    y_place: Array,
) -> None:
    """Write the plane that a layer makes of the one at `source`.

    A place holds where the layer's factors start, and how many each position has.
    """
    depths, rows, columns = _extent(layer.size, shift)
    before = source_extent[0] * source_extent[1] * source_extent[2]
    after = depths * rows * columns
    _clear(work, 1, layer.margin)
    _clear(work, 1 + layer.margin + source_extent[2], layer.margin)
    at = target
    for depth in range(depths):
        for row in range(rows):
            for stream in range(layer.streams):
                start, place = source + min(stream, streams - 1) * before, at + stream * after
                _sum_patches(work, start, source_extent, layer, depth, row, place, columns)
            p = x_place[0] + x_place[1] * _position(layer.size, shift, -1, depth, row)
            q = y_place[0] + y_place[1] * _position(layer.size, shift, 1, depth, row)
            x_walk, y_walk = (p, x_place[1], x_place[1]), (q, y_place[1], y_place[1])
            activate(layer, work, at, at + after, columns, x, x_walk, y, y_walk)
            at += columns
    for stream in range(layer.streams if layer.residual else 0):
        start = source + min(stream, streams - 1) * before
        _add(work, start, 1.0, work, target + stream * after, after)


@inner
def _pool_axis(
    stage: Stage, axis: int, shift: int, shape: Triple, source: Array, at: int, sums: Array
) -> None:
    """Add entries of one displacement, shaped (outer, along the axis, inner), to a pool's sums."""
    outer, count, inner_count = shape
    firsts, weights, pooled = stage.pool_firsts, stage.pool_weights, stage.leaving
    for entry in range(count):
        p, q = entry + max(0, -shift), entry + max(0, shift)
        for i in range(weights.shape[2]):
            for j in range(weights.shape[2]):
                weight = weights[axis, p, i] * weights[axis, q, j]
                a, b = firsts[axis, p] + i, firsts[axis, q] + j
                if weight == 0 or pooled.starts[axis, b - a] == NOT_NEEDED:
                    continue
                pair = pooled.starts[axis, b - a] + min(a, b)
                for index in range(outer):
                    start = at + (index * count + entry) * inner_count
                    target = (index * pooled.lengths[axis] + pair) * inner_count
                    _add(source, start, weight, sums, stage.sums_at[2 - axis] + target, inner_count)


@inner
def _pool_sums(stage: Stage, axis: int, shift: Triple, sums: Array) -> None:
    """Pool the finished sums over the later axes along this one too, and clear them."""
    at = stage.sums_at[1 - axis]
    if at == stage.sums_at[2 - axis]:  # The samples do not have this axis.
        return
    size, pooled, stride = stage.layers[-1].size, stage.leaving, 1
    for number in range(len(stage.layers)):
        stride *= stage.layers[number].stride
    depths, rows, _ = _extent(size, (abs(shift[0]) // stride, abs(shift[1]) // stride, 0))
    if shift[0] % stride or shift[1] % stride or min(depths, rows) < 1:
        return
    shape = (pooled.streams * depths, rows, pooled.lengths[2])
    if axis == 0:
        shape = (pooled.streams, depths, pooled.lengths[1] * pooled.lengths[2])
    _pool_axis(stage, axis, shift[axis] // stride, shape, sums, at, sums)
    _clear(sums, at, shape[0] * shape[1] * shape[2])


@inner
def _run_plane(
    stage: Stage,
    shift: Triple,
    work: Array,
    planes_at: tuple[int, int],
    x: Array,
    x_places: Array,
    y: Array,
    y_places: Array,
    sums: Array,
    totals: Array,
) -> None:
    """Take the plane at `planes_at[0]` through the stage, alternating between the two places."""
    at, spare = planes_at
    extent, streams = _extent(stage.entering.size, shift), stage.entering.streams
    is_read = not stage.flatten or (shift[0] == 0 and shift[1] == 0 and shift[2] == 0)
    if is_read and stage.entering.slot != NOT_READ:
        _read_out(work, at, extent, streams, totals, stage.entering.slot)
    for number in range(len(stage.layers)):
        layer = stage.layers[number]
        if layer.stride > 1:
            if shift[0] % layer.stride or shift[1] % layer.stride or shift[2] % layer.stride:
                return
            shift = (shift[0] // layer.stride, shift[1] // layer.stride, shift[2] // layer.stride)
        depths, rows, columns = _extent(layer.size, shift)
        if min(depths, rows, columns) < 1:
            return
        x_place, y_place = x_places[number], y_places[number]
        _apply_layer(work, at, extent, streams, spare, shift, layer, x, x_place, y, y_place)
        at, spare, extent, streams = spare, at, (depths, rows, columns), layer.streams
        if is_read and layer.slot != NOT_READ:
            _read_out(work, at, extent, streams, totals, layer.slot)
    if len(sums):
        shape = (streams * extent[0] * extent[1], extent[2], plain_int(1))
        _pool_axis(stage, plain_int(2), shift[2], shape, work, at, sums)


@compiled
def run_stage(
    stage: Stage,
    x: tuple[Array, Array, Array],
    y: tuple[Array, Array, Array],
    sources: Array,
    totals: Array,
    stop: Array,
) -> Array:
    """Run a stage for several first samples, and return each one's pooled table.

    Args:
        stage: What to run.
        x: The first samples' pixels and factors, with a row each, and the factors' places. One
            empty row compares each lane with itself.
        y: The same of the second samples, with a lane each.
        sources: The tables that the last stage returned; they are empty for the first stage.
        totals: Where the read-outs' sums are added, (first samples, 2 slots, LANES).
        stop: A flag that ends the work early.
    """
    table = stage.entering
    size, starts = table.size, table.starts
    line, plane = 1 + size[2], 2 * size[0] * size[1] * size[2]
    for number in range(len(stage.layers)):
        line = max(line, 1 + size[2] + 2 * stage.layers[number].margin)
    work = np.empty((line + 2 * plane, LANES), sources.dtype)
    targets = np.zeros((len(totals), stage.sums_at[3], LANES), sources.dtype)
    for sample in range(len(totals)):
        pixels, factors, source = x[0][sample], x[1][sample], sources[sample]
        sums, total = targets[sample], totals[sample]
        for inward in range(1 - size[0], size[0]):
            if starts[0, inward] == NOT_NEEDED:
                continue
            for down in range(1 - size[1], size[1]):
                if starts[1, down] == NOT_NEEDED:
                    continue
                for across in range(1 - size[2], size[2]):
                    if starts[2, across] == NOT_NEEDED or stop[0]:
                        continue
                    shift, places = (inward, down, across), (line, line + plane)
                    if len(source):
                        _read_table(work, line, table, shift, source)
                    else:
                        _multiply_pixels(work, line, size, shift, pixels, y[0])
                    _run_plane(stage, shift, work, places, factors, x[2], y[1], y[2], sums, total)
                _pool_sums(stage, plain_int(1), (inward, down, plain_int(0)), sums)
            _pool_sums(stage, plain_int(0), (inward, plain_int(0), plain_int(0)), sums)
    return targets
