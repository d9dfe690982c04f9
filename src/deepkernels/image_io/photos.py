"""Whole images that keep their depth, alpha, frames and colour profile, from a file to a file."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageSequence

from deepkernels.image_io.decoding import Raster, Source, decode, is_path, opened
from deepkernels.image_io.images import array_pixels, is_array, to_unit_range
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, listed, warn
from deepkernels.runtime.files import PathLike, replacing

FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".jpg": "JPEG", ".jpeg": "JPEG"}
FORMATS |= {".webp": "WEBP", ".bmp": "BMP", ".gif": "GIF"}
_LONGEST_SIDES = {"JPEG": 65_500, "GIF": 65_535, "WEBP": 16_383}
_OPAQUE_STILLS = ("JPEG", "BMP")  # These hold neither alpha nor frames.
_PILLOW_GREYS = (np.uint16, np.int32, np.float32)
_QUALITY = 95
_USUAL_MILLISECONDS = 100


def format_of(path: PathLike) -> str:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"{path} must end in one of {listed(FORMATS, 9)}.")
    return FORMATS[Path(path).suffix.lower()]


@dataclass(frozen=True)
class Photo:
    """A still image, an animation or a stack of pages.

    Attributes:
        frames: Upright pixels (height, width, channels): grey or RGB, and then perhaps alpha.
        profile: The ICC colour profile.
        steps: The quantisation steps of a JPEG, as `jpeg_steps` gives them.
        durations: Each frame's milliseconds, in an animation.
        plays: How often an animation is played; 0 means for ever.
    """

    frames: list[Array]
    profile: bytes | None = None
    steps: Array | None = None
    durations: list[float] | None = None
    plays: int = 0

    def like(self, source: Source) -> Any:
        """Return an array for an array, and otherwise a PIL image if PIL can hold the pixels."""
        first = self.frames[0]
        if is_array(source):
            return first[..., 0] if np.ndim(source) == 2 else first
        if not self._suits_pillow():
            return first if len(self.frames) == 1 else np.array(self.frames)
        if len(self.frames) == 1:
            return self._as_pil(first)
        file = io.BytesIO()  # Only an image that PIL has opened can have frames.
        self.encode(file, "PNG" if self.durations else "TIFF")
        return Image.open(file)

    def _suits_pillow(self) -> bool:
        first = self.frames[0]
        return first.dtype == np.uint8 or (first.shape[2] == 1 and first.dtype in _PILLOW_GREYS)

    def _has_alpha(self) -> bool:
        return self.frames[0].shape[2] % 2 == 0

    def _is_transparent(self) -> bool:
        return self._has_alpha() and any(to_unit_range(f[..., -1].min()) < 1 for f in self.frames)

    def _as_pil(self, pixels: Array) -> Image.Image:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if self.profile:
            image.info["icc_profile"] = self.profile
        return image

    def check_fits(self, path: PathLike, scale: int = 1) -> str:
        """Return the format that `path` names, unless it cannot hold this image, enlarged."""
        name, first, count = format_of(path), self.frames[0], len(self.frames)
        if count > 1 and name != "TIFF" and (name in _OPAQUE_STILLS or first.dtype != np.uint8):
            way_out = ".gif, .png or .webp" if self.durations else ".tif"
            raise InputError(f"{path}: {name} cannot hold these {count} frames. Use {way_out}.")
        if name in _OPAQUE_STILLS and self._is_transparent():
            raise InputError(f"{path}: {name} has no transparency, and the image has. Use .png.")
        if scale * max(first.shape[:2]) > _LONGEST_SIDES.get(name, np.inf):
            raise InputError(f"{path}: {name} cannot hold so large an image. Use .png.")
        if first.dtype not in (np.uint8, np.uint16) and name != "TIFF":
            raise InputError(f"{path}: {name} cannot hold {first.dtype} values. Use .tif.")
        return name

    def write(self, path: PathLike) -> None:
        name, frames = self.check_fits(path), self.frames
        if frames[0].dtype == np.uint16 and name not in ("PNG", "TIFF"):
            warn(f"{path} has 8 bits where the image has 16; .png and .tif keep them all.")
            frames = [(frame >> 8).astype(np.uint8) for frame in frames]
        if self._has_alpha() and name in _OPAQUE_STILLS:
            frames = [frame[..., :-1] for frame in frames]
        with replacing(path) as draft, draft.open("wb") as file:
            replace(self, frames=frames).encode(file, name)

    def encode(self, file: IO[bytes], name: str) -> None:
        if name == "TIFF":
            self._encode_pages(file)
        elif self._suits_pillow():
            first, *others = images = [self._as_pil(frame) for frame in self.frames]
            if name == "GIF" and self._has_alpha():
                first, *others = map(_with_binary_alpha, images)
            settings: dict[str, Any] = {"compress_level": 3, "quality": _QUALITY}
            if others:
                settings |= {"save_all": True, "append_images": others} | self._timing(name)
            first.save(file, name, icc_profile=self.profile, **settings)
        else:
            if self.profile:
                warn("A 16-bit colour PNG is written without its colour profile; .tif keeps it.")
            file.write(imagecodecs.png_encode(self.frames[0], level=3))

    def _timing(self, name: str) -> dict[str, Any]:
        timing = {"duration": self.durations or _USUAL_MILLISECONDS, "loop": self.plays}
        if name != "GIF":
            return timing
        # A GIF counts repeats, and plays once if it has no count. Our frames are whole, so one
        # with transparency must not be drawn over the last.
        repeats = None if self.plays == 1 else max(0, self.plays - 1)
        return timing | {"loop": repeats, "disposal": 2 if self._has_alpha() else 1}

    def _encode_pages(self, file: IO[bytes]) -> None:
        height, width, channels = self.frames[0].shape
        pages = (len(self.frames),) * (len(self.frames) > 1)
        tifffile.imwrite(
            file,
            iter(self.frames),
            shape=(*pages, height, width) + (channels,) * (channels > 1),
            dtype=self.frames[0].dtype,
            photometric="rgb" if channels > 2 else "minisblack",
            extrasamples=["unassalpha"] if self._has_alpha() else None,
            iccprofile=self.profile,
        )


def _with_binary_alpha(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image.convert("RGBA"))
    return Image.fromarray(
        np.where(pixels[..., 3:] < 128, 0, pixels | np.array([0, 0, 0, 255], np.uint8))
    )


def jpeg_steps(image: Any) -> Array | None:
    """Return a JPEG's 64 luminance steps in row order, as shares of the range of values."""
    if not getattr(image, "quantization", None):
        return None
    *_, table = image.layer[0]
    return np.array(image.quantization[table], np.float32) / 255


