"""The kernels by their definition, on whole tables: slow, and plain enough to trust."""

import itertools
import json
import math
from pathlib import Path

import numpy as np

import deepkernels as dk

# Inputs and outputs of neural-tangents 0.6.5, in this package's scaling.
NEURAL_TANGENTS = json.loads((Path(__file__).parent / "fixtures/neural_tangents.json").read_text())


def architecture_of(case):
    layers = [
        dk.Layer(layer["patch"], layer["padding"], pool=dk.AveragePool(size) if size > 1 else None)
        for layer in case["layers"]
        for size in [layer["average_pool"]]
    ]
    return dk.Architecture(layers, case["readout"])


def relative_error(found, expected):
    return np.abs(found - np.asarray(expected)).max() / np.abs(expected).max()


def activate(activation, covariance, norms):
    """Return n k(r) and k'(r)."""
    cosine = np.clip(covariance / np.where(norms > 0, norms, 1), -1, 1)
    if isinstance(activation, dk.Exponential):
        value = np.exp(activation.alpha * (cosine - 1))
        return norms * value, activation.alpha * value
    angle = np.arccos(cosine)
    return norms * (np.sin(angle) + (np.pi - angle) * cosine) / np.pi, 1 - angle / np.pi


def dense(kernel, X, Y):
    covariance = X @ Y.T + kernel.input_bias
    norms = np.sqrt(np.outer(*((rows**2).sum(1) + kernel.input_bias for rows in (X, Y))))
    tangent = 0
    for layer in range(kernel.depth):
        tangent = tangent + (covariance if layer >= kernel.frozen else 0)
        covariance, slope = activate(kernel.activation, covariance, norms)
        tangent = tangent * slope
    return covariance + (tangent if kernel.kind == "ntk" else 0)


def pool_matrix(pool, side):
    if isinstance(pool, dk.GlobalPool):
        rows = [[1] * side]
    elif isinstance(pool, dk.AveragePool):
        rows = [[p // pool.size == c for p in range(side)] for c in range(side // pool.size)]
    else:
        step, count = pool.factor, max(1, math.floor(side / pool.factor + 0.5))
        first = (side - 1 - step * (count - 1)) / 2
        distances = [[abs(first + c * step - p) for p in range(side)] for c in range(count)]
        rows = [[math.exp(-((d / step) ** 2)) * (d <= 2 * step) for d in row] for row in distances]
    return np.array(rows) / np.sum(rows, axis=1, keepdims=True)


def _patch_mean(table, layer):
    padded = np.pad(table, layer.patch // 2 if layer.padding == "same" else 0)
    height, width = (side - layer.patch + 1 for side in padded.shape[:2])
    offsets = itertools.product(range(layer.patch), repeat=2)
    return np.mean(
        [padded[a:, b:, a:, b:][:height, :width, :height, :width] for a, b in offsets], 0
    )


def _pool(table, pool):
    if pool is None:
        return table
    down, across = (pool_matrix(pool, side) for side in table.shape[:2])
    return np.einsum("ijkl,ai,bj,ck,dl->abcd", table, down, across, down, across, optimize=True)


def _deviations(table):
    return np.sqrt(np.einsum("ijij->ij", table))


def _pair(kernel, x, z):
    tables = [np.tensordot(a, b, (2, 2)) for a, b in ((x, z), (x, x), (z, z))]
    tangent = np.zeros_like(tables[0])
    for number, layer in enumerate(kernel.architecture.layers):
        tables = [_patch_mean(table, layer) for table in tables]
        tangent = _patch_mean(tangent, layer) + (tables[0] if number >= kernel.frozen else 0)
        of_x, of_z = _deviations(tables[1]), _deviations(tables[2])
        norms = [np.multiply.outer(*pair) for pair in ((of_x, of_z), (of_x, of_x), (of_z, of_z))]
        results = [activate(layer.activation, *pair) for pair in zip(tables, norms, strict=True)]
        tables = [_pool(value, layer.pool) for value, _ in results]
        tangent = _pool(tangent * results[0][1], layer.pool)
    table = (
        tables[0] if kernel.kind == "nngp" else tangent + tables[0] * (not kernel.frozen_readout)
    )
    return (
        table if kernel.architecture.readout == "average" else np.einsum("ijij->ij", table)
    ).mean()


def conv(kernel, X, Y):
    return np.array([[_pair(kernel, x, z) for z in Y] for x in X])
