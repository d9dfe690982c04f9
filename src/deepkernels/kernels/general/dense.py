"""A dense kernel layer by layer, for the networks that no function of the cosine describes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepkernels.architectures import Layer
from deepkernels.kernels.base import check_no_overflow
from deepkernels.kernels.general.factors import check_range, factors_of, own_moments
from deepkernels.kernels.general.layout import LAYER, NOT_READ, layer_record
from deepkernels.kernels.general.moments import activate
from deepkernels.kernels.jit import compiled, plain_int
from deepkernels.kernels.simd import LANES, load, store
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, reciprocal

_TILE_ROWS, _TILE_COLUMNS = 256, 512
_TILE_SHARE_OF_BUDGET = 1 / 64


class Rows(NamedTuple):
    """Rows with the input bias as a last feature, and what each has alone.

    Attributes:
        variances: What each layer's activation sees, (layers, rows).
        scales: What multiplies the row in each matrix, (matrices, rows).
        diagonal: The row's kernel with itself in each matrix, (matrices, rows).
    """

    values: Array
    variances: Array
    scales: Array
    diagonal: Array


class LayerByLayer:
    """Fills tiles of the matrices `wanted`, each given as its depth and whether it is an NTK."""

    def __init__(
        self, layer: Layer, frozen: int, wanted: Sequence[tuple[int, bool]], normalize: bool
    ) -> None:
        self.layer, self.normalize, self.wanted = layer, normalize, np.array(wanted, np.int64)
        deepest, has_tangent = self.wanted.max(axis=0)
        # The last record is the read-out, of which only the scales are used.
        trained = [bool(has_tangent) and number >= frozen for number in range(deepest + 1)]
        self.records = np.array([layer_record(layer, t, NOT_READ, ()) for t in trained], LAYER)

    def prepare(self, values: Array) -> Rows:
        layer, variances = self.layer, np.empty((len(self.records), len(values)))
        tangent, diagonal = np.zeros(len(values)), np.empty((len(self.wanted), len(values)))
        with np.errstate(over="ignore", invalid="ignore"):
            after = np.einsum("ij,ij->i", values, values)
            for depth, before in enumerate(variances):
                before[:] = layer.weight_std**2 * after + layer.bias_std**2
                check_range(before, "float64")
                tangent *= layer.weight_std**2
                for matrix in np.flatnonzero(self.wanted[:, 0] == depth):
                    diagonal[matrix] = before + tangent * self.wanted[matrix, 1]
                if depth + 1 < len(variances):
                    after, slope = own_moments(layer.activation, before, "float64")
                    tangent = (tangent + before * (self.records[depth]["streams"] - 1)) * slope
        check_no_overflow(diagonal)
        if not self.normalize:
            return Rows(values, variances[:-1], np.ones_like(diagonal), diagonal)
        return Rows(values, variances[:-1], reciprocal(np.sqrt(diagonal)), 1.0 * (diagonal > 0))

    def diagonal(self, rows: Rows) -> Array:
        """Return each row's entry with itself in the first matrix."""
        return rows.diagonal[0]

    def tile_shape(self, rows: Rows, columns: Rows) -> tuple[int, int]:
        """Return the usual tile, or a smaller one if long series would crowd the memory."""
        largest = np.array([max(side.variances.max(initial=0) for side in (rows, columns))])
        a_row = 8 * len(self.records) * self._factors(largest).size
        most = max(LANES, int(memory.budget() * _TILE_SHARE_OF_BUDGET / a_row))
        return min(_TILE_ROWS, most), min(_TILE_COLUMNS, most)

    def fill(self, rows: Rows, down: slice, columns: Rows, across: slice, out: Array) -> None:
        """Write the tile into `out`, which holds the whole matrices."""
        products = rows.values[down] @ columns.values[across].T
        layers, spare = len(rows.variances), -products.shape[1] % LANES
        x = self._factors(rows.variances[:, down].T)
        y = self._factors(np.pad(columns.variances[:, across], [(0, 0), (0, spare)]))
        groups = (products.shape[1] + spare) // LANES
        packed = y.reshape(layers, groups, LANES, y.shape[-1]).swapaxes(2, 3).reshape(-1, LANES)
        scales = rows.scales[:, down].copy(), columns.scales[:, across].copy()
        _through_layers(
            self.records,
            products,
            (x.reshape(len(products), -1), x.shape[-1]),
            (np.ascontiguousarray(packed), y.shape[-1]),
            self.wanted,
            scales,
            out,
            (down.start, across.start),
        )

    def _factors(self, variances: Array) -> Array:
        return factors_of(self.layer.activation, variances, "float64")


@compiled
def _through_layers(
    layers: Array,
    products: Array,
    x: tuple[Array, int],
    y: tuple[Array, int],
    wanted: Array,
    scales: tuple[Array, Array],
    out: Array,
    corner: tuple[int, int],
) -> None:
    """Take each row of inner products through all layers while it stays in the cache.

    `x` and `y` hold factors by layer, and how many each sample has in a layer.
    """
    count = products.shape[1]
    vectors = -(-count // LANES)
    work = np.zeros((1 + 2 * vectors, LANES))
    flat = work.ravel()
    at, tangent_at = plain_int(1), 1 + vectors
    for row in range(len(products)):
        for column in range(vectors * LANES):
            flat[LANES + column] = products[row, column] if column < count else 0.0
        streams = 1
        for depth in range(len(layers)):
            layer = layers[depth]
            weight, bias = layer.weight, layer.bias
            for index in range(vectors):
                value = load(work, at + index) * weight + bias
                tangent = load(work, tangent_at + index) * weight + bias if streams == 2 else value
                store(work, at + index, value)
                store(work, tangent_at + index, tangent)
            for matrix in range(len(wanted)):
                if wanted[matrix, 0] == depth:
                    values = flat[LANES * (tangent_at if wanted[matrix, 1] else at) :]
                    target = out[matrix, corner[0] + row, corner[1] :]
                    scale, others = scales[0][matrix, row], scales[1][matrix]
                    for column in range(count):
                        target[column] = values[column] * scale * others[column]
            if depth + 1 < len(layers):
                x_walk = (depth * x[1], plain_int(0), x[1])
                y_walk = (depth * vectors * y[1], y[1], y[1])
                activate(layer, work, at, tangent_at, vectors, x[0][row], x_walk, y[0], y_walk)
                streams = layer.streams
