"""The exact method: a two-layer convolutional kernel on whitened patches, without PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from deepkernels.architectures import Architecture, AveragePool, Exponential, Layer
from deepkernels.image_io.decoding import Source
from deepkernels.images.banks import whitening_stage
from deepkernels.images.members import Features, Member, Placement, Proposer, orders_of
from deepkernels.images.reading import Reading
from deepkernels.images.symmetry import map_order
from deepkernels.kernels.conv import ConvKernel
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime.arrays import Array, reciprocal

NAME, LEVELS = "exact kernel", "levels"

_SMALL_PIXELS = 16 * 16  # Images up to this size skip the first pool.
_LANDMARKS = 256
_QUANTILES = 9


def exact_kernel(shape: tuple[int, ...]) -> ConvKernel:
    # Average pools, since their windows do not overlap, need few displacements.
    is_small = math.prod(shape[:2]) <= _SMALL_PIXELS
    pools = (None, AveragePool(2)) if is_small else (AveragePool(2), AveragePool(4))
    layers = [
        Layer(1, activation=Exponential(1 / 0.6**2), pool=pools[0]),
        Layer(3, activation=Exponential(1 / 0.45**2), pool=pools[1]),
        Layer(1, activation=Exponential(1.0)),
    ]
    return ConvKernel(Architecture(layers, "flatten"), kind="nngp", normalize=True)


def expected_seconds(shape: tuple[int, ...], count: int, poses: int) -> float:
    """Return roughly how long one core needs for the Gram matrices of this many poses."""
    pair = exact_kernel(shape).seconds_a_pair((*shape[:2], 9 * shape[2]))
    return (poses - 0.5) * count**2 * pair


@dataclass(frozen=True)
class StagedKernel:
    """A kernel after an input stage."""

    stage: ImagePreprocessor
    kernel: ConvKernel

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        return self.kernel(self.stage.transform(X), None if Y is None else self.stage.transform(Y))


def _quantiles(images: Array) -> Array:
    pixels = np.sort(images.reshape(len(images), -1, images.shape[-1]), axis=1)
    places = np.linspace(0, pixels.shape[1] - 1, _QUANTILES).astype(int)
    return pixels[:, places].reshape(len(images), -1)


@dataclass(frozen=True)
class LevelKernel:
    """A Gaussian kernel on each channel's quantiles. Whitened patches hardly show brightness."""

    sharpness: float

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        squares = cdist(_quantiles(X), _quantiles(X if Y is None else Y), "sqeuclidean")
        return np.exp(-self.sharpness * squares)


@dataclass(frozen=True)
class Exact(Proposer):
    """The features are the pixels, and all the work is in the kernel."""

    reading: Reading
    with_levels: bool = False

    @property
    def names(self) -> list[str]:
        return [NAME, LEVELS] if self.with_levels else [NAME]

    @property
    def favoured(self) -> list[str]:
        return [NAME]

    def features(
        self, sources: Sequence[Source], names: Sequence[str], placement: Placement
    ) -> Features:
        return dict.fromkeys(names, self.reading(sources))

    def member(self, name: str, features: Array) -> Member:
        shape = features.shape[1:]
        if name == LEVELS:
            spread = 4 * _quantiles(features).var(axis=0, dtype=float).sum()
            return Member(name, LevelKernel(float(reciprocal(np.array(spread)))), shape)
        stage = whitening_stage(features, 3, keep_mean=0.12, ridge=0.05)
        orders = orders_of(partial(map_order, shape, has_orbits=False))
        return Member(name, StagedKernel(stage, exact_kernel(shape)), shape, orders)

    def place(self, member: Member, placement: Placement) -> None:
        if member.name == NAME:
            member.kernel.kernel.set_params(device=placement.device)

    def vectors(self, member: Member, rows: Array, support: Array) -> Array:
        """Return coordinates in the span of some training images, as in Nystrom's method."""
        landmarks = support[:_LANDMARKS]
        values, vectors = np.linalg.eigh(member(landmarks))
        roots = np.sqrt(np.where(values > 1e-6 * values[-1], values, 0))
        return member(rows, landmarks) @ (vectors * reciprocal(roots))[:, ::-1]
