"""Print tests/fixtures/neural_tangents_layers.json, in an interpreter that has neural-tangents."""

import json

import jax
import numpy as np
from neural_tangents import predict
from neural_tangents_models import ACTIVATIONS, kernel_function

SCALES = {"weight_std": 1.3, "bias_std": 0.4}
ERF, GELU, RELU = ({"activation": name} for name in ("erf", "gelu", "relu"))
BRANCH, LEAKY = {"residual": True}, {"activation": "leaky"}
rng = np.random.default_rng(0)


def conv(shape, readout, *layers):
    return shape, {"layers": layers, "readout": readout, "dimensions": len(shape) - 1}


CASES = {
    **{f"dense {a}": ((4,), {"activation": a, "depth": 3} | SCALES) for a in ACTIVATIONS},
    **{f"dense {a}, no bias": ((4,), {"activation": a, "depth": 2}) for a in ACTIVATIONS},
    "dense relu, scaled": ((4,), RELU | {"depth": 3, "weight_std": 1.3}),
    **{
        f"conv {a}": conv((4, 3, 2), "average", *[{"activation": a} | SCALES] * 2)
        for a in ACTIVATIONS
    },
    "strides": conv((7, 6, 2), "average", ERF | {"stride": 2}, RELU | {"stride": 2} | SCALES),
    "unpadded strides": conv(
        (9, 8, 1), "flatten", GELU | {"patch": 2, "padding": "valid", "stride": 3}, RELU
    ),
    "residuals": conv((4, 5, 2), "average", RELU | BRANCH, ERF | BRANCH | SCALES | {"pool": 2}),
    "signals": conv(
        (13, 2), "average", GELU | {"patch": 5, "stride": 2}, RELU | BRANCH | {"pool": 2}, LEAKY
    ),
    "volumes": conv((4, 5, 4, 2), "flatten", ERF | SCALES | {"pool": 2}, RELU | BRANCH),
    "strided volumes": conv((3, 4, 5, 1), "average", RELU, GELU | {"stride": 2}),
}


def samples(count, shape):
    return (rng.normal(size=(count, *shape)) / shape[-1] ** 0.5).round(2)


def values(shape, network):
    X, Y = samples(2, shape), samples(3, shape)
    both = jax.jit(kernel_function(network), static_argnums=2)(X, Y, ("nngp", "ntk"))
    return {"network": network, "X": X, "Y": Y, "nngp": both.nngp, "ntk": both.ntk}


def inference(ridge):
    """Their loss is a mean over outputs too, so their rate is multiplied by the two outputs."""
    network, times = CASES["dense erf"][1], [0.5, 20.0, 1e9]
    X, y, new = samples(6, (4,)), samples(6, (2,)), samples(3, (4,))
    ensemble = predict.gradient_descent_mse_ensemble(
        kernel_function(network), X, y, 2.0, ridge, diag_reg_absolute_scale=True
    )
    found = {"network": network, "X": X, "y": y, "new": new, "ridge": ridge, "times": times}
    for kind in "nngp", "ntk":
        found[kind] = list(ensemble(np.array(times), new, kind, compute_cov=True))
    return found | {"posterior": list(ensemble(None, new, "nngp", compute_cov=True))}


if __name__ == "__main__":
    fixture = {
        "kernels": {name: values(*case) for name, case in CASES.items()},
        "inference": [inference(ridge) for ridge in (0.0, 0.1)],
    }
    print(json.dumps(fixture, default=lambda array: array.tolist()))
