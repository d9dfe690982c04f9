"""What one core can do with vectors in its registers, and what a CNTK layer asks of it."""

import numba
import numpy as np
from harness import best_time

from deepkernels.kernels.simd import LANES, empty_lanes, load, store

# For one entry of a ReLU layer after the first, with a multiply-add as one: 8 to sum the two
# streams' windows, 5 for the cosine and the scale, 9 for k and k' with one root, and 3 to finish.
OPERATIONS = 25
_CHAINS, _STEPS = 10, 5_000_000


@numba.njit(fastmath={"contract"})
def _multiply_and_add(values, steps):
    """Run ten independent chains, which is enough to hide the latency."""
    a, b, c, d = load(values, 0), load(values, 1), load(values, 2), load(values, 3)
    e, f, g, h = load(values, 4), load(values, 5), load(values, 6), load(values, 7)
    i, j, x = load(values, 8), load(values, 9), load(values, 10)
    for _ in range(steps):
        a, b, c, d, e = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x
        f, g, h, i, j = f * x + x, g * x + x, h * x + x, i * x + x, j * x + x
    store(values, 0, a + b + c + d + e + f + g + h + i + j)


def least_seconds(entries):
    """Return the time for so many entries, if every operation ran at the multiply-adds' rate."""
    values = empty_lanes(_CHAINS + 1, np.empty(0, np.float32))
    values[:] = 0.5
    seconds = best_time(lambda: _multiply_and_add(values, _STEPS), 5)
    return entries * OPERATIONS * seconds / (_CHAINS * _STEPS * LANES)
