"""Enlarging pixels of any type and size, in tiles that overlap by all that the network sees."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks, peaks
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import each
from deepkernels.super_resolution.bicubic import resize
from deepkernels.super_resolution.detail import DoublingNetwork

_TILE = 256
_FAINTEST_ALPHA = 1e-6
_FILL_REACH = 4


def enlarge_in_tiles(doubler: DoublingNetwork, pixels: Array, scale: int) -> Array:
    """Enlarge pixels (height, width, 1 to 4 channels); of 2 or 4 channels, the last is alpha."""
    height, width, channels = pixels.shape
    job = f"An image of {scale * width:,} x {scale * height:,} pixels"
    memory.require(scale**2 * pixels.nbytes, job, "Enlarge a part of it.")
    result = np.empty((scale * height, scale * width, channels), pixels.dtype)
    peak, reach = float(peaks(pixels[None])[0]), doubler.reach(scale)
    reach += 0 if channels % 2 else _FILL_REACH
    for rows, columns in each(
        list(product(blocks(height, _TILE), blocks(width, _TILE))), "Enlarging"
    ):
        top, left = max(0, rows.start - reach), max(0, columns.start - reach)
        seen = pixels[top : rows.stop + reach, left : columns.stop + reach] / peak
        planes = torch.from_numpy(seen).to(doubler.head).permute(2, 0, 1)
        large = _enlarged(doubler, planes, scale).permute(1, 2, 0)
        kept = large[_scaled(rows, scale, top), _scaled(columns, scale, left)].cpu().numpy()
        if not np.isfinite(kept).all():
            raise InputError("The model gives values that are not finite. Train it again.")
        result[_scaled(rows, scale), _scaled(columns, scale)] = _in_range(
            kept.astype(float) * peak, pixels.dtype
        )
    return result


def _scaled(part: slice, scale: int, origin: int = 0) -> slice:
    return slice(scale * (part.start - origin), scale * (part.stop - origin))


def _enlarged(doubler: DoublingNetwork, planes: Tensor, scale: int) -> Tensor:
    if len(planes) in (1, 3):
        return doubler.enlarge(planes, scale)
    # Hidden colours must not bleed, so they give way to the visible ones nearby.
    colours, alpha = planes[:-1], planes[-1:]
    if alpha.min() < alpha.max():
        weights = alpha + _FAINTEST_ALPHA
        smooth = _blurred(colours * weights) / _blurred(weights)
        colours = torch.where(alpha > 0, colours, smooth)
    return torch.cat([doubler.enlarge(colours, scale), resize(alpha, scale).clamp_min(0)])


def _blurred(planes: Tensor) -> Tensor:
    return torch.nn.functional.avg_pool2d(planes, 2 * _FILL_REACH + 1, 1, _FILL_REACH)


def _in_range(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype.kind == "f":
        return values
    bounds = np.iinfo(dtype.name)
    return np.clip(np.rint(values), bounds.min, bounds.max)
