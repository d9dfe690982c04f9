"""The tangent kernel in linear time: a second stream beside a CKN's own.

Let F be the CKN's map, P the patches, and g a feature map of k'. From G = F = the image, each layer
sets G to [g(PF) (x) PG ; F'], pooled, where F' is the layer's output. Then <G, G'> is the tangent
kernel. Anchors fit the rough k' badly, so the tensor product is sketched instead: each of its
features is a random feature of k' times a random projection of PG.
"""

import math

import numpy as np
import torch
from torch import Tensor

from deepkernels.architectures.pools import Pool
from deepkernels.networks.functional import convolve, patch_norms, pooled, read_out
from deepkernels.networks.layer import CKNLayer
from deepkernels.networks.network import Network
from deepkernels.runtime.arrays import Array


def _gaussian_rows(count: int, length: int, generator: torch.Generator) -> Tensor:
    """Return standard normal rows, orthogonal in blocks, which lowers the sketch's variance."""
    size = min(count, length)
    blocks = []
    for _ in range(math.ceil(count / size)):
        basis, triangle = torch.linalg.qr(torch.randn(length, size, generator=generator))
        blocks.append((basis * triangle.diagonal().sign()).T)
    lengths = torch.randn(count, length, generator=generator).norm(dim=1, keepdim=True)
    return torch.cat(blocks)[:count] * lengths


def draw_sketches(network: Network, generator: torch.Generator) -> list[tuple[Array, Array, Array]]:
    """Return for each layer the random gates, their phases, and the projections of PG."""
    sketches = []
    carried = network.layers[0].weight.shape[1]
    for layer in network.layers:
        width, channels, side, _ = layer.weight.shape
        gates, projections = (
            _gaussian_rows(width, inputs * side**2, generator).view(width, inputs, side, side)
            for inputs in (channels, carried)
        )
        phases = 2 * math.pi * torch.rand(width, generator=generator)
        sketches.append((gates.numpy(), phases.numpy(), projections.numpy()))
        carried = 2 * width
    return sketches


def _slope_features(layer: CKNLayer, maps: Tensor, gates: Tensor, phases: Tensor) -> Tensor:
    """Return features whose products have the mean k'(r) / 2."""
    products = convolve(maps, gates, layer.layer)
    if layer.log_alpha is None:
        return products.gt_(0)
    root_alpha = (layer.log_alpha / 2).exp()
    return torch.cos(products * (root_alpha / patch_norms(maps, layer.layer)) + phases) * root_alpha


def tangent_features(
    network: Network, sketches: list[tuple[Array, Array, Array]], maps: Tensor, readout: str
) -> Tensor:
    """Return the read-out of the last G."""
    tangent = maps.permute(0, 2, 3, 1)
    for layer, arrays in zip(network.layers, sketches, strict=True):
        gates, phases, projections = (torch.from_numpy(np.array(a)).to(maps) for a in arrays)
        projections *= math.sqrt(2 / len(gates)) / layer.layer.patch
        projected = convolve(tangent, projections, layer.layer)
        slopes = _slope_features(layer, maps.permute(0, 2, 3, 1), gates, phases)
        maps, pool = layer(maps), layer.layer.pool
        output = maps.permute(0, 2, 3, 1)
        if layer is network[-1] and readout == "average":
            products = _mean_outer_product(slopes, projected, pool) / math.sqrt(len(gates))
            return torch.cat([products, read_out(output, readout)], dim=1)
        tangent = torch.cat([pooled(projected.mul_(slopes), pool), output], dim=-1)
    return read_out(tangent, readout)


def _mean_outer_product(left: Tensor, right: Tensor, pool: Pool | None) -> Tensor:
    """Pair every gate with every projection: averaged over positions, that is one cheap product."""
    down, across = (
        np.full(side, 1 / side) if pool is None else pool.weights(side).mean(axis=0)
        for side in left.shape[1:3]
    )
    weighted = left * torch.tensor(np.outer(down, across)[..., None]).to(left)
    return (weighted.flatten(1, 2).mT @ right.flatten(1, 2)).flatten(1)
