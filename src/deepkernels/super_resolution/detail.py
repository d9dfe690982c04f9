"""The detail that a bicubic doubling lacks, as a CKN and a linear head predict it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from deepkernels.networks.network import Network, through
from deepkernels.super_resolution import winograd
from deepkernels.super_resolution.bicubic import resize
from deepkernels.super_resolution.jpeg import BLOCK, Deblocking

_CUBIC_REACH = 2


def luminance(planes: Tensor) -> Tensor:
    """Return the brightness (1, height, width) of grey or RGB planes (channels, height, width)."""
    if len(planes) == 1:
        return planes
    red, green, blue = planes.split(1)  # Not a matrix product, whose rounding varies by machine.
    return 0.299 * red + 0.587 * green + 0.114 * blue


@dataclass(frozen=True)
class Preparation:
    """How a small plane becomes the network's input.

    Attributes:
        fold: The side of the blocks of the enlargement that are folded into channels.
        mean_side: The side of the local mean that is taken from the enlargement.
        deblocking: The first repair of a JPEG, or None in a model of lossless images.
        fill_reach: How far visible colours spread under transparent pixels.
    """

    fold: int
    mean_side: int = 5
    deblocking: Deblocking | None = None
    fill_reach: int = 4

    @property
    def channels(self) -> int:
        return self.fold**2 + (0 if self.deblocking is None else 2)

    def __call__(self, small: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the bicubic doubling of planes (n, 1, h, w), and the network's input."""
        hints = []
        if self.deblocking is not None:
            small, found = self.deblocking(small, steps)
            hints = [functional.interpolate(found, scale_factor=2 // self.fold)]
        enlarged = resize(small, 2)
        means = _local_means(enlarged, self.mean_side)
        folded = functional.pixel_unshuffle(enlarged - means, self.fold)
        return enlarged, torch.cat([folded, *hints], dim=1)


def _window_sums(planes: Tensor, side: int) -> Tensor:
    """Return the sum of the square around each pixel. `avg_pool2d` is far slower."""
    padded, (height, width) = functional.pad(planes, (side // 2,) * 4), planes.shape[-2:]
    rows = reduce(torch.add, (padded[..., y : y + height, :] for y in range(side)))
    return reduce(torch.add, (rows[..., x : x + width] for x in range(side)))


def _local_means(planes: Tensor, side: int) -> Tensor:
    return _window_sums(planes, side) / _window_sums(planes.new_ones(planes.shape[-2:]), side)


def levelling_gains(network: Network, maps: Tensor) -> Tensor:
    """Return the factors that bring each layer's output to a peak of one.

    Layers are homogeneous, so these change only the head. Without them, trained layers shrink the
    signal until it meets the floor under the patches' norms.
    """
    gains = []
    for layer in network:
        maps = layer(maps)
        gains.append(1 / maps.abs().max().clamp_min(1e-12))
        maps = maps * gains[-1]
    return torch.stack(gains)


def features(
    network: Network, gains: Tensor, maps: Tensor, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Return the last layer's output, as (n, height, width, filters)."""
    for layer, gain in zip(network.layers, gains, strict=True):
        maps = through([layer], maps, dtype) * gain
    return maps.permute(0, 2, 3, 1)


class DoublingNetwork:
    """A trained network, with a head of shape (filters, fold^2)."""

    def __init__(
        self, network: Network, gains: Tensor, head: Tensor, preparation: Preparation
    ) -> None:
        self.preparation, self.device = preparation, head.device
        self._margins = sum(layer.layer.margin for layer in network.layers)
        self._predict: Callable[[Tensor], Tensor] = (
            winograd.WinogradNetwork(network, gains, head)
            if winograd.suits(network)
            else lambda inputs: features(network, gains, inputs) @ head
        )

    @property
    def reach(self) -> int:
        """How many pixels away, in the small plane, a doubling may look."""
        preparation = self.preparation
        repair = 0 if preparation.deblocking is None else BLOCK - 1
        in_large = self._margins * preparation.fold + preparation.mean_side // 2
        return repair + _CUBIC_REACH + math.ceil(in_large / 2)

    def __call__(self, plane: Tensor, steps: Tensor) -> Tensor:
        """Double a plane (1, height, width), which a JPEG with these steps may have held."""
        enlarged, inputs = self.preparation(plane[None], steps[None])
        detail = self._predict(inputs).permute(0, 3, 1, 2)
        return (enlarged + functional.pixel_shuffle(detail, self.preparation.fold))[0]


@dataclass(frozen=True)
class Enlarger:
    """Enlarges by 2, 3 or 4. Only the first of two doublings meets a JPEG's damage."""

    first: DoublingNetwork
    second: DoublingNetwork
    scale: int

    @property
    def reach(self) -> int:
        """How many pixels away, in the small image, an enlargement may look."""
        return self.first.reach + (0 if self.scale == 2 else self.second.reach // 2 + _CUBIC_REACH)

    def __call__(self, planes: Tensor, steps: Tensor) -> Tensor:
        """Enlarge grey or RGB planes: brightness by the networks, and colour by cubics."""
        small = luminance(planes)
        large = self.first(small, steps)
        if self.scale > 2:
            large = resize(self.second(large, torch.zeros_like(steps)), self.scale / 4)
        return large if len(planes) == 1 else large + resize(planes - small, self.scale)
