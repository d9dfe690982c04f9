"""The network of any kernel, at a finite width."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepkernels.architectures import (
    GELU,
    Activation,
    Architecture,
    Erf,
    Exponential,
    Layer,
    LeakyReLU,
)
from deepkernels.architectures.piecewise import PiecewisePolynomial
from deepkernels.kernels.base import DeepKernel
from deepkernels.kernels.blueprint import sample_axes
from deepkernels.kernels.conv import ConvKernel
from deepkernels.networks.estimator import seeded
from deepkernels.networks.precision import without_tf32
from deepkernels.runtime.errors import InputError, check_integer

_USUAL_WIDTH = 256
_CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


class FiniteNetwork(nn.Module):
    """The random network whose infinitely wide limit is a kernel, as a PyTorch module.

    Over its random starts, each output has the kernel's NNGP as its covariance. As the width grows,
    `empirical_kernel(network, X)` tends to `outputs` times `kernel(X)`. Parameters are standard
    normal, with the scales kept outside them, and the kernel's frozen layers need no gradient.

    It takes samples as the kernel does, with channels last, and returns (n, outputs).

    Args:
        kernel: A `DenseKernel`, a `ConvKernel`, or an `Architecture` for its tangent kernel.
        sample_shape: The shape of one sample, `X.shape[1:]`.
        width: The units or channels of every hidden layer. None takes each layer's `filters`, or
            256 where it has none.
        outputs: The number of outputs.
        random_state: The seed of the parameters.

    Examples:
        >>> import torch, deepkernels as dk
        >>> network = dk.FiniteNetwork(dk.architectures.cntk(2), (8, 8, 3), width=16, outputs=10)
        >>> tuple(network(torch.rand(5, 8, 8, 3)).shape)
        (5, 10)
    """

    def __init__(
        self,
        kernel: DeepKernel | Architecture,
        sample_shape: Sequence[int] | int,
        *,
        width: int | None = None,
        outputs: int = 1,
        random_state: Any = 0,
    ) -> None:
        super().__init__()
        kernel = ConvKernel(kernel) if isinstance(kernel, Architecture) else kernel
        if not isinstance(kernel, DeepKernel):
            raise InputError(
                f"kernel must be a DenseKernel, a ConvKernel or an Architecture, not {kernel!r}."
            )
        if kernel.normalize:
            raise InputError("No network has a normalised kernel. Pass one with normalize=False.")
        sides = tuple(sample_shape) if isinstance(sample_shape, Sequence) else (sample_shape,)
        for side in sides:
            check_integer("Each side of sample_shape", side, 1)
        check_integer("outputs", outputs, 1)
        if width is not None:
            check_integer("width", width, 1)
        self.blueprint = plan = kernel.blueprint()
        self.sample_shape = sample_axes((1, *sides), plan.dimensions, "A batch of sample_shape")[1:]
        size, channels = self.sample_shape[:-1], self.sample_shape[-1] + (plan.input_bias > 0)
        generator = seeded(random_state)
        self.layers = nn.Sequential()
        for number, layer in enumerate(plan.layers):
            wide = width or layer.filters or _USUAL_WIDTH
            hidden = _Hidden(layer, plan.dimensions, channels, wide, generator)
            self.layers.append(hidden.requires_grad_(number >= plan.frozen))
            channels = wide
        size = [size, *(pooled for _, pooled in Architecture(plan.layers).map_sizes(size))][-1]
        inputs = channels * (math.prod(size) if plan.readout == "flatten" else 1)
        last = Layer(1, weight_std=plan.readout_weight_std, bias_std=plan.readout_bias_std)
        self.readout = _Affine(last, 0, inputs, outputs, generator)
        self.readout.requires_grad_(not plan.frozen_readout)

    def forward(self, samples: Tensor) -> Tensor:
        plan = self.blueprint
        shape = sample_axes(tuple(samples.shape), plan.dimensions, "The input")
        if shape[1:] != self.sample_shape:
            raise InputError(f"The network takes samples of {self.sample_shape}, not {shape[1:]}.")
        maps = samples.reshape(shape).to(self.readout.weight.dtype)
        if plan.input_bias:
            maps = functional.pad(maps, (0, 1), value=math.sqrt(plan.input_bias))
        maps = self.layers(maps)
        by_position = maps.reshape(len(maps), -1, maps.shape[-1])
        if plan.readout == "average":
            return self.readout(by_position.mean(dim=1))
        return self.readout(by_position.flatten(1) / math.sqrt(by_position.shape[1]))


class _Affine(nn.Module):
    """A layer's patches times its weights, plus its biases."""

    def __init__(
        self, layer: Layer, dimensions: int, inputs: int, outputs: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.layer, self.dimensions = layer, dimensions
        shape = (outputs, inputs, *[layer.patch] * dimensions)
        self.weight = nn.Parameter(torch.randn(shape, generator=generator))
        self.bias = (
            nn.Parameter(torch.randn(outputs, generator=generator)) if layer.bias_std else None
        )

    def forward(self, maps: Tensor) -> Tensor:
        sums = self._patch_sums(maps, self.weight)
        scaled = sums * (self.layer.weight_std / self.layer.patch ** (self.dimensions / 2))
        return scaled if self.bias is None else scaled + self.layer.bias_std * self.bias

    def variances(self, maps: Tensor) -> Tensor:
        """Return the variance of an output over the parameters, with one channel."""
        window = torch.ones((1, 1, *self.weight.shape[2:])).to(self.weight)
        means = self._patch_sums(maps.square().sum(dim=-1, keepdim=True), window / window.numel())
        return self.layer.weight_std**2 * means + self.layer.bias_std**2

    def _patch_sums(self, maps: Tensor, weight: Tensor) -> Tensor:
        if not self.dimensions:
            return functional.linear(maps, weight)
        convolve, layer = _CONVOLUTIONS[self.dimensions], self.layer
        with without_tf32(maps.device):
            sums = convolve(maps.movedim(-1, 1), weight, None, layer.stride, layer.margin)
        return sums.movedim(1, -1)


class _Hidden(nn.Module):
    """A hidden layer. The inner products of its output's channels estimate the kernel's S."""

    def __init__(
        self, layer: Layer, dimensions: int, inputs: int, width: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.layer, self.width = layer, width
        self.affine = _Affine(layer, dimensions, inputs, width, generator)
        if isinstance(layer.activation, Exponential):
            self.phases = nn.Buffer(2 * math.pi * torch.rand(width, generator=generator))
        if layer.residual:
            # Fixed zero-mean weights end the branch, so that it is uncorrelated with the input.
            self.mixing = nn.Buffer(torch.randn(width, width, generator=generator) / width**0.5)
            widening = torch.randn(inputs, width, generator=generator) / width**0.5
            self.register_buffer("widening", None if inputs == width else widening)

    def forward(self, maps: Tensor) -> Tensor:
        outputs = self._activated(maps) / math.sqrt(self.width)
        if self.layer.residual:
            skipped = maps if self.widening is None else maps @ self.get_buffer("widening")
            outputs = outputs @ self.mixing + skipped
        if self.layer.pool is not None:
            for axis in range(1, outputs.ndim - 1):
                weights = torch.tensor(self.layer.pool.weights(outputs.shape[axis])).to(outputs)
                outputs = (outputs.movedim(axis, -1) @ weights.T).movedim(-1, axis)
        return outputs

    def _activated(self, maps: Tensor) -> Tensor:
        values = self.affine(maps)
        match self.layer.activation:
            case LeakyReLU(slope):
                return functional.leaky_relu(values, slope)
            case Erf():
                return torch.erf(values)
            case GELU():
                return functional.gelu(values)
            case Activation() as activation:
                return _evaluate(activation.table, values)
            case Exponential(alpha):  # Random Fourier features of the patch's direction.
                least = torch.finfo(values.dtype).tiny ** 0.5
                lengths = self.affine.variances(maps).clamp_min(least).sqrt()
                waves = torch.cos(values * (math.sqrt(alpha) / lengths) + self.phases)
                return waves * (math.sqrt(2) * lengths)
        return functional.relu(values) * math.sqrt(2)


def _evaluate(function: PiecewisePolynomial, points: Tensor) -> Tensor:
    """Return the pieces' values, which stay constant beyond their reach."""
    edges, origins, widths, coefficients = (torch.tensor(a).to(points) for a in function.arrays)
    points = points.clamp(-function.reach, function.reach)
    piece = torch.bucketize(points.detach().contiguous(), edges)
    local = (points - origins[piece]) / widths[piece]
    values = torch.zeros_like(points)
    for column in coefficients.T.flip(0):
        values = torch.addcmul(column[piece], values, local)
    return values
