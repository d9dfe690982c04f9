"""Trained 3 x 3 exponential layers on a CPU, with a quarter of the multiplications.

Winograd's F(4 x 4, 3 x 3) (Lavin and Gray 2016) finds a 4 x 4 block of a convolution from a 6 x 6
block d as `A [(G g G') * (B d B')] A'`: 36 products for each pair of channels, in place of 144.
The polynomials are sampled at 0, ±1/√2, ±√2 and infinity, which keeps float32's rounding small.

A layer runs on strips of four rows, so that the transforms, the exponential, the projection and
the next layer's norms all work in the cache. The gains are folded into the projections, and the
head into the last one. The others cannot be folded into the next filters with any saving, since
the next layer also needs the lengths of the projected vectors.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkernels.kernels.jit import compiled, inlined
from deepkernels.kernels.simd import LANES, Vector, load, store, zero_for
from deepkernels.networks.network import Network
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.threads import run_tasks

_NEAR, _FAR = math.sqrt(0.5), math.sqrt(2)
_BLOCKS_AT_ONCE = 24  # With the filters, their transforms fit a cache of 1 MB.
_LEAST_SQUARE = np.finfo(np.float32).tiny ** 0.5  # As in `patch_norms`.
_Pair = tuple[Vector, Vector]


@dataclass(frozen=True)
class _Layer:
    """Transformed filters (36, inputs, filters) and a projection, padded to whole vectors."""

    filters: Array
    projection: Array
    alpha: Any  # A float32, so that the loops keep to that type.


def suits(network: Network) -> bool:
    return all(
        layer.weight.is_cpu and layer.layer.patch == 3 and layer.log_alpha is not None
        for layer in network.layers
    )


class WinogradNetwork:
    """Computes `features(network, gains, maps) @ head` for one map, up to rounding."""

    def __init__(self, network: Network, gains: Tensor, head: Tensor) -> None:
        self._outputs, self._layers = head.shape[1], []
        for layer, gain in zip(network.layers, gains, strict=True):
            assert layer.log_alpha is not None
            filters, projection = (part.double().numpy() for part in layer.operators())
            projection = projection * float(gain)
            if layer is network.layers[-1]:
                projection = projection @ head.numpy()
            alpha = np.float32(math.exp(float(layer.log_alpha)))
            self._layers.append(_Layer(_padded(_transformed(filters)), _padded(projection), alpha))

    def __call__(self, inputs: Tensor) -> Tensor:
        """Return (1, height, width, outputs) for inputs (1, channels, height, width)."""
        channels, height, width = inputs.shape[1:]
        strips, threads = math.ceil(height / 4), torch.get_num_threads()
        # Maps have whole blocks and a border of zeros.
        size = 4 * strips + 2, 4 * math.ceil(width / 4) + 2
        inside = np.s_[1 : height + 1, 1 : width + 1]
        maps = _aligned(*size, self._layers[0].filters.shape[1])
        maps[:] = 0
        maps[inside][..., :channels] = inputs[0].permute(1, 2, 0).numpy()
        squares, spare = np.vecdot(maps, maps), _aligned(0)
        for layer in self._layers:
            norms, shape = _patch_norms(squares, height, width), (*size, layer.projection.shape[1])
            outputs = spare if spare.shape == shape else _aligned(*shape)  # New memory is slow.
            outputs[[0, -1]] = outputs[:, [0, -1]] = 0
            band = partial(_run_band, layer, maps, norms, outputs, squares)
            run_tasks(band, blocks(strips, math.ceil(strips / threads)), threads)
            maps, spare = outputs, maps
        return torch.from_numpy(maps[inside][None, ..., : self._outputs])


def _aligned(*shape: int) -> Array:
    """Return an empty array that starts on a cache line, as NumPy's own need not."""
    return torch.empty(shape, dtype=torch.float32).numpy()


def _transformed(filters: Array) -> Array:
    """Return `G g G'` as (36, inputs, filters). G holds the scaling of Lagrange's polynomials."""
    points = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR])
    scales = (points[:, None] - points + np.eye(5)).prod(axis=1)
    G = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], [0, 0, 1]])
    return (G @ filters @ G.T).transpose(2, 3, 1, 0).reshape(36, filters.shape[1], -1)


