"""Finite networks against their limits, and the empirical kernel against explicit Jacobians."""

import numpy as np
import pytest
import torch
from reference import FURTHER_LAYERS, kernel_of, relative_error
from torch import nn

import deepkernels as dk
from deepkernels.networks.empirical import empirical_kernel
from deepkernels.networks.finite_width import FiniteNetwork
from deepkernels.networks.jacobians import Jacobians

EXPONENTIAL = dk.Layer(activation=dk.Exponential(1), pool=dk.GaussianPool(2), bias_std=0.3)
LIMITS = {
    **{
        name: (kernel_of(case["network"]), np.array(case["Y"]))
        for name, case in FURTHER_LAYERS["kernels"].items()
        if not name.endswith("no bias")
    },
    "frozen": (dk.DenseKernel(2, frozen=1, input_bias=1), np.eye(3)),
    "exponential": (
        dk.ConvKernel(dk.Architecture([EXPONENTIAL] * 2, dimensions=1), frozen_readout=True),
        np.eye(3, 5),
    ),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_near_the_limit(kernel, X, width, draws, resolution):
    """The sampled NNGP and NTK are within four standard errors, themselves below `resolution`."""
    sampled = []
    for seed in range(draws):
        many, one = (
            FiniteNetwork(kernel, X.shape[1:], width=width, outputs=k, random_state=seed)
            for k in (256, 1)
        )
        outputs = many(torch.tensor(X)).detach().numpy()
        sampled.append([outputs @ outputs.T / 256, empirical_kernel(one, X)])
    for found, limit in zip(np.swapaxes(sampled, 0, 1), kernel.nngp_and_ntk(X), strict=True):
        error = found.std(axis=0, ddof=1) / draws**0.5
        assert error.max() < resolution * limit.max()
        np.testing.assert_array_less(np.abs(found.mean(axis=0) - limit), 4 * error)


@pytest.mark.parametrize("name", ["dense gelu", "residuals", "signals", "frozen", "exponential"])
def test_a_few_wide_networks_are_near_the_limit(name):
    assert_near_the_limit(*LIMITS[name], width=256, draws=10, resolution=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", LIMITS)
def test_the_mean_of_wide_networks_is_the_limit(name):
    width = 512 if name.startswith("dense") else 128
    assert_near_the_limit(*LIMITS[name], width, draws=192, resolution=0.03)


def explicit(module, X, Y):
    """Return the full kernel from whole Jacobians."""
    parameters = [p for p in module.parameters() if p.requires_grad]

    def jacobian(sample):
        rows = [
            torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
            for output in module(sample[None].clone()).flatten()
        ]
        return torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])

    left, right = (torch.stack([jacobian(sample) for sample in side]) for side in (X, Y))
    return torch.einsum("nap,mbp->nmab", left, right).numpy()


class Awkward(nn.Module):
    """Its weights are used twice, outside their layer, on a sequence, frozen, and not at all."""

    def __init__(self):
        super().__init__()
        self.twice, self.outside, self.sequence, self.frozen, self.unused, self.plain = (
            nn.Linear(3, 3) for _ in range(6)
        )
        self.frozen.weight.requires_grad_(False)
        self.scale = nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        x = self.twice(self.twice(self.sequence(x).tanh().sum(1)).tanh())
        x = self.outside(x).tanh() @ self.outside.weight
        return self.plain(self.frozen(x)).relu_() * self.scale + x


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else x * self.weight[0])


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


def images():
    parts = nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.GELU(), nn.Dropout(), nn.Flatten()
    return nn.Sequential(*parts, nn.Linear(12, 2))


def tied():
    embedding, head = nn.Embedding(4, 3), nn.Linear(3, 4)
    head.weight = embedding.weight
    return nn.Sequential(embedding, nn.Tanh(), head)


MODULES = {
    "mlp": (lambda: nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2, bias=False)), (3,)),
    "images": (images, (2, 3, 3)),
    "awkward": (Awkward, (2, 3)),
    "branching": (lambda: Branching(3, 2), (3,)),
    "recurrent": (lambda: Recurrent(2, 2, batch_first=True), (3, 2)),
    "attention": (lambda: nn.TransformerEncoderLayer(2, 1, 3, batch_first=True), (2, 2)),
    "tied": (tied, ()),
    "ckn": (lambda: dk.CKNLayer(dk.Layer(pool=dk.GlobalPool(), filters=2), 1), (1, 3, 3)),
}


@pytest.mark.parametrize("name", MODULES)
def test_the_empirical_kernel_is_the_product_of_jacobians(name):
    make, shape = MODULES[name]
    module = make().double()
    X = torch.randn(5, *shape).double() if shape else torch.arange(5) % 4
    full, trace = empirical_kernel(module, X, outputs="full"), empirical_kernel(module, X[:2], X)
    assert all(part.training for part in module.modules())
    assert all(parameter.grad is None for parameter in module.parameters())
    expected = explicit(module.eval(), X, X)
    assert relative_error(full, expected) < 1e-9
    assert relative_error(trace, np.einsum("nmaa->nm", expected[:2])) < 1e-9


def test_a_small_budget_changes_nothing(monkeypatch):
    module, X = images().double().eval(), torch.randn(3, 2, 3, 3).double()
    monkeypatch.setenv("DEEPKERNELS_MEMORY", "2KB")
    monkeypatch.setattr("deepkernels.networks.empirical._ROWS_IN_A_PRODUCT", 4)
    found = empirical_kernel(module, X, outputs="full")
    assert relative_error(found, explicit(module, X, X)) < 1e-9


def test_only_weights_that_are_used_once_are_factored():
    assert Jacobians(Awkward(), torch.randn(2, 3)).factored == ["plain.weight"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: empirical_kernel(nn.ReLU(), [[1.0]]), "with parameters"),
        (lambda: empirical_kernel(nn.Linear(1, 1).requires_grad_(False), [[1.0]]), "no trainable"),
        (lambda: empirical_kernel(nn.Linear(1, 1), [[np.nan]]), "NaN"),
        (lambda: empirical_kernel(nn.LSTM(1, 1), [[1.0]]), "one tensor"),
        (lambda: FiniteNetwork(dk.DenseKernel(normalize=True), 3), "normalize=False"),
        (lambda: FiniteNetwork(dk.DenseKernel(), 3)(torch.ones(2, 4)), "takes samples of"),
    ],
)
def test_errors_name_the_cause(make, message):
    with pytest.raises(dk.InputError, match=message):
        make()
