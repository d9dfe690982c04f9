"""The scales at which the CKN looks at an image: all of it from coarse to fine, then tiles."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import Size, read_image, resized
from deepkernels.image_io.sizing import USUAL_SIDE, Shape
from deepkernels.images.regions import spread
from deepkernels.runtime.arrays import Array

_LEAST_SIDE = 8
_LEAST_COARSE_SIDE = 24  # Smaller images are enlarged, since two pools would leave nothing of them.
_OVERSIZE = 1.25  # An image this much past the largest side is still read whole.
_STEP_BETWEEN_TILES = 4
_LEAST_SIDE_FOR_TILES = 100
_LEAST_SHARE_OF_ONE_SIZE = 0.8
_SECONDS_TO_LEARN, _SECONDS_A_PIXEL, _SECONDS_A_PAIR = 3, 3e-6, 4e-6


def _largest_side(count: int) -> int:
    """Return the side, as the root of the area, past which whole images cost too much."""
    return 256 if count <= 1000 else 128 if count <= 5000 else 64


def _side(size: tuple[float, ...]) -> float:
    return math.sqrt(size[0] * size[1])


def _at_side(size: tuple[float, ...], side: float) -> Size:
    """Return the proportions of `size` at this root of the area, with no side too thin."""
    longest = max(_LEAST_SIDE, round(side**2 / _LEAST_SIDE))
    height, width = (round(length * side / _side(size)) for length in size[:2])
    return min(max(height, _LEAST_SIDE), longest), min(max(width, _LEAST_SIDE), longest)


def finest_size(sizes: Array) -> Size:
    """Return the size at which images of these sizes (n, 2) are read whole: theirs, if small."""
    usual = tuple(np.maximum(np.median(sizes, axis=0), _LEAST_SIDE))
    largest = _largest_side(len(sizes))
    return _at_side(usual, _side(usual) if _side(usual) <= _OVERSIZE * largest else largest)


@dataclass(frozen=True)
class Scale:
    """The whole image at `size`; or, with a `reduction`, four tiles of that size.

    Each pixel of a tile covers `reduction` of the image's own along a side. The tiles lie in the
    middle of the image's quarters, so that every pose maps them onto each other.
    """

    size: Size
    reduction: float | None = None

    @property
    def name(self) -> str:
        if self.reduction is None:
            return f"{self.size[0]} x {self.size[1]}"
        return "full-size tiles" if self.reduction == 1 else f"tiles at 1/{self.reduction:.2g}"

    @property
    def pixels(self) -> int:
        return math.prod(self.size) * (1 if self.reduction is None else 4)

    def windows(self, image_size: Size) -> list[tuple[slice, slice]]:
        """Return where the tiles lie in an image."""
        spans = []
        for length, side in zip(image_size, self.size, strict=True):
            extent = min(length, round(side * (self.reduction or 1)))
            start = max(0, length // 4 - extent // 2)
            last = length - start
            spans.append([slice(start, start + extent), slice(last - extent, last)])
        return [(down, across) for down in spans[0] for across in spans[1]]

    def painted(self, shares: Array, image_size: Size, size: Size) -> Array:
        """Return the shares (tiles, height, width) of this scale as one map of `size`."""
        if self.reduction is None:
            return spread(shares[0], size)
        canvas = np.zeros(size)
        for tile, window in zip(shares, self.windows(image_size), strict=True):
            down, across = (
                slice(span.start * new // old, -(-span.stop * new // old))
                for span, old, new in zip(window, image_size, size, strict=True)
            )
            canvas[down, across] += spread(tile, canvas[down, across].shape)
        return canvas


def whole_scales(size: Size) -> list[Scale]:
    """Return scales about an octave apart, from the usual side up to `size`."""
    side = _side(size)
    if side < _LEAST_COARSE_SIDE:
        return [Scale(_at_side(size, _LEAST_COARSE_SIDE))]
    octaves = max(0, round(math.log2(side / USUAL_SIDE)))
    coarser = np.geomspace(USUAL_SIDE, side, octaves + 1)[:-1]
    return [*(Scale(_at_side(size, length)) for length in coarser), Scale(size)]


def tile_scales(sizes: Array, whole: Size) -> list[Scale]:
    """Return tiles from coarse to full size, if reading images whole loses their finest detail."""
    side = _side(tuple(np.median(sizes, axis=0)))
    is_read_as_it_is = np.mean((sizes == whole).all(axis=1)) >= _LEAST_SHARE_OF_ONE_SIZE
    if is_read_as_it_is or side < _LEAST_SIDE_FOR_TILES:
        return []
    shrinkage = max(side / _side(whole), 1.0)
    steps = max(1, math.ceil(math.log(shrinkage, _STEP_BETWEEN_TILES)))
    length = round(_side(whole) / 2)
    tile = min(length, whole[0]), min(length, whole[1])
    reductions = np.geomspace(shrinkage, 1, steps + 1)[1:]
    return [Scale(tile, round(float(reduction), 2)) for reduction in reductions]


def expected_seconds(count: int, scales: list[Scale]) -> float:
    """Return roughly how long one core needs to fit the CKN method."""
    features = _SECONDS_A_PIXEL * count * sum(scale.pixels for scale in scales)
    return (
        _SECONDS_TO_LEARN
        + features
        + _SECONDS_A_PAIR * count**2 * max(1, min(count, 20_000) / 10_000)
    )


def read_scales(source: Source, shape: Shape, scales: Collection[Scale]) -> dict[Scale, Array]:
    """Return an image as tiles (tiles, height, width, channels) at each scale.

    Whole images come from the one of `shape`, so that a scale is the same beside any others.
    """
    found: dict[Scale, Array] = {}
    if wholes := [scale for scale in scales if scale.reduction is None]:
        whole = read_image(source, shape[:2], shape[2])
        found |= {scale: resized(whole, scale.size)[None] for scale in wholes}
    if tiled := [scale for scale in scales if scale.reduction is not None]:
        full = read_image(source, None, shape[2])
        for scale in tiled:
            windows = scale.windows((full.shape[0], full.shape[1]))
            found[scale] = np.stack([resized(full[window], scale.size) for window in windows])
    return found
