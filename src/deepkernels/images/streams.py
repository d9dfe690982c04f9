"""Two-layer CKNs whose filters come in all poses. One sees colour, and one sees shape alone.

Together they do far better than either at twice its width, as the patch and gradient maps of
Mairal et al. (2014) do.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepkernels.architectures import Architecture, Exponential, GaussianPool, Layer
from deepkernels.images.banks import FAINT, lengths, mixed, orbit_kmeans, whitening_stage
from deepkernels.images.symmetry import symmetric_moments
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import needs_extra

with needs_extra("vision", "The CKN method"):
    import torch

    from deepkernels.networks.network import Filters, as_maps, torch_device


@dataclass(frozen=True)
class Design:
    """A stream's settings.

    Attributes:
        sees_shape_alone: Whether it takes the grey level, and an edge and its negative as the same.
        keep_mean: The share of each patch's mean colour, as in `ImagePreprocessor`.
        contrast_power: The power to which each whitened patch's length is raised.
        filters: The widths of the two layers.
        patch: The side of the second layer's patches.
    """

    sees_shape_alone: bool
    keep_mean: float
    contrast_power: float
    filters: tuple[int, int]
    patch: int


DESIGNS = {
    "colour": Design(False, keep_mean=0.1, contrast_power=1.0, filters=(64, 256), patch=1),
    "shape": Design(True, keep_mean=0.0, contrast_power=0.5, filters=(32, 256), patch=3),
}

_FIRST = Layer(1, activation=Exponential(1 / 0.6**2), pool=GaussianPool(2))
_SECOND = Layer(activation=Exponential(5.0), pool=GaussianPool(3))
_PROJECTION_RIDGE = 1e-3
_FIRST_PATCHES, _SECOND_PATCHES = 10_000, 5000


def _partial_whitening(moments: Array, power: float, ridge: float) -> Array:
    """Return the symmetric matrix that scales each direction by (eigenvalue + ridge)^-power.

    Eigenvalues are in units of their mean. Unlike a rotation, it leaves each channel in its orbit.
    """
    values, vectors = np.linalg.eigh(moments)
    factors = (np.maximum(values, 0) / (values.mean() or 1.0) + ridge) ** -power
    return ((vectors * factors) @ vectors.T).astype(np.float32)


def _one_layer(layer: Layer, filters: Array) -> Filters:
    """Return a network of one layer, for filters (n, side, side, channels)."""
    assert isinstance(layer.activation, Exponential)
    architecture = Architecture([replace(layer, patch=filters.shape[1], filters=len(filters))])
    weights = np.ascontiguousarray(np.moveaxis(filters, -1, 1))
    return Filters(architecture, _PROJECTION_RIDGE, [weights], [math.log(layer.activation.alpha)])


def _run(filters: Filters, maps: Array, device: str) -> Array:
    place = torch_device(device)
    with torch.no_grad():
        return filters.network(place)(as_maps(maps, place)).permute(0, 2, 3, 1).cpu().numpy()


def _sample(maps: Array, side: int, count: int, generator: np.random.Generator) -> Array:
    """Return patches (count, side, side, channels) from random places of zero-padded maps."""
    margin = (side // 2, side // 2)
    windows = sliding_window_view(
        np.pad(maps, [(0, 0), margin, margin, (0, 0)]), (side,) * 2, (1, 2)
    )
    count = min(count, math.prod(maps.shape[:3]))
    places = generator.integers(maps.shape[:3], size=(count, 3))
    return np.moveaxis(windows[tuple(places.T)], 1, -1)


def _unit(vectors: Array) -> Array:
    return vectors / lengths(vectors, 1e-12)


def _rooted(cells: Array) -> Array:
    """The root and the unit length keep strong textures from outvoting faint ones."""
    roots = np.copysign(np.sqrt(np.abs(cells)), cells)
    return _unit(roots - roots.mean(axis=-1, keepdims=True))


@dataclass(frozen=True)
class PatchInput:
    """Whitened 3 x 3 patches, of typical length 1, whose lengths are then raised to a power."""

    stage: ImagePreprocessor
    is_grey: bool
    gain: float = 1.0
    power: float = 1.0
    floor: float = FAINT

    def __call__(self, images: Array) -> Array:
        patches = self.stage.transform(_grey(images) if self.is_grey else images)
        patches *= self.gain
        if self.power != 1:
            patches *= lengths(patches, self.floor) ** (self.power - 1)
        return patches


def _grey(images: Array) -> Array:
    return mixed(images, np.full((images.shape[-1], 1), 1 / images.shape[-1], np.float32))


@dataclass(frozen=True)
class Stream:
    """A CKN with three maps: the first layer's, the second's, and the second's normalised.

    Attributes:
        patches: The input stage.
        first: The first layer.
        mixing: What multiplies its channels. It adds each filter's response to its negative's, if
            the layer has both, and partly whitens the result.
        second: The second layer.
        centre: The mean of the second layer's cells, after their root at unit length.
        whitening: What partly whitens those.
    """

    patches: PatchInput
    first: Filters
    mixing: Array
    second: Filters
    centre: Array
    whitening: Array

    @classmethod
    def learn(
        cls, design: Design, crops: list[Array], generator: np.random.Generator, device: str
    ) -> "Stream":
        """Learn from batches of small crops, one batch from each scale."""
        is_grey, side = design.sees_shape_alone, min(min(part.shape[1:3]) for part in crops)
        squares = np.concatenate([part[:, :side, :side] for part in crops])
        stage = whitening_stage(_grey(squares) if is_grey else squares, 3, design.keep_mean)
        typical = float(lengths(PatchInput(stage, is_grey)(squares)).mean())
        patches = PatchInput(stage, is_grey, 1 / (typical or 1.0), design.contrast_power)

        inputs = patches(squares)
        points = _sample(inputs, 1, _FIRST_PATCHES, generator)
        points = points.reshape(len(points), 3, 3, -1)
        filters = orbit_kmeans(points, design.filters[0], generator, ignores_sign=is_grey)
        signs = [1, -1] if is_grey else [1]
        filters = np.concatenate([sign * filters for sign in signs])
        first = _one_layer(_FIRST, filters.reshape(len(filters), 1, 1, -1))
        folding = np.tile(np.eye(design.filters[0], dtype=np.float32), (len(signs), 1))
        maps = mixed(_run(first, inputs, device), folding)
        _, moments = symmetric_moments(maps.reshape(-1, maps.shape[-1]))
        whitening = _partial_whitening(moments, power=0.25, ridge=0.1)

        maps = mixed(maps, whitening)
        points = _sample(maps, design.patch, _SECOND_PATCHES, generator)
        second = _one_layer(
            _SECOND, orbit_kmeans(points, design.filters[1], generator, has_orbits=True)
        )
        cells = _rooted(_run(second, maps, device))
        centre, moments = symmetric_moments(cells.reshape(-1, cells.shape[-1]))
        last = _partial_whitening(moments - np.outer(centre, centre), power=0.3, ridge=0.3)
        return cls(patches, first, folding @ whitening, second, centre.astype(np.float32), last)

    def maps(self, images: Array, device: str) -> list[Array]:
        first = mixed(_run(self.first, self.patches(images), device), self.mixing)
        cells = _run(self.second, first, device)
        return [first, cells, _unit(mixed(_rooted(cells) - self.centre, self.whitening))]


@contextmanager
def one_thread_a_task() -> Iterator[None]:
    """Keep PyTorch from starting threads of its own inside ours."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
