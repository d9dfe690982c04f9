"""A layer, and a stack of layers with a read-out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from deepkernels.architectures.activations import Activation, ReLU, check_activation
from deepkernels.architectures.pools import Pool
from deepkernels.runtime.errors import InputError, check_choice, check_integer

Size = tuple[int, int]


@dataclass(frozen=True)
class Layer:
    """Extract patches, apply a dot-product kernel, and pool.

    Args:
        patch: The side of the square patches.
        padding: `"same"` pads with zeros and needs an odd patch; `"valid"` does not pad.
        activation: `ReLU()` or `Exponential(alpha)`.
        pool: `AveragePool`, `GaussianPool`, `GlobalPool` or None.
        filters: The layer's width in a CKN. Exact kernels are infinitely wide and ignore it.
    """

    patch: int = 3
    padding: str = "same"
    activation: Activation = ReLU()  # noqa: RUF009 (immutable)
    pool: Pool | None = None
    filters: int | None = None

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

    @property
    def _margin(self) -> int:
        """The zeros added on each side."""
        return self.patch // 2 if self.padding == "same" else 0


@dataclass(frozen=True, init=False)
class Architecture:
    """A stack of layers and a read-out, to run as a `ConvKernel`, a `CKN` or a `CKNClassifier`.

    Args:
        layers: The layers, from the input up.
        readout: `"average"` compares every position of one image with every position of the
            other; `"flatten"` compares equal positions only.

    Examples:
        >>> from deepkernels import Architecture, AveragePool, Layer
        >>> len(Architecture([Layer(pool=AveragePool(2)), Layer()], readout="flatten").layers)
        2
    """

    layers: Sequence[Layer]
    readout: str

    def __init__(self, layers: Iterable[Layer], readout: str = "average") -> None:
        if not isinstance(layers, Iterable):
            raise InputError(f"layers must be a list of Layer objects, not {layers!r}.")
        object.__setattr__(self, "layers", tuple(layers))
        object.__setattr__(self, "readout", readout)
        check_choice("readout", readout, ("average", "flatten"))
        for layer in self.layers:
            if not isinstance(layer, Layer):
                raise InputError(f"layers must hold Layer objects, not {layer!r}.")

    def _sizes(self, size: Size) -> list[tuple[Size, Size]]:
        """Return each layer's map size before and after its pool, for images of `size`."""
        sizes = []
        height, width = size
        for number, layer in enumerate(self.layers, 1):
            lost = layer.patch - 1 - 2 * layer._margin
            height, width = unpooled = (height - lost, width - lost)
            if layer.pool is not None and min(unpooled) > 0:
                height, width = (len(layer.pool._weights(side)) for side in unpooled)
            if min(height, width) < 1:
                raise InputError(
                    f"Images of {size[0]} x {size[1]} pixels are too small: nothing is left of "
                    f"them after layer {number}. Use larger images, or fewer pools."
                )
            sizes.append((unpooled, (height, width)))
        return sizes


def check_architecture(architecture: object) -> None:
    if not isinstance(architecture, Architecture):
        raise InputError(
            "architecture must be an Architecture, such as deepkernels.architectures.cntk(5), "
            f"not {architecture!r}."
        )
