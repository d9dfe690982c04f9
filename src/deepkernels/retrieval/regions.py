"""Where an image is described: Hessian-affine regions, or a grid at several sizes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from deepkernels.image_io.images import Source, read_image, resized, shape_of
from deepkernels.networks.network import as_maps
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import needs_extra

SIDE = 51
GRID_STEP = 12
_REDUCTIONS = (1.0, 0.7, 0.5, 0.35)
_MOST_STRETCH = 8
_MOST_OVERSHOOT = 2
_LEAST_RESPONSE = 1e-6  # Weaker blobs are rounding, or the last bit of a flat image.


class Regions(NamedTuple):
    """Patches (n, 51, 51, 3), and the affine frames (n, 2, 3) that take the unit square to them."""

    patches: Array
    frames: Array


def read_scaled(source: Source, side: int) -> Array:
    """Return an RGB image with the area of a square of `side` at most, and room for a patch."""
    height, width, _ = shape_of(source)
    factor = min(1, side / math.sqrt(height * width))
    rows, columns = (
        int(np.clip(round(length * factor), SIDE, _MOST_STRETCH * side))
        for length in (height, width)
    )
    image = read_image(source, (rows, columns), channels=3)
    peak = np.abs(image).max()
    return image / peak if peak > _MOST_OVERSHOOT else image  # Numbers of no known range.


def pyramid(image: Array) -> list[Array]:
    sizes = [(round(share * len(image)), round(share * image.shape[1])) for share in _REDUCTIONS]
    return [resized(image, size) for size in sizes if min(size) >= SIDE]


def grid_patches(image: Array, count: int, generator: np.random.Generator) -> Array:
    """Return up to `count` of the grid's patches, at random."""
    grids = [
        sliding_window_view(level, (SIDE, SIDE, 3))[::GRID_STEP, ::GRID_STEP, 0]
        for level in pyramid(image)
    ]
    patches = [patch for grid in grids for row in grid for patch in row]
    return np.array([patches[index] for index in generator.permutation(len(patches))[:count]])


def hessian_affine(image: Array, count: int, device: torch.device) -> Regions:
    """Return the strongest blobs, each warped to a circle and turned to its main gradient.

    An image without any has one region: itself.
    """
    with needs_extra("vision", "Finding Hessian-affine regions"):
        from kornia import color, feature

    detector = feature.ScaleSpaceDetector(
        count,
        aff_module=feature.LAFAffineShapeEstimator(19),
        ori_module=feature.LAFOrienter(19),
    ).to(device)
    maps = as_maps(image[None], device).contiguous()
    with torch.no_grad():
        frames, responses = detector(color.rgb_to_grayscale(maps))
        frames = frames[:, (responses[0] > _LEAST_RESPONSE) & frames[0].isfinite().all(dim=(1, 2))]
        if not frames.shape[1]:
            down, across = len(image) / 2, image.shape[1] / 2
            whole = np.array([[[across, 0, across], [0, down, down]]])
            return Regions(resized(image, (SIDE, SIDE))[None], whole)
        patches = feature.extract_patches_from_pyramid(maps, frames, SIDE)[0]
    return Regions(patches.permute(0, 2, 3, 1).contiguous().cpu().numpy(), frames[0].cpu().numpy())
