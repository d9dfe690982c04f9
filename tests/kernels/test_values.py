"""The fast kernels against neural-tangents and against the definition."""

import numpy as np
import pytest
import reference
from reference import NEURAL_TANGENTS, architecture_of, relative_error

import deepkernels as dk

KINDS = ["ntk", "nngp"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", NEURAL_TANGENTS["dense"]["cases"])
def test_dense_matches_neural_tangents(case, kind):
    kernel = dk.DenseKernel(
        case["depth"], kind=kind, frozen=case["frozen"], input_bias=case["input_bias"]
    )
    found = kernel(NEURAL_TANGENTS["dense"]["X"], NEURAL_TANGENTS["dense"]["Y"])
    assert relative_error(found, case[kind]) < 1e-6


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-7)])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", NEURAL_TANGENTS["conv"])
def test_conv_matches_neural_tangents(case, kind, dtype, tolerance):
    kernel = dk.ConvKernel(architecture_of(case), kind=kind, frozen=case["frozen"], dtype=dtype)
    assert relative_error(kernel(case["X"], case["Y"]), case[kind]) < tolerance


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("depth", "activation"),
    [(100, dk.ReLU()), (4, dk.Exponential(2)), (100, dk.Exponential(1)), (30, dk.Exponential(4))],
)
def test_dense_matches_the_definition(rng, depth, activation, kind):
    X, Y = rng.normal(size=(2, 40, 3))
    kernel = dk.DenseKernel(depth, kind=kind, activation=activation, frozen=1, input_bias=0.3)
    assert relative_error(kernel(X, Y), reference.dense(kernel, X, Y)) < 1e-7


def random_kernel(rng, dtype):
    pools = [
        None,
        None,
        None,
        dk.AveragePool(2),
        dk.GaussianPool(2**0.5),
        dk.GaussianPool(2),
        dk.GlobalPool(),
    ]
    shapes = [(3, "same"), (3, "same"), (1, "same"), (5, "same"), (2, "valid"), (3, "valid")]
    activations = [dk.ReLU(), dk.Exponential(1 / 0.36)]
    layers = [
        dk.Layer(*shapes[rng.integers(6)], activations[rng.integers(2)], pools[rng.integers(7)])
        for _ in range(rng.integers(5))
    ]
    return dk.ConvKernel(
        dk.Architecture(layers, ["average", "flatten"][rng.integers(2)]),
        kind=KINDS[rng.integers(3) // 2],
        frozen=rng.integers(3),
        frozen_readout=len(layers) > 2 and bool(rng.integers(2)),
        dtype=dtype,
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-7)])
@pytest.mark.parametrize("seed", range(40))
def test_random_architectures_match_the_definition(seed, dtype, tolerance):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(2, 2, *rng.integers(4, 10, 2), rng.choice([1, 2, 3, 30])))
    X[0, :3, :3] = 0
    while True:
        kernel = random_kernel(rng, dtype)
        try:
            kernel.architecture.map_sizes(X.shape[1:3])
            break
        except dk.InputError:
            continue
    assert relative_error(kernel(X, Y), reference.conv(kernel, X, Y)) < tolerance


@pytest.mark.parametrize("readout", ["average", "flatten"])
def test_equal_images_and_flat_regions_keep_float32_accuracy(rng, readout):
    X = np.stack([rng.normal(size=(6, 6, 3)), np.full((6, 6, 3), 0.7), np.full((6, 6, 3), 0.3)])
    kernel = dk.ConvKernel(
        dk.Architecture([dk.Layer(), dk.Layer(pool=dk.AveragePool(2))] * 2, readout)
    )
    assert relative_error(kernel(X, X.copy()), reference.conv(kernel, X, X)) < 1e-5


@pytest.mark.parametrize("side", [1, 2, 5])
def test_a_hundred_layers_do_not_underflow(rng, side):
    X, Y = rng.normal(size=(2, 2, side, side, 2))
    kernel = dk.ConvKernel(dk.architectures.cntk(100))
    assert relative_error(kernel(X, Y), reference.conv(kernel, X, Y)) < 1e-3


@pytest.mark.parametrize("readout", ["average", "flatten"])
def test_several_depths_equal_shorter_networks(rng, readout):
    X = rng.normal(size=(3, 8, 8, 3))
    layers, depths = dk.architectures.myrtle(5).layers, [5, 0, 1, 2, 4, 2]

    def kernel(depth):
        return dk.ConvKernel(dk.Architecture(layers[:depth], readout), frozen=1, normalize=True)

    separate = [kernel(depth)(X) for depth in depths]
    np.testing.assert_allclose(kernel(5).at_depths(depths, X), separate, atol=1e-6)


def test_several_dense_depths_equal_shorter_networks(rng):
    X = rng.normal(size=(5, 3))
    separate = [dk.DenseKernel(depth)(X) for depth in (4, 1)]
    np.testing.assert_allclose(dk.DenseKernel(4).at_depths([4, 1], X), separate)


def test_dense_is_the_one_pixel_case(rng):
    X = rng.normal(size=(5, 4))
    conv = dk.ConvKernel(dk.Architecture([dk.Layer(1)] * 3), dtype="float64")
    np.testing.assert_allclose(conv(X[:, None, None]), dk.DenseKernel(3)(X), atol=1e-8)


def test_dense_gradients_match_finite_differences(rng):
    X, points, coefficients = (
        rng.normal(size=(20, 3)),
        rng.normal(size=(4, 3)),
        rng.normal(size=(20, 2)),
    )
    kernel = dk.DenseKernel(3, input_bias=1, normalize=True)
    slopes = [
        (kernel(points + s, X) - kernel(points - s, X)) @ coefficients / 2e-5
        for s in 1e-5 * np.eye(3)
    ]
    assert relative_error(kernel.gradients(points, X, coefficients), np.transpose(slopes)) < 5e-3
