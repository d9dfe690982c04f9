"""An architecture and a sample size, laid out as arrays for the loops in `sweeps.py`.

Patches, strides and residuals only mix entries S[p, q] of the same displacement q - p, so between
two pools the table falls into independent planes. A *stage* is such a run of layers, with the pool
that ends it. Every map has three axes here; images and signals have leading axes of one position.

Along one axis, a table lists the pairs (p, q) by displacement, and only the displacements that a
read-out depends on. The whole table is the product of the three lists.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from deepkernels.architectures.layers import Architecture, Layer, Size
from deepkernels.kernels.general.factors import formula
from deepkernels.runtime.arrays import Array

NOT_READ = NOT_NEEDED = -1

# slot: where the read-out after the layer goes. size: the map before any pool.
# weight, bias: what turns a patch's sum into the covariance that the activation sees.
LAYER = np.dtype(
    [(name, "i8") for name in ("formula", "streams", "patch", "margin", "stride", "residual")]
    + [("slot", "i8"), ("size", "i8", 3)]
    + [(name, "f8") for name in ("parameter", "gain", "weight", "bias")],
    align=True,
)


class Table(NamedTuple):
    """The table that enters a stage.

    Attributes:
        size: The map's sides.
        starts: By axis and displacement, where its pairs start in the list, or `NOT_NEEDED`.
            Negative displacements count from the end.
        lengths: The length of each axis's list.
        streams: 1 for S alone, and 2 for S and T + S.
        slot: Where its read-out goes, or `NOT_READ`.
    """

    size: Array
    starts: Array
    lengths: Array
    streams: int
    slot: int


class Stage(NamedTuple):
    """Layers, and the pool after them unless the stage is the last.

    Attributes:
        pool_firsts: By axis and position, the first pooled position that it feeds.
        pool_weights: By axis and position, its weights in that pooled position and the next ones.
        sums_at: Where the pool's sums over the last axis, the last two and all three start in the
            target array, then that array's length. A missing axis shares the place of the next.
    """

    layers: Array
    entering: Table
    leaving: Table
    pool_firsts: Array
    pool_weights: Array
    sums_at: Array
    flatten: bool


def layer_record(layer: Layer, is_trained: bool, slot: int, size: Size) -> tuple[object, ...]:
    """Return a layer's entry for an array of `LAYER`. `size` has the network's own axes."""
    kind, parameter, gain = formula(layer.activation)
    shape = (layer.patch, layer.margin, layer.stride, layer.residual, slot, _three_axes(size))
    weight = layer.weight_std**2 / layer.patch ** len(size)
    return (kind, 1 + is_trained, *shape, parameter, gain, weight, layer.bias_std**2)


def make_stages(
    architecture: Architecture, size: Size, depths: Sequence[int], frozen: int
) -> list[Stage]:
    """Lay out the layers, with a slot for each of the distinct `depths`."""
    layers, flatten = architecture.layers, architecture.readout == "flatten"
    sizes = architecture.map_sizes(size)
    maps = [_three_axes(sides) for sides in (size, *(pooled for _, pooled in sizes))]
    slots = {depth: slot for slot, depth in enumerate(depths)}
    ends = [number for number, layer in enumerate(layers, 1) if layer.pool is not None]
    stages: list[Stage] = []
    for start, stop in reversed(list(pairwise([0, *ends, len(layers)]))):
        # After a pool, the next stage reads out the table that enters it.
        read = [
            NOT_READ if layers[n].pool else slots.get(n + 1, NOT_READ) for n in range(start, stop)
        ]
        records = np.array(
            [
                layer_record(layers[n], n >= frozen, slot, sizes[n][0])
                for n, slot in enumerate(read, start)
            ],
            LAYER,
        )
        strides = np.cumprod([1, *records["stride"]])
        slot = slots.get(start, NOT_READ)
        # Each demand is a spacing of displacements, and the largest that matters along each axis.
        demands = [
            (stride, (0, 0, 0) if flatten else maps[start])
            for stride, place in zip(strides, [slot, *read], strict=True)
            if place != NOT_READ
        ]
        firsts, weights = np.zeros((3, 1), np.int64), np.zeros((3, 1, 1))
        if stages:
            pools = _pool_matrices(layers[stop - 1], sizes[stop - 1][0])
            firsts, weights = _banded(pools)
            demands.append((strides[-1], strides[-1] * _reaches(pools, stages[0].entering)))
        table = _table(maps[start], demands, 1 + (start > frozen), slot)
        leaving = stages[0].entering if stages else table
        sums_at = _sums_at(records[-1]["size"], leaving, len(size)) if stages else np.zeros(4, int)
        stages.insert(0, Stage(records, table, leaving, firsts, weights, sums_at, flatten))
    return stages


def entry_count(stage: Stage) -> float:
    """Return a pair's rough cost in a stage, in updates of a table's entry by a layer."""
    passes = 0.5 + len(stage.layers) + stage.pool_weights.shape[2] ** 2 / 4
    return passes * math.prod(stage.entering.lengths.tolist())


def _three_axes(size: Size) -> Size:
    return (1,) * (3 - len(size)) + size


def _table(
    size: Size, demands: Sequence[tuple[int, Size | Array]], streams: int, slot: int
) -> Table:
    longest = max(size)
    distances = np.abs(np.r_[:longest, 1 - longest : 0])
    needed = np.zeros((3, len(distances)), bool)
    for spacing, reaches in demands:
        needed |= (distances % spacing == 0) & (distances <= np.array(reaches)[:, None])
    counts = np.maximum(np.array(size)[:, None] - distances, 0) * needed
    starts = np.where(counts > 0, np.cumsum(counts, axis=1) - counts, NOT_NEEDED)
    return Table(np.array(size), starts, counts.sum(axis=1), int(streams), slot)


def _pool_matrices(layer: Layer, size: Size) -> list[Array]:
    assert layer.pool is not None
    return [np.ones((1, 1))] * (3 - len(size)) + [layer.pool.weights(side) for side in size]


def _banded(pools: list[Array]) -> tuple[Array, Array]:
    """Return `Stage.pool_firsts` and `Stage.pool_weights`."""
    longest = max(pool.shape[1] for pool in pools)
    band = max(int((pool > 0).sum(axis=0).max()) for pool in pools)
    firsts, weights = np.zeros((3, longest), np.int64), np.zeros((3, longest, band))
    for axis, pool in enumerate(pools):
        firsts[axis, : pool.shape[1]] = np.argmax(pool > 0, axis=0)
        pooled, position = np.nonzero(pool)
        weights[axis, position, pooled - firsts[axis, position]] = pool[pooled, position]
    return firsts, weights


def _reaches(pools: list[Array], pooled: Table) -> Array:
    """Return, by axis, the largest displacement that the pool carries into the pooled table."""
    reaches = []
    for pool, starts in zip(pools, pooled.starts, strict=True):
        reach = np.flatnonzero(starts[: len(pool)] != NOT_NEEDED).max()
        firsts = np.argmax(pool > 0, axis=1)
        lasts = firsts + (pool > 0).sum(axis=1) - 1
        reaches.append(np.max(lasts[reach:] - firsts[: len(pool) - reach]))
    return np.array(reaches)


def _sums_at(size: Array, pooled: Table, dimensions: int) -> Array:
    lengths = pooled.lengths.tolist()
    whole, two_axes, one_axis = (
        pooled.streams * math.prod(size[:axis].tolist() + lengths[axis:]) for axis in range(3)
    )
    two_axes_at = whole if dimensions == 3 else 0
    one_axis_at = two_axes_at + two_axes if dimensions > 1 else 0
    return np.array([one_axis_at, two_axes_at, 0, one_axis_at + one_axis])
