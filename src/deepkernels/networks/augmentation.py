"""Mirror images and small shifts of training images (n, height, width, channels)."""

from dataclasses import dataclass

import numpy as np
import torch

from deepkernels.runtime.arrays import Array

_REACH = 1 / 16  # Of each side.


@dataclass(frozen=True)
class Augmentation:
    mirror: bool
    shift: bool

    def __call__(self, images: Array, numbers: Array, generator: torch.Generator) -> Array:
        """Return images as one epoch sees them. Its generator's seed is one more than the last's.

        Each image is mirrored in every other epoch, which wastes fewer than chance would (Jordan
        2024). What a shift brings into view is the reflection of the edge.
        """
        if self.mirror:
            is_mirrored = (numbers + generator.initial_seed()) % 2 == 1
            images = np.where(is_mirrored[:, None, None, None], images[:, :, ::-1], images)
        if self.shift:
            rows, columns = (_shifted(side, len(images), generator) for side in images.shape[1:3])
            images = images[
                np.arange(len(images))[:, None, None], rows[..., None], columns[:, None]
            ]
        return images

    def views(self, images: Array) -> list[Array]:
        """Return the versions of images over which a prediction is averaged."""
        return [images, images[:, :, ::-1]] if self.mirror else [images]


def _shifted(side: int, count: int, generator: torch.Generator) -> Array:
    """Return (count, side) places along an axis, each row shifted by a random amount."""
    reach = round(_REACH * side)
    starts = torch.randint(2 * reach + 1, (count, 1), generator=generator).numpy()
    return np.pad(np.arange(side), reach, mode="reflect")[starts + np.arange(side)]