def _padded(matrices: Array) -> Array:
    widths = [(0, 0)] * (matrices.ndim - 2) + [(0, -side % LANES) for side in matrices.shape[-2:]]
    return torch.from_numpy(np.pad(matrices, widths)).float().contiguous().numpy()


def _patch_norms(squares: Array, height: int, width: int) -> Array:
    """Return the patches' lengths. Past the image's edge they are zero, and so is the output."""
    rows = squares[:-2] + squares[1:-1] + squares[2:]
    norms = np.sqrt(np.maximum(rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:], _LEAST_SQUARE))
    norms[height:] = norms[:, width:] = 0
    return norms


def _run_band(
    layer: _Layer, maps: Array, norms: Array, outputs: Array, squares: Array, strips: slice
) -> None:
    """Fill some strips of `outputs`, and of `squares` with their pixels' squared lengths."""
    work = _aligned(3, 36 * _BLOCKS_AT_ONCE * max(layer.filters.shape[1:]))
    operators = layer.filters, layer.projection, layer.alpha
    _run_strips(*operators, maps, norms, outputs, squares, work, strips.start, strips.stop)


@compiled
def _run_strips(
    filters: Array,
    projection: Array,
    alpha: float,
    maps: Array,
    norms: Array,
    outputs: Array,
    squares: Array,
    work: Array,
    first: int,
    last: int,
) -> None:
    (_, inputs, count), width = filters.shape, norms.shape[1]
    scratch = np.empty((36, LANES), np.float32)
    for left in range(0, width, 4 * _BLOCKS_AT_ONCE):
        right = min(width, left + 4 * _BLOCKS_AT_ONCE)
        across = (right - left) // 4
        spectra = work[0, : 36 * across * inputs].reshape(36, across, inputs)
        products = work[1, : 36 * across * count].reshape(36, across, count)
        encoded = work[2, : 16 * across * count].reshape(4, 4 * across, count)
        for top in range(4 * first, 4 * last, 4):
            _to_spectra(maps, top, left, spectra, scratch)
            for point in range(36):
                _multiply(spectra[point], filters[point], products[point])
            _from_spectra(products, encoded, scratch)
            for y in range(4):
                _activate(encoded[y], norms[top + y][left:right], alpha)
                found = outputs[top + y + 1][left + 1 : right + 1]
                _multiply(encoded[y], projection, found)
                _square(found, squares[top + y + 1][left + 1 : right + 1], scratch)


@compiled
def _multiply(left: Array, right: Array, result: Array) -> None:
    """Fill `result` with `left @ right`, six rows by two vectors at a time, in 12 registers.

    BLAS would copy matrices this small for as long as it multiplies them. At an edge, the last row
    or vector is done again.
    """
    (rows, inner), depth = left.shape, right.shape[1] // LANES
    numbers, vectors, target = left.ravel(), right.reshape(-1, LANES), result.reshape(-1, LANES)
    zero, last = zero_for(vectors), rows - 1
    for first in range(0, depth, 2):
        second = min(first + 1, depth - 1)
        for top in range(0, rows, 6):
            a = b = c = d = e = f = zero, zero
            for k in range(inner):
                pair = load(vectors, k * depth + first), load(vectors, k * depth + second)
                a = _plus_times(a, load(numbers, top * inner + k), pair)
                b = _plus_times(b, load(numbers, min(top + 1, last) * inner + k), pair)
                c = _plus_times(c, load(numbers, min(top + 2, last) * inner + k), pair)
                d = _plus_times(d, load(numbers, min(top + 3, last) * inner + k), pair)
                e = _plus_times(e, load(numbers, min(top + 4, last) * inner + k), pair)
                f = _plus_times(f, load(numbers, min(top + 5, last) * inner + k), pair)
            for y, sums in enumerate((a, b, c, d, e, f)):
                store(target, min(top + y, last) * depth + first, sums[0])
                store(target, min(top + y, last) * depth + second, sums[1])


@inlined
def _plus_times(sums: _Pair, factor: Vector, pair: _Pair) -> _Pair:
    return sums[0] + factor * pair[0], sums[1] + factor * pair[1]


