"""The network behind a kernel, in the same terms whether it is dense or convolutional."""

from collections.abc import Sequence
from typing import NamedTuple

from deepkernels.architectures import Layer
from deepkernels.runtime.errors import InputError

_AXES = ("", "length, ", "height, width, ", "depth, height, width, ")


class Blueprint(NamedTuple):
    """What the PyTorch versions of a kernel need to know: its finite network, and its gradients.

    Attributes:
        layers: The hidden layers.
        dimensions: The axes of positions that a sample has before its channels; 0 for a row.
        frozen: How many of the first layers are not trained; all of them for an NNGP.
        readout: `"average"` or `"flatten"`.
        frozen_readout: Whether the read-out is not trained.
        readout_weight_std: The deviation of the read-out's weights.
        readout_bias_std: The deviation of its bias.
        input_bias: What is added to the first inner product.
    """

    layers: Sequence[Layer]
    dimensions: int
    frozen: int
    readout: str = "flatten"
    frozen_readout: bool = False
    readout_weight_std: float = 1.0
    readout_bias_std: float = 0.0
    input_bias: float = 0.0


def sample_axes(shape: tuple[int, ...], dimensions: int, name: str) -> tuple[int, ...]:
    """Return the shape of samples with their axis of channels, which may have been left out."""
    if len(shape) == dimensions + 2:
        return shape
    if not dimensions:
        raise InputError(f"{name} must have shape (rows, features), not {shape}.")
    if len(shape) == dimensions + 1:
        return (*shape, 1)
    raise InputError(
        f"{name} must have shape (n, {_AXES[dimensions]}channels), or lack the last axis if it has "
        f"one channel, but has {shape}. Architecture(..., dimensions=1) takes signals, 2 images, "
        "and 3 volumes."
    )
