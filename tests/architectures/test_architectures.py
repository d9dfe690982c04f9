import math

import numpy as np
import pytest
from reference import pool_matrix

import deepkernels as dk


@pytest.mark.parametrize(
    "pool", [dk.AveragePool(3), dk.GlobalPool(), *map(dk.GaussianPool, [1, 2**0.5, 2, 6, 50])]
)
@pytest.mark.parametrize("side", [3, 8, 23])
def test_pool_weights_follow_their_definition(pool, side):
    np.testing.assert_allclose(pool.weights(side), pool_matrix(pool, side), atol=1e-15)


def test_the_nine_layer_network_shrinks_as_published():
    sizes = dk.architectures.supervised_ckn(9).map_sizes((32, 32))
    assert [pooled[0] for _, pooled in sizes[::2]] == [23, 16, 11, 8, 3]


@pytest.mark.parametrize("depth", [5, 7, 10])
def test_myrtle_has_as_many_layers_as_its_name(depth):
    layers = dk.architectures.myrtle(depth).layers
    assert len(layers) == depth
    assert [layer.pool for layer in layers if layer.pool] == [dk.AveragePool(2)] * 2 + [
        dk.GlobalPool()
    ]


def test_the_ckn_preset_pads_only_odd_patches():
    first, second = dk.architectures.ckn((8, 8), (3, 2), (1, 2)).layers
    assert (first.padding, first.pool, second.padding) == ("same", None, "valid")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dk.Layer(patch=2), "odd patch"),
        (lambda: dk.Layer(activation=dk.ReLU), "activation must be"),
        (lambda: dk.Layer(pool=2), "pool must be"),
        (lambda: dk.Layer(residual=True, stride=2), "keep its size"),
        (lambda: dk.Layer(padding="valid", residual=True), "keep its size"),
        (lambda: dk.Layer(bias_std=-1), "bias_std"),
        (lambda: dk.LeakyReLU(np.nan), "slope must be a finite number"),
        (lambda: dk.Architecture([], dimensions=4), "1, 2, 3"),
        (lambda: dk.Activation(math.tanh), "such as np.tanh"),
        (lambda: dk.Activation(np.sum), "same shape"),
        (lambda: dk.Activation(np.log), "NaN"),
        (lambda: dk.Activation(lambda u: u - u.mean()), "whatever else"),
        (lambda: dk.Exponential(0), "above 0"),
        (lambda: dk.GaussianPool(np.nan), "finite"),
        (lambda: dk.Architecture([3]), "Layer objects"),
        (lambda: dk.Architecture([], "max"), "readout"),
        (lambda: dk.architectures.myrtle(6), "5, 7, 10"),
        (lambda: dk.architectures.ckn(filters=[8]), "one entry for each layer"),
    ],
)
def test_bad_descriptions_are_refused(make, message):
    with pytest.raises(dk.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("function", "derivative"),
    [
        (np.tanh, lambda u: 1 / np.cosh(u) ** 2),
        (np.sign, np.zeros_like),
        (lambda u: np.clip(u, -0.3, 1.7), lambda u: (u > -0.3) & (u < 1.7)),
        (lambda u: np.log(1 + np.exp(u)), lambda u: 1 / (1 + np.exp(-u))),
    ],
)
def test_a_tabulated_function_keeps_its_values_and_gains_a_derivative(rng, function, derivative):
    points = rng.normal(size=1000) * np.logspace(-6, 1.5, 1000)
    values, slopes = dk.Activation(function).table.with_derivative(points)
    np.testing.assert_allclose(values, function(points), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(slopes, derivative(points), atol=1e-9)
