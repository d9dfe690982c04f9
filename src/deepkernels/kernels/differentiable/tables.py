"""A kernel matrix by its definition, on whole tables of position pairs.

A table has two axes of samples, then the axes of p, then those of q. Where only equal positions
matter, it has the axes of p alone. A row has no positions, so a dense kernel is the same code.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from deepkernels.architectures import Activation, Architecture, Layer
from deepkernels.kernels.blueprint import Blueprint, sample_axes
from deepkernels.kernels.differentiable.moments import moments
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import blocks
from deepkernels.runtime.errors import InputError

# About how many tables autograd keeps for a layer in closed form, and for a Hermite series.
_TABLES_A_LAYER, _TABLES_A_SERIES = 16, 300


def kernel_matrix(network: Blueprint, X: Any, Y: Any, normalize: bool) -> Tensor:
    """Return the kernel between the samples, (len(X), len(Y)), or of `X` with itself."""
    rows = _samples(network, X, "X")
    columns = rows if Y is None or Y is X else _samples(network, Y, "Y")
    if rows.shape[1:] != columns.shape[1:]:
        shapes = tuple(rows.shape[1:]), tuple(columns.shape[1:])
        raise InputError(f"The samples of X have shape {shapes[0]}, but those of Y {shapes[1]}.")
    dtype = torch.promote_types(rows.dtype, columns.dtype)
    a_pair = dtype.itemsize * _values_a_pair(network, tuple(rows.shape[1:-1]))
    memory.require(3 * a_pair, "Differentiating one pair of samples", "Use smaller samples.")

    def tile(x: Tensor, z: Tensor) -> Tensor:
        return _tile(network, x.to(dtype), z.to(dtype), normalize)

    if a_pair * (len(rows) + 1) * (len(columns) + 1) <= memory.budget() // 2:
        return tile(rows, columns)
    return _in_tiles(tile, rows, columns, max(1, math.isqrt(memory.budget() // 2 // a_pair) - 1))


def _in_tiles(tile: Callable[..., Tensor], rows: Tensor, columns: Tensor, side: int) -> Tensor:
    """Keep no tile's tables for the backward pass, which computes them again one at a time."""

    def strip(x: Tensor) -> Tensor:
        parts = [columns[across] for across in blocks(len(columns), side)]
        return torch.cat([checkpoint(tile, x, z, use_reentrant=False) for z in parts], dim=1)

    return torch.cat([strip(rows[down]) for down in blocks(len(rows), side)])


def _samples(network: Blueprint, values: Any, name: str) -> Tensor:
    samples = torch.as_tensor(values)
    if samples.is_complex() or not samples.numel():
        raise InputError(f"{name} must hold real samples, not {samples.dtype} {samples.shape}.")
    with suppress(RuntimeError):  # Under `vmap`, nothing may depend on the values.
        if not samples.isfinite().all():
            raise InputError(f"{name} contains NaN or infinity.")
    samples = samples.reshape(sample_axes(tuple(samples.shape), network.dimensions, name))
    return samples if samples.dtype == torch.float64 else samples.float()


def _has_pairs(network: Blueprint) -> bool:
    """Say whether the read-out depends on pairs of different positions."""
    return network.readout == "average" or any(layer.pool for layer in network.layers)


def _values_a_pair(network: Blueprint, size: tuple[int, ...]) -> int:
    maps = [size, *(pooled for _, pooled in Architecture(network.layers).map_sizes(size))]
    tables = [
        _TABLES_A_SERIES if isinstance(layer.activation, Activation) else _TABLES_A_LAYER
        for layer in network.layers
    ]
    power = 2 if _has_pairs(network) else 1
    return sum(n * math.prod(sides) ** power for n, sides in zip([*tables, 1], maps, strict=True))


def _tile(network: Blueprint, x: Tensor, z: Tensor, normalize: bool) -> Tensor:
    sides = []
    for samples in x, z:
        # A sample's variances need its table with itself only if a pool mixes positions.
        has_pairs = _has_pairs(network) if normalize else any(n.pool for n in network.layers)
        own = _products(samples, None, has_pairs)
        sides.append(_through_layers(network, own, None))
    (left, x_variances), (right, z_variances) = sides
    variances = [(p, q.transpose(0, 1)) for p, q in zip(x_variances, z_variances, strict=True)]
    matrix, _ = _through_layers(network, _products(x, z, _has_pairs(network)), variances)
    return matrix * _inverse_root(left) * _inverse_root(right).T if normalize else matrix


