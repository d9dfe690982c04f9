"""An image file or a PIL image as upright pixels, with all the bits and channels that it has."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from deepkernels.image_io import tiff
from deepkernels.runtime import limits, memory
from deepkernels.runtime.arrays import Array, as_numbers
from deepkernels.runtime.errors import InputError, warn

Source = Any  # A path, a PIL image or an array.

# Not all that Pillow opens: some of its formats start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
GREY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
# What Pillow, tifffile and the codecs raise for a damaged file.
_DECODING_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, ArithmeticError, LookupError, TypeError),
    *(RuntimeError, AssertionError, struct.error, zlib.error, Image.DecompressionBombError),
)
_SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap height and width.
_PNG_DEPTH_AT = 24
_BYTES_A_PIXEL = 20  # Pillow's four bytes, in the copies that turning and converting make.


@dataclass(frozen=True)
class Raster:
    """Upright pixels (height, width, channels), in the type that they were saved in.

    Attributes:
        has_alpha: Whether the last channel is opacity.
        page_channels: The channels of the first page: 1 or 3. More follow in a stack.
    """

    pixels: Array
    has_alpha: bool
    page_channels: int


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


@contextmanager
def _naming_faults(source: Source) -> Iterator[None]:
    name = os.fspath(source) if is_path(source) else "An image"
    try:
        yield
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image in a format that can be read.") from error
    except _DECODING_ERRORS as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"{name} cannot be read: {reason}.") from error


@contextmanager
def opened(source: Source) -> Iterator[Image.Image]:
    """Open a path or pass on a PIL image. A failure to decode it becomes an error that names it."""
    with _naming_faults(source):
        if not is_path(source):
            yield source
            return
        Image.init()
        formats = [name for name in _FORMATS if name in Image.OPEN]
        # Given a path, Pillow maps the file, and then scrambles a TIFF that is saved sideways.
        with Path(source).open("rb") as file, Image.open(file, formats=formats) as image:
            limits.check(image.width * image.height, limits.PIXELS, "Its pixels")
            yield image


@contextmanager
def _stack_in(source: Source) -> Iterator[tiff.Stack | None]:
    with _naming_faults(source):
        if is_path(source) and _first_bytes(source, 4) in tiff.SIGNATURES:
            with tiff.open_stack(source) as stack:
                yield stack
        else:
            yield None


def _first_bytes(path: Source, count: int) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(count)


def declared_shape(source: Source) -> tuple[int, int, int]:
    """Return the upright height and width, and the channels but for alpha, from the header."""
    with _stack_in(source) as stack:
        if stack is not None:
            height, width, channels = stack.shape
            size = (width, height) if stack.orientation in _SIDEWAYS else (height, width)
            return *size, channels - stack.has_alpha
    with opened(source) as image:
        # Pillow gives a TIFF's size upright already.
        is_sideways = _orientation(image) in _SIDEWAYS and image.format != "TIFF"
        size = image.size if is_sideways else image.size[::-1]
        return *size, 1 if image.mode in GREY_MODES else 3


def decode(source: Source, least_side: int | None = None) -> Raster:
    """Return the pixels. A JPEG may come reduced, as long as its sides keep `least_side`."""
    with _stack_in(source) as stack:
        if stack is not None:
            pixels = _upright(as_numbers(stack.pixels(), "It"), stack.orientation)
            return Raster(pixels, stack.has_alpha, stack.page_channels)
    with opened(source) as image:
        if least_side is not None and is_path(source):
            image.draft(None, (least_side, least_side))
        size = _BYTES_A_PIXEL * image.width * image.height
        memory.require(size, "Decoding it", "Save a smaller copy.")
        # A camera's JPEG (MPO) holds previews, which are no loss.
        if is_path(source) and image.format != "MPO" and getattr(image, "is_animated", False):
            warn(f"{source} has several frames, and only the first is used.")
        colours = 1 if image.mode in GREY_MODES else 3
        if is_path(source) and (deep := _deep_colour(image, source)) is not None:
            # Pillow opens 16-bit grey with alpha as RGBA.
            deep = deep[..., [0, 0, 0, 1]] if (deep.shape[2], colours) == (2, 3) else deep
            pixels = _upright(deep, _orientation(image))
        else:
            pixels = _pillow_pixels(ImageOps.exif_transpose(image))
        return Raster(pixels, pixels.shape[2] > colours, colours)


def _pillow_pixels(image: Image.Image) -> Array:
    if image.mode.startswith("I") or image.mode == "F":  # A conversion would clip to 8 bits.
        pixels = as_numbers(np.asarray(image)[..., None], "It")
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    mode = ("L" if image.mode in GREY_MODES else "RGB") + "A" * image.has_transparency_data
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _deep_colour(image: Any, path: Source) -> Array | None:
    """Return 16-bit pixels that Pillow would cut to 8 bits, or give in a type of another range."""
    if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
        is_deep = _first_bytes(path, _PNG_DEPTH_AT + 1)[-1] == 16
        return imagecodecs.png_decode(Path(path).read_bytes()) if is_deep else None
    if image.format != "PPM":
        return None
    if image.mode == "I":
        return np.asarray(image).astype(np.uint16)[..., None]
    decoder, _, offset, arguments = image.tile[0]
    if image.mode != "RGB" or decoder != "ppm" or (white := arguments[-1]) < 256:
        return None
    values = np.fromfile(path, ">u2", 3 * image.width * image.height, offset=offset)
    return np.rint(values * (65535 / white)).astype(np.uint16).reshape(*image.size[::-1], 3)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright(pixels: Array, orientation: int) -> Array:
    """Turn pixels that Pillow cannot hold, by letting it turn an image of their positions."""
    if orientation == 1:
        return pixels
    height, width, channels = pixels.shape
    positions = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    positions.getexif()[ExifTags.Base.Orientation] = orientation
    return pixels.reshape(-1, channels)[np.asarray(ImageOps.exif_transpose(positions))]
