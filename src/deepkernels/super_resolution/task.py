"""What the training loop learns for super-resolution: patches, a square loss, a linear head."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import read_image
from deepkernels.image_io.sizing import Failures, none_readable, read_each, warn_of_skipped
from deepkernels.networks.network import Network
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import each
from deepkernels.super_resolution.bicubic import resize
from deepkernels.super_resolution.detail import Preparation, features, levelling_gains, luminance
from deepkernels.super_resolution.jpeg import damaged_halves

SIDE = 64
STEPS_AN_EPOCH = 100
_REDUCTIONS = (1.0, 0.85, 0.7, 0.55)  # Each gives the images' edges a new sharpness and phase.
_MOST_PIXELS, _LONGEST_SIDE = 30_000_000, 2000
_BATCHES_FOR_HEAD, _PATCHES_FOR_GAINS = 16, 32
_HEAD_RIDGE = 1e-7  # Of the mean eigenvalue.


def read_planes(sources: Sequence[Source]) -> list[Tensor]:
    """Return each readable image's luminance; of large or many images, only the middle."""
    side = int(np.clip(math.sqrt(_MOST_PIXELS / len(sources)), 2 * SIDE, _LONGEST_SIDE))
    planes, failures = [], Failures()
    read = partial(read_image, channels=3, guess_depth=True)
    for _, pixels in read_each(
        sources, read, failures, each(range(len(sources)), "Reading images")
    ):
        top, left = (max(0, length - side) // 2 for length in pixels.shape[:2])
        middle = torch.tensor(pixels[top : top + side, left : left + side])
        planes.append(luminance(middle.permute(2, 0, 1))[0])
    if not planes:
        raise none_readable(failures)
    warn_of_skipped(failures)
    if all(plane.max() - plane.min() <= 1e-6 * plane.abs().max() for plane in planes):
        raise InputError("The images are blank, so they have no detail to learn from.")
    return planes


class Patches:
    """Random squares of the images at several sizes, drawn on the device."""

    def __init__(
        self, planes: list[Tensor], preparation: Preparation, device: torch.device
    ) -> None:
        peak = max(float(plane.abs().max()) for plane in planes)
        reduced = [resize(plane / peak, share).numpy() for plane in planes for share in _REDUCTIONS]
        padded = [
            np.pad(plane, [(0, max(0, SIDE - length)) for length in plane.shape], "symmetric")
            for plane in reduced
        ]
        self._sizes = torch.tensor([plane.shape for plane in padded])
        self._areas = self._sizes.prod(dim=1)
        self._starts = self._areas.cumsum(0) - self._areas
        self._pixels = torch.from_numpy(np.concatenate([p.ravel() for p in padded])).to(device)
        self._preparation = preparation

    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return the network's inputs, and the detail to predict at each of their positions."""
        chosen = torch.multinomial(self._areas.double(), count, True, generator=generator)
        sizes = self._sizes[chosen]
        corners = (torch.rand(count, 2, generator=generator) * (sizes - SIDE + 1)).long()
        firsts = self._starts[chosen] + corners[:, 0] * sizes[:, 1] + corners[:, 1]
        # Reversing or swapping the strides gives the square's eight symmetries.
        strides = torch.stack([sizes[:, 1], torch.ones(count, dtype=torch.long)], dim=1)
        coins = torch.rand(count, 3, generator=generator) < 0.5
        firsts += (strides * coins[:, :2]).sum(dim=1) * (SIDE - 1)
        strides = torch.where(coins[:, :2], -strides, strides)
        strides = torch.where(coins[:, 2:], strides.flip(1), strides)
        first, down, across = torch.vstack([firsts, *strides.T]).to(self._pixels.device)
        steps = torch.arange(SIDE, device=first.device)
        rows, columns = first[:, None] + down[:, None] * steps, across[:, None] * steps
        truth = self._pixels[rows[:, None, :, None] + columns[:, None, None, :]]
        if self._preparation.deblocking is None:
            small, quantisation = resize(truth, 1 / 2), torch.zeros(0)
        else:
            small, quantisation = damaged_halves(truth, generator)
        enlarged, inputs = self._preparation(small, quantisation)
        detail = functional.pixel_unshuffle(truth - enlarged, self._preparation.fold)
        return inputs, detail.permute(0, 2, 3, 1).flatten(0, 2)

    def inputs(self, samples: Array) -> Tensor:
        """Return fixed inputs for sample numbers, as `learn_anchors` wants them."""
        return self.draw(len(samples), torch.Generator().manual_seed(int(samples[0])))[0]


def _moments(found: Tensor, detail: Tensor) -> Tensor:
    both = torch.cat([found.detach(), detail], dim=1).double()
    return both.T @ both


def _least_squares(moments: Tensor, filters: int) -> Tensor:
    gram = moments[:filters, :filters].clone()
    gram.diagonal().add_(_HEAD_RIDGE * gram.diagonal().mean() + 1e-200)
    return torch.linalg.solve_ex(gram, moments[:filters, filters:]).result.float()


@dataclass
class Restoration:
    """The task for the training loop. The objective is the mean square error over bicubic's.

    Its head holds the matrix, the layers' gains, the objective, and bicubic's mean square error.
    A batch has so many pixels that it gets its own best matrix, so the filters never wait for one.
    """

    network: Network
    patches: Patches
    batch_size: int
    seed: int
    dtype: torch.dtype = torch.float32  # Of the products behind a gradient.
    head: list[Tensor] = field(default_factory=list)

    def _batch(
        self, gains: Tensor, generator: torch.Generator, dtype: torch.dtype = torch.float32
    ) -> tuple[Tensor, Tensor]:
        inputs, detail = self.patches.draw(self.batch_size, generator)
        return features(self.network, gains, inputs, dtype).flatten(0, 2), detail

    def solve_head(self) -> tuple[float, float]:
        generator = torch.Generator().manual_seed(self.seed)
        with torch.no_grad():
            gains = levelling_gains(
                self.network, self.patches.draw(_PATCHES_FOR_GAINS, generator)[0]
            )
            moments = torch.stack(
                [_moments(*self._batch(gains, generator)) for _ in range(_BATCHES_FOR_HEAD)]
            ).sum(dim=0)
        filters = len(self.network.layers[-1].weight)
        matrix = _least_squares(moments, filters)
        errors = torch.cat([matrix, -torch.eye(matrix.shape[1]).to(matrix)]).double()
        bicubic = moments[filters:, filters:].trace().clamp_min(1e-20)
        objective = (errors.T @ moments @ errors).trace() / bicubic
        pixels = _BATCHES_FOR_HEAD * self.batch_size * SIDE**2
        self.head = [matrix, gains, objective, bicubic / pixels]
        return float(objective), -10 * math.log10(max(float(objective), 1e-10))

    def losses(self, generator: torch.Generator) -> Iterator[Tensor]:
        _, gains, objective, bicubic = self.head
        for _ in range(STEPS_AN_EPOCH):
            found, detail = self._batch(gains, generator, self.dtype)
            matrix = _least_squares(_moments(found, detail), found.shape[1])
            error = functional.mse_loss(found @ matrix, detail)
            yield (error - objective * detail.square().mean()) / bicubic
