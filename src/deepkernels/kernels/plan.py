"""An architecture and an image size, laid out as arrays for the compiled loops.

Patches only mix entries S[p, q] with the same displacement q - p, so between two pools the table
falls into independent planes. A *segment* is such a run of layers, with the pool that ends it.

The loops carry two streams: S, and from the first trainable layer on, the tangent kernel T + S.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from deepkernels.architectures import Architecture, Exponential
from deepkernels.architectures.layers import Size
from deepkernels.kernels.engine import Request
from deepkernels.kernels.formulas import EXPONENTIAL, POSITIVE_RELU, RELU, UNITS
from deepkernels.kernels.lattices import Lattice, lattices_for
from deepkernels.runtime.arrays import Array

NOT_READ = -1


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


LAYER = _record(
    "patch margin activation streams "
    "height width "  # The map after the patches.
    "deviations_at "  # Where the layer starts among an image's deviations.
    "slot",  # Where the read-out after this layer goes.
    floats="alpha "
    "scale "  # What turns a patch's sum into its mean.
    "output_scale",  # The same, times the unit of the activation's formula.
)
SEGMENT = _record(
    "start stop "  # Its layers.
    "height width streams slot "  # The table that enters it.
    "reach_down reach_across "  # The largest displacement that matters.
    "down_step shear across_step "  # The lattice of the displacements that are kept.
    "pooled_height pooled_width"  # The table that it leaves, or 0.
)
# The planes of a segment that share a vertical displacement. The cost is in updates of an entry.
BAND = _record("segment is_first down first_across", floats="cost")


class Plan(NamedTuple):
    layers: Array
    segments: Array
    bands: Array
    # By segment, axis and pixel: the weight of each pooled pixel, and the range that has any.
    pool_weights: Array
    pool_spans: Array
    flatten: bool
    # By slot: what turns the sum over a table into the read-out.
    readout_scales: Array
    # The sizes of the scratch arrays.
    deviation_count: int
    plane_size: int
    row_sum_size: int
    table_sizes: tuple[int, int]


def make_plan(request: Request, readout: str | None = None) -> Plan:
    """Lay out the layers up to the deepest read-out, with a slot for each depth.

    `readout` replaces that of the request's architecture.
    """
    depths, frozen, size = request.depths, request.frozen, request.shape[:2]
    used = Architecture(request.architecture.layers[: max(depths)])
    flatten = (readout or request.architecture.readout) == "flatten"
    sizes = used.map_sizes(size)
    slots = {depth: slot for slot, depth in enumerate(depths)}
    layers, gains = _layer_records(used, size, frozen, slots)

    pools = {stop: layer.pool for stop, layer in enumerate(used.layers, 1) if layer.pool}
    lattices = lattices_for(list(pools.values()), request.subsample)
    maps = [size] + [pooled for _, pooled in sizes]
    segments = np.zeros(len(pools) + 1, SEGMENT)
    weights = np.zeros((len(segments), 2, max(size), max(size)), request.dtype)
    spans = np.zeros((len(segments), 2, max(size), 2), np.int64)
    reach = [0, 0] if flatten else [max(size)] * 2
    bounds = list(enumerate(zip([0, *pools], [*pools, len(layers)], strict=True)))
    for index, (start, stop) in reversed(bounds):
        pooled_size: Size = (0, 0)
        if index < len(pools):
            pooled_size = maps[stop]
            matrices = [pools[stop].weights(side) for side in sizes[stop - 1][0]]
            # A pooled entry is a product of four weights, which make up for the entries left out.
            share = lattices[index].share(*(matrix[len(matrix) // 2] for matrix in matrices))
            for axis, matrix in enumerate(matrices):
                reach[axis] = _reach_before(matrix, reach[axis])
                weights[index, axis, : matrix.shape[1], : len(matrix)] = matrix.T / share**0.25
                first = np.argmax(matrix > 0, axis=0)
                spans[index, axis, : len(first)] = np.c_[first, first + np.sum(matrix > 0, axis=0)]
        entering = (*maps[start], 1 + (start > frozen), slots.get(start, NOT_READ))
        reaches = np.minimum(reach, np.subtract(maps[start], 1))
        segments[index] = (start, stop, *entering, *reaches, *lattices[index], *pooled_size)

    def entries_read(depth: int) -> float:
        lattice, pixels = lattices[sum(stop <= depth for stop in pools)], math.prod(maps[depth])
        return pixels if flatten else pixels**2 * lattice.share(*map(np.ones, maps[depth]))

    streams = 1 + (len(layers) > frozen)
    tables = streams * (segments["pooled_height"] * segments["pooled_width"]) ** 2
    return Plan(
        layers,
        segments,
        _band_records(segments, spans, request.shape[2]),
        weights,
        spans,
        flatten,
        readout_scales=np.array([1 / entries_read(depth) / gains[depth] for depth in depths]),
        deviation_count=2 * int(np.sum(layers["height"] * layers["width"])),
        # A plane has a frame of zeros, and moves up a row with each layer.
        plane_size=(size[0] + len(layers) + 2) * (size[1] + 1),
        row_sum_size=int(np.max(segments["pooled_width"] ** 2 * segments["height"])),
        table_sizes=(int(tables[::2].max()), int(tables[1::2].max(initial=0))),
    )


def lattice_of(segment: Any) -> Lattice:
    return Lattice(*(int(segment[name]) for name in Lattice._fields))


def _band_records(segments: Array, spans: Array, channels: int) -> Array:
    records = []
    for index, segment in enumerate(segments):
        start, stop, height, width = (
            segment[name] for name in ("start", "stop", "height", "width")
        )
        # Pooling and the first inner products count as parts of a layer.
        passes = (
            stop - start + np.diff(spans[index]).max() ** 2 / 4 + (channels / 16) * (index == 0)
        )
        rows = lattice_of(segment).rows(segment["reach_down"], segment["reach_across"])
        for number, (down, across) in enumerate(rows):
            entries = (height - abs(down)) * np.sum(width - np.abs(across))
            records.append((index, number == 0, down, across[0], entries * max(passes, 1)))
    return np.array(records, BAND)


def _layer_records(
    architecture: Architecture, size: Size, frozen: int, slots: dict[int, int]
) -> tuple[Array, Array]:
    """Return the layers' records, and the gain that the tables carry at each depth.

    Zero padding drains the variance of a small map at every layer. Each layer's scale makes up
    for it, so that a deep network does not underflow; the read-out divides the gain out again.
    """
    records = np.zeros(len(architecture.layers), LAYER)
    profiles = [np.ones(side) for side in size]
    gains, deviations_at = [1.0], 0
    for index, layer in enumerate(architecture.layers):
        window = np.ones(layer.patch)
        sums = [np.convolve(np.pad(side, layer.margin), window, "valid") for side in profiles]
        scale = 1 / (sums[0].max() * sums[1].max())
        gains.append(gains[-1] * scale * layer.patch**2)
        profiles = [side / side.max() for side in sums]
        if layer.pool is not None:
            profiles = [layer.pool.weights(len(side)) @ side for side in profiles]
        if isinstance(layer.activation, Exponential):
            activation, alpha = EXPONENTIAL, layer.activation.alpha
        else:
            activation, alpha = (POSITIVE_RELU if index else RELU), 0.0
        height, width = map(len, sums)
        # After a pool, the next segment reads out the table that enters it.
        slot = slots.get(index + 1, NOT_READ) if layer.pool is None else NOT_READ
        shape = (layer.patch, layer.margin, activation, 1 + (index >= frozen), height, width)
        records[index] = (*shape, deviations_at, slot, alpha, scale, scale * UNITS[activation])
        deviations_at += 2 * height * width
    return records, np.array(gains)


def _reach_before(weights: Array, reach_after: int) -> int:
    """Return the largest displacement that a pool carries into those up to `reach_after`."""

    def distances(count: int) -> Array:
        return np.abs(np.subtract.outer(np.arange(count), np.arange(count)))

    linked = weights.T @ (distances(len(weights)) <= reach_after) @ weights > 0
    return int(distances(weights.shape[1])[linked].max())
