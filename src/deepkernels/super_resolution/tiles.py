"""Enlarging pixels of any type and size, in tiles that overlap by all that the network sees."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from deepkernels.runtime.arrays import Array, blocks, peaks
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import each
from deepkernels.super_resolution.bicubic import resize
from deepkernels.super_resolution.detail import Enlarger

_TILE = 256
_FAINTEST_ALPHA = 1e-6


def enlarge_in_tiles(enlarger: Enlarger, pixels: Array, steps: Array) -> Array:
    """Enlarge pixels (height, width, 1 to 4 channels); of 2 or 4 channels, the last is alpha."""
    (height, width, channels), scale, device = pixels.shape, enlarger.scale, enlarger.first.device
    result = np.empty((scale * height, scale * width, channels), pixels.dtype)
    peak = float(peaks(pixels[None])[0])
    scaled_steps = torch.from_numpy(steps * (_white(pixels.dtype, peak) / peak)).to(device)
    reach = enlarger.reach + (0 if channels % 2 else enlarger.first.preparation.fill_reach)
    for rows, columns in each(
        list(product(blocks(height, _TILE), blocks(width, _TILE))), "Enlarging"
    ):
        top, left = max(0, rows.start - reach), max(0, columns.start - reach)
        seen = pixels[top : rows.stop + reach, left : columns.stop + reach] / peak
        planes = torch.from_numpy(seen).to(device, torch.float32).permute(2, 0, 1)
        large = _enlarged(enlarger, planes, scaled_steps).permute(1, 2, 0)
        kept = large[_scaled(rows, scale, top), _scaled(columns, scale, left)].cpu().numpy()
        if not np.isfinite(kept).all():
            raise InputError("The model gives values that are not finite. Train it again.")
        result[_scaled(rows, scale), _scaled(columns, scale)] = _in_range(
            kept.astype(float) * peak, pixels.dtype
        )
    return result


def _scaled(part: slice, scale: int, origin: int = 0) -> slice:
    return slice(scale * (part.start - origin), scale * (part.stop - origin))


def _white(dtype: np.dtype[np.generic], peak: float) -> float:
    """Return the value that stood for 255 in a JPEG. Floats run up to about 1, or to 255."""
    return 65535 if dtype == np.uint16 else 1 if dtype.kind == "f" and peak < 2 else 255


def _enlarged(enlarger: Enlarger, planes: Tensor, steps: Tensor) -> Tensor:
    if len(planes) in (1, 3):
        return enlarger(planes, steps)
    # Hidden colours must not bleed, so they give way to the visible ones nearby.
    colours, alpha = planes[:-1], planes[-1:]
    if alpha.min() < alpha.max():
        weights, reach = alpha + _FAINTEST_ALPHA, enlarger.first.preparation.fill_reach
        smooth = _blurred(colours * weights, reach) / _blurred(weights, reach)
        colours = torch.where(alpha > 0, colours, smooth)
    return torch.cat([enlarger(colours, steps), resize(alpha, enlarger.scale).clamp_min(0)])


def _blurred(planes: Tensor, reach: int) -> Tensor:
    return torch.nn.functional.avg_pool2d(planes, 2 * reach + 1, 1, reach)


def _in_range(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype.kind == "f":
        return values
    bounds = np.iinfo(dtype.name)
    return np.clip(np.rint(values), bounds.min, bounds.max)
