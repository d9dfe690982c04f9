"""Bicubic resizing as MATLAB does it, which the published scores assume."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from deepkernels.runtime.arrays import Array


def _cubic(distances: Array) -> Array:
    """Keys' kernel with a = -1/2."""
    d = np.abs(distances)
    near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    return np.where(d <= 1, near, far * (d < 2))


@lru_cache(maxsize=32)
def _weights(before: int, after: int) -> Array:
    """Return the matrix (after, before): half-pixel centres, mirrored edges, wider to shrink."""
    step = before / after
    width = max(1.0, step)
    centres = (np.arange(after)[:, None] + 0.5) * step - 0.5
    taps = np.floor(centres - 2 * width).astype(int) + np.arange(int(4 * width) + 3)
    shares = _cubic((centres - taps) / width)
    taps %= 2 * before
    matrix = np.zeros((after, before), np.float32)
    places = np.arange(after)[:, None], np.minimum(taps, 2 * before - 1 - taps)
    np.add.at(matrix, places, shares / shares.sum(axis=1, keepdims=True))
    return matrix


def resize(planes: Tensor, factor: float) -> Tensor:
    """Return planes (..., height, width) with both sides multiplied by `factor`, and rounded."""
    down, across = (
        torch.from_numpy(_weights(side, max(1, round(side * factor)))).to(planes)
        for side in planes.shape[-2:]
    )
    return down @ planes @ across.T
