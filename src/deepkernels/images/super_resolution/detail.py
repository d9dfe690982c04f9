"""The detail that a bicubic doubling lacks, as a CKN and a linear head predict it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from deepkernels.images.super_resolution.bicubic import resize
from deepkernels.networks.network import Network

_LUMINANCE = (0.299, 0.587, 0.114)
_MEAN_SIDE = 5


def luminance(planes: Tensor) -> Tensor:
    """Return the brightness (1, height, width) of grey or RGB planes (channels, height, width)."""
    if len(planes) == 1:
        return planes
    return torch.tensordot(planes.new_tensor(_LUMINANCE), planes, 1)[None]


def network_input(enlarged: Tensor, fold: int) -> Tensor:
    """Return enlargements (n, 1, h, w) less their local mean, with blocks folded into channels."""
    means = functional.avg_pool2d(enlarged, _MEAN_SIDE, 1, _MEAN_SIDE // 2, count_include_pad=False)
    return functional.pixel_unshuffle(enlarged - means, fold)


@dataclass(frozen=True)
class Doubler:
    """A trained network, with a head of shape (filters, fold^2)."""

    network: Network
    head: Tensor
    fold: int

    def reach(self, scale: int) -> int:
        """Return how many pixels away, in the small image, `enlarge` may look."""
        margins = sum(layer.layer._margin for layer in self.network.layers)
        once = 3 + (margins * self.fold + 1) // 2  # The cubic reaches 2, and the local mean 1.
        return once if scale == 2 else once + once // 2 + 2

    def _doubled(self, plane: Tensor) -> Tensor:
        enlarged = resize(plane, 2)[None]
        features = self.network(network_input(enlarged, self.fold)).permute(0, 2, 3, 1)
        detail = functional.pixel_shuffle((features @ self.head).permute(0, 3, 1, 2), self.fold)
        return (enlarged + detail)[0]

    def enlarge(self, planes: Tensor, scale: int) -> Tensor:
        """Enlarge grey or RGB planes by 2, 3 or 4: brightness by the network, colour by cubics."""
        small = luminance(planes)
        large = self._doubled(small)
        if scale > 2:
            large = resize(self._doubled(large), scale / 4)
        return large if len(planes) == 1 else large + resize(planes - small, scale)
