"""Filters without labels: patches sampled from maps, and spherical k-means on them."""

import torch
from torch import Tensor
from torch.nn import functional

from deepkernels.architectures import Layer

_MOST_ITERATIONS = 30
_LEAST_GAIN = 1e-2  # The share of the mean of 1 - cosine that an iteration must remove.
_SIMILARITIES_IN_A_BLOCK = 2**22


def sample_patches(maps: Tensor, layer: Layer, per_map: int, generator: torch.Generator) -> Tensor:
    """Return patches from random positions of maps (n, channels, h, w), laid out like filters."""
    windows = functional.pad(maps, [layer.margin] * 4).unfold(2, layer.patch, 1)
    windows = windows.unfold(3, layer.patch, 1)
    count, _, height, width = windows.shape[:4]
    positions = torch.rand(count, height * width, generator=generator).argsort()[:, :per_map]
    return (
        windows[torch.arange(count)[:, None], :, positions // width, positions % width]
        .flatten(0, 1)
        .flatten(1)
    )


def directions(patches: Tensor) -> Tensor:
    """Return the patches at unit length, without those too faint to have a direction."""
    lengths = patches.norm(dim=1)
    is_clear = lengths > 1e-4 * lengths.mean()
    return patches[is_clear].div_(lengths[is_clear, None])


def spherical_kmeans(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return `count` unit centres for unit rows. If rows are too few, random centres fill up."""
    centres = points[torch.randperm(len(points), generator=generator)[:count]]
    if len(points) <= count:
        extra = torch.randn(count - len(points), points.shape[1], generator=generator).to(points)
        return torch.cat([centres, functional.normalize(extra)])
    previous = -1.0
    blocks = points.split(max(1, _SIMILARITIES_IN_A_BLOCK // count))
    for _ in range(_MOST_ITERATIONS):
        nearest = [(block @ centres.T).max(dim=1) for block in blocks]
        fits, owners = (torch.cat(part) for part in zip(*nearest, strict=True))
        centres = torch.zeros_like(centres).index_add_(0, owners, points)
        empty = torch.nonzero(centres.norm(dim=1) < 1e-6)[:, 0]
        centres[empty] = points[fits.topk(len(empty), largest=False).indices]
        centres = functional.normalize(centres)
        if float(fits.mean()) - previous < _LEAST_GAIN * (1 - previous):
            break
        previous = float(fits.mean())
    return centres


def orientations(count: int) -> Tensor:
    """Return evenly spaced directions in the plane: the fixed filters for image gradients."""
    angles = torch.arange(count) * 2 * torch.pi / count
    return torch.stack([angles.cos(), angles.sin()], dim=1)
