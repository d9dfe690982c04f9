"""A dense kernel between unit vectors, as a function of their cosine r, and its look-up table.

This describes every network of homogeneous layers, in which the rows' lengths factor out. The
function has square-root singularities at r = -1 and 1, but is smooth on either side of zero in
u = sign(r) (1 - sqrt(1 - |r|)). So cubics on equal pieces of u replace every layer, at any depth.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from deepkernels.architectures.activations import Homogeneous
from deepkernels.kernels.base import check_no_overflow
from deepkernels.kernels.cubics import LEAST_GAP, look_up
from deepkernels.runtime.arrays import Array, peaks, reciprocal

_TOLERANCE = 1e-10
_PIECE_COUNTS = (2**8, 2**9, 2**10, 2**12, 2**14, 2**16)
_NODES = np.array([0, 0.25, 0.75, 1])
_TILE_ROWS, _TILE_COLUMNS = 128, 4096


@dataclass(frozen=True)
class Profile:
    """The tangent kernel of `depth` layers; with all of them frozen, it is the NNGP."""

    depth: int
    activation: Homogeneous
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

    def apply(
        self, cosines: Array, scales: tuple[Array, Array], out: Array, corner: tuple[int, int]
    ) -> None:
        """Write the kernel at `cosines`, times its row's and column's scales, at `corner`."""
        table = _table(self)
        if table is not None:
            look_up(table, cosines, *scales, out, corner)
            return
        gap = np.where(1 - cosines > LEAST_GAP, 1 - cosines, 0)
        tile = out[corner[0] :, corner[1] :][: len(gap), : gap.shape[1]]
        tile[...] = self.at_gap(gap) * scales[0][:, None] * scales[1]


class Directions(NamedTuple):
    """Rows as unit vectors, their lengths, and what multiplies each row in each matrix."""

    values: Array
    lengths: Array
    scales: list[Array]


class ByCosine:
    """Fills tiles of one matrix for each profile, whose network scales all rows by its `gain`."""

    def __init__(
        self, profiles: Sequence[Profile], gains: Sequence[float], normalize: bool
    ) -> None:
        self.profiles, self.gains, self.normalize = profiles, gains, normalize

    def prepare(self, values: Array) -> Directions:
        """Return the directions of rows, which are overwritten."""
        largest = peaks(values)  # Dividing by it first keeps the squares in range.
        values /= largest[:, None]
        lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
        values *= reciprocal(lengths)[:, None]
        lengths *= largest
        if self.normalize:
            scales = [(lengths > 0) / np.sqrt(peak(profile)) for profile in self.profiles]
            return Directions(values, lengths, scales)
        for profile, gain in zip(self.profiles, self.gains, strict=True):
            longest = float(lengths.max()) * gain
            check_no_overflow(longest * longest * peak(profile))
        return Directions(values, lengths, [lengths * gain for gain in self.gains])

    def diagonal(self, rows: Directions) -> Array:
        """Return each row's entry with itself in the first matrix."""
        return rows.scales[0] ** 2 * peak(self.profiles[0])

    def tile_shape(self, rows: Directions, columns: Directions) -> tuple[int, int]:
        return _TILE_ROWS, _TILE_COLUMNS

    def fill(
        self, rows: Directions, down: slice, columns: Directions, across: slice, out: Array
    ) -> None:
        """Write the tile into `out`, which holds the whole matrices."""
        cosines = rows.values[down] @ columns.values[across].T
        for number, profile in enumerate(self.profiles):
            scales = rows.scales[number][down], columns.scales[number][across]
            profile.apply(cosines, scales, out[number], (down.start, across.start))


@lru_cache(maxsize=256)
def peak(profile: Profile) -> float:
    """Return the kernel at r = 1, its largest value."""
    value = float(profile.at_gap(np.zeros(1))[0])
    check_no_overflow(value)
    return value


@lru_cache(maxsize=64)
def _table(profile: Profile) -> Array | None:
    """Return the cubics' coefficients, or None if the kernel is too sharp for any table."""

    def sample(pieces: int, offsets: Array) -> Array:
        u = (np.arange(pieces)[:, None] + offsets) * 2 / pieces - 1
        return profile.at_gap(np.where(u > 0, (1 - u) ** 2, 2 - (1 + u) ** 2))

    for pieces in _PIECE_COUNTS:
        table = np.linalg.solve(np.vander(_NODES), sample(pieces, _NODES).T).T
        middle = np.array([0.5])
        error = np.abs(table @ np.vander(middle, 4).T - sample(pieces, middle)).max()
        if error <= _TOLERANCE * peak(profile):
            return np.ascontiguousarray(np.vstack([table, [0, 0, 0, peak(profile)]]))
    return None