def read_photo(source: Source) -> Photo:
    """Return all the frames of a file, or the present one of a PIL image."""
    if is_array(source):
        pixels = array_pixels(source)
        if pixels.shape[2] > 4:
            raise InputError(f"An image must have 1 to 4 channels, not {pixels.shape[2]}.")
        return Photo([pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels])
    profile, steps, is_animation = None, None, False
    with suppress(InputError), opened(source) as image:  # `decode` reads more than Pillow does.
        # The profile of another colour space would be wrong for the converted pixels.
        profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
        steps = jpeg_steps(image)
        # A TIFF's pages come from `decode`, and a camera's JPEG (MPO) only adds previews.
        is_animation = image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False)
    if is_animation and is_path(source):
        return replace(_read_animation(source), profile=profile)
    return Photo(_pages(decode(source), source), profile, steps)


def _pages(raster: Raster, source: Source) -> list[Array]:
    pixels, channels = raster.pixels, raster.page_channels + raster.has_alpha
    if pixels.dtype == np.int32 and pixels.min() >= 0 and pixels.max() < 2**16:
        pixels = pixels.astype(np.uint16)  # Pillow's usual type for 16 bits, which PNG can hold.
    if pixels.shape[2] % channels:
        raise InputError(f"{source} mixes colours with other channels. Save them apart.")
    return np.split(pixels, pixels.shape[2] // channels, axis=2)


def _read_animation(path: PathLike) -> Photo:
    with opened(path) as image:
        size = 4 * image.width * image.height * getattr(image, "n_frames", 1)
        memory.require(size, "Decoding its frames", "Save a shorter copy.")
        loop = image.info.get("loop")
        plays = 1 if loop is None else loop + (image.format == "GIF" and loop > 0)
        hidden = int(image.info.get("default_image", False))  # A PNG's still for old viewers.
        frames, durations = [], []
        for frame in ImageSequence.Iterator(image):
            frames.append(decode(frame.convert("RGBA")).pixels)
            durations.append(frame.info.get("duration", _USUAL_MILLISECONDS))
    if all(frame[..., 3].min() == 255 for frame in frames):
        frames = [frame[..., :3] for frame in frames]
    return Photo(frames[hidden:], durations=durations[hidden:], plays=plays)
