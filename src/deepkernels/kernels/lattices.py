"""The displacements that `subsample` keeps.

A table is positive semidefinite, and so is the indicator of "q - p lies on the lattice", which is
1 within each coset. By Schur's product theorem, their product is too. So a table may be thinned to
any lattice before any pool or read-out, and the result is still a kernel.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from deepkernels.architectures.pools import AveragePool, GaussianPool, Pool
from deepkernels.runtime.arrays import Array

MOST_SUBSAMPLE = 256


class Lattice(NamedTuple):
    """The displacements `i (down_step, shear) + j (0, across_step)`, for whole i and j."""

    down_step: int
    shear: int
    across_step: int

    def rows(self, reach_down: int, reach_across: int) -> list[tuple[int, Array]]:
        """Return each vertical displacement within reach, with its horizontal ones if any."""
        count, found = reach_down // self.down_step, []
        for row in range(-count, count + 1):
            first = (row * self.shear + reach_across) % self.across_step - reach_across
            if first <= reach_across:
                across = np.arange(first, reach_across + 1, self.across_step)
                found.append((row * self.down_step, across))
        return found

    def share(self, vertical: Array, horizontal: Array) -> float:
        """Return the share on the lattice of the pairs of pixels, weighted along each axis."""
        down, across = (np.correlate(side, side, "full") for side in (vertical, horizontal))
        height, width = len(vertical) - 1, len(horizontal) - 1
        kept = sum(down[d + height] * across[a + width].sum() for d, a in self.rows(height, width))
        return float(kept / (down.sum() * across.sum()))


FULL = Lattice(1, 0, 1)


@cache
def sparse_lattice(subsample: int) -> Lattice:
    """Return the best lattice that keeps one displacement in `subsample**2` of every row.

    The sum over a lattice mistakes the frequencies of its dual for a constant. Those of a square
    grid lie on the axes, where the spectra of images and of their borders are strongest. As in
    lattice rules for integration, the shear is the one with the largest Zaremba index.
    """
    period = subsample**2
    shear = max(range(period // 2 + 1), key=lambda shear: _zaremba_index(shear, period))
    return Lattice(1, shear, period)


def _zaremba_index(shear: int, period: int) -> int:
    """Return the least max(1, |h|) max(1, |k|) of the frequencies with h + k shear = 0 mod period.

    Euclid's algorithm visits every frequency that can be the least.
    """
    (last_h, last_k), (h, k), least = (period, 0), (shear, 1), period
    while h:
        least = min(least, h * k)
        (last_h, last_k), (h, k) = (h, k), (last_h % h, last_k + last_h // h * k)
    return min(least, k)


def lattices_for(pools: Sequence[Pool], subsample: int) -> list[Lattice]:
    """Return the lattice of the table before each pool, and of the table after the last.

    A pool that steps by f pixels turns the lattice f L into L, and so uses up a factor f of
    `subsample`. Any other pool sums over the lattice, and the table after it is full.
    """
    if not pools:
        return [sparse_lattice(subsample)]
    pool = pools[0]
    step = pool.size if isinstance(pool, AveragePool) else getattr(pool, "factor", math.inf)
    if step <= subsample and step == int(step):
        later = lattices_for(pools[1:], subsample // int(step))
        return [Lattice(*(int(step) * length for length in later[0])), *later]
    if isinstance(pool, GaussianPool):  # A wider lattice would leave ripples in the pooled table.
        subsample = min(subsample, int(2 * step))
    return [sparse_lattice(subsample), *[FULL] * len(pools)]
