"""Images from files, PIL or arrays, as float32 arrays (height, width, channels)."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from deepkernels.runtime import limits
from deepkernels.runtime.arrays import Array, as_images, as_numbers
from deepkernels.runtime.errors import InputError

Size = tuple[int, int]
Source = Any  # A path, a PIL image or an array.

# Not all that Pillow opens: some of its formats start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
GREY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error, OverflowError)


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def as_sources(images: Any) -> Any:
    """Return a sequence of images: one array of them, or a list of paths, PIL images or arrays."""
    if is_path(images) or isinstance(images, Image.Image):
        raise InputError(f"X must be a list of images; for a single one, pass [{images!r}].")
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        return as_images(images)
    if type(images).__module__ == "torch":
        return as_images(images)
    sources = list(
        images.iloc[:, 0] if getattr(images, "ndim", 1) == 2 and hasattr(images, "iloc") else images
    )
    if not sources:
        raise InputError("X holds no images.")
    return sources


@contextmanager
def opened(source: Source) -> Iterator[Image.Image]:
    """Open a path or pass on a PIL image. A failure to decode it becomes an error that names it."""
    name = os.fspath(source) if is_path(source) else "An image"
    try:
        if not is_path(source):
            yield source
            return
        Image.init()
        with Image.open(source, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            limits.check(image.width * image.height, limits.PIXELS, "Its pixels")
            yield image
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image in a format that can be read.") from error
    except (*_DECODING_ERRORS, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"{name} cannot be read: {reason}.") from error


def is_array(source: Source) -> bool:
    return not (is_path(source) or isinstance(source, Image.Image))


def array_pixels(source: Source) -> Array:
    pixels = as_numbers(source, "An image")
    if pixels.ndim not in (2, 3):
        raise InputError(
            f"An image must have shape (height, width[, channels]), not {pixels.shape}."
        )
    return as_images(pixels[None], "An image")[0]


def shape_of(source: Source) -> tuple[int, ...]:
    """Return an image's upright height and width and its channels, from a file's header alone."""
    if is_array(source):
        return array_pixels(source).shape
    with opened(source) as image:
        is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        height, width = image.size if is_turned else image.size[::-1]
        return height, width, 1 if image.mode in GREY_MODES else 3


def to_unit_range(pixels: Array) -> Array:
    """Scale 8-bit and 16-bit values to [0, 1]. Other numbers have no known range, and stay."""
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return pixels / np.float32(np.iinfo(pixels.dtype).max)
    return pixels.astype(np.float32)


def resized(pixels: Array, size: Size) -> Array:
    if pixels.shape[:2] == size:
        return pixels
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(pixels, -1, 0))
    return np.dstack([np.asarray(p.resize(size[::-1], Image.Resampling.BICUBIC)) for p in planes])


def deep_grey(image: Image.Image) -> Array | None:
    """Return the pixels if they have more than 8 bits, which Pillow's conversions would clip."""
    if not (image.mode.startswith("I") or image.mode == "F"):
        return None
    pixels = as_numbers(np.asarray(image)[..., None], "It")
    is_16_bit = image.mode != "F" and pixels.min() >= 0 and pixels.max() < 2**16
    return pixels.astype(np.uint16) if is_16_bit else pixels


def _decoded(image: Image.Image, size: Size | None) -> Array:
    if (pixels := deep_grey(image)) is not None:
        return to_unit_range(pixels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if image.mode in GREY_MODES else "RGB")
    if size is not None:  # Most of the way in 8 bits, so that no large float copy is made.
        image = image.reduce(
            (max(1, image.width // size[1] // 4), max(1, image.height // size[0] // 4))
        )
    return to_unit_range(np.atleast_3d(np.asarray(image)))


def read_image(source: Source, size: Size | None = None, channels: int | None = None) -> Array:
    """Return an image upright, over white where it is transparent, and stretched to `size`."""
    if is_array(source):
        pixels = to_unit_range(array_pixels(source))
    else:
        with opened(source) as image:
            if size is not None and is_path(source):
                image.draft(None, (4 * max(size),) * 2)  # JPEG can skip detail as it decodes.
            pixels = _decoded(ImageOps.exif_transpose(image), size)
    pixels = pixels if size is None else resized(pixels, size)
    found = pixels.shape[-1]
    if channels is None or channels == found:
        return pixels
    if (found, channels) == (1, 3):
        return np.repeat(pixels, 3, axis=-1)
    if (found, channels) == (3, 1):
        return pixels @ np.array([[0.299], [0.587], [0.114]], np.float32)
    raise InputError(f"An image has {found} channels where {channels} are expected.")
