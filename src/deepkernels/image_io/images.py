"""Images from files, PIL or arrays, as float32 arrays (height, width, channels)."""

from typing import Any

import numpy as np
from PIL import Image

from deepkernels.image_io.decoding import GREY_MODES as GREY_MODES
from deepkernels.image_io.decoding import Source as Source
from deepkernels.image_io.decoding import declared_shape, decode
from deepkernels.image_io.decoding import is_path as is_path
from deepkernels.image_io.decoding import opened as opened
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, as_images, as_numbers, looks_like_one_image
from deepkernels.runtime.errors import InputError, counted, warn

Size = tuple[int, int]

_LEAST_REDUCED = 4  # Times the wanted size: bicubic resampling does the rest of the way.
_NEARLY_WHITE, _SOLID = 0.88, 0.9
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


def as_sources(images: Any, *, is_batch: bool = False) -> Any:
    """Return a sequence of images: one array of them, or a list of paths, PIL images or arrays.

    `is_batch` says that an array (n, height, 3) is known to hold narrow grey images.
    """
    if is_path(images) or isinstance(images, Image.Image):
        raise InputError(f"X must be a list of images; for a single one, pass [{images!r}].")
    is_numeric = isinstance(images, np.ndarray) and images.dtype.kind not in "OU"
    if is_numeric or type(images).__module__ == "torch":
        if not is_batch and looks_like_one_image(images.shape):
            raise InputError(
                f"X has shape {tuple(images.shape)}, like one colour image. For that, pass "
                f"X[None]; for {len(images)} narrow grey images, pass X[..., None]."
            )
        return as_images(images[..., None] if images.ndim == 3 else images)
    sources = list(
        images.iloc[:, 0] if getattr(images, "ndim", 1) == 2 and hasattr(images, "iloc") else images
    )
    if not sources:
        raise InputError("X holds no images.")
    return sources


def is_array(source: Source) -> bool:
    return not (is_path(source) or isinstance(source, Image.Image))


def array_pixels(source: Source) -> Array:
    pixels = as_numbers(source, "An image")
    if pixels.ndim not in (2, 3):
        raise InputError(
            f"An image must have shape (height, width[, channels]), not {pixels.shape}."
        )
    return as_images(np.atleast_3d(pixels)[None], "An image")[0]


def shape_of(source: Source) -> tuple[int, ...]:
    """Return an image's upright height and width and its channels, from a file's header alone."""
    return array_pixels(source).shape if is_array(source) else declared_shape(source)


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


def _reduced(pixels: Array, size: Size) -> Array:
    """Shrink 8-bit pixels most of the way by averaging, so that no large float copy is made."""
    height, width, channels = pixels.shape
    factors = (
        max(1, width // size[1] // _LEAST_REDUCED),
        max(1, height // size[0] // _LEAST_REDUCED),
    )
    if pixels.dtype != np.uint8 or channels not in (1, 3) or factors == (1, 1):
        return pixels
    return np.atleast_3d(np.asarray(_as_pil(pixels).reduce(factors)))


def _as_pil(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _flattened(pixels: Array) -> Array:
    """Lay pixels with alpha over white; or over black, if they draw in nothing but white."""
    colour, alpha = pixels[..., :-1], pixels[..., -1]
    white = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    if alpha.min() >= white:
        return colour
    is_solid = alpha > _SOLID * alpha.max()
    is_white = is_solid.any() and colour[is_solid].min() >= _NEARLY_WHITE * white
    if pixels.dtype == np.uint8:
        ground = Image.new("RGBA", alpha.shape[::-1], "black" if is_white else "white")
        flat = Image.alpha_composite(ground, _as_pil(pixels).convert("RGBA"))
        return np.asarray(flat)[..., : colour.shape[2]]
    opacity = alpha[..., None] / np.float32(white)
    return (colour * opacity + (0 if is_white else white) * (1 - opacity)).astype(pixels.dtype)


def _decoded(source: Source, size: Size | None, channels: int | None, guess_depth: bool) -> Array:
    raster = decode(source, size and _LEAST_REDUCED * max(size))
    pixels = _flattened(raster.pixels) if raster.has_alpha else raster.pixels
    if channels in (1, 3) and pixels.shape[2] not in (raster.page_channels, channels):
        warn(f"{source} has {pixels.shape[2]} channels or pages, and only the first page is used.")
        pixels = pixels[..., : raster.page_channels]
    if guess_depth and pixels.dtype.kind in "iu" and pixels.itemsize > 1:
        pixels = pixels.astype(np.uint16) if pixels.min() >= 0 and pixels.max() < 2**16 else pixels
    return pixels if size is None else _reduced(pixels, size)


def read_image(
    source: Source,
    size: Size | None = None,
    channels: int | None = None,
    *,
    guess_depth: bool = False,
) -> Array:
    """Return an image upright, without transparency, and stretched to `size`.

    With `guess_depth`, a file of signed or 32-bit values counts as 16-bit if they all fit that
    range. This suits pictures. It would put measurements with and without a negative value on
    different scales.
    """
    is_file = not is_array(source)
    pixels = _decoded(source, size, channels, guess_depth) if is_file else array_pixels(source)
    memory.require(8 * pixels.size, f"An image of shape {pixels.shape}", "Use a smaller copy.")
    pixels = to_unit_range(pixels) if size is None else resized(to_unit_range(pixels), size)
    found = pixels.shape[-1]
    if channels is None or channels == found:
        return pixels
    if (found, channels) == (1, 3):
        return np.repeat(pixels, 3, axis=-1)
    if (found, channels) == (3, 1):
        return pixels @ _LUMA
    name = source if is_path(source) else "An image"
    raise InputError(f"{name} has {counted(found, 'channel')} where {channels} are expected.")
