"""The kernel of the members that are learned by marginal likelihood."""

from dataclasses import astuple, dataclass

import numpy as np

from deepkernels.runtime.arrays import Array, blocks

_ENTRIES_IN_A_TILE = 2**15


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
        lengths, other_lengths = squared_lengths(X), squared_lengths(others)
        matrix = X @ others.T
        for rows in blocks(len(X), _ENTRIES_IN_A_TILE // len(others)):
            columns = slice(rows.start if Y is None else 0, None)
            products = matrix[rows, columns]
            r = distances(products, lengths[rows], other_lengths[columns])
            products[...] = self.of(products, r, np.exp(-r))
        if Y is None:
            for rows in blocks(len(X), 128):
                matrix[rows.stop :, rows] = matrix[rows, rows.stop :].T
                matrix[rows, rows] = np.triu(matrix[rows, rows]) + np.triu(matrix[rows, rows], 1).T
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


def distances(products: Array, lengths: Array, other_lengths: Array) -> Array:
    """Return distances, from inner products and squared lengths."""
    # The root would magnify the rounding error between equal points, so that much is taken off.
    shrunk = 1 - 32 * float(np.finfo(products.dtype).eps)
    squares = products * -2
    squares += shrunk * lengths[:, None]
    squares += shrunk * other_lengths
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
