"""The kernel of the members that are learned by marginal likelihood."""

import math
from dataclasses import astuple, dataclass

import numpy as np

from deepkernels.kernels.base import mirror_upper_triangle
from deepkernels.kernels.jit import compiled
from deepkernels.kernels.simd import LANES, load, store, zero_for
from deepkernels.runtime.arrays import Array, blocks


@dataclass(frozen=True)
class MixtureKernel:
    """A sum of four kernels between points at distance r, whose inner product is s.

        k = rough exp(-r) + smooth (1 + r + r^2 / 3) exp(-r) + additive s + pairwise s^2

    The first two are Matern's kernels of order 1/2, which has the cusp of a ReLU network's tangent
    kernel, and 5/2. On ramps, the last two are the main effects and two-way terms of an ANOVA.
    """

    rough: float
    smooth: float
    additive: float
    pairwise: float

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        others = X if Y is None else Y
        matrix = X @ others.T
        down, across = (squared_lengths(points) * _shrinkage(matrix) for points in (X, others))
        rough, smooth, additive, pairwise = map(float, astuple(self))
        _from_products(matrix, down, across, rough, smooth, additive, pairwise, Y is None)
        if Y is None:
            for rows in blocks(len(X), 128):
                matrix[rows.stop :, rows] = matrix[rows, rows.stop :].T
                mirror_upper_triangle(matrix[rows, rows])
        return matrix

    def of(self, products: Array, r: Array, decay: Array) -> Array:
        """Return the kernel, given s, r and exp(-r)."""
        values = r * (self.smooth / 3)
        values += self.smooth
        values *= r
        values += self.smooth + self.rough
        values *= decay
        polynomial = products * self.pairwise
        polynomial += self.additive
        polynomial *= products
        values += polynomial
        return values

    def gradients(
        self, G: Array, points: Array, products: Array, r: Array, decay: Array
    ) -> tuple[Array, Array]:
        """Return the gradients of sum(G k) / 2 by the log amplitudes and by the points.

        G is symmetric. The other matrices are as for `of`, and r is overwritten.
        """
        near, linear = G * decay, G * products
        far = near * r
        rough = near.sum()
        smooth = rough + far.sum() + np.vdot(far, r) / 3
        by_amplitudes = np.array([rough, smooth, linear.sum(), np.vdot(linear, products)])
        # Each pair pulls with -G k'(r) / r. The cusp between equal points has no slope.
        r[r == 0] = np.inf
        np.fill_diagonal(r, np.inf)
        pulls = np.divide(self.rough, r, out=r)
        pulls += self.smooth / 3
        pulls *= near
        pulls += self.smooth / 3 * far
        totals = pulls.sum(axis=1, keepdims=True)
        pulls += self.additive * G
        pulls += 2 * self.pairwise * linear
        return by_amplitudes * astuple(self) / 2, pulls @ points - totals * points

    def diag(self, X: Array) -> Array:
        lengths = squared_lengths(X)
        return self.rough + self.smooth + lengths * (self.additive + self.pairwise * lengths)


def squared_lengths(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)


def _shrinkage(products: Array) -> float:
    """The root would magnify the rounding error between equal points, so that much is taken off."""
    return 1 - 32 * float(np.finfo(products.dtype).eps)


@compiled
def _from_products(
    matrix: Array,
    lengths: Array,
    other_lengths: Array,
    rough: float,
    smooth: float,
    additive: float,
    pairwise: float,
    is_upper_only: bool,
) -> None:
    """Turn inner products into the kernel in one pass, where `MixtureKernel.of` takes many."""
    count = matrix.shape[1]
    padded = np.zeros((2, -(-count // LANES), LANES), matrix.dtype)
    row, across = padded[0], padded[1]
    entries, zero = row.ravel(), zero_for(row)
    across.ravel()[:count] = other_lengths
    for y in range(len(matrix)):
        first = y if is_upper_only else 0
        entries[count:] = 0
        given, copied = matrix[y, first:], entries[first:count]
        for x in range(len(given)):  # Numba's assignment of slices is far slower.
            copied[x] = given[x]
        for place in range(first // LANES, len(row)):
            s = load(row, place)
            r = math.sqrt(max(lengths[y] - 2.0 * s + load(across, place), zero))
            matern = (smooth / 3 * r + smooth) * r + (smooth + rough)
            store(row, place, matern * math.exp(zero - r) + (pairwise * s + additive) * s)
        for x in range(len(given)):
            given[x] = copied[x]


def distances(products: Array, lengths: Array, other_lengths: Array) -> Array:
    """Return distances, from inner products and squared lengths."""
    shrunk = _shrinkage(products)
    squares = products * -2
    squares += shrunk * lengths[:, None]
    squares += shrunk * other_lengths
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
