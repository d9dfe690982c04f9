"""An architecture and an image size, laid out as arrays for the compiled loops.

Patches only mix entries S[p, q] with the same displacement q - p, so between two pools the table
falls into independent planes. A *stage* is such a run of layers, with the pool that ends it.

The loops carry two streams: S, and from the first trainable layer on, the tangent kernel T + S.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepkernels.architectures import Architecture, Exponential
from deepkernels.architectures.layers import Size
from deepkernels.kernels.engine import Request
from deepkernels.kernels.formulas import EXPONENTIAL, POSITIVE_RELU, RELU
from deepkernels.runtime.arrays import Array

NOT_READ = -1


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


# height, width: the map after the patches. deviations_at: its start among an image's deviations.
# slot: where the read-out after this layer goes. scale: what turns a patch's sum into its mean.
LAYER = _record(
    "patch margin activation streams height width deviations_at slot", floats="alpha scale"
)
# start, stop: its layers. height, width, streams, slot: of the table that enters it.
# reach_*: the largest displacement that matters. pooled_*: the table it leaves, or 0.
STAGE = _record(
    "start stop height width streams slot reach_down reach_across pooled_height pooled_width"
)


class Plan(NamedTuple):
    layers: Array
    stages: Array
    # By stage, axis and pixel: the weight of each pooled pixel, and the range that has any.
    pool_weights: Array
    pool_spans: Array
    flatten: bool
    # By slot: what turns the sum over a table into the read-out.
    readout_scales: Array
    # The sizes of the scratch arrays.
    deviation_count: int
    plane_size: int
    row_sum_size: int
    table_size: int


def plan_for(request: Request, readout: str | None = None) -> Plan:
    """Return the plan of a request, or that of its layers with another read-out."""
    network = Architecture(request.architecture.layers, readout or request.architecture.readout)
    size = request.shape[0], request.shape[1]
    return make_plan(network, size, request.depths, request.frozen, request.dtype)


def make_plan(
    architecture: Architecture, size: Size, depths: Sequence[int], frozen: int, dtype: str
) -> Plan:
    """Lay out the first `max(depths)` layers, with a slot for each of the distinct `depths`."""
    used = Architecture(architecture.layers[: max(depths)], architecture.readout)
    sizes = used._sizes(size)
    slots = {depth: slot for slot, depth in enumerate(depths)}
    flatten = used.readout == "flatten"
    layers, gains = _layer_records(used, size, frozen, slots)

    pools = {
        index + 1: [layer.pool._weights(side) for side in sizes[index][0]]
        for index, layer in enumerate(used.layers)
        if layer.pool is not None
    }
    maps = [size] + [pooled for _, pooled in sizes]
    stages = np.zeros(len(pools) + 1, STAGE)
    weights = np.zeros((len(stages), 2, max(size), max(size)), dtype)
    spans = np.zeros((len(stages), 2, max(size), 2), np.int64)
    reach = [0, 0] if flatten else [max(size)] * 2
    bounds = list(enumerate(zip([0, *pools], [*pools, len(layers)], strict=True)))
    for index, (start, stop) in reversed(bounds):
        is_pooled = index < len(pools)
        for axis, matrix in enumerate(pools[stop] if is_pooled else []):
            reach[axis] = _reach_before(matrix, reach[axis])
            weights[index, axis, : matrix.shape[1], : len(matrix)] = matrix.T
            first = np.argmax(matrix > 0, axis=0)
            spans[index, axis, : len(first)] = np.c_[first, first + np.sum(matrix > 0, axis=0)]
        entering = (*maps[start], 1 + (start > frozen), slots.get(start, NOT_READ))
        reaches = np.minimum(reach, np.subtract(maps[start], 1))
        stages[index] = (start, stop, *entering, *reaches, *(maps[stop] if is_pooled else (0, 0)))

    streams = 1 + (len(layers) > frozen)
    pixels = np.array([np.prod(maps[depth]) for depth in depths], float)
    return Plan(
        layers,
        stages,
        weights,
        spans,
        flatten,
        readout_scales=1 / (pixels if flatten else pixels**2) / gains[list(depths)],
        deviation_count=2 * int(np.sum(layers["height"] * layers["width"])),
        # A plane has a frame of zeros, and moves up a row with each layer.
        plane_size=(size[0] + len(layers) + 2) * (size[1] + 1),
        row_sum_size=int(np.max(stages["pooled_width"] ** 2 * stages["height"])),
        table_size=streams * int(np.max(stages["pooled_height"] * stages["pooled_width"])) ** 2,
    )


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
        sums = [np.convolve(np.pad(side, layer._margin), window, "valid") for side in profiles]
        scale = 1 / (sums[0].max() * sums[1].max())
        gains.append(gains[-1] * scale * layer.patch**2)
        profiles = [side / side.max() for side in sums]
        if layer.pool is not None:
            profiles = [layer.pool._weights(len(side)) @ side for side in profiles]
        if isinstance(layer.activation, Exponential):
            activation, alpha = EXPONENTIAL, layer.activation.alpha
        else:
            activation, alpha = (POSITIVE_RELU if index else RELU), 0.0
        height, width = map(len, sums)
        # After a pool, the next stage reads out the table that enters it.
        slot = slots.get(index + 1, NOT_READ) if layer.pool is None else NOT_READ
        shape = (layer.patch, layer._margin, activation, 1 + (index >= frozen), height, width)
        records[index] = (*shape, deviations_at, slot, alpha, scale)
        deviations_at += 2 * height * width
    return records, np.array(gains)


def _reach_before(weights: Array, reach_after: int) -> int:
    """Return the largest displacement that a pool carries into those up to `reach_after`."""

    def distances(count: int) -> Array:
        return np.abs(np.subtract.outer(np.arange(count), np.arange(count)))

    linked = weights.T @ (distances(len(weights)) <= reach_after) @ weights > 0
    return int(distances(weights.shape[1])[linked].max())


def entry_count(plan: Plan, channels: int) -> float:
    """Return a pair's rough cost, in updates of a table's entry by a layer."""

    def pairs(side: Array, reach: Array) -> Array:
        return (2 * reach + 1) * side - reach * (reach + 1.0)

    stages = plan.stages
    entries = pairs(stages["height"], stages["reach_down"])
    entries *= pairs(stages["width"], stages["reach_across"])
    pooled_pixels_fed = np.diff(plan.pool_spans).max(axis=(1, 2, 3)) ** 2
    passes = stages["stop"] - stages["start"] + pooled_pixels_fed / 8
    return float(entries @ passes + entries[0] * channels / 16)
