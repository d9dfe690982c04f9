"""Further activations and layers, against neural-tangents and against the definition."""

from contextlib import suppress

import numpy as np
import pytest
import reference
from reference import ACTIVATIONS, FURTHER_LAYERS, kernel_of, relative_error
from scipy import special
from sklearn.base import clone

import deepkernels as dk

POOLS = [None] * 4 + [dk.AveragePool(2), dk.GaussianPool(2**0.5), dk.GlobalPool()]
CLOSED_FORMS = [dk.Exponential(2), *(ACTIVATIONS[name] for name in ACTIVATIONS if name != "tanh")]


@pytest.mark.parametrize("name", FURTHER_LAYERS["kernels"])
def test_matches_neural_tangents(name):
    case = FURTHER_LAYERS["kernels"][name]
    for kind in "nngp", "ntk":
        found = kernel_of(case["network"], kind=kind)(case["X"], case["Y"])
        # Their quadrature of tanh is itself off by 1e-7; the next test holds ours to the integrals.
        assert relative_error(found, case[kind]) < (1e-6 if "tanh" in name else 1e-7)


def test_a_hermite_series_matches_the_integrals():
    case, z = FURTHER_LAYERS["kernels"]["dense tanh"], np.linspace(-9, 9, 601)
    kernel, density = kernel_of(case["network"]), np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    w, b = kernel.weight_std**2, kernel.bias_std**2

    def moment(f, p, q, s):
        r = min(s / (p * q) ** 0.5, 1)
        others = f(q**0.5 * (r * z[:, None] + (1 - r * r) ** 0.5 * z))
        return density * f(p**0.5 * z) @ others @ density

    x, y = np.array(case["X"][0]), np.array(case["Y"][0])
    p, q, s, t = (w * product + b for product in (x @ x, y @ y, x @ y, x @ y))
    for _ in range(kernel.depth):
        t *= moment(lambda u: np.cosh(u) ** -2, p, q, s)
        p, q, s = (w * moment(np.tanh, *pair) + b for pair in ((p, p, p), (q, q, q), (p, q, s)))
        t = w * t + s
    assert kernel([x], [y])[0, 0] == pytest.approx(t, rel=1e-9)


def random_layer(rng):
    patch, padding = [(3, "same"), (1, "same"), (5, "same"), (2, "valid")][rng.integers(6) % 4]
    stride = int(rng.choice([1, 1, 1, 2, 3]))
    return dk.Layer(
        patch,
        padding,
        rng.choice(CLOSED_FORMS),
        rng.choice(POOLS),
        weight_std=rng.uniform(0.8, 1.5),
        bias_std=rng.choice([0, 0.3]),
        stride=stride,
        residual=stride == 1 and padding == "same" and bool(rng.integers(2)),
    )


def random_case(rng, dimensions):
    size = tuple(rng.integers(3, [30, 9, 6][dimensions - 1], dimensions).tolist())
    X, Y = rng.normal(size=(2, 2, *size, rng.integers(1, 4)))
    X[0, :2] = 0
    while True:
        layers = [random_layer(rng) for _ in range(rng.integers(1, 5))]
        readout = ["average", "flatten"][rng.integers(2)]
        with suppress(dk.InputError):
            architecture = dk.Architecture(layers, readout, dimensions=dimensions)
            architecture.map_sizes(size)
            return dk.ConvKernel(architecture, frozen=rng.integers(3), dtype="float64"), X, Y


@pytest.mark.parametrize("seed", range(60))
def test_random_architectures_match_the_definition(seed):
    kernel, X, Y = random_case(np.random.default_rng(seed), 1 + seed % 3)
    expected = reference.conv(kernel, X, Y)
    assert relative_error(kernel(X, Y), expected) < 1e-7
    assert relative_error(kernel.differentiable(X, Y).numpy(), expected) < 1e-7
    assert relative_error(kernel.set_params(dtype="float32")(X, Y), expected) < 2e-5


@pytest.mark.parametrize("seed", range(12))
def test_several_depths_equal_shorter_networks(seed):
    kernel, X, Y = random_case(np.random.default_rng(seed), 1 + seed % 3)
    network = kernel.set_params(normalize=seed % 2 == 1).architecture
    depths = range(len(network.layers), -1, -1)
    for depth, found in zip(depths, kernel.at_depths(depths, X, Y), strict=True):
        part = dk.Architecture(network.layers[:depth], network.readout, dimensions=1 + seed % 3)
        np.testing.assert_allclose(found, kernel.set_params(architecture=part)(X, Y), atol=1e-9)


