import numpy as np
import pytest
import torch
from reference import ACTIVATIONS

import deepkernels as dk

ROW, SIGNAL, IMAGE = (3,), (5, 1), (2, 3, 1)
POOLED = dk.Layer(activation=dk.GELU(), residual=True, pool=dk.GaussianPool(2), bias_std=0.2)
CASES = [
    *(
        (dk.DenseKernel(2, activation=ACTIVATIONS[n]), ROW)
        for n in ("relu", "leaky", "erf", "gelu")
    ),
    (dk.DenseKernel(1, activation=ACTIVATIONS["tanh"], weight_std=0.3), ROW),
    (dk.DenseKernel(2, activation=dk.Exponential(2), bias_std=0.3, normalize=True), ROW),
    (dk.ConvKernel(dk.architectures.cntk(1), normalize=True), IMAGE),
    (dk.ConvKernel(dk.Architecture([POOLED, dk.Layer(stride=2)], "flatten", dimensions=1)), SIGNAL),
]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("kernel", "shape"), CASES)
def test_first_and_second_derivatives(kernel, shape):
    def with_itself_and_another(X, Y):
        return kernel.differentiable(X, torch.cat([X, Y]))

    samples = [torch.randn(n, *shape, dtype=torch.float64, requires_grad=True) for n in (2, 1)]
    assert torch.autograd.gradcheck(with_itself_and_another, samples, fast_mode=True)
    assert torch.autograd.gradgradcheck(with_itself_and_another, samples, fast_mode=True)


@pytest.mark.parametrize("name", ["erf", "gelu", "sin"])
def test_smooth_kernels_have_their_true_gradient_at_equal_opposite_and_zero_rows(name):
    kernel, Y = dk.DenseKernel(2, activation=ACTIVATIONS[name]), torch.randn(1, 2).double()
    X = torch.cat([Y, -Y, 0 * Y]).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda X: kernel.differentiable(X, Y), X, eps=1e-5, fast_mode=True
    )


@pytest.mark.parametrize(("kernel", "shape"), [CASES[0], CASES[4], CASES[-1]])
def test_works_under_torch_func(kernel, shape):
    X = torch.randn(2, *shape, dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(kernel.differentiable(X).sum(), X)
    found = torch.func.grad(lambda X: kernel.differentiable(X).sum())(X)
    torch.testing.assert_close(found, expected)


def test_tiles_change_neither_values_nor_gradients(monkeypatch):
    kernel, X = CASES[-2][0], torch.randn(3, *IMAGE, dtype=torch.float64, requires_grad=True)

    def run():
        matrix = kernel.differentiable(X, X[:2] + 1)
        return matrix, torch.autograd.grad(matrix.square().sum(), X)[0]

    whole = run()
    monkeypatch.setenv("DEEPKERNELS_MEMORY", "1KB")
    torch.testing.assert_close(run(), whole)


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        (np.ones(3), None, "rows, features"),
        (np.ones((2, 3)), np.ones((2, 4)), "those of Y"),
        (np.ones((0, 3)), None, "real samples"),
        (np.ones((2, 3)), np.full((1, 3), np.nan), "Y contains NaN"),
    ],
)
def test_errors_name_the_cause(X, Y, message):
    with pytest.raises(dk.InputError, match=message):
        dk.DenseKernel().differentiable(X, Y)


def test_a_subsampled_kernel_is_not_mistaken_for_the_exact_one():
    kernel = dk.ConvKernel(dk.architectures.cntk(1), subsample=2)
    with pytest.raises(dk.InputError, match="subsample=2"):
        kernel.differentiable(torch.ones(1, 4, 4))
    with pytest.raises(dk.InputError, match="subsample=2"):
        dk.FiniteNetwork(kernel, (4, 4))
