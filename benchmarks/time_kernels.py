"""Print the seconds that another library, or another release, takes for `speed.py`'s blocks.

`speed.py` runs this in another interpreter. The arguments are "neural-tangents" or "baseline", and
the JSON of named cases. Compilation is left out, and neural-tangents gets its best batch size.
"""

import json
import sys
from functools import partial

import numpy as np
from harness import best_time


def block(case):
    return np.random.default_rng(0).normal(size=(2, *case["shape"])).astype(case["dtype"])


def ours(case, n_jobs=None):
    """Return a call of the kernel on its block. Every release takes the ReLU cases."""
    import deepkernels as dk

    def arguments(settings):
        name = settings["activation"]
        named = {"relu": "ReLU", "erf": "Erf", "gelu": "GELU"}[name]
        return settings | {"activation": getattr(dk, named)()}

    network = case["network"]
    if "layers" in network:
        layers = [dk.Layer(**arguments(layer)) for layer in network["layers"]]
        kernel = dk.ConvKernel(dk.Architecture(layers), dtype=case["dtype"], n_jobs=n_jobs)
    else:
        kernel = dk.DenseKernel(**arguments(network), n_jobs=n_jobs)
    return partial(kernel, *block(case))


def neural_tangents(case):
    import jax
    from neural_tangents_models import kernel_function

    jax.config.update("jax_enable_x64", case["dtype"] == "float64")
    kernel, (X, Y) = jax.jit(kernel_function(case["network"]), static_argnums=2), block(case)

    def seconds(side):
        """Time one batch. The block is so many batches, each of the same cost."""
        one = best_time(lambda: kernel(X[:side], Y[:side], "ntk").block_until_ready(), 3)
        return one * (len(X) / side) ** 2

    return min(map(seconds, case["batches"]))


if __name__ == "__main__":
    peer, cases = sys.argv[1], json.loads(sys.argv[2])
    timer = neural_tangents if peer == "neural-tangents" else lambda c: best_time(ours(c, 1), 4)
    print(json.dumps({name: timer(case) for name, case in cases.items()}))
