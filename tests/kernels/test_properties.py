"""What must hold of every kernel."""

import pickle

import numpy as np
import pytest
import torch
from reference import relative_error
from sklearn.base import clone

import deepkernels as dk
from deepkernels.kernels import profile
from deepkernels.kernels.general import dense

TABLE, COLOUR, GREY, WIDE = (4,), (8, 9, 3), (6, 5), (3, 3, 40)
SIGNAL, VOLUME = (17, 2), (4, 3, 5)
BIASED = {"weight_std": 1.2, "bias_std": 0.3}
TANH = dk.Activation(lambda u: np.tanh(u))


def network(*layers, **arguments):
    return dk.Architecture(layers, **arguments)


KERNELS = [
    (dk.DenseKernel(0), TABLE),
    (dk.DenseKernel(3), TABLE),
    (dk.DenseKernel(100, frozen=2), TABLE),
    (dk.DenseKernel(2, kind="nngp", activation=dk.Exponential(2), normalize=True), TABLE),
    (dk.ConvKernel(dk.architectures.cntk(3)), COLOUR),
    (dk.ConvKernel(dk.architectures.cntk(2), frozen=1, frozen_readout=True, normalize=True), GREY),
    (dk.ConvKernel(dk.architectures.cntk(1), dtype="float64"), WIDE),
    (dk.ConvKernel(dk.architectures.myrtle(5), kind="nngp", normalize=True), COLOUR),
    (dk.ConvKernel(dk.architectures.ckn((1, 1), (3, 2), (2**0.5, 2))), COLOUR),
    (dk.ConvKernel(dk.Architecture([dk.Layer()] * 2, "flatten")), GREY),
    (dk.DenseKernel(3, activation=dk.LeakyReLU(0.1), weight_std=1.5), TABLE),
    (dk.DenseKernel(2, activation=dk.Exponential(2), frozen=1, **BIASED), TABLE),
    (dk.DenseKernel(100, activation=dk.Erf(), weight_std=2), TABLE),
    (dk.DenseKernel(3, activation=dk.GELU(), normalize=True, **BIASED), TABLE),
    (dk.DenseKernel(2, activation=TANH, kind="nngp", input_bias=1), TABLE),
    (dk.ConvKernel(network(dk.Layer(activation=dk.Erf(), stride=2, **BIASED), dk.Layer())), COLOUR),
    (dk.ConvKernel(network(dk.Layer(activation=TANH, stride=2), readout="flatten")), GREY),
    (
        dk.ConvKernel(
            network(dk.Layer(5, residual=True, pool=dk.GaussianPool(2)), dk.Layer(), dimensions=1),
            normalize=True,
        ),
        SIGNAL,
    ),
    (
        dk.ConvKernel(
            network(dk.Layer(activation=dk.GELU(), pool=dk.AveragePool(2)), dimensions=3),
            frozen_readout=True,
        ),
        VOLUME,
    ),
]
HOMOGENEOUS = range(11)  # Those from which each sample's scale is factored out.
CLOSE = 1e-5


@pytest.fixture(params=range(len(KERNELS)))
def case(request, rng):
    """A kernel and 37 samples, among them a zero, a constant, a sparse and a repeated one."""
    kernel, shape = KERNELS[request.param]
    X = rng.normal(size=(37, *shape))
    X[0], X[1], X[3] = 0, 0.5, X[4]
    X[2].flat[1:] = 0
    return clone(kernel), X


def has_bias(kernel):
    network = kernel.blueprint()
    return bool(network.input_bias or any(layer.bias_std for layer in network.layers))


def test_is_symmetric_and_positive_semidefinite(case):
    kernel, X = case
    gram = kernel(X)
    np.testing.assert_array_equal(gram, gram.T)
    assert np.linalg.eigvalsh(gram)[0] > -CLOSE * gram.max()
    assert gram[0].any() == has_bias(kernel)


