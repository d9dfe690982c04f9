"""Whole images that keep their depth, alpha and colour profile, from a file to a file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from deepkernels.image_io.images import (
    GREY_MODES,
    Source,
    array_pixels,
    deep_grey,
    is_array,
    is_path,
    opened,
    to_unit_range,
)
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, listed, needs_extra, warn
from deepkernels.runtime.files import PathLike, replacing

_FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".jpg": "JPEG", ".jpeg": "JPEG"}
_FORMATS |= {".webp": "WEBP", ".bmp": "BMP"}
_LONGEST_SIDES = {"JPEG": 65_500, "WEBP": 16_383}
_WITHOUT_ALPHA = ("JPEG", "BMP")
_QUALITY = 95
_PNG_DEPTH_AT = 24


def format_of(path: PathLike) -> str:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path} must end in one of {listed(_FORMATS, 9)}.")
    return _FORMATS[Path(path).suffix.lower()]


@dataclass(frozen=True)
class Photo:
    """Upright pixels (height, width, channels): grey or RGB, and then perhaps alpha."""

    pixels: Array
    profile: bytes | None = None

    def with_pixels(self, pixels: Array) -> "Photo":
        return replace(self, pixels=pixels)

    def like(self, source: Source) -> Any:
        """Return an array for an array, and otherwise a PIL image if PIL can hold the pixels."""
        if is_array(source):
            return self.pixels[..., 0] if np.ndim(source) == 2 else self.pixels
        return self.pixels if self._is_deep_colour() else self._as_pil()

    def _is_deep_colour(self) -> bool:
        return self.pixels.dtype != np.uint8 and self.pixels.shape[2] > 1

    def _has_alpha(self) -> bool:
        return self.pixels.shape[2] % 2 == 0

    def _is_transparent(self) -> bool:
        return self._has_alpha() and bool(to_unit_range(self.pixels[..., -1].min()) < 1)

    def _as_pil(self) -> Image.Image:
        image = Image.fromarray(self.pixels[..., 0] if self.pixels.shape[2] == 1 else self.pixels)
        if self.profile:
            image.info["icc_profile"] = self.profile
        return image

    def check_fits(self, path: PathLike, scale: int = 1) -> str:
        """Return the format that `path` names, unless it cannot hold this image, enlarged."""
        name = format_of(path)
        if name in _WITHOUT_ALPHA and self._is_transparent():
            raise InputError(f"{path}: {name} has no transparency, and the image has. Use .png.")
        if scale * max(self.pixels.shape[:2]) > _LONGEST_SIDES.get(name, np.inf):
            raise InputError(f"{path}: {name} cannot hold so large an image. Use .png.")
        if self.pixels.dtype not in (np.uint8, np.uint16) and name != "TIFF":
            raise InputError(f"{path}: {name} cannot hold {self.pixels.dtype} values. Use .tif.")
        return name

    def write(self, path: PathLike) -> None:
        name, photo = self.check_fits(path), self
        if self.pixels.dtype == np.uint16 and name not in ("PNG", "TIFF"):
            warn(f"{path} has 8 bits where the image has 16; .png and .tif keep them all.")
            photo = self.with_pixels((self.pixels >> 8).astype(np.uint8))
        if name in _WITHOUT_ALPHA and self._has_alpha():
            photo = photo.with_pixels(photo.pixels[..., :-1])
        with replacing(path) as draft:
            if photo._is_deep_colour():
                draft.write_bytes(photo._encoded_deep(name))
                return
            settings = {"PNG": {"compress_level": 3}, "TIFF": {}}.get(name, {"quality": _QUALITY})
            photo._as_pil().save(draft, name, icc_profile=self.profile, **settings)

    def _encoded_deep(self, name: str) -> bytes:
        if name == "TIFF":
            return _codecs().tiff_encode(
                self.pixels,
                photometric="rgb" if self.pixels.shape[2] > 2 else "minisblack",
                extrasample="unassalpha" if self._has_alpha() else None,
                iccprofile=self.profile,
            )
        if self.profile:
            warn("A 16-bit colour PNG is written without its colour profile; .tif keeps it.")
        return _codecs().png_encode(self.pixels, level=3)


def _codecs() -> Any:
    with needs_extra("vision", "16-bit colour"):
        import imagecodecs
    return imagecodecs


def read_photo(source: Source) -> Photo:
    if is_array(source):
        pixels = array_pixels(source)
        if pixels.shape[2] > 4:
            raise InputError(f"An image must have 1 to 4 channels, not {pixels.shape[2]}.")
        return Photo(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels)
    with opened(source) as image:
        # The profile of another colour space would be wrong for the converted pixels.
        profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
        if is_path(source) and _has_deep_colour(image, source):
            return Photo(_deep_colour(image, source), profile)
        upright = ImageOps.exif_transpose(image)
        if (grey := deep_grey(upright)) is not None:
            return Photo(grey, profile)
        mode = ("L" if image.mode in GREY_MODES else "RGB") + "A" * image.has_transparency_data
        return Photo(np.atleast_3d(np.asarray(upright.convert(mode))), profile)


def _has_deep_colour(image: Image.Image, path: PathLike) -> bool:
    """Pillow opens such files, but silently keeps only 8 of their 16 bits."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "PNG":
        with Path(path).open("rb") as file:
            return file.read(_PNG_DEPTH_AT + 1)[-1] == 16
    bits = image.getexif().get(ExifTags.Base.BitsPerSample, 8)
    return image.format == "TIFF" and np.max(bits) == 16


def _deep_colour(image: Image.Image, path: PathLike) -> Array:
    codecs, tags = _codecs(), image.getexif()
    decode = codecs.png_decode if image.format == "PNG" else codecs.tiff_decode
    try:
        pixels = decode(Path(path).read_bytes())
    except RuntimeError as error:
        raise ValueError(error) from error
    if tags.get(ExifTags.Base.PlanarConfiguration) == 2 and image.format == "TIFF":
        pixels = np.moveaxis(pixels, 0, -1)
    orientation = tags.get(ExifTags.Base.Orientation, 1)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1
    ]
