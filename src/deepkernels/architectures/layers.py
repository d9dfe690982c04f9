"""A layer, and a stack of layers with a read-out."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

from deepkernels.architectures.activations import (
    AnyActivation,
    Exponential,
    ReLU,
    check_activation,
)
from deepkernels.architectures.pools import Pool
from deepkernels.runtime.errors import InputError, check_choice, check_integer, check_number

Size = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """Extract patches, apply a dot-product kernel, and pool.

    With `w = weight_std` and `b = bias_std`, the patches turn a covariance S into
    `w^2 mean(S) + b^2`, and the activation acts on that.

    Args:
        patch: The side of the patches.
        padding: `"same"` pads with zeros and needs an odd patch; `"valid"` does not pad.
        activation: `ReLU()`, `LeakyReLU(slope)`, `Exponential(alpha)`, `Erf()`, `GELU()` or
            `Activation(function)`.
        pool: `AveragePool`, `GaussianPool`, `GlobalPool` or None.
        filters: The layer's width in a CKN or a finite network. Exact kernels ignore it.
        weight_std: The deviation of the weights.
        bias_std: The deviation of the biases.
        stride: Keep every `stride`-th patch along each axis, from the first.
        residual: Add the layer's input to its output, after the activation and before the pool.
    """

    patch: int = 3
    padding: str = "same"
    activation: AnyActivation = ReLU()  # noqa: RUF009 (immutable)
    pool: Pool | None = None
    filters: int | None = None
    _: KW_ONLY
    weight_std: float = 1.0
    bias_std: float = 0.0
    stride: int = 1
    residual: bool = False

    def __post_init__(self) -> None:
        check_integer("patch", self.patch, 1)
        check_choice("padding", self.padding, ("same", "valid"))
        check_activation(self.activation)
        if self.padding == "same" and self.patch % 2 == 0:
            raise InputError(
                f"padding='same' needs an odd patch, not {self.patch}; use padding='valid'."
            )
        if not isinstance(self.pool, Pool | None):
            raise InputError(
                f"pool must be AveragePool, GaussianPool, GlobalPool or None, not {self.pool!r}."
            )
        if self.filters is not None:
            check_integer("filters", self.filters, 1)
        check_number("weight_std", self.weight_std, strict=True)
        check_number("bias_std", self.bias_std)
        check_integer("stride", self.stride, 1)
        check_choice("residual", self.residual, (False, True))
        if self.residual and (self.stride > 1 or self.patch > 2 * self.margin + 1):
            raise InputError(
                "residual=True adds the input to the output, so the map must keep its size: use "
                "padding='same' and stride=1, and shrink the map with a pool or in another layer."
            )

    @property
    def margin(self) -> int:
        """The zeros added on each side."""
        return self.patch // 2 if self.padding == "same" else 0

    _margin = margin

    @property
    def is_homogeneous(self) -> bool:
        """Whether scaling the layer's input scales its output by as much."""
        return self.activation.is_homogeneous and self.bias_std == 0

    def patch_count(self, side: int) -> int:
        """Return the number of patches along a side."""
        return (side + 2 * self.margin - self.patch) // self.stride + 1

    def extensions(self, activations: tuple[type, ...] = (ReLU, Exponential)) -> list[str]:
        """Name each argument that goes beyond a plain layer with one of `activations`."""
        plain = {"weight_std": 1, "bias_std": 0, "stride": 1, "residual": False}
        names = [name for name, value in plain.items() if getattr(self, name) != value]
        if not isinstance(self.activation, activations):
            names.insert(0, "activation")
        return [f"{name}={getattr(self, name)!r}" for name in names]


@dataclass(frozen=True, init=False)
class Architecture:
    """A stack of layers and a read-out, to run as a `ConvKernel`, a `CKN` or a `FiniteNetwork`.

    Args:
        layers: The layers, from the input up.
        readout: `"average"` compares every position of one sample with every position of the
            other; `"flatten"` compares equal positions only.
        dimensions: The axes that patches and pools act along: 1 for signals of shape
            (n, length, channels), 2 for images, and 3 for volumes (n, depth, height, width,
            channels). The last axis may be left out if there is one channel.

    Examples:
        >>> from deepkernels import Architecture, AveragePool, Layer
        >>> len(Architecture([Layer(pool=AveragePool(2)), Layer()], readout="flatten").layers)
        2
    """

    layers: Sequence[Layer]
    readout: str
    dimensions: int = 2

    def __init__(
        self, layers: Iterable[Layer], readout: str = "average", *, dimensions: int = 2
    ) -> None:
        if not isinstance(layers, Iterable):
            raise InputError(f"layers must be a list of Layer objects, not {layers!r}.")
        object.__setattr__(self, "layers", tuple(layers))
        object.__setattr__(self, "readout", readout)
        object.__setattr__(self, "dimensions", dimensions)
        check_choice("readout", readout, ("average", "flatten"))
        check_choice("dimensions", dimensions, (1, 2, 3))
        for layer in self.layers:
            if not isinstance(layer, Layer):
                raise InputError(f"layers must hold Layer objects, not {layer!r}.")

    def extensions(self, activations: tuple[type, ...] = (ReLU, Exponential)) -> list[str]:
        """Name whatever goes beyond plain 2-D layers, which the fastest loops and CUDA run."""
        names = [name for layer in self.layers for name in layer.extensions(activations)]
        if self.dimensions != 2:
            names.append(f"dimensions={self.dimensions}")
        return list(dict.fromkeys(names))

    def map_sizes(self, size: Size) -> list[tuple[Size, Size]]:
        """Return each layer's map size before and after its pool, for samples of `size`."""
        sizes = []
        pooled = size
        for number, layer in enumerate(self.layers, 1):
            pooled = unpooled = tuple(layer.patch_count(side) for side in pooled)
            if layer.pool is not None and min(unpooled) > 0:
                pooled = tuple(len(layer.pool.weights(side)) for side in unpooled)
            if min(pooled, default=1) < 1:
                noun, unit = [("Signals", "steps"), ("Images", "pixels"), ("Volumes", "voxels")][
                    len(size) - 1
                ]
                raise InputError(
                    f"{noun} of {' x '.join(map(str, size))} {unit} are too small: nothing is left "
                    f"of them after layer {number}. Use larger {noun.lower()}, or fewer pools."
                )
            sizes.append((unpooled, pooled))
        return sizes

    _sizes = map_sizes


def check_architecture(architecture: object) -> None:
    if not isinstance(architecture, Architecture):
        raise InputError(
            "architecture must be an Architecture, such as deepkernels.architectures.cntk(5), "
            f"not {architecture!r}."
        )
