"""A dense kernel between unit vectors, as a function of their cosine r, and its look-up table.

The function has square-root singularities at r = -1 and 1, but is smooth on either side of zero in
u = sign(r) (1 - sqrt(1 - |r|)). So cubics on equal pieces of u replace every layer, at any depth.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from deepkernels.architectures.activations import AnyActivation
from deepkernels.kernels.base import check_no_overflow
from deepkernels.kernels.jit import compiled
from deepkernels.runtime.arrays import Array

_TOLERANCE = 1e-10
_PIECE_COUNTS = (2**8, 2**9, 2**10, 2**12, 2**14, 2**16)
_NODES = np.array([0, 0.25, 0.75, 1])
# A smaller gap 1 - |r| is rounding error on parallel rows, which the square root would magnify.
_LEAST_GAP = 1e-14


@dataclass(frozen=True)
class Profile:
    """The tangent kernel of `depth` layers; with all of them frozen, it is the NNGP."""

    depth: int
    activation: AnyActivation
    frozen: int

    def at_gap(self, gap: Array) -> Array:
        """Return the kernel at r = 1 - gap, layer by layer."""
        tangent = np.zeros_like(gap)
        with np.errstate(over="ignore", invalid="ignore"):
            for layer in range(self.depth):
                if layer >= self.frozen:
                    tangent = tangent + (1 - gap)
                gap, slope = self.activation.at_gap(gap)
                tangent = tangent * slope
        return tangent + (1 - gap)

    def peak(self) -> float:
        """Return the kernel at r = 1, its largest value."""
        value = float(self.at_gap(np.zeros(1))[0])
        check_no_overflow(value)
        return value

    def apply(self, cosines: Array, row_scales: Array, column_scales: Array, out: Array) -> None:
        """Write the kernel at `cosines`, times the scales of its row and column, into `out`."""
        table = _table(self)
        if table is not None:
            _look_up(table, cosines, row_scales, column_scales, out)
            return
        gap = np.where(1 - cosines > _LEAST_GAP, 1 - cosines, 0)
        out[...] = self.at_gap(gap) * row_scales[:, None] * column_scales


@lru_cache(maxsize=64)
def _table(profile: Profile) -> Array | None:
    """Return the cubics' coefficients, or None if the kernel is too sharp for any table."""

    def sample(pieces: int, offsets: Array) -> Array:
        u = (np.arange(pieces)[:, None] + offsets) * 2 / pieces - 1
        return profile.at_gap(np.where(u > 0, (1 - u) ** 2, 2 - (1 + u) ** 2))

    peak = profile.peak()
    for pieces in _PIECE_COUNTS:
        table = np.linalg.solve(np.vander(_NODES), sample(pieces, _NODES).T).T
        middle = np.array([0.5])
        error = np.abs(table @ np.vander(middle, 4).T - sample(pieces, middle)).max()
        if error <= _TOLERANCE * peak:
            return np.ascontiguousarray(np.vstack([table, [0, 0, 0, peak]]))
    return None


@compiled
def _look_up(
    table: Array, cosines: Array, row_scales: Array, column_scales: Array, out: Array
) -> None:
    half = (len(table) - 1) / 2
    count = cosines.shape[1]
    pieces, offsets = np.empty(count, np.int32), np.empty(count)
    for row in range(len(cosines)):
        # Two loops, because the first vectorises and the second gathers.
        for column in range(count):
            cosine = cosines[row, column]
            gap = 1 - abs(cosine)
            root = math.sqrt(gap if gap > _LEAST_GAP else 0.0)
            position = half + math.copysign(half - half * root, cosine)
            pieces[column] = np.int32(position)
            offsets[column] = position - np.int32(position)
        scale = row_scales[row]
        for column in range(count):
            piece, offset = np.uint32(pieces[column]), offsets[column]
            value = (table[piece, 0] * offset + table[piece, 1]) * offset + table[piece, 2]
            out[row, column] = (value * offset + table[piece, 3]) * scale * column_scales[column]