@pytest.mark.parametrize("activation", CLOSED_FORMS, ids=repr)
@pytest.mark.parametrize("bias_std", [0, 0.5])
def test_dense_matches_the_definition_at_every_depth(rng, activation, bias_std):
    X, Y = rng.normal(size=(2, 21, 3))
    scales = {"weight_std": 1.2, "bias_std": bias_std, "input_bias": 0.1}
    kernel = dk.DenseKernel(8, activation=activation, frozen=1, **scales)
    for depth, found in zip((8, 0, 2), kernel.at_depths([8, 0, 2], X, Y), strict=True):
        expected = reference.dense(clone(kernel).set_params(depth=depth), X, Y)
        assert relative_error(found, expected) < 1e-7


@pytest.mark.parametrize("scale", [1e-8, 0.1, 1, 3])
@pytest.mark.parametrize(
    ("function", "closed_form"),
    [(special.erf, dk.Erf()), (lambda u: u * special.ndtr(u), dk.GELU())],
)
def test_a_series_matches_the_closed_form(rng, function, closed_form, scale):
    X = scale * rng.normal(size=(12, 2))
    X[1], X[2] = 0, -2 * X[0]
    kernels = (dk.DenseKernel(3, activation=f) for f in (dk.Activation(function), closed_form))
    assert relative_error(*(kernel(X) for kernel in kernels)) < 1e-7


def test_a_kink_is_exact_except_between_nearly_parallel_rows(rng):
    X = rng.normal(size=(10, 20))
    X /= np.linalg.norm(X, axis=1, keepdims=True) * 0.9
    X[1] = X[0] + 0.005 * rng.normal(size=20)
    with pytest.warns(dk.DataWarning, match="kink"):
        found = dk.DenseKernel(2, activation=dk.Activation(np.abs))(X)
    expected = dk.DenseKernel(2, activation=dk.LeakyReLU(-1))(X)
    assert relative_error(found[1:, 1:], expected[1:, 1:]) < 1e-7
    assert relative_error(found, expected) < 2e-2


def test_relu_is_leaky_relu_with_a_gain_above_it(rng):
    X = rng.normal(size=(3, 5, 5, 2))
    leaky = [dk.Layer(activation=dk.LeakyReLU(0)), dk.Layer(weight_std=2**0.5)]
    found, expected = (dk.ConvKernel(dk.Architecture(n))(X) for n in (leaky, [dk.Layer()] * 2))
    assert relative_error(found, expected) < 1e-5


@pytest.mark.parametrize("activation", [dk.Erf(), dk.GELU()], ids=repr)
def test_raw_pixels_keep_float32_accuracy(rng, activation):
    X = rng.integers(0, 256, (3, 5, 5, 3))
    kernel = dk.ConvKernel(dk.Architecture([dk.Layer(activation=activation)] * 2, "flatten"))
    assert relative_error(kernel(X), reference.conv(kernel, X, X)) < 1e-4


@pytest.mark.parametrize(
    ("kernel", "samples", "message"),
    [
        (dk.DenseKernel(activation=dk.Erf()), [[1e200]], "overflow"),
        (dk.DenseKernel(activation=dk.Activation(np.exp)), [[9.0]], "too fast"),
        (dk.DenseKernel(activation=np.tanh), [[1]], r"Activation\(function\)"),
        (dk.DenseKernel(weight_std=0), [[1]], "weight_std must"),
        (dk.DenseKernel(400, weight_std=10), [[1]], "overflow"),
        (dk.ConvKernel(dk.Architecture([dk.Layer(stride=2)] * 40)), [[[1]]], "underflow.*float64"),
        (
            dk.ConvKernel(dk.Architecture([dk.Layer(bias_std=1)]), subsample=2),
            [[[1]]],
            "subsample=2 cannot run bias_std=1",
        ),
        (dk.ConvKernel(dk.Architecture([], dimensions=1)), np.ones((1, 2, 2, 2)), "n, length"),
        (dk.ConvKernel(dk.architectures.cntk(1)), np.ones((1, 2, 2, 2, 2)), "3 volumes"),
        (dk.ConvKernel(dk.Architecture([dk.Layer(5, "valid")], dimensions=1)), [[1]], "too small"),
        (
            dk.ConvKernel(
                dk.Architecture([dk.Layer(activation=dk.Erf(), stride=2)]), device="cuda"
            ),
            [[[1]]],
            r"cuda' cannot run activation=Erf\(\), stride=2",
        ),
    ],
)
def test_errors_name_the_cause(kernel, samples, message):
    with pytest.raises(dk.InputError, match=message):
        kernel(samples)
