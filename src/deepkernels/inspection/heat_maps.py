"""Pictures of images, plain or under a map of their regions' shares in a prediction."""

import numpy as np
from PIL import Image

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import read_image, resized, shape_of
from deepkernels.runtime.arrays import Array

_RED, _BLUE = (230, 40, 20), (20, 90, 230)
_OPACITY = 0.75


def picture_of(source: Source, side: int) -> Image.Image:
    """Return any image in 8-bit colour, with its longer side of this length."""
    height, width, _ = shape_of(source)
    scale = side / max(height, width)
    pixels = read_image(source, (max(1, round(height * scale)), max(1, round(width * scale))))
    if pixels.shape[-1] != 3:
        pixels = np.repeat(pixels.mean(axis=-1, keepdims=True), 3, axis=-1)
    # Scientific images may have any range, or use only the dark end of their 16 bits.
    if pixels.min() < -0.25 or not 0.25 < pixels.max() < 1.25:
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1.0)
    return Image.fromarray(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8))


def overlaid(picture: Image.Image, shares: Array) -> Image.Image:
    """Return a picture in grey, red where `shares` are positive and blue where negative."""
    strength = (shares / (np.abs(shares).max() or 1.0)).astype(np.float32)
    strength = resized(strength[..., None], picture.size[::-1])
    opacity = _OPACITY * np.minimum(np.abs(strength), 1)
    grey = np.asarray(picture.convert("L"))[..., None]
    blended = (1 - opacity) * grey + opacity * np.where(strength > 0, _RED, _BLUE)
    return Image.fromarray(np.rint(blended).astype(np.uint8))
