"""A whole CKN: its filters as arrays, the module that runs them, and their unsupervised start."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor, nn

from deepkernels.architectures import Architecture
from deepkernels.networks import anchors, fused
from deepkernels.networks.layer import CKN_ACTIVATIONS, CKNLayer, GaussianLayer, refuse_extensions
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import each

# From sample numbers to their input maps, (n, channels, height, width) on the device.
Maps = Callable[[Array], Tensor]

_VALUES_IN_A_CPU_BATCH = 2**21  # The widest map stays in the cache.
_VALUES_IN_A_FUSED_BATCH, _MOST_IN_A_FUSED_BATCH = 2**26, 128  # Fused layers cut their own parts.
_VALUES_IN_A_GPU_BATCH = 2**27
_LEAST_PATCHES, _PATCHES_A_FILTER, _MOST_PATCHES = 20_000, 50, 1_000_000
_PATCHES_AN_IMAGE = 64


def torch_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"device must be 'cpu' or 'cuda', not {name!r}.") from error
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "device='cuda' needs an NVIDIA GPU, its driver and a CUDA build of PyTorch, and "
            "PyTorch finds no GPU. Use device='cpu'."
        )
    return device


def as_maps(images: Array, device: torch.device) -> Tensor:
    """Return images (n, height, width, channels) in PyTorch's shape, without reordering memory."""
    return (
        torch.from_numpy(np.require(images, np.float32, ["C", "W"])).to(device).permute(0, 3, 1, 2)
    )


def through(layers: list[CKNLayer], maps: Tensor, dtype: torch.dtype) -> Tensor:
    """Run layers, with the matrix products of those that can be fused in `dtype`."""
    given = maps.dtype
    for layer in layers:
        maps = fused.run(layer, maps.to(dtype)) if fused.can_run(layer) else layer(maps.to(given))
    return maps.to(given)


class Network(nn.Sequential):
    """CKN layers in a row."""

    @property
    def layers(self) -> list[CKNLayer]:
        return [layer for layer in self if isinstance(layer, CKNLayer)]

    def forward(self, maps: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return through(self.layers, maps, dtype)

    def assign(self, values: list[Tensor]) -> None:
        with torch.no_grad():
            for parameter, value in zip(self.parameters(), values, strict=True):
                parameter.copy_(value)

    def batches(self, samples: Array, size: tuple[int, ...]) -> list[Array]:
        """Cut sample numbers into batches, for inputs of this height and width."""
        layers = self.layers
        sizes = Architecture([layer.layer for layer in layers]).map_sizes((size[0], size[1]))
        widest = max(
            math.prod(s[0]) * len(layer.weight) for s, layer in zip(sizes, layers, strict=True)
        )
        if all(map(fused.can_run, layers)):
            most = min(_VALUES_IN_A_FUSED_BATCH // widest, _MOST_IN_A_FUSED_BATCH)
        else:
            on_gpu = layers[0].weight.is_cuda
            most = (_VALUES_IN_A_GPU_BATCH if on_gpu else _VALUES_IN_A_CPU_BATCH) // widest
        return [samples[part] for part in blocks(len(samples), most)]

    def inputs_of(
        self, depth: int, maps: Maps, samples: Array, dtype: torch.dtype = torch.float32
    ) -> Iterator[Tensor]:
        """Yield, in batches, what the samples have become after `depth` layers."""
        for batch in self.batches(samples, maps(samples[:1]).shape[2:]):
            with torch.no_grad():
                found = through(self.layers[:depth], maps(batch), dtype)
            yield found

    def sample_patches(
        self, depth: int, maps: Maps, count: int, wanted: int, generator: torch.Generator
    ) -> Tensor:
        """Return about `wanted` of the patches that a layer sees, from `count` samples."""
        layer = self.layers[depth].layer
        first = next(self.inputs_of(depth, maps, np.arange(1)))
        positions = len(anchors.sample_patches(first, layer, _PATCHES_AN_IMAGE, generator))
        samples = torch.randperm(count, generator=generator)[
            : math.ceil(wanted / positions)
        ].numpy()
        each_map = math.ceil(wanted / len(samples))
        batches = self.inputs_of(depth, maps, samples)
        return torch.cat([anchors.sample_patches(b, layer, each_map, generator) for b in batches])


def build(
    architecture: Architecture,
    channels: int,
    ridge: float,
    learn_alpha: bool = False,
    kind: type[CKNLayer] = CKNLayer,
) -> Network:
    if not architecture.layers:
        raise InputError("A CKN needs at least one layer.")
    refuse_extensions(architecture.extensions(CKN_ACTIVATIONS))
    layers = []
    with torch.random.fork_rng(devices=[]):  # The caller's random stream is not ours to advance.
        for layer in architecture.layers:
            layers.append(kind(layer, channels, ridge=ridge, learn_alpha=learn_alpha))
            channels = len(layers[-1].weight)
    return Network(*layers)


def learn_anchors(
    network: Network,
    maps: Maps,
    count: int,
    generator: torch.Generator,
    patches: int | None = None,
    oriented: bool = False,
    refine: Callable[[CKNLayer, Tensor, torch.Generator], None] | None = None,
) -> None:
    """Set each layer's filters by spherical k-means, from the input up.

    If `oriented`, the input is a gradient, and a 1 x 1 first layer gets evenly spaced directions.
    `refine` gets each layer with its unit patches, before the next layer is sampled.
    """
    for depth in each(range(len(network)), "Learning filters"):
        weight = network.layers[depth].weight
        filters, length = len(weight), weight[0].numel()
        is_fixed = oriented and depth == 0 and length == 2
        affordable = max(2 * filters, memory.budget() // (8 * length))
        usual = min(max(_LEAST_PATCHES, _PATCHES_A_FILTER * filters), _MOST_PATCHES, affordable)
        points = anchors.directions(
            network.sample_patches(depth, maps, count, patches or usual, generator)
        )
        centres = (
            anchors.orientations(filters)
            if is_fixed
            else anchors.spherical_kmeans(points, filters, generator)
        )
        with torch.no_grad():
            weight.copy_(centres.view_as(weight))
        if refine is not None:
            refine(network.layers[depth], points, generator)


@dataclass(frozen=True)
class Filters:
    """A network's state, free of PyTorch and of any device."""

    architecture: Architecture
    ridge: float
    weights: list[Array]
    log_alphas: list[float | None]
    log_gains: list[Array] = field(default_factory=list)  # Only of `GaussianLayer`s.

    @classmethod
    def of(cls, network: Network, readout: str) -> "Filters":
        layers = network.layers
        weights = [layer.weight.detach().cpu().numpy().copy() for layer in layers]
        alphas = [None if layer.log_alpha is None else layer.log_alpha.item() for layer in layers]
        architecture = Architecture([layer.layer for layer in layers], readout)
        gains = [layer.log_gains for layer in layers if isinstance(layer, GaussianLayer)]
        arrays = [gain.detach().cpu().numpy().copy() for gain in gains]
        return cls(architecture, layers[0].ridge, weights, alphas, arrays)

    def network(self, device: torch.device) -> Network:
        """Return the network, which is kept because its projections are slow to compute."""
        return self._network.to(device)

    @cached_property
    def _network(self) -> Network:
        kind = GaussianLayer if self.log_gains else CKNLayer
        network = build(self.architecture, self.weights[0].shape[1], self.ridge, kind=kind)
        values = zip_longest(self.weights, self.log_alphas, self.log_gains)
        network.assign([torch.tensor(v) for layer in values for v in layer if v is not None])
        return network.requires_grad_(False)
