"""Our networks in neural-tangents' terms, for the scripts that run in an interpreter that has it.

Version 0.6.5 works with jax and jaxlib 0.4.30, numpy 1.26.4, scipy 1.13.1, tensorflow 2.16.2 and
tf2jax 0.3.6. A network is a dictionary of our arguments, with its activations named.
"""

import jax
import jax.numpy as jnp
from neural_tangents import stax

jax.config.update("jax_enable_x64", True)

ACTIVATIONS = {
    "relu": lambda: stax.ABRelu(0, 2**0.5),
    "leaky": lambda: stax.LeakyRelu(0.2),
    "abs": stax.Abs,
    "erf": stax.Erf,
    "gelu": stax.Gelu,
    "sin": stax.Sin,
    "tanh": lambda: stax.ElementwiseNumerical(jnp.tanh, 300),
}


@stax.layer
def FrozenMixing():
    """An untrained 1 x 1 layer, which changes no kernel but lets a branch be added to another."""
    return *stax.Identity()[:2], lambda kernel, **_: kernel.replace(is_gaussian=True)


def convolutional(layer, dimensions):
    """Yield the parts of one `Layer`."""
    ones = (1,) * dimensions
    strides = (layer.get("stride", 1),) * dimensions
    is_padded = layer.get("padding", "same") == "same"
    branch = [
        stax.Conv(
            2,  # The width changes no kernel, but a residual needs that of its input.
            (layer.get("patch", 3),) * dimensions,
            ones if is_padded else strides,
            "SAME" if is_padded else "VALID",
            layer.get("weight_std", 1.0),
            layer.get("bias_std"),
        )
    ]
    if is_padded and strides != ones:  # Its own strides start elsewhere on a side of even length.
        branch.append(stax.AvgPool(ones, strides))
    branch.append(ACTIVATIONS[layer["activation"]]())
    if layer.get("residual"):
        both = stax.parallel(stax.serial(*branch, FrozenMixing()), FrozenMixing())
        branch = [stax.FanOut(2), both, stax.FanInSum()]
    yield from branch
    if "pool" in layer:
        window = (layer["pool"],) * dimensions
        yield stax.AvgPool(window, window)


def kernel_function(network):
    """Return `kernel(X, Y, get)` in our scaling, whose first inner product is not a mean."""
    if "layers" in network:
        parts = [
            p for each in network["layers"] for p in convolutional(each, network["dimensions"])
        ]
        readout = stax.GlobalAvgPool() if network["readout"] == "average" else stax.Flatten()
        parts += [readout, stax.Dense(1)]
    else:
        dense = stax.Dense(1, network.get("weight_std", 1.0), network.get("bias_std"))
        parts = [dense, ACTIVATIONS[network["activation"]]()] * network["depth"] + [dense]
    theirs = stax.serial(*parts)[2]

    def kernel(X, Y, get):
        scale = X.shape[-1] ** 0.5
        return theirs(X * scale, None if Y is None else Y * scale, get)

    return kernel
