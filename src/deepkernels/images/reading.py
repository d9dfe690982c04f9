"""How a fitted method reads images, and what a model knows of those that it was fitted on."""

import hashlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from deepkernels.image_io import sizing
from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import read_image
from deepkernels.image_io.sizing import Failures, Shape
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, warn
from deepkernels.runtime.progress import each

_LARGEST_SQUEEZE = 2.5  # More than a portrait photograph needs to fit among landscapes.
_LARGEST_CHANGE_OF_RANGE = 4  # 10-bit and 12-bit data are this far apart.
_DIM_QUANTILE = 0.02
_IMAGES_TO_CHECK = 16


@dataclass(frozen=True)
class Reading:
    """Images stretched to one shape. `guess_depth` is that of `read_image`."""

    shape: Shape
    guess_depth: bool = False

    def __call__(self, sources: Sequence[Source]) -> Array:
        images, failures = sizing.read_all(sources, self.shape, guess_depth=self.guess_depth)
        if failures:
            raise InputError(next(iter(failures.values())))
        return images


def picked(sources: Sequence[Source], positions: Any) -> list[Source]:
    return [sources[position] for position in positions]


def _digest(*parts: bytes) -> int:
    return int.from_bytes(hashlib.sha256(b"".join(parts)).digest()[:7])


def _fingerprint(pixels: Array) -> int:
    """Return a hash that an image shares with its mirrored and turned copies.

    It hashes the sums along rows and along columns, of the pixels' bits, so that they are exact.
    """
    bits = pixels.view(np.uint32)
    sums = (bits.sum(axis=axis, dtype=np.uint64) for axis in (0, 1))
    return _digest(*sorted(min(line.tobytes(), line[::-1].tobytes()) for line in sums))


@dataclass(frozen=True)
class Survey:
    """What one pass over images at their own size finds. Entries of unreadable images are 0.

    Attributes:
        sizes: The height and width of each.
        ranges: The least and the greatest value of each.
        digests: A hash of each one's pixels.
        fingerprints: A hash that each shares with its mirrored and turned copies.
        failures: For each unreadable image, its position and the reason.
    """

    sizes: Array
    ranges: Array
    digests: Array
    fingerprints: Array
    failures: Failures

    @property
    def is_readable(self) -> Array:
        return self.sizes[:, 0] > 0

    def copies(self) -> Array:
        """Return a number that copies share. Blank images, which any slide may have, are apart."""
        is_blank = self.ranges[:, 0] == self.ranges[:, 1]
        return np.where(is_blank, -1 - np.arange(len(is_blank)), self.fingerprints)


def survey(sources: Sequence[Source], channels: int, guess_depth: bool = False) -> Survey:
    """Read images one at a time, so that no more than one is held at full size."""

    def measure(source: Source) -> tuple[Any, ...]:
        pixels = read_image(source, None, channels, guess_depth=guess_depth)
        pixels = np.ascontiguousarray(pixels)
        digest = _digest(str(pixels.shape).encode(), hashlib.sha256(pixels.data).digest())
        return pixels.shape[:2], (pixels.min(), pixels.max()), digest, _fingerprint(pixels)

    count = len(sources)
    sizes, ranges = np.zeros((count, 2), int), np.zeros((count, 2))
    digests, fingerprints = np.zeros((2, count), np.int64)
    failures, order = Failures(), each(range(count), "Reading images")
    for i, found in sizing.read_each(sources, measure, failures, order):
        sizes[i], ranges[i], digests[i], fingerprints[i] = found
    return Survey(sizes, ranges, digests, fingerprints, failures)


def warn_if_squeezed(sizes: Array, shape: Shape) -> None:
    """Warn of images (n, 2) whose proportions are far from those at which they are read."""
    changes = sizes[:, 0] / sizes[:, 1] * shape[1] / shape[0]
    squeezed = sizes[np.maximum(changes, 1 / changes) > _LARGEST_SQUEEZE]
    if len(squeezed):
        height, width = squeezed[0]
        is_signal = min(height, width) == 1
        warn(
            f"{counted(len(squeezed), 'image')} will be squeezed to another shape, such as "
            f"{height} x {width} to {shape[0]} x {shape[1]} pixels. "
            + (
                "For signals, try a table estimator with a column for each value."
                if is_signal
                else "Crop or pad the images to like proportions."
            )
        )


@dataclass(frozen=True)
class Profile:
    """The training images in brief, against which new ones are checked.

    Attributes:
        reading: Their shape, and how files of signed or 32-bit values were read.
        peaks: Bounds on the greatest magnitude in a batch of images like them.
        least: A bound on the least value in such a batch.
        fingerprints: Those of `Survey`, sorted.
    """

    reading: Reading
    peaks: tuple[float, float]
    least: float
    fingerprints: Array

    @classmethod
    def of(cls, found: Survey, reading: Reading) -> "Profile":
        ranges = found.ranges[found.is_readable]
        peaks = np.abs(ranges).max(axis=1)
        peaks = peaks[peaks > 0] if peaks.any() else np.ones(1)
        dim, bright = float(np.quantile(peaks, _DIM_QUANTILE)), float(peaks.max())
        bounds = dim / _LARGEST_CHANGE_OF_RANGE, bright * _LARGEST_CHANGE_OF_RANGE
        # Negative values after a fit without any suggest images that were centred.
        least = -bright / 2 if ranges.min() >= 0 else -bounds[1]
        return cls(reading, bounds, least, np.unique(found.fingerprints[found.is_readable]))

    def survey(self, sources: Sequence[Source]) -> Survey:
        return survey(sources, self.reading.shape[2], self.reading.guess_depth)

    def warn_if_seen(self, found: Survey) -> None:
        """Warn if images that are to be scored were among those of `fit`, in any pose."""
        if seen := int(np.isin(found.copies()[found.is_readable], self.fingerprints).sum()):
            warn(
                f"{seen:,} of these {counted(found.is_readable.sum(), 'image')} were in the "
                "training set, so the scores are too good. Evaluate on other images, or go by the "
                "held-out scores of fit."
            )

    def failures(self, sources: Sequence[Source]) -> Failures:
        """Return why some images cannot be read."""
        read = partial(read_image, size=(8, 8), channels=self.reading.shape[2])
        failures, order = Failures(), each(range(len(sources)), "Reading images")
        deque(sizing.read_each(sources, read, failures, order), 0)
        return failures

    def check(self, sources: Sequence[Source]) -> None:
        """Warn if a few of these images, evenly spaced, have other proportions or values."""
        count = min(len(sources), _IMAGES_TO_CHECK)
        found = self.survey(picked(sources, np.linspace(0, len(sources) - 1, count).astype(int)))
        if not found.is_readable.any():
            return
        warn_if_squeezed(found.sizes[found.is_readable], self.reading.shape)
        ranges = found.ranges[found.is_readable]
        peak = np.abs(ranges).max()
        if 0 < peak < self.peaks[0] or peak > self.peaks[1] or ranges.min() < self.least:
            warn(
                f"These images have values from {ranges.min():.3g} to {ranges.max():.3g}, unlike "
                "those of fit. Is their bit depth or range another? uint8 and uint16 are read as "
                "0 to 1, and other types as they are: use one scale for both."
            )
