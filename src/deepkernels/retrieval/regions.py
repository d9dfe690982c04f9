"""Where an image is described: on a grid at several sizes, or on Hessian-affine regions.

Both are stored with an index, since a query must be sampled as the indexed images were.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import read_image, resized, shape_of
from deepkernels.networks.network import as_maps, torch_device
from deepkernels.retrieval.descriptor import CKNDescriptor, describe_grid
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import needs_extra

PATCH = 51  # As published.
_MOST_OVERSHOOT = 2  # Resampling takes values in [0, 1] a little past 1, but never so far.


@dataclass(frozen=True)
class Reading:
    """Images are reduced to the area of a square of `side`, with sides between the two bounds."""

    side: int
    shortest: int
    longest: int

    def __call__(self, source: Source) -> Array:
        """Return RGB values of about 0 to 1."""
        height, width, _ = shape_of(source)
        factor = min(1, self.side / math.sqrt(height * width))
        rows, columns = (
            int(np.clip(round(length * factor), self.shortest, self.longest))
            for length in (height, width)
        )
        image = read_image(source, (rows, columns), channels=3, guess_depth=True)
        peak = np.abs(image).max()
        return image / peak if peak > _MOST_OVERSHOOT else image  # Numbers of no known range.


@dataclass(frozen=True)
class Grid:
    """Upright squares of side `patch`, `step` pixels apart, in each reduction of the image.

    They do not follow a rotation, so a query is tried in so many quarter `turns`.
    """

    patch: int = PATCH
    turns: int = 4
    step: int = 12
    reductions: tuple[float, ...] = (1.0, 0.7, 0.5, 0.35)

    def _pyramid(self, image: Array) -> list[Array]:
        height, width, _ = image.shape
        sizes = [(round(share * height), round(share * width)) for share in self.reductions]
        return [resized(image, size) for size in sizes if min(size) >= self.patch]

    def sample(self, image: Array, count: int, generator: np.random.Generator, _: str) -> Array:
        """Return up to `count` of the patches, at random."""
        grids = [
            sliding_window_view(level, (self.patch, self.patch, 3))[:: self.step, :: self.step, 0]
            for level in self._pyramid(image)
        ]
        patches = [patch for grid in grids for row in grid for patch in row]
        return np.array([patches[index] for index in generator.permutation(len(patches))[:count]])

    def describe(self, image: Array, descriptors: list[CKNDescriptor], _: str) -> list[Array]:
        """Return each descriptor's vectors for all the patches."""
        levels = self._pyramid(image)
        return [
            np.concatenate([describe_grid(descriptor, level, self.step) for level in levels])
            for descriptor in descriptors
        ]


class Regions(NamedTuple):
    """Patches (n, side, side, 3), and the affine frames (n, 2, 3) from the unit square to them."""

    patches: Array
    frames: Array


@dataclass(frozen=True)
class HessianAffine:
    """The strongest blobs, each warped to a circle and turned to its main gradient.

    Attributes:
        count: The most regions in an image. An image without any has one: itself.
        patch: The side at which a region is sampled.
        context: The factor by which a region is widened before it is sampled.
        shape_patch: The side at which its shape and direction are estimated.
        least_response: Weaker blobs are rounding, or the last bit of a flat image.
    """

    count: int
    patch: int = PATCH
    context: float = 1.0
    shape_patch: int = 19
    least_response: float = 1e-6
    turns: ClassVar[int] = 1

    def find(self, image: Array, device: str) -> Regions:
        with needs_extra("vision", "Finding Hessian-affine regions"):
            from kornia import color, feature

        maps = as_maps(image[None], torch_device(device)).contiguous()
        detector = feature.ScaleSpaceDetector(
            self.count,
            aff_module=feature.LAFAffineShapeEstimator(self.shape_patch),
            ori_module=feature.LAFOrienter(self.shape_patch),
        ).to(maps.device)
        with torch.no_grad():
            frames, responses = detector(color.rgb_to_grayscale(maps))
            is_kept = (responses[0] > self.least_response) & frames[0].isfinite().all(dim=(1, 2))
            if not is_kept.any():
                down, across = len(image) / 2, image.shape[1] / 2
                whole = np.array([[[across, 0, across], [0, down, down]]])
                return Regions(resized(image, (self.patch, self.patch))[None], whole)
            frames = feature.scale_laf(frames[:, is_kept], self.context)
            patches = feature.extract_patches_from_pyramid(maps, frames, self.patch)[0]
        pixels = patches.permute(0, 2, 3, 1).contiguous()
        return Regions(pixels.cpu().numpy(), frames[0].cpu().numpy())

    def sample(
        self, image: Array, count: int, generator: np.random.Generator, device: str
    ) -> Array:
        """Return up to `count` of the patches, at random."""
        return generator.permutation(self.find(image, device).patches)[:count].copy()

    def describe(self, image: Array, descriptors: list[CKNDescriptor], device: str) -> list[Array]:
        """Return each descriptor's vectors for all the patches."""
        patches = self.find(image, device).patches
        return [descriptor.transform(patches) for descriptor in descriptors]


Sampling = Grid | HessianAffine