def _inverse_root(diagonal: Tensor) -> Tensor:
    is_clear = diagonal > torch.finfo(diagonal.dtype).tiny ** 0.5
    return torch.where(is_clear, torch.where(is_clear, diagonal, 1).rsqrt(), 0)


def _products(x: Tensor, z: Tensor | None, has_pairs: bool) -> Tensor:
    """Return the first table. Without `z`, it compares each sample with itself: (n, 1, ...)."""
    size, p = x.shape[1:-1], x.reshape(len(x), -1, x.shape[-1])
    positions = "pq" if has_pairs else "p"
    if z is None:
        table = torch.einsum(f"npc,n{positions[-1]}c->n{positions}", p, p)[:, None]
    else:
        q = z.reshape(len(z), *p.shape[1:])
        table = torch.einsum(f"npc,m{positions[-1]}c->nm{positions}", p, q)
    return table.reshape(*table.shape[:2], *(size * len(positions)))


def _through_layers(
    network: Blueprint, table: Tensor, variances: list[tuple[Tensor, Tensor]] | None
) -> tuple[Tensor, list[Tensor]]:
    """Return the read-out, and the first samples' variances at each activation.

    Without `variances`, the table is of samples with themselves, and has them on its diagonal.
    The two streams are S, and T + S from the first trained layer on.
    """
    dimensions, streams, found = network.dimensions, [table + network.input_bias], []
    has_pairs = table.ndim > 2 + dimensions
    for number, layer in enumerate(network.layers):
        sums = [_patch_means(stream, layer, dimensions) for stream in streams]
        if variances is None:
            left = right = _diagonal(sums[0], dimensions)
        else:
            left, right = variances[number]
        found.append(left)
        if has_pairs:
            left = left.reshape(*left.shape, *[1] * dimensions)
            right = right.reshape(*right.shape[:2], *[1] * dimensions, *right.shape[2:])
        values, slopes = moments(layer.activation, sums[0], left, right)
        outputs = [values, sums[-1] * slopes + values] if number >= network.frozen else [values]
        if layer.residual:
            outputs = [a + b for a, b in zip(outputs, (streams[0], streams[-1]), strict=False)]
        streams = [_pooled(stream, layer) for stream in outputs]
    if network.frozen_readout:
        last = streams[-1] - streams[0]
    else:
        last = network.readout_weight_std**2 * streams[-1] + network.readout_bias_std**2
    read = _diagonal(last, dimensions) if network.readout == "flatten" else last
    return read.reshape(*read.shape[:2], -1).mean(dim=2), found


def _diagonal(table: Tensor, dimensions: int) -> Tensor:
    if table.ndim == 2 + dimensions:
        return table
    size = table.shape[2 : 2 + dimensions]
    square = table.reshape(*table.shape[:2], math.prod(size), -1)
    return square.diagonal(dim1=2, dim2=3).reshape(*table.shape[:2], *size)


def _patch_means(table: Tensor, layer: Layer, dimensions: int) -> Tensor:
    for first in range(2, 2 + dimensions):
        axes = range(first, table.ndim, dimensions)  # That of p, and that of q if there is one.
        span = (layer.patch_count(table.shape[first]) - 1) * layer.stride + 1
        margins = [layer.margin * (axis in axes) for axis in reversed(range(table.ndim))]
        padded = torch.nn.functional.pad(table, [side for m in margins for side in (m, m)])
        windows = (
            padded[tuple(window if axis in axes else slice(None) for axis in range(table.ndim))]
            for offset in range(layer.patch)
            for window in [slice(offset, offset + span, layer.stride)]
        )
        table = sum(windows, next(windows))
    return table * (layer.weight_std**2 / layer.patch**dimensions) + layer.bias_std**2


def _pooled(table: Tensor, layer: Layer) -> Tensor:
    if layer.pool is not None:
        for _ in range(2, table.ndim):  # Each product moves its axis to the end.
            weights = torch.tensor(layer.pool.weights(table.shape[2])).to(table)
            table = torch.tensordot(table, weights, ([2], [1]))
    return table