@inlined
def _forward(source: Array, start: int, step: int, target: Array, first: int, gap: int) -> None:
    """Multiply six vectors, `step` apart, by B, and store the six results `gap` apart."""
    d0, d1 = load(source, start), load(source, start + step)
    d2, d3 = load(source, start + 2 * step), load(source, start + 3 * step)
    d4, d5 = load(source, start + 4 * step), load(source, start + 5 * step)
    near_even, near_odd = d4 - 2.0 * d2, _NEAR * d3 - _FAR * d1
    far_even, far_odd = d4 - 0.5 * d2, _FAR * d3 - _NEAR * d1
    store(target, first, d0 - 2.5 * d2 + d4)
    store(target, first + gap, near_even + near_odd)
    store(target, first + 2 * gap, near_even - near_odd)
    store(target, first + 3 * gap, far_even + far_odd)
    store(target, first + 4 * gap, far_even - far_odd)
    store(target, first + 5 * gap, d1 - 2.5 * d3 + d5)


@inlined
def _backward(source: Array, start: int, step: int, target: Array, first: int, gap: int) -> None:
    """Multiply six vectors, `step` apart, by A, and store the four results `gap` apart."""
    m1, m2 = load(source, start + step), load(source, start + 2 * step)
    m3, m4 = load(source, start + 3 * step), load(source, start + 4 * step)
    near_even, near_odd, far_even, far_odd = m1 + m2, _NEAR * (m1 - m2), m3 + m4, _FAR * (m3 - m4)
    store(target, first, load(source, start) + near_even + far_even)
    store(target, first + gap, near_odd + far_odd)
    store(target, first + 2 * gap, 0.5 * near_even + 2.0 * far_even)
    store(target, first + 3 * gap, 0.5 * near_odd + 2.0 * far_odd + load(source, start + 5 * step))


@compiled
def _to_spectra(maps: Array, top: int, left: int, spectra: Array, scratch: Array) -> None:
    """Fill `spectra` with `B d B'` for a row of blocks d, from this corner of the maps."""
    source, target, depth = (
        maps.reshape(-1, LANES),
        spectra.reshape(-1, LANES),
        maps.shape[2] // LANES,
    )
    row, plane = maps.shape[1] * depth, spectra.shape[1] * depth
    for block in range(spectra.shape[1]):
        for vector in range(depth):
            corner = top * row + (left + 4 * block) * depth + vector
            for x in range(6):
                _forward(source, corner + x * depth, row, scratch, x, 6)
            for y in range(6):
                _forward(scratch, 6 * y, 1, target, 6 * y * plane + block * depth + vector, plane)


@compiled
def _from_spectra(products: Array, rows: Array, scratch: Array) -> None:
    """Fill four rows with `A m A'` for the blocks m."""
    source, target, depth = (
        products.reshape(-1, LANES),
        rows.reshape(-1, LANES),
        rows.shape[2] // LANES,
    )
    row, plane = rows.shape[1] * depth, products.shape[1] * depth
    for block in range(products.shape[1]):
        for vector in range(depth):
            for x in range(6):
                _backward(source, x * plane + block * depth + vector, 6 * plane, scratch, x, 6)
            for y in range(4):
                _backward(scratch, 6 * y, 1, target, y * row + 4 * block * depth + vector, depth)


@compiled
def _activate(pixels: Array, norms: Array, alpha: float) -> None:
    """Turn the products p of a patch of length n into `n exp(alpha (p / n - 1))`.

    Rounding from a block's strong patches can push a faint one's cosine past 1, so it is capped.
    """
    values, depth = pixels.reshape(-1, LANES), pixels.shape[1] // LANES
    zero = zero_for(values)
    for pixel, norm in enumerate(norms):
        slope = alpha / norm if norm > 0 else norm
        for place in range(pixel * depth, (pixel + 1) * depth):
            shortfall = max(alpha - slope * load(values, place), zero)
            store(values, place, norm * math.exp(zero - shortfall))


@compiled
def _square(pixels: Array, squares: Array, scratch: Array) -> None:
    values, depth = pixels.reshape(-1, LANES), pixels.shape[1] // LANES
    for pixel in range(len(pixels)):
        total = zero_for(values)
        for place in range(pixel * depth, (pixel + 1) * depth):
            total = total + load(values, place) * load(values, place)
        store(scratch, 0, total)
        square = np.float32(0)
        for lane in range(LANES):
            square += scratch[0, lane]
        squares[pixel] = square
