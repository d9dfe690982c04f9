"""The detail that a bicubic doubling lacks, as a CKN and a linear head predict it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from deepkernels.networks.network import Network
from deepkernels.super_resolution.bicubic import resize

_MEAN_SIDE = 5


def luminance(planes: Tensor) -> Tensor:
    """Return the brightness (1, height, width) of grey or RGB planes (channels, height, width)."""
    if len(planes) == 1:
        return planes
    red, green, blue = planes.split(1)  # Not a matrix product, whose rounding varies by machine.
    return 0.299 * red + 0.587 * green + 0.114 * blue


def network_input(enlarged: Tensor, fold: int) -> Tensor:
    """Return enlargements (n, 1, h, w) less their local mean, with blocks folded into channels."""
    means = functional.avg_pool2d(enlarged, _MEAN_SIDE, 1, _MEAN_SIDE // 2, count_include_pad=False)
    return functional.pixel_unshuffle(enlarged - means, fold)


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


def features(network: Network, gains: Tensor, maps: Tensor) -> Tensor:
    """Return the last layer's output, as (n, height, width, filters)."""
    for layer, gain in zip(network, gains, strict=True):
        maps = layer(maps) * gain
    return maps.permute(0, 2, 3, 1)


@dataclass(frozen=True)
class DoublingNetwork:
    """A trained network, with a head of shape (filters, fold^2)."""

    network: Network
    gains: Tensor
    head: Tensor
    fold: int

    def reach(self, scale: int) -> int:
        """Return how many pixels away, in the small image, `enlarge` may look."""
        margins = sum(layer.layer._margin for layer in self.network.layers)
        once = 3 + (margins * self.fold + 1) // 2  # The cubic reaches 2, and the local mean 1.
        return once if scale == 2 else once + once // 2 + 2

    def _doubled(self, plane: Tensor) -> Tensor:
        enlarged = resize(plane, 2)[None]
        found = features(self.network, self.gains, network_input(enlarged, self.fold))
        detail = functional.pixel_shuffle((found @ self.head).permute(0, 3, 1, 2), self.fold)
        return (enlarged + detail)[0]

    def enlarge(self, planes: Tensor, scale: int) -> Tensor:
        """Enlarge grey or RGB planes by 2, 3 or 4: brightness by the network, colour by cubics."""
        small = luminance(planes)
        large = self._doubled(small)
        if scale > 2:
            large = resize(self._doubled(large), scale / 4)
        return large if len(planes) == 1 else large + resize(planes - small, scale)
