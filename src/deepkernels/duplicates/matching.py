"""Whether one image is a window of another, up to a change of tone, sharpness and compression.

Another shot of the scene, or another page, is nearly such a window too. It gives itself away by
reaching outside the first image, by a tilt that no window has, or by a place where the two differ
far more than they do elsewhere.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from deepkernels.duplicates.candidates import Window
from deepkernels.duplicates.files import LUMA
from deepkernels.image_io.images import Size
from deepkernels.runtime.arrays import Array

_WHOLE: Window = (0, 1, 0, 1)
_OVERHANG = 1  # The pixels by which a window may leave the image, since resizers round differently.
_LEAST_SPAN = 0.7
_MOST_STEPS, _SMALL_STEP = 6, 0.03  # The step is in pixels of the grid.
_COARSE_GRIDS = (16, 32)
_MOST_ALIGNED_ERROR = 0.4
_LEAST_GRID = 24
_PIXELS_TO_FIT = 5000
_LEAST_GAIN = 1.03
_NEIGHBOURHOOD = 5
_NOISE, _SHARE_OF_CONTRAST = 0.02, 0.5
_MOST_DETAIL_ERROR = 0.5
_MOST_TYPICAL, _MOST_WORST = 0.4, 1.2
_WORST_OVER_TYPICAL, _NEGLIGIBLE = 5.0, 0.15
_LEAST_CHROMA, _LEAST_HUE_AGREEMENT = 0.02, 0.7


class _Plane:
    """A plane whose windows can be sampled on any grid."""

    def __init__(self, values: Array) -> None:
        self._size = np.array(values.shape)
        self._image = Image.fromarray(np.pad(values.astype(np.float32), _OVERHANG, "edge"))

    def inside(self, window: Array) -> Array:
        margins = _OVERHANG / self._size.repeat(2)
        return np.clip(window, -margins, 1 + margins)

    def sample(self, grid: Size, window: Window = _WHOLE) -> Array:
        sides = self._size.repeat(2)
        edges = np.clip(sides * window + _OVERHANG, 0, sides + 2 * _OVERHANG)
        top, bottom, left, right = edges.tolist()
        box = left, top, right, bottom
        return np.asarray(self._image.resize(grid[::-1], Image.Resampling.BILINEAR, box))


def _fit(terms: Array, target: Array) -> Array:
    """Return the least-squares weights of terms (k, height, width), from a sample of pixels."""
    step = target.size // _PIXELS_TO_FIT | 1
    rows = terms.reshape(len(terms), -1)[:, ::step].astype(float)
    gram = rows @ rows.T
    gram.flat[:: len(gram) + 1] += 1e-9 * gram.trace()  # Grey images repeat their terms.
    return np.linalg.solve(gram, rows @ target.ravel()[::step]).astype(np.float32)


def _combined(weights: Array, terms: Array) -> Array:
    return (weights @ terms.reshape(len(terms), -1)).reshape(terms.shape[1:])


def _aligned(whole: _Plane, target: Array, window: Window) -> tuple[Window, float] | None:
    """Move a window's edges by Gauss-Newton until it shows the target, under a cubic tone curve.

    Also return the error that is left, over the target's deviation.
    """
    target = (target - target.mean()) / (target.std() + 1e-12)
    slopes = np.gradient(target)
    places = (np.indices(target.shape, np.float32) + 0.5) / np.reshape(target.shape, (2, 1, 1))
    terms = np.ones((8, *target.shape), np.float32)
    terms[:4] = [s * share for s, p in zip(slopes, places, strict=True) for share in (1 - p, p)]
    for _ in range(_MOST_STEPS):
        seen = whole.sample((len(target), target.shape[1]), window)
        terms[5] = seen = (seen - seen.mean()) / (seen.std() + 1e-12)
        terms[6], terms[7] = seen * seen, seen * seen * seen
        weights, edges = _fit(terms, target), np.array(window)
        pixel = ((edges[1::2] - edges[::2]) / target.shape).repeat(2)
        moved = whole.inside(edges + weights[:4].clip(-1, 1) * pixel)
        window = (moved[0], moved[1], moved[2], moved[3])
        if np.min(moved[1::2] - moved[::2]) < _LEAST_SPAN:
            return None
        if np.abs((moved - edges) / pixel).max() < _SMALL_STEP:
            break
    return window, float(np.std(target - _combined(weights[4:], terms[4:])))


def coarse_window(whole: Array, part: Array, start: Window) -> Window | None:
    """Return the window of one thumbnail that shows another, unless they clearly differ."""
    source, target, window = _Plane(whole), _Plane(part), start
    for side in _COARSE_GRIDS:
        found = _aligned(source, target.sample((side, side)), window)
        if found is None or found[1] > _MOST_ALIGNED_ERROR:
            return None
        window = found[0]
    return window


@dataclass(frozen=True)
class Difference:
    """What is left between two aligned images, once one is predicted from the other's colours.

    Attributes:
        detail: The error in fine detail, over the detail itself. Dark frames share only a glow.
        typical: The upper quartile of the local errors, each over what its contrast excuses.
        worst: The largest of those.
    """

    detail: float
    typical: float
    worst: float

    @property
    def is_damage(self) -> bool:
        """Whether resizing and compression could account for it."""
        limit = min(_MOST_WORST, _NEGLIGIBLE + _WORST_OVER_TYPICAL * self.typical)
        is_small = self.detail <= _MOST_DETAIL_ERROR and self.typical <= _MOST_TYPICAL
        return is_small and self.worst <= limit


def _local_mean(plane: Array) -> Array:
    return ndimage.uniform_filter(plane, _NEIGHBOURHOOD)


def _local_size(plane: Array) -> Array:
    return np.sqrt(_local_mean(plane * plane).clip(0))


@dataclass(frozen=True)
class _View:
    """RGB pixels, and the window and grid on which they are compared."""

    pixels: Array
    grid: Size
    window: Window = _WHOLE

    def sample(self, ceiling: float = np.inf) -> Array:
        planes = np.minimum(self.pixels, ceiling).transpose(2, 0, 1)
        return np.array([_Plane(plane).sample(self.grid, self.window) for plane in planes])

    @cached_property
    def colours(self) -> Array:
        return self.sample()

    @cached_property
    def grey(self) -> Array:
        return _combined(LUMA, self.colours)


def _toned(source: _View, target: Array) -> tuple[Array, float]:
    """Predict a brightness from a curve of each of the source's colours. Also return the gain.

    Brightening burns out single pixels, which their average on the grid does not show. So where
    the source would pass white, it is also clipped before it is sampled.
    """
    is_dim = target <= np.median(target)
    ones = np.ones((1, *target.shape), np.float32)
    gain, offset = _fit(np.array([source.grey * is_dim, is_dim]), target * is_dim).tolist()
    terms = [ones, source.colours]
    if gain > _LEAST_GAIN and gain * source.pixels.max() + offset > _LEAST_GAIN:
        terms.append(source.sample(ceiling=(1 - offset) / gain))
    curves = np.concatenate([*terms, terms[-1] ** 2, np.sqrt(terms[-1].clip(0))])
    return _combined(_fit(curves, target), curves), gain


def _difference(source: _View, target: Array) -> Difference:
    toned, gain = _toned(source, target)
    # Second differences let one image be sharper than the other.
    terms = np.array([toned, *(ndimage.correlate1d(toned, [1, -2, 1], axis) for axis in (0, 1))])
    inside = np.s_[1:-1, 1:-1]  # The outermost pixels saw different things beyond the window.
    error = (target - _combined(_fit(terms, target), terms))[inside]
    detail = (target - _local_mean(target))[inside]
    contrast = _local_size(detail)
    local = _local_size(error) / (_NOISE * max(1, gain) + _SHARE_OF_CONTRAST * contrast)
    fine = np.std(error - _local_mean(error)) / (detail.std() + 1e-12)
    typical = np.quantile(local[contrast >= np.median(contrast)], 0.75)
    return Difference(float(fine), float(typical), float(local.max()))


def _hues_agree(one: Array, other: Array) -> bool:
    """A copy may have lost its colours, but a red shirt is no copy of a blue one."""
    first, second = (planes - planes.mean(axis=0) for planes in (one, other))
    both = np.minimum(np.abs(first).max(axis=0), np.abs(second).max(axis=0)) > _LEAST_CHROMA
    first, second = first[:, both], second[:, both]
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(both.mean() < 0.02 or np.vdot(first, second) >= _LEAST_HUE_AGREEMENT * lengths)


def differences(whole: Array, part: Array, start: Window) -> Iterator[Difference]:
    """Align RGB pixels with a window of others, and compare them in both directions.

    Brightening and greying lose something, so only one of the two may predict the other.
    """
    spans = np.subtract(start[1::2], start[::2])
    # At half the coarser one's size, the two have nearly the same blur and little noise.
    halves = np.minimum(whole.shape[:2] * spans, part.shape[:2]) // 2
    height, width = np.maximum(halves, _LEAST_GRID).astype(int).tolist()
    grid = height, width
    found = _aligned(_Plane(whole @ LUMA), _Plane(part @ LUMA).sample(grid), start)
    if found is None or found[1] > _MOST_ALIGNED_ERROR:
        return
    one, other = _View(whole, grid, found[0]), _View(part, grid)
    if _hues_agree(one.colours, other.colours):
        yield _difference(one, other.grey)
        yield _difference(other, one.grey)
