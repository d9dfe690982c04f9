"""The kernels by their definition, on whole tables: slow, and plain enough to trust."""

import itertools
import json
import math
from pathlib import Path

import numpy as np

import deepkernels as dk

# Inputs and outputs of neural-tangents 0.6.5, in this package's scaling.
NEURAL_TANGENTS = json.loads((Path(__file__).parent / "fixtures/neural_tangents.json").read_text())
# The same for further activations and layers, from benchmarks/neural_tangents_values.py.
FURTHER_LAYERS = json.loads(
    (Path(__file__).parent / "fixtures/neural_tangents_layers.json").read_text()
)
ACTIVATIONS = {
    "relu": dk.ReLU(),
    "leaky": dk.LeakyReLU(0.2),
    "abs": dk.LeakyReLU(-1),
    "erf": dk.Erf(),
    "gelu": dk.GELU(),
    "sin": dk.Activation(np.sin),
    "tanh": dk.Activation(np.tanh),
}


def kernel_of(network, **arguments):
    """Return the kernel of a network in `FURTHER_LAYERS`."""

    def converted(part):
        pool = {"pool": dk.AveragePool(part["pool"])} if "pool" in part else {}
        return part | pool | {"activation": ACTIVATIONS[part["activation"]]}

    if "layers" not in network:
        return dk.DenseKernel(**converted(network), **arguments)
    layers = [dk.Layer(**converted(layer)) for layer in network["layers"]]
    architecture = dk.Architecture(layers, network["readout"], dimensions=network["dimensions"])
    return dk.ConvKernel(architecture, dtype="float64", **arguments)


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
    value, slope = (np.sin(angle) + (np.pi - angle) * cosine) / np.pi, 1 - angle / np.pi
    if isinstance(activation, dk.LeakyReLU):
        curved, straight = (1 - activation.slope) ** 2 / 2, activation.slope
        value, slope = curved * value + straight * cosine, curved * slope + straight
    return norms * value, slope


def moments(activation, c, p, q):
    """Return E[f(u) f(v)] and E[f'(u) f'(v)] for the covariance c and the variances p and q."""
    if activation == dk.Erf():
        product = (1 + 2 * p) * (1 + 2 * q)
        return 2 / np.pi * np.arcsin(2 * c / product**0.5), 4 / np.pi / (product - 4 * c * c) ** 0.5
    if activation == dk.GELU():

        def value(c):
            root = np.sqrt((1 + p) * (1 + q) - c * c)
            bend = (c * c + p * q * root**2) / ((1 + p) * (1 + q) * root)
            return c / 4 + (c * np.arctan(c / root) + bend) / (2 * np.pi)

        return value(c), value(c + 1e-30j).imag * 1e30  # The slope is the derivative in c.
    if isinstance(activation, dk.Activation):
        assert activation == ACTIVATIONS["sin"]
        return np.exp(-(p + q) / 2) * np.sinh(c), np.exp(-(p + q) / 2) * np.cosh(c)
    return activate(activation, c, np.sqrt(p * q))


def dense(kernel, X, Y):
    tables = [X @ Y.T, (X**2).sum(1)[:, None], (Y**2).sum(1)]
    tables, tangent = [table + kernel.input_bias for table in tables], 0
    weight, bias = kernel.weight_std**2, kernel.bias_std**2
    for layer in range(kernel.depth):
        c, p, q = (weight * table + bias for table in tables)
        results = [moments(kernel.activation, *case) for case in ((c, p, q), (p, p, p), (q, q, q))]
        tables = [value for value, _ in results]
        tangent = (weight * tangent + c * (layer >= kernel.frozen)) * results[0][1]
    return weight * (tables[0] + tangent * (kernel.kind == "ntk")) + bias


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


def _weighted_patch_mean(table, layer):
    padded = np.pad(table, layer.patch // 2 if layer.padding == "same" else 0)
    size = [side - layer.patch + 1 for side in padded.shape[: table.ndim // 2]]
    windows = [
        tuple(slice(at, at + side, layer.stride) for at, side in zip(offset, size, strict=True))
        for offset in itertools.product(range(layer.patch), repeat=len(size))
    ]
    return layer.weight_std**2 * np.mean([padded[window * 2] for window in windows], 0)


def _pool(table, pool):
    for axis in range(table.ndim if pool else 0):
        pooled = np.tensordot(pool_matrix(pool, table.shape[axis]), table, (1, axis))
        table = np.moveaxis(pooled, 0, axis)
    return table


def _diagonal(table):
    axes = list(range(table.ndim // 2))
    return np.einsum(table, axes * 2, axes)


def _pair(kernel, x, z):
    tables = [np.tensordot(a, b, (-1, -1)) for a, b in ((x, z), (x, x), (z, z))]
    tangent = np.zeros_like(tables[0])
    for number, layer in enumerate(kernel.architecture.layers):
        inputs = [*tables, tangent]
        tables = [_weighted_patch_mean(table, layer) + layer.bias_std**2 for table in tables]
        tangent = _weighted_patch_mean(tangent, layer) + tables[0] * (number >= kernel.frozen)
        of_x, of_z = _diagonal(tables[1]), _diagonal(tables[2])
        results = [
            moments(layer.activation, table, p.reshape(p.shape + (1,) * p.ndim), q)
            for table, p, q in zip(tables, (of_x, of_x, of_z), (of_z, of_x, of_z), strict=True)
        ]
        outputs = [*(value for value, _ in results), tangent * results[0][1]]
        if layer.residual:
            outputs = np.add(outputs, inputs)
        *tables, tangent = (_pool(table, layer.pool) for table in outputs)
    table = (
        tables[0] if kernel.kind == "nngp" else tangent + tables[0] * (not kernel.frozen_readout)
    )
    return (table if kernel.architecture.readout == "average" else _diagonal(table)).mean()


def conv(kernel, X, Y):
    return np.array([[_pair(kernel, x, z) for z in Y] for x in X])
