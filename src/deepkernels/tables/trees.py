"""Randomised regression trees on binned features: growing one, and adding up many."""

from dataclasses import dataclass

import numpy as np

from deepkernels.kernels.jit import compiled
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.threads import run_tasks, thread_count
from deepkernels.tables.splitting import grow_nodes

_ROWS_IN_A_TASK = 2048
_MOST_BINS = 255


@dataclass(frozen=True)
class Growth:
    """How a tree is grown.

    At each node, `features` random features are tried, each at `cuts` evenly spaced thresholds with
    a random offset. One cut gives the extremely randomised trees of Geurts et al. (2006), and many
    give nearly the best split. A leaf's value is its sum of residuals over its sum of curvatures
    plus `ridge`, and each leaf has at least `least_rows`.
    """

    depth: int
    features: int
    cuts: int
    least_rows: int
    ridge: float


@dataclass(frozen=True)
class Trees:
    """Trees whose values add up. Each begins at a node in `roots`.

    A row goes from a node to `children[node]`, or to the node after that one if its value of
    `features[node]` is above `thresholds[node]`. At a leaf, `children` holds -1 - i, where i is the
    leaf's row in `values`.
    """

    roots: Array
    features: Array
    thresholds: Array
    children: Array
    values: Array

    def sums(self, rows: Array) -> Array:
        """Return the sum of the trees' values for rows with no missing value: (rows, outputs)."""
        rows, totals = np.ascontiguousarray(rows), np.zeros((len(rows), self.values.shape[1]))
        parts = blocks(len(rows), _ROWS_IN_A_TASK)
        run_tasks(lambda part: self.add_to(totals[part], rows[part]), parts, thread_count(None))
        return totals

    def add_to(self, totals: Array, rows: Array) -> None:
        nodes = self.roots, self.features, self.thresholds, self.children
        _add_leaves(rows, *nodes, self.values, totals)


def joined(parts: list[Trees], factor: float) -> Trees:
    """Return all the trees of several parts, with their values multiplied by `factor`."""
    sizes = np.array([[len(part.children), len(part.values)] for part in parts])
    nodes, leaves = (np.cumsum(sizes, axis=0) - sizes).T
    roots = np.concatenate([part.roots + first for part, first in zip(parts, nodes, strict=True)])
    children = np.concatenate([part.children for part in parts])
    shifts = np.where(children < 0, -np.repeat(leaves, sizes[:, 0]), np.repeat(nodes, sizes[:, 0]))
    return Trees(
        roots.astype(np.int32),
        np.concatenate([part.features for part in parts]),
        np.concatenate([part.thresholds for part in parts]),
        (children + shifts).astype(np.int32),
        np.concatenate([part.values for part in parts]) * np.float32(factor),
    )


class Grower:
    """Grows trees on some features of rows with no missing value, which it cuts into bins."""

    def __init__(self, rows: Array, features: Array) -> None:
        bins = np.empty((len(features), len(rows)), np.uint8)
        edges = np.zeros((len(features), _MOST_BINS))
        for place, column in enumerate(rows.T[features]):
            levels = np.unique(column)
            if len(levels) > _MOST_BINS:
                shares = np.linspace(0, 1, _MOST_BINS)
                levels = np.unique(np.quantile(column, shares, method="nearest"))
            # Just off the middle, where a value on the same grid would fall by its rounding.
            between = levels[:-1] + 0.500001 * np.diff(levels)
            edges[place, : len(between)], bins[place] = between, np.searchsorted(between, column)
        # Features are put in an order of their own, so that the table's does not change the trees.
        order = np.argsort(bins @ np.random.default_rng(0).integers(2**20, size=len(rows)))
        self._features = features[order].astype(np.int32)
        self._bins, self._edges = bins[order], edges[order]

    def grow(
        self, rows: Array, residuals: Array, curvatures: Array, growth: Growth, seed: int
    ) -> Trees:
        """Grow one tree on some `rows`, given all rows' weighted residuals and curvatures."""
        limits = growth.depth, growth.features, growth.cuts, growth.least_rows, growth.ridge
        places, bins, children, values = grow_nodes(
            self._bins, rows.copy(), residuals, curvatures, *limits, seed
        )
        root = np.zeros(1, np.int32)
        return Trees(root, self._features[places], self._edges[places, bins], children, values)


@compiled
def _add_leaves(
    rows: Array,
    roots: Array,
    features: Array,
    thresholds: Array,
    children: Array,
    values: Array,
    totals: Array,
) -> None:
    for root in roots:
        for row in range(len(rows)):
            node = root
            while children[node] >= 0:
                # Unsigned indices spare the test for a negative one.
                at = np.uint32(node)
                node = children[at] + (rows[row, np.uint32(features[at])] > thresholds[at])
            for output in range(values.shape[1]):
                totals[row, output] += values[-1 - children[node], output]
