"""The distinct files among some paths, and what is kept of each while copies are sought."""

import hashlib
import math
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean

from deepkernels.image_io.decoding import Source, declared_shape, is_path, opened
from deepkernels.image_io.folders import image_files
from deepkernels.image_io.images import Size, read_image
from deepkernels.image_io.photos import jpeg_steps
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError

THUMBNAIL = 64
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CLOSE_SIDE = 800  # Enough to tell the words of a page apart.
_LEAST_SIDE = 16
_LEAST_CONTRAST = 0.004  # Of white. A flatter image has nothing to be recognised by.
_SHADOW_GAIN = 6
_LEAST_CHROMA = 0.004
_FINE_STEP = 16 / 255  # About quality 85. Finer tables say little about which file came first.


def distinct_files(paths: Any) -> list[Path]:
    """Return the images in a folder, or in a list of files and folders, with each file once.

    Of several names for one file the first is kept, and a true name comes before a symbolic link.
    """
    given: list[Any] = [paths] if is_path(paths) else list(paths) if np.iterable(paths) else [None]
    if not all(map(is_path, given)):
        raise InputError("Copies are sought among files: pass a folder, or a list of paths.")
    if is_path(paths) and not Path(paths).exists():
        raise InputError(f"{paths} does not exist.")
    names = [n for p in map(Path, given) for n in (image_files(p) if p.is_dir() else [p])]
    files: dict[object, Path] = {}
    for name in sorted(names, key=Path.is_symlink):
        files.setdefault(_identity(name), name)
    return list(files.values())


def _identity(path: Path) -> object:
    with suppress(OSError):
        if (status := path.stat()).st_ino:  # Some network file systems number no file.
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def same_bytes(paths: list[Path]) -> list[list[Path]]:
    """Put the paths in sets of equal files. Only files that share their length are read."""
    lengths = dict.fromkeys(paths, -1)
    for path in paths:
        with suppress(OSError):  # Decoding the file will name the fault.
            lengths[path] = path.stat().st_size
    uses, sets = Counter(lengths.values()), dict[object, list[Path]]()
    for path in paths:
        key: object = path
        if lengths[path] > 0 and uses[lengths[path]] > 1:
            with suppress(OSError), path.open("rb") as file:
                key = hashlib.file_digest(file, "sha256").digest()
        sets.setdefault(key, []).append(path)
    return list(sets.values())


@dataclass(frozen=True, eq=False)
class Summary:
    """What is remembered of a file.

    Attributes:
        size: The upright height and width.
        thumbnail: Its brightness, stretched to a square and to the range of a byte. It is None for
            a blank or tiny image and for a file of several frames: only equal bytes copy those.
        is_colour: Whether it has any colour.
        step: Its typical JPEG step, or `_FINE_STEP` if that is more.
        burnt: The share of its values that are white.
    """

    path: Path
    size: Size
    thumbnail: Array | None = None
    is_jpeg: bool = False
    is_colour: bool = False
    step: float = _FINE_STEP
    burnt: float = 0.0

    @property
    def side(self) -> float:
        """The side of a square with as many pixels as a close comparison can use."""
        return min(_CLOSE_SIDE, math.sqrt(math.prod(self.size)))

    def read_closely(self) -> Array:
        factor = self.side / math.sqrt(math.prod(self.size))
        height, width = (max(_LEAST_SIDE, round(factor * length)) for length in self.size)
        return _read(self.path, self.is_jpeg, (height, width), min(height, width))


def summarise(path: Path) -> Summary:
    height, width, channels = declared_shape(path)
    steps, has_frames = None, channels not in (1, 3)
    with suppress(InputError), opened(path) as image:  # Not every TIFF opens in Pillow.
        steps = jpeg_steps(image)
        has_frames |= image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False)
    if has_frames:
        return Summary(path, (height, width))
    pixels = _read(path, steps is not None, (THUMBNAIL, THUMBNAIL), 2 * THUMBNAIL)
    grey = pixels @ LUMA
    if grey.std() < _LEAST_CONTRAST * grey.max() + 1e-12 or min(height, width) < _LEAST_SIDE:
        return Summary(path, (height, width))
    # A logarithm keeps highlights, which brightening burns out, from dominating a signature.
    levels = np.log1p(_SHADOW_GAIN * (grey - grey.min()) / np.ptp(grey)) / np.log1p(_SHADOW_GAIN)
    return Summary(
        path,
        (height, width),
        np.rint(255 * levels).astype(np.uint8),
        is_jpeg=steps is not None,
        is_colour=bool(np.abs(pixels - grey[..., None]).mean() > _LEAST_CHROMA),
        step=_FINE_STEP if steps is None else max(_FINE_STEP, float(gmean(steps))),
        burnt=float(np.mean(pixels > 0.99)),
    )


def _read(path: Path, is_jpeg: bool, size: Size, least_side: int) -> Array:
    """Return RGB pixels up to about 1. A JPEG skips detail as it decodes, down to `least_side`."""
    source: Source = path
    if is_jpeg:
        with opened(path) as source:
            source.draft(None, (least_side, least_side))
            source.load()
    pixels = read_image(source, size, 3, guess_depth=True)
    return pixels / peak if (peak := np.abs(pixels).max()) > 2 else pixels
