"""TIFF files of measurements: every channel and page, in the type that it was saved in."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from deepkernels.runtime import limits, memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import counted, warn
from deepkernels.runtime.files import PathLike

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Palettes, inks and other colour spaces are pictures, which Pillow converts.
_MEASUREMENTS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_BYTES_A_VALUE = 16  # As saved, side by side, and as floats.


@dataclass(frozen=True)
class Stack:
    """The series of an open file that have the first one's height and width."""

    series: list[Any]

    @property
    def _first(self) -> Any:
        return self.series[0].keyframe

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels as saved, with alpha."""
        height, width = self._first.imagelength, self._first.imagewidth
        return height, width, sum(series.size for series in self.series) // (height * width)

    @property
    def page_channels(self) -> int:
        return 3 if self._first.photometric == PHOTOMETRIC.RGB else 1

    @property
    def has_alpha(self) -> bool:
        is_one_page = self.shape[2] == self.page_channels + 1
        return is_one_page and any(extra in _ALPHAS for extra in self._first.extrasamples)

    @property
    def orientation(self) -> int:
        return int(self._first.tags.valueof("Orientation", 1))

    def pixels(self) -> Array:
        """Return (height, width, channels), in which a larger value is brighter."""
        size = _BYTES_A_VALUE * math.prod(self.shape)
        memory.require(size, "Decoding it", "Save a smaller copy.")
        pixels = np.concatenate([_channels_last(series) for series in self.series], axis=-1)
        if self.has_alpha and EXTRASAMPLE.ASSOCALPHA in self._first.extrasamples:
            colour, alpha = pixels[..., :-1], pixels[..., -1:]
            white = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
            colour[:] = np.minimum(colour / np.where(alpha > 0, alpha, 1) * white, white)
        return pixels


@contextmanager
def open_stack(path: PathLike) -> Iterator[Stack | None]:
    """Yield a TIFF's measurements, or None if it holds a picture in another colour space."""
    # OME metadata can refer to other files; without it, this file's own pages are read.
    with _complaints_as_warnings(path), TiffFile(path, is_ome=False) as file:
        first = file.series[0].keyframe
        # In a stack from ImageJ, a palette only says how to display the measurements.
        if first.photometric not in _MEASUREMENTS and not (file.is_imagej and len(file.pages) > 1):
            yield None
            return
        kept = [
            series
            for series in file.series
            if series.keyframe.shaped[2:4] == first.shaped[2:4]
            and series.keyframe.photometric in (first.photometric, *_MEASUREMENTS)
        ]
        if others := [s for s in file.series if s not in kept and not s.keyframe.is_reduced]:
            pages = counted(sum(len(series.pages) for series in others), "page")
            warn(f"{path}: left out {pages} of another size or colour space than the first.")
        stack = Stack(kept)
        limits.check(math.prod(stack.shape[:2]), limits.PIXELS, "Its pixels")
        limits.check(math.prod(stack.shape), 4 * limits.PIXELS, "Its values in all channels")
        yield stack


@contextmanager
def _complaints_as_warnings(path: PathLike) -> Iterator[None]:
    """tifffile reads on past damage and logs it, which would print without naming the file."""
    thread, complaints = threading.get_ident(), []

    def is_anothers(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            complaints.append(record.getMessage())
        return record.thread != thread

    logging.getLogger("tifffile").addFilter(is_anothers)
    try:
        yield
    finally:
        logging.getLogger("tifffile").removeFilter(is_anothers)
    if complaints:
        warn(f"{path} may be damaged: {complaints[0]}.")


def _channels_last(series: Any) -> Array:
    page = series.keyframe
    planes, depth, height, width, samples = page.shaped
    values = series.asarray().reshape(-1, planes * depth, height, width, samples)
    pixels = values.transpose(2, 3, 0, 1, 4).reshape(height, width, -1)
    if pixels.dtype.kind in "bu" and page.bitspersample < 8:
        pixels = (pixels * np.float32(255 / (2**page.bitspersample - 1))).round().astype(np.uint8)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        unsigned_white = 2 ** max(8, page.bitspersample) - 1
        white = {"u": unsigned_white, "i": -1, "f": 1}[pixels.dtype.kind]
        grey = pixels[..., :: planes * samples]  # Extra samples, such as alpha, keep their sense.
        grey[:] = white - grey
    return pixels
