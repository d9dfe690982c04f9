"""The published architectures."""

from collections.abc import Sequence

from deepkernels.architectures.activations import AnyActivation, Exponential, ReLU
from deepkernels.architectures.layers import Architecture, Layer
from deepkernels.architectures.pools import AveragePool, GaussianPool, GlobalPool, Pool
from deepkernels.runtime.errors import InputError, check_choice, check_integer, check_number

_MYRTLE_STAGES = {5: (2, 1, 1), 7: (2, 2, 2), 10: (3, 3, 3)}
_SUPERVISED = {5: (128, (2, 1, 2, 1, 3)), 9: (512, (2**0.5, 1) * 4 + (3,))}
_SUPER_RESOLUTION = {"default": (7, 64), "paper": (9, 128)}
_UNSUPERVISED = {
    "small": ((64, 256), (3, 3), (2, 6)),
    "medium": ((256, 1024), (3, 3), (2, 6)),
    "large": ((512, 8192), (3, 2), (2, 6)),
    "paper": ((1024, 16384), (3, 2), (2, 6)),
    "cpu": ((64, 2048), (3, 2), (2, 4)),
}


def cntk(depth: int, *, filters: int | None = None) -> Architecture:
    """Return the network of Arora et al.: `depth` 3 x 3 ReLU layers and an average read-out."""
    check_integer("depth", depth, 0)
    return Architecture([Layer(filters=filters)] * depth)


def myrtle(depth: int = 10, *, activation: AnyActivation = ReLU()) -> Architecture:  # noqa: B008
    """Return Myrtle-5, 7 or 10 of Shankar et al. (2020).

    Three stages of 3 x 3 layers have 2 x 2 average pools between them, then come a global pool
    and a 1 x 1 layer. The published kernels use `kind="nngp", normalize=True` on ZCA-whitened
    images, and the best of them has `activation=Exponential(1)`.
    """
    check_choice("depth", depth, _MYRTLE_STAGES)
    pools: tuple[Pool, ...] = (AveragePool(2), AveragePool(2), GlobalPool())
    layers = []
    for count, pool in zip(_MYRTLE_STAGES[depth], pools, strict=True):
        layers += [Layer(activation=activation)] * (count - 1)
        layers.append(Layer(activation=activation, pool=pool))
    return Architecture([*layers, Layer(patch=1, activation=activation)])


def ckn(
    filters: Sequence[int] = (64, 256),
    patches: Sequence[int] = (3, 3),
    pools: Sequence[float] = (2, 6),
    *,
    sigma: float = 0.6,
) -> Architecture:
    """Return a convolutional kernel network: exponential layers, Gaussian pools, and `flatten`.

    Args:
        filters: Each layer's width.
        patches: Each layer's patch side. Odd patches are padded, even ones are not.
        pools: Each layer's subsampling factor; 1 means no pool.
        sigma: The bandwidth: the activation is `Exponential(1 / sigma**2)`.
    """
    if not len(filters) == len(patches) == len(pools):
        raise InputError(
            "filters, patches and pools need one entry for each layer, but have "
            f"{len(filters)}, {len(patches)} and {len(pools)}."
        )
    check_number("sigma", sigma, strict=True)
    layers = [
        Layer(
            patch,
            "same" if patch % 2 else "valid",
            Exponential(1 / sigma**2),
            None if factor == 1 else GaussianPool(factor),
            width,
        )
        for width, patch, factor in zip(filters, patches, pools, strict=True)
    ]
    return Architecture(layers, "flatten")


def supervised_ckn(depth: int = 9, *, filters: int | None = None) -> Architecture:
    """Return Mairal's 9-layer network (512 filters) or the 5-layer one (128), for 32 x 32 images.

    Patches of 3 and 1 alternate. `filters` replaces the published width.
    """
    check_choice("depth", depth, _SUPERVISED)
    width, pools = _SUPERVISED[depth]
    widths = [width if filters is None else filters] * depth
    return ckn(widths, (3, 1) * (depth // 2) + (3,), pools, sigma=0.5)


def fast_ckn(filters: int = 64) -> Architecture:
    """Return the network of `FastCKNClassifier`, for images of about 32 x 32 pixels.

    It has three 3 x 3 layers, of `filters` and then two and four times as many.
    """
    check_integer("filters", filters, 1)
    pools: list[Pool] = [AveragePool(2), AveragePool(2), GaussianPool(3)]
    layers = [
        Layer(activation=Exponential(4), pool=pool, filters=filters * 2**depth)
        for depth, pool in enumerate(pools)
    ]
    return Architecture(layers, "flatten")


def unsupervised_ckn(size: str = "small") -> Architecture:
    """Return a two-layer network for 32 x 32 images.

    The published widths are (64, 256) for `"small"`, (256, 1024) for `"medium"`, (512, 8192) for
    `"large"` and (1024, 16384) for `"paper"`, with pools of 2 and 6. Mairal gives only the widths
    of the last, so it takes the patches of `"large"`. `"cpu"` is ours, for `WideCKNClassifier`:
    (64, 2048) filters, and pools of 2 and 4.
    """
    check_choice("size", size, _UNSUPERVISED)
    return ckn(*_UNSUPERVISED[size])


def super_resolution(size: str = "default") -> Architecture:
    """Return 3 x 3 layers with no pools: seven of 64, or for `"paper"`, Mairal's nine of 128."""
    check_choice("size", size, _SUPER_RESOLUTION)
    depth, width = _SUPER_RESOLUTION[size]
    return ckn([width] * depth, [3] * depth, [1] * depth, sigma=0.5)
