"""What JPEG does to brightness: its quantisation steps, a first repair, and damage to train on.

Steps are a file's 64 luminance steps in row order, as shares of the full range of values. Steps
of zero stand for an image that was never compressed.
"""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image
from scipy.fft import dct
from scipy.stats import gmean
from torch import Tensor
from torch.nn import functional

from deepkernels.image_io.photos import jpeg_steps
from deepkernels.runtime.arrays import Array
from deepkernels.super_resolution.bicubic import resize

BLOCK = 8
_LOWEST_QUALITY, _HIGHEST_QUALITY = 35, 96
_UNCOMPRESSED_SHARE = 0.04
_MOST_BLUR = 0.1  # The share of a pixel that goes to each neighbour, before the reduction.
_MOST_NOISE = 2 / 255


@dataclass(frozen=True)
class Deblocking:
    """Shrinks the cosine coefficients of every 8 x 8 window, on the file's grid or off it.

    A coefficient c with step s keeps the share `c^4 / (c^4 + t^4)`, where t is `threshold` times
    the geometric mean of s and the typical step. Windows are then averaged, and those that keep
    few coefficients weigh most, as in Foi, Katkovnik and Egiazarian (2007). The grid's place is
    not needed, so a turned image or a tile is treated alike.

    Attributes:
        threshold: The share of a step at which a coefficient is halved.
        step_gain: The factor with which the typical step is shown to the network.
        harmless_step: Up to this typical step, a JPEG is better off with the lossless model.
    """

    threshold: float = 0.4
    step_gain: float = 0.03
    harmless_step: float = 5 / 255

    def is_needed(self, steps: Array) -> bool:
        return bool(gmean(steps) > self.harmless_step)

    def __call__(self, planes: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Repair planes (n, 1, h, w) with steps (n, 64).

        Also return two channels of hints for the network: the typical step, and what was removed.
        """
        typical = steps.log().mean(dim=1, keepdim=True).exp()
        table = steps.view(-1, BLOCK, BLOCK)
        either_way = (table * table.mT).sqrt().flatten(1)  # The image may have been turned.
        limits = self.threshold**4 * (either_way * typical).square()
        limits[:, 0] = 0  # A window keeps its mean.
        basis = _cosines().to(planes)
        padded = functional.pad(planes, (BLOCK - 1,) * 4, "replicate")
        coefficients = functional.conv2d(padded, basis)
        # A floor far above the subnormal numbers, which are slow, keeps 0 / 0 away.
        powers = coefficients.square().add_(1e-12).square_()
        kept = powers.div_(powers + limits[:, :, None, None])
        weights = 1 / kept.sum(dim=1, keepdim=True)
        windows = basis.view(BLOCK**2, -1).T @ coefficients.mul_(kept).mul_(weights).flatten(2)
        total = functional.fold(windows, planes.shape[2:], BLOCK, padding=BLOCK - 1)
        repaired = total / functional.avg_pool2d(weights, BLOCK, 1, divisor_override=1)
        shown = (self.step_gain * typical)[:, :, None, None].expand_as(planes)
        return repaired, torch.cat([shown, planes - repaired], dim=1)


@cache
def _cosines() -> Tensor:
    rows = dct(np.eye(BLOCK), norm="ortho", axis=0)
    return torch.from_numpy(np.kron(rows, rows)).view(-1, 1, BLOCK, BLOCK)


def _compressed(plane: Array, quality: int) -> tuple[Array, Array]:
    """Return values in [0, 1] after a real JPEG encoder and decoder, and the steps."""
    file = io.BytesIO()
    levels = np.rint(255 * plane).clip(0, 255).astype(np.uint8)
    Image.fromarray(levels).save(file, "JPEG", quality=quality)
    with Image.open(file) as image:
        steps = jpeg_steps(image)
        assert steps is not None
        return np.asarray(image, np.float32) / 255, steps


@cache
def steps_of_quality(quality: int) -> Array:
    """Return the steps that libjpeg uses for a quality from 1 to 100."""
    return _compressed(np.zeros((BLOCK, BLOCK)), quality)[1]


def nearest_quality(steps: Array) -> int:
    """Return the quality whose steps are most like these."""
    return min(range(1, 101), key=lambda quality: np.abs(steps_of_quality(quality) - steps).sum())


def damaged_halves(truth: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return planes (n, 1, h, w) halved as a camera might store them, and the steps of each.

    Half of them are slightly blurred and half get slight noise. Nearly all are compressed.
    """
    count = len(truth)
    blur, noise = (2 * torch.rand(2, count, 1, 1, 1, generator=generator) - 1).clamp_min(0)
    share, planes = _MOST_BLUR * blur, truth.cpu()
    for _ in range(2):  # Along the rows, and then along the columns.
        wide = functional.pad(planes, (1, 1, 0, 0), "replicate")
        planes = ((1 - 2 * share) * planes + share * (wide[..., 2:] + wide[..., :-2])).mT
    small = resize(planes, 1 / 2)
    small += _MOST_NOISE * noise * torch.randn(small.shape, generator=generator)
    qualities = torch.randint(_LOWEST_QUALITY, _HIGHEST_QUALITY + 1, (count,), generator=generator)
    steps = torch.zeros(count, BLOCK**2)
    for index in torch.where(torch.rand(count, generator=generator) >= _UNCOMPRESSED_SHARE)[0]:
        stored = _compressed(small[index, 0].numpy(), int(qualities[index]))
        small[index, 0], steps[index] = map(torch.from_numpy, stored)
    return small.to(truth.device), steps.to(truth.device)
