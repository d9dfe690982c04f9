"""The backbone method: a CNTK head on the maps of a pretrained network's layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepkernels.architectures import cntk
from deepkernels.image_io.decoding import Source
from deepkernels.images.backbone import SIDE, Backbone, Identity, Request, load_backbone
from deepkernels.images.members import Features, Member, Placement, Proposer
from deepkernels.images.symmetry import Symmetry
from deepkernels.kernels.conv import ConvKernel
from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.runtime.errors import InputError, check_choice

RECOMMENDED = "facebook/dinov2-small"

_OTHER_SIDES = (112, 448)


def equalized(maps: Array, layer: str) -> Array:
    """Keep a few strong activations from deciding the kernel.

    A ResNet's sparse maps take their square root. A transformer's tokens are put at unit length,
    since its class token would otherwise outweigh the patches.
    """
    if layer.startswith("conv"):
        return np.copysign(np.sqrt(np.abs(maps)), maps)
    tokens = maps.reshape(*maps.shape[:3], 2 if layer == "tokens" else 1, -1)
    lengths = np.linalg.norm(tokens, axis=-1, keepdims=True)
    return (tokens / np.where(lengths > 0, lengths, 1)).reshape(maps.shape)


def head_kernel(depth: int) -> ConvKernel:
    return ConvKernel(cntk(depth), normalize=True)


def choices(
    backbone: Backbone, layer: str | None, size: int | None, sizes: Array, is_free: bool
) -> dict[str, tuple[str, int]]:
    """Return the layers and sides to try by name, the favoured one first.

    If the choice `is_free`, every layer is tried, and without a `size` also the side nearest to
    that of the images (n, 2).
    """
    if layer is not None:
        check_choice("layer", layer, backbone.layers)
    layers = [name for name in backbone.layers[::-1] if name != "patches"]
    layers = layers if is_free else [layer or layers[0]]
    own = math.sqrt(math.prod(np.median(sizes, axis=0)))
    nearest = min((SIDE, *_OTHER_SIDES), key=lambda side: abs(math.log(side / own)))
    sides = [SIDE, nearest] if is_free and size is None else [size or SIDE]
    return {f"{name} {side} x {side}": (name, side) for side in sides for name in layers}


@dataclass(frozen=True)
class Pretrained(Proposer):
    """A backbone's maps.

    Attributes:
        identity: Which weights the backbone must have.
        layers: By name, a layer and the side at which the backbone sees the images.
        channels: The images' channels. The backbone sees three at a time.
        grid: The side to which maps are pooled.
        pooling: `"area"`, or PyTorch's `"adaptive"`, whose windows may overlap.
        symmetry: The poses over which maps are averaged. Each costs a pass of the backbone.
        equalize: Whether maps are `equalized`.
        depth: The layers of the head.
    """

    identity: Identity
    layers: dict[str, tuple[str, int]]
    channels: int
    grid: int
    pooling: str
    symmetry: Symmetry
    equalize: bool
    depth: int

    @property
    def names(self) -> list[str]:
        return list(self.layers)

    @property
    def favoured(self) -> list[str]:
        return self.names[:1]

    def features(
        self, sources: Sequence[Source], names: Sequence[str], placement: Placement
    ) -> Features:
        if placement.backbone is None:
            raise InputError("The model was fitted with a backbone: set its name or folder again.")
        backbone = load_backbone(placement.backbone, self.identity)
        found = Features()
        for side in {self.layers[name][1] for name in names}:
            layers = {self.layers[n][0]: n for n in names if self.layers[n][1] == side}
            parts: dict[str, list[Array]] = {layer: [] for layer in layers}
            for first in range(0, self.channels, 3):
                shape = side, side, self.channels
                request = Request(self.grid, shape, first, self.symmetry.poses, self.pooling)
                results = backbone.maps(sources, list(layers), request, placement.device)
                for layer, maps in zip(layers, results, strict=True):
                    parts[layer].append(equalized(maps, layer) if self.equalize else maps)
            found |= {name: np.concatenate(parts[layer], -1) for layer, name in layers.items()}
        return found

    def member(self, name: str, features: Array) -> Member:
        return Member(name, head_kernel(self.depth), features.shape[1:])

    def vectors(self, member: Member, rows: Array, support: Array) -> Array:
        means = member.averaged(rows).mean(axis=(1, 2))
        return means * reciprocal(np.linalg.norm(means, axis=1, keepdims=True))
