"""From maps (n, tiles, height, width, channels) to features, and back to each position's share.

Every feature is a sum of terms, one from each position. So for any direction d and reference r,
`shares` can split `<d, features - r>` among the positions of one image exactly.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from deepkernels.images.regions import area_weights, pooled_by
from deepkernels.images.symmetry import channel_order, map_order
from deepkernels.runtime.arrays import Array


@dataclass(frozen=True)
class Grid:
    """The mean over each cell of a grid. A grid of one cell is orderless.

    Attributes:
        rows: The cells down the map.
        columns: The cells across it.
        shift: If positive, the map is first averaged over shifts, with Gaussian weights of this
            deviation as a share of a cell.
        has_orbits: Whether the channels are orbits of filters.
    """

    rows: int = 1
    columns: int = 1
    shift: float = 0.0
    has_orbits: bool = True

    def _weights(self, maps: Array) -> list[Array]:
        pairs = zip((self.rows, self.columns), maps.shape[-3:-1], strict=True)
        return [
            gaussian_filter(area_weights(cells, side), (0, self.shift * side / cells))
            for cells, side in pairs
        ]

    def __call__(self, maps: Array) -> Array:
        down, across = self._weights(maps)
        return pooled_by(down, across, maps).mean(axis=1).reshape(len(maps), -1)

    def order(self, width: int, pose: int) -> Array | None:
        shape = self.rows, self.columns, width // (self.rows * self.columns)
        return map_order(shape, pose, has_orbits=self.has_orbits)

    def shares(self, maps: Array, direction: Array, reference: Array) -> Array:
        down, across = self._weights(maps)
        direction, reference = (
            v.reshape(self.rows, self.columns, -1) for v in (direction, reference)
        )
        usual = down.T @ np.sum(direction * reference, axis=-1) @ across
        return (np.sum(maps * pooled_by(down.T, across.T, direction), axis=-1) - usual) / len(maps)


@dataclass(frozen=True)
class Peak:
    """Each channel's greatest value, anywhere. A filter's patch has the side `reach`."""

    reach: int = 1

    def __call__(self, maps: Array) -> Array:
        return maps.reshape(len(maps), -1, maps.shape[-1]).max(axis=1)

    def order(self, width: int, pose: int) -> Array:
        return channel_order(width, pose)

    def shares(self, maps: Array, direction: Array, reference: Array) -> Array:
        values = maps.reshape(-1, maps.shape[-1])
        gains = direction * (values.max(axis=0) - reference)
        shares = np.bincount(values.argmax(axis=0), gains, len(values)).reshape(maps.shape[:-1])
        # The whole patch earned the share, not its centre alone. Reflection keeps the sum.
        return gaussian_filter(shares, (0, self.reach // 2, self.reach // 2))


@dataclass(frozen=True)
class SecondOrder:
    """The matrix root of the second moments C, as C (C + floor)^(-1/2): its upper triangle.

    The root keeps a few strong patterns from deciding the distance.
    """

    floor: float = 1e-6

    def _spectrum(self, maps: Array) -> tuple[Array, Array, Array]:
        """Return the eigenvalues of C, those of (C + floor)^(-1/2), and the eigenvectors."""
        points = maps.reshape(len(maps), -1, maps.shape[-1])
        moments = (points.swapaxes(1, 2) @ points).astype(float) / points.shape[1]
        values, vectors = np.linalg.eigh(moments)
        floors = self.floor * values[:, -1:] + np.finfo(float).tiny
        return values, (np.maximum(values, 0) + floors) ** -0.5, vectors

    def __call__(self, maps: Array) -> Array:
        values, inverse_roots, vectors = self._spectrum(maps)
        roots = (vectors * (values * inverse_roots)[:, None]) @ vectors.swapaxes(1, 2)
        return roots[:, *np.triu_indices(maps.shape[-1])].astype(np.float32)

    def order(self, width: int, pose: int) -> Array:
        channels = int((2 * width) ** 0.5)
        upper, places = np.triu_indices(channels), np.empty((channels, channels), int)
        places[upper] = places.T[upper] = np.arange(width)
        order = channel_order(channels, pose)
        return places[np.ix_(order, order)][upper]

    def shares(self, maps: Array, direction: Array, reference: Array) -> Array:
        _, (inverse_roots,), (vectors,) = self._spectrum(maps[None])
        matrix = np.zeros(vectors.shape)
        matrix[np.triu_indices(len(matrix))] = direction
        form = (vectors * inverse_roots) @ vectors.T @ matrix
        terms = np.sum(maps @ form * maps, axis=-1)
        return (terms - direction @ reference) / terms.size


Pooling = Grid | Peak | SecondOrder
