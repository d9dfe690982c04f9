"""Maps on grids of different sizes: pooling by area, and sharing a score among regions."""

from collections.abc import Callable

import numpy as np

from deepkernels.image_io.images import Size
from deepkernels.runtime.arrays import Array

_MOST_REGIONS_A_SIDE = 8
_ORDERS = 4


def area_weights(cells: int, side: int) -> Array:
    """Return the matrix (cells, side) that averages each cell over the pixels that it covers."""
    edges = np.linspace(0, side, cells + 1)
    covered = np.clip(edges[:, None] - np.arange(side), 0, 1)
    return np.diff(covered, axis=0) * cells / side


def pooled_by(down: Array, across: Array, maps: Array) -> Array:
    """Apply one matrix to the rows of maps (..., height, width, channels), one to the columns."""
    *batch, height, width, channels = maps.shape
    rows = down.astype(maps.dtype) @ maps.reshape(*batch, height, -1)
    return across.astype(maps.dtype) @ rows.reshape(*batch, len(down), width, channels)


def spread(shares: Array, size: Size) -> Array:
    """Return a map of shares at another size, with the same sum over every region."""
    down, across = map(area_weights, shares.shape, size)
    return down.T @ shares @ across


def revealed(score: Callable[[Array], Array], start: Array, end: Array) -> Array:
    """Share `score(end) - score(start)` among the regions of maps (height, width, channels).

    The regions of `end` replace those of `start` one by one, and each gets the change that it
    makes. The mean over a few orders, each also run backwards, estimates the Shapley values.
    `score` takes flattened maps.
    """
    grid = tuple(min(side, _MOST_REGIONS_A_SIDE) for side in start.shape[:2])
    down, across = (np.arange(side) * n // side for side, n in zip(start.shape, grid, strict=False))
    region, count = down[:, None] * grid[1] + across, grid[0] * grid[1]
    generator, shares = np.random.default_rng(0), np.zeros(count)
    for _ in range(_ORDERS // 2):
        forward = generator.permutation(count)
        for turn_of in forward, count - 1 - forward:
            is_shown = turn_of[region] < np.arange(count + 1)[:, None, None]
            steps = np.where(is_shown[..., None], end, start).reshape(count + 1, -1)
            shares += np.diff(score(steps))[turn_of] / _ORDERS
    return shares.reshape(grid)
