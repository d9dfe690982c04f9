"""A Gram matrix cut into tiles."""

import math
from dataclasses import dataclass

from deepkernels.kernels.base import DeepKernel
from deepkernels.runtime.arrays import Array, blocks

Tile = tuple[slice, slice]

_SECONDS_A_TILE = 20  # The most work that a stopped worker should lose.
_SIDES, _SIDE_STEP = (32, 1024), 16  # Whole vectors on any processor.
_LEAST_TILES_A_SIDE = 8  # So that even a small matrix spreads over workers.
_MOST_TILES_A_SIDE = 256  # Each tile is a file.


@dataclass(frozen=True)
class Job:
    """A kernel and its data; `Y is X` for a symmetric matrix."""

    kernel: DeepKernel
    X: Array
    Y: Array

    def tile_side(self) -> int:
        longest = max(len(self.X), len(self.Y))
        side = math.sqrt(_SECONDS_A_TILE / self.kernel.seconds_a_pair(self.X.shape[1:]))
        side = max(min(side, longest / _LEAST_TILES_A_SIDE), longest / _MOST_TILES_A_SIDE)
        return _SIDE_STEP * math.ceil(min(max(side, _SIDES[0]), _SIDES[1]) / _SIDE_STEP)

    def tiles(self, side: int) -> list[Tile]:
        """Return the tiles to compute: of a symmetric matrix, the upper triangle."""
        return [
            (rows, columns)
            for rows in blocks(len(self.X), side)
            for columns in blocks(len(self.Y), side)
            if self.Y is not self.X or columns.start >= rows.start
        ]

    def is_mirrored(self, tile: Tile) -> bool:
        return self.Y is self.X and tile[0] != tile[1]

    def compute(self, tile: Tile) -> Array:
        rows, columns = tile
        is_diagonal = self.Y is self.X and rows == columns
        return self.kernel(self.X[rows], None if is_diagonal else self.Y[columns])
