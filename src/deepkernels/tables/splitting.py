"""The compiled loops that split a tree's nodes.

A split's gain is the sum, over both sides and all outputs, of (sum of residuals)^2 / (sum of
curvatures + ridge): twice the fall in a quadratic model of the loss.
"""

import numpy as np

from deepkernels.kernels.jit import compiled, inlined
from deepkernels.runtime.arrays import Array

_ONE = 1 << 16  # Positions among a feature's cuts are fixed-point numbers.
_CLEARLY_MORE = 1 + 1e-9  # So that rounding never settles a tie.


@compiled
def grow_nodes(
    columns: Array,
    rows: Array,
    residuals: Array,
    curvatures: Array,
    depth: int,
    tries: int,
    cuts: int,
    least_rows: int,
    ridge: float,
    seed: int,
) -> tuple[Array, Array, Array, Array]:
    """Return a tree's features, last bins to the left, children and values, as `Trees` has them.

    `columns` holds bins (features, n), and `rows` is reordered. `Growth` explains the limits.
    """
    outputs, most = residuals.shape[1], min(2 * len(rows), 2 << depth)
    features, last_bins = np.zeros(most, np.int32), np.zeros(most, np.int32)
    children, values = np.zeros(most, np.int32), np.zeros((most, outputs), np.float32)
    starts, stops, levels = np.zeros(most, np.int64), np.zeros(most, np.int64), np.zeros(most)
    state, order = np.full(1, seed, np.uint64), np.arange(len(columns))
    # A node's rows, gathered: their bins in one feature, and their residuals with curvature last.
    bins, terms = np.empty(len(rows), np.uint8), np.empty((len(rows), outputs + 1))
    totals, histogram = np.empty(outputs + 1), np.empty((cuts + 1, outputs + 2))
    node, nodes, leaves, stops[0] = 0, 1, 0, len(rows)
    while node < nodes:
        own = rows[starts[node] : stops[node]]
        for k in range(outputs + 1):
            total = 0.0
            for i in range(len(own)):
                terms[i, k] = residuals[own[i], k] if k < outputs else curvatures[own[i]]
                total += terms[i, k]
            totals[k] = total
        best, chosen, tried = 1e-12 * float(totals[outputs]), -1, 0
        for k in range(outputs):
            best += totals[k] ** 2 / (totals[outputs] + ridge)
        can_split = levels[node] < depth and len(own) >= 2 * least_rows
        for turn in range(len(order) if can_split else 0):
            other = turn + _draw(state, len(order) - turn)
            order[turn], order[other] = order[other], order[turn]
            column, low, high = columns[order[turn]], 255, 0
            for i in range(len(own)):
                bins[i] = column[np.uint64(own[i])]
                low, high = min(low, bins[i]), max(high, bins[i])
            if low == high:
                continue
            used = min(cuts, high - low)
            step, offset = -(-used * _ONE // (high - low)), _draw(state, _ONE - 256)
            _accumulate(histogram, used, bins, len(own), step, offset - low * step, terms)
            for cut in range(used):
                if least_rows <= histogram[cut, outputs + 1] <= len(own) - least_rows:
                    gain = _gain(histogram, cut, totals, ridge)
                    if gain > best * _CLEARLY_MORE:
                        best, chosen = gain, order[turn]
                        last_bins[node] = low + ((cut + 1) * _ONE - offset - 1) // step
            tried += 1
            if tried == tries:
                break
        if chosen < 0:
            for k in range(outputs):
                values[leaves, k] = totals[k] / (totals[outputs] + ridge)
            children[node] = -1 - leaves
            leaves += 1
        else:
            middle = starts[node] + _partition(own, columns[chosen], last_bins[node])
            features[node], children[node] = chosen, nodes
            starts[nodes], stops[nodes] = starts[node], middle
            starts[nodes + 1], stops[nodes + 1] = middle, stops[node]
            levels[nodes] = levels[nodes + 1] = levels[node] + 1
            nodes += 2
        node += 1
    return features[:nodes], last_bins[:nodes], children[:nodes].copy(), values[:leaves].copy()


@inlined
def _draw(state: Array, count: int) -> int:
    """Return a whole number below `count`, from Knuth's linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(np.int64(state[0] >> np.uint64(33))) % count


@inlined
def _accumulate(
    histogram: Array, cuts: int, bins: Array, count: int, step: int, offset: int, terms: Array
) -> None:
    """Write the sums of the terms to the left of each cut, and then the number of those rows."""
    width = terms.shape[1]
    for cut in range(cuts + 1):
        for k in range(width + 1):
            histogram[cut, k] = 0
    for i in range(count):
        at = np.uint64((bins[i] * step + offset) >> 16)
        # There are always two terms, and most often no more.
        histogram[at, 0] += terms[i, 0]
        histogram[at, 1] += terms[i, 1]
        for k in range(2, width):
            histogram[at, k] += terms[i, k]
        histogram[at, width] += 1
    for cut in range(1, cuts):
        for k in range(width + 1):
            histogram[cut, k] += histogram[cut - 1, k]


@inlined
def _gain(histogram: Array, cut: int, totals: Array, ridge: float) -> float:
    outputs, left, right = len(totals) - 1, 0.0, 0.0
    for k in range(outputs):
        left += histogram[cut, k] ** 2
        right += (totals[k] - histogram[cut, k]) ** 2
    curvature = histogram[cut, outputs]
    return left / (curvature + ridge) + right / (totals[outputs] - curvature + ridge)


@inlined
def _partition(rows: Array, column: Array, last_bin: int) -> int:
    """Move the rows up to a bin to the front, and return their number."""
    count = 0
    for i in range(len(rows)):
        row = rows[i]
        rows[i], rows[count] = rows[count], row
        count += column[row] <= last_bin
    return count