def test_triangle_square_and_diagonal_agree(case):
    kernel, X = case
    gram = kernel(X)
    assert relative_error(kernel(X, X.copy()), gram) < CLOSE
    assert relative_error(kernel.diag(X), gram.diagonal()) < CLOSE
    if kernel.normalize:
        np.testing.assert_allclose(gram.diagonal()[1:], 1, atol=CLOSE)


def test_tiles_threads_and_company_change_nothing(case, monkeypatch):
    kernel, X = case
    gram = kernel(X)
    assert relative_error(kernel(X[5:6], X), gram[5:6]) < CLOSE
    assert relative_error(kernel(X, X[5:6]), gram[:, 5:6]) < CLOSE
    monkeypatch.setenv("DEEPKERNELS_MEMORY", "1KB")
    for module in profile, dense:
        monkeypatch.setattr(module, "_TILE_ROWS", 5)
        monkeypatch.setattr(module, "_TILE_COLUMNS", 19)
    for threads in 1, 3:
        assert relative_error(kernel.set_params(n_jobs=threads)(X), gram) < CLOSE
        assert relative_error(kernel(X[:13], X[2:]), gram[:13, 2:]) < CLOSE


def test_both_kinds_come_from_one_pass(case):
    kernel, X = case
    for kind, found in zip(("nngp", "ntk"), kernel.nngp_and_ntk(X[:3], X[:9]), strict=True):
        assert relative_error(found, kernel.set_params(kind=kind)(X[:3], X[:9])) < CLOSE


def test_the_differentiable_kernel_is_the_same(case):
    kernel, X = case
    found = kernel.differentiable(torch.tensor(X[:5]), torch.tensor(X[1:6]))
    assert relative_error(found.numpy(), kernel(X[:5], X[1:6])) < CLOSE


def test_gradients_are_finite_at_equal_opposite_and_zero_samples(case):
    kernel, X = case
    samples = torch.tensor(np.stack([X[0], X[2], X[4], X[4], -X[4]]), requires_grad=True)
    kernel = kernel.set_params(depth=5) if getattr(kernel, "depth", 0) > 5 else kernel
    single, double = (
        torch.autograd.grad(kernel.differentiable(samples.to(dtype)).sum(), samples)[0].numpy()
        for dtype in (torch.float32, torch.float64)
    )
    # A gradient that only rounding keeps finite would depend on the precision.
    assert relative_error(single, double) < 1e-3


@pytest.mark.parametrize("case", HOMOGENEOUS, indirect=True)
def test_is_homogeneous_at_extreme_scales(case):
    kernel, X = case
    scales = np.logspace(-20, 20, len(X))
    found = kernel((X.T * scales).T.astype(np.float32))
    found = found if kernel.normalize else found / np.outer(scales, scales)
    assert relative_error(found, kernel(X)) < CLOSE


def test_uint8_does_not_wrap(case, rng):
    kernel, X = case
    pixels = rng.integers(0, 256, X[:5].shape, dtype=np.uint8)
    np.testing.assert_allclose(kernel(pixels), kernel(pixels.astype(float)))


def test_survives_cloning_pickling_and_saving(case, tmp_path):
    kernel, X = case
    dk.save(kernel, tmp_path / "kernel")
    for copy in clone(kernel), pickle.loads(pickle.dumps(kernel)), dk.load(tmp_path / "kernel"):
        assert copy == kernel
        np.testing.assert_array_equal(copy(X[:4]), kernel(X[:4]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_refuses_what_is_not_finite(case, bad):
    kernel, X = case
    X[7] = bad
    with pytest.raises(dk.InputError, match=r"Y contains NaN or infinity, first at index \(7"):
        kernel(X[:2], X)


def test_refuses_mismatched_and_empty_samples(case):
    kernel, X = case
    with pytest.raises(dk.InputError, match="samples of X have shape"):
        kernel(X, X[:, 1:])
    with pytest.raises(dk.InputError, match="no samples"):
        kernel(X[:0])
