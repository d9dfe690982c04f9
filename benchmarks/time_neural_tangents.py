"""Print the seconds that neural-tangents takes for the dense matrix and for one CNTK pair.

`speed.py` runs this in another interpreter, one with neural-tangents 0.6.5, jax and jaxlib 0.4.30,
numpy 1.26.4, scipy 1.13.1, tensorflow 2.16.2 and tf2jax 0.3.6.
"""

import jax
import numpy as np
from harness import best_time
from neural_tangents import stax

jax.config.update("jax_enable_x64", True)


def seconds(layers, X):
    kernel = jax.jit(stax.serial(*layers, stax.Dense(1))[2], static_argnums=2)
    return best_time(lambda: kernel(X, X + 1, "ntk").block_until_ready(), 3)


rng = np.random.default_rng(0)
dense = [stax.Dense(1, 2**0.5), stax.Relu()] * 4
conv = [stax.Conv(1, (3, 3), padding="SAME", W_std=2**0.5), stax.Relu()] * 14
print(seconds(dense, rng.normal(size=(4000, 32))))
print(seconds([*conv, stax.GlobalAvgPool()], rng.normal(size=(1, 32, 32, 3)).astype(np.float32)))
