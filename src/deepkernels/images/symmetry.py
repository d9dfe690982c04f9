"""The eight symmetries of a square, and how they act on images and on orbits of filters.

A *pose* is a number from 0 to 7. Its bits say whether to flip left and right, whether to flip up
and down, and whether to transpose afterwards. A bank of filters that holds every filter in all
eight poses answers a posed image with the same responses in another order (Cohen and Welling 2016),
so no symmetry needs a second pass over the images.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from deepkernels.runtime.arrays import Array

POSES = tuple(range(8))
_MIRRORS, _QUARTER_TURNS = (0, 1), (0, 3, 5, 6)


@dataclass(frozen=True)
class Symmetry:
    """Whether an image counts as the same as its mirror image, and as its quarter turns."""

    mirror: bool = False
    turn: bool = False

    @property
    def poses(self) -> tuple[int, ...]:
        if self.turn:
            return POSES if self.mirror else _QUARTER_TURNS
        return _MIRRORS if self.mirror else (0,)


def transposes(pose: int) -> bool:
    return bool(pose & 4)


def posed(maps: Array, pose: int) -> Array:
    """Return maps (..., height, width, channels) in a pose."""
    flipped = maps[..., :: -1 if pose & 2 else 1, :: -1 if pose & 1 else 1, :]
    return flipped.swapaxes(-3, -2) if transposes(pose) else flipped


@cache
def channel_order(channels: int, pose: int) -> Array:
    """Return the channels of an image's map that make up the posed image's map.

    Channel 8 b + g is filter b in pose g. It answers the image in pose h as the filter in the pose
    h^-1 g answers the image itself.
    """
    probe = np.arange(4).reshape(2, 2, 1)
    looks = [posed(probe, first).tobytes() for first in POSES]
    composed = [looks.index(posed(posed(probe, first), pose).tobytes()) for first in POSES]
    return (np.arange(0, channels, len(POSES))[:, None] + np.argsort(composed)).ravel()


def map_order(shape: tuple[int, ...], pose: int, *, has_orbits: bool) -> Array | None:
    """Return the order of a flattened map's entries in a pose, or None if its shape would change.

    `has_orbits` says that the channels are orbits of filters, and not such as colours.
    """
    if transposes(pose) and shape[0] != shape[1]:
        return None
    places = posed(np.arange(np.prod(shape)).reshape(shape), pose)
    return (places[..., channel_order(shape[2], pose)] if has_orbits else places).ravel()


def symmetric_moments(vectors: Array) -> tuple[Array, Array]:
    """Return the mean and second moments that responses (n, channels) have over all poses."""
    vectors = vectors.astype(float)
    mean, moments = vectors.mean(axis=0), vectors.T @ vectors / len(vectors)
    orders = [channel_order(len(mean), pose) for pose in POSES]
    return (
        np.mean([mean[order] for order in orders], axis=0),
        np.mean([moments[np.ix_(order, order)] for order in orders], axis=0),
    )


def in_every_turn(images: Array) -> Array:
    """Return the central squares of images (n, height, width, channels) in four quarter turns."""
    side = min(images.shape[1:3])
    top, left = ((length - side) // 2 for length in images.shape[1:3])
    squares = images[:, top : top + side, left : left + side]
    return np.concatenate([posed(squares, pose) for pose in _QUARTER_TURNS])
