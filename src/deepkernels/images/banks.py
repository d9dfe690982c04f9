"""Banks of filters, learned without labels, that turn images into maps.

Every filter comes in all eight poses, so that a posed image only reorders a map.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from deepkernels.images.symmetry import POSES, in_every_turn, map_order
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime.arrays import Array, reciprocal

_PIXELS_TO_WHITEN = 10_000
_WHITENING_RIDGE = 0.1
_KMEANS_ITERATIONS = 8

_TEMPLATES, _TEMPLATE_ALPHA, _TEMPLATE_COLOUR = 64, 7.0, 0.3
_TEMPLATE_PATCH, _MOST_CHANNELS_FOR_IT = 5, 4
_PATCHES_FROM_AN_IMAGE = 8
_LEVELS = 16

FAINT = 0.1  # The length below which a whitened patch is mostly noise; a typical one has 1.


class Bank(Protocol):
    def maps(self, images: Array, device: str) -> list[Array]:
        """Return one or more maps (n, height, width, channels) of images."""


def lengths(vectors: Array, floor: float = 0.0) -> Array:
    """Return sqrt(|v|^2 + floor^2) along the last axis, which is kept."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors) + floor**2)[..., None]


def mixed(maps: Array, matrix: Array) -> Array:
    """Return `maps @ matrix` as one product, which NumPy would split into many small ones."""
    return (maps.reshape(-1, len(matrix)) @ matrix).reshape(*maps.shape[:-1], -1)


def whitening_stage(
    images: Array, patch: int, keep_mean: float, ridge: float = _WHITENING_RIDGE
) -> ImagePreprocessor:
    """Return a stage that gives whitened patches, and treats all poses alike."""
    sample = images[:: max(1, images[..., 0].size // _PIXELS_TO_WHITEN)]
    stage = ImagePreprocessor("whiten_patches", patch=patch, ridge=ridge, keep_mean=keep_mean)
    return stage.fit(in_every_turn(sample))


def orbit_kmeans(
    points: Array,
    count: int,
    generator: np.random.Generator,
    *,
    has_orbits: bool = False,
    ignores_sign: bool = False,
) -> Array:
    """Return `count` unit filters for patches (n, side, side, channels): centres in all poses.

    This is spherical k-means in which a patch may join a centre in any pose, and is turned back
    before it is added. `has_orbits` says that the patches' channels are such orbits themselves.
    """
    shape = points.shape[1:]
    orders = np.array([map_order(shape, pose, has_orbits=has_orbits) for pose in POSES])
    points = points.reshape(len(points), -1)
    points = (points * reciprocal(lengths(points))).astype(np.float32)
    centres = points[generator.integers(len(points), size=count // len(POSES))]
    # The noise tells apart the starts that are blank or alike.
    centres = centres + generator.normal(0, 1e-3, centres.shape).astype(np.float32)
    for iteration in range(_KMEANS_ITERATIONS + 1):
        centres /= lengths(centres)
        filters = centres[:, orders].reshape(count, -1)
        if iteration < _KMEANS_ITERATIONS:
            cosines = points @ filters.T
            nearest = np.arange(len(points)), (abs(cosines) if ignores_sign else cosines).argmax(1)
            votes = np.zeros_like(cosines)
            votes[nearest] = np.sign(cosines[nearest]) if ignores_sign else 1
            sums = (votes.T @ points).reshape(len(centres), len(POSES), -1)
            turned_back = np.take_along_axis(sums, np.argsort(orders)[None], axis=2)
            centres = turned_back.sum(axis=1) + 1e-3 * centres
    return filters.reshape(count, *shape)


@dataclass(frozen=True)
class Templates:
    """Filters for the patches that stand out most, such as a scratch, a spot or a mark.

    k-means on all patches spends no filter on something so rare. The map holds the logarithm of a
    CKN layer's activation, `log |x| + alpha (z'x / |x| - 1)`, of which the peak is what counts.
    """

    stage: ImagePreprocessor
    filters: Array
    alpha: float
    floor: float

    @classmethod
    def learn(cls, images: Array, generator: np.random.Generator) -> "Templates":
        channels = images.shape[-1]
        patch = _TEMPLATE_PATCH if channels <= _MOST_CHANNELS_FOR_IT else 3
        stage = whitening_stage(random_crops(images, 100, generator), patch, _TEMPLATE_COLOUR)
        strongest, typical = [], []
        for image in images:
            patches = stage.transform(image[None]).reshape(-1, patch, patch, channels)
            sizes = lengths(patches.reshape(len(patches), -1))[:, 0]
            strongest.append(patches[np.argsort(sizes)[-_PATCHES_FROM_AN_IMAGE:]])
            typical.append(sizes.mean())
        filters = orbit_kmeans(np.concatenate(strongest), _TEMPLATES, generator)
        floor = FAINT * float(np.mean(typical)) or 1.0
        return cls(stage, filters.reshape(len(filters), -1), _TEMPLATE_ALPHA, floor)

    def maps(self, images: Array, device: str) -> list[Array]:
        patches = self.stage.transform(images)
        sizes = lengths(patches, self.floor)
        patches *= self.alpha / sizes
        responses = mixed(patches, self.filters.T)
        responses += np.log(sizes) - self.alpha
        return [responses]


@dataclass(frozen=True)
class Levels:
    """Soft steps along each channel's range, whose means are the cumulative histogram."""

    thresholds: Array
    slopes: Array

    @classmethod
    def learn(cls, images: Array) -> "Levels":
        low, high = np.quantile(images, [0.001, 0.999], axis=(0, 1, 2))
        thresholds = np.linspace(low, high, _LEVELS, endpoint=False).T
        slopes = _LEVELS * reciprocal(high - low)[:, None]
        return cls(thresholds.astype(np.float32), slopes.astype(np.float32))

    def maps(self, images: Array, device: str) -> list[Array]:
        steps = (images[..., None] - self.thresholds) * self.slopes
        return [steps.clip(0, 1, out=steps).reshape(*images.shape[:3], -1)]


def random_crops(
    images: Array, count: int, generator: np.random.Generator, side: int = 32
) -> Array:
    """Return crops at most `side` long, from each image (n, height, width, channels) in turn."""
    height, width = (min(side, length) for length in images.shape[1:3])
    if (height, width) == images.shape[1:3]:
        return images[:count]
    room = images.shape[1] - height + 1, images.shape[2] - width + 1
    corners = enumerate(generator.integers(room, size=(count, 2)))
    return np.array(
        [images[i % len(images), y : y + height, x : x + width] for i, (y, x) in corners]
    )
