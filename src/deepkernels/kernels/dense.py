"""The exact kernels of fully connected networks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from deepkernels.architectures.activations import (
    AnyActivation,
    Homogeneous,
    ReLU,
    check_activation,
)
from deepkernels.architectures.layers import Layer
from deepkernels.kernels import hyperparameters
from deepkernels.kernels.base import DeepKernel, mirror_upper_triangle
from deepkernels.kernels.blueprint import Blueprint
from deepkernels.kernels.general.dense import LayerByLayer
from deepkernels.kernels.profile import ByCosine, Profile, peak
from deepkernels.runtime.arrays import Array, as_rows, blocks
from deepkernels.runtime.errors import InputError, check_integer, check_number
from deepkernels.runtime.progress import tracking
from deepkernels.runtime.threads import run_tasks, thread_count

_COSINE_STEP = 1e-4


class DenseKernel(DeepKernel):
    """The tangent kernel (NTK) or NNGP kernel of an infinitely wide fully connected network.

    Start from `S = <x, z> + input_bias` and `T = 0`. With `w = weight_std` and `b = bias_std`, each
    layer sets `S = w^2 S + b^2` and `T = w^2 T + S`. A hidden layer then applies its activation f:
    for a Gaussian pair (u, v) of covariance S, `S = E[f(u) f(v)]` and `T = T E[f'(u) f'(v)]`. After
    the read-out, the NNGP is S and the tangent kernel is T. Rows have shape (n, features).

    Args:
        depth: The number of hidden layers; 0 gives the linear kernel.
        kind: `"ntk"` or `"nngp"`.
        activation: `ReLU()`, `LeakyReLU(slope)`, `Exponential(alpha)`, `Erf()`, `GELU()` or
            `Activation(function)`.
        weight_std: The deviation of every layer's weights. The first inner product is not divided
            by the number of features, so rows should have a length near one if f saturates.
        bias_std: The deviation of every layer's biases.
        frozen: How many of the first layers are not trained, and so add nothing to T.
        input_bias: Added to the first inner product. With `normalize` and no bias, the ReLU kernel
            sees only a row's direction.
        normalize: Scale to a unit diagonal. A row of zeros with no bias keeps a row of zeros.
        theta_bounds: What a Gaussian process may tune. None allows all of `weight_std`, `bias_std`,
            `input_bias` and the activation's `alpha` or `slope` that are positive, and `"fixed"`
            none. A dictionary gives some of these names `"fixed"` or their bounds (low, high).
        n_jobs: The number of threads; None uses every core.
        progress: Show the progress of long runs on standard error.

    Examples:
        >>> import deepkernels as dk
        >>> dk.DenseKernel(depth=1)([[1, 0], [0, 1]]).round(3)
        array([[2.   , 0.318],
               [0.318, 2.   ]])
    """

    def __init__(
        self,
        depth: int = 3,
        *,
        kind: str = "ntk",
        activation: AnyActivation = ReLU(),  # noqa: B008 (immutable)
        weight_std: float = 1.0,
        bias_std: float = 0.0,
        frozen: int = 0,
        input_bias: float = 0.0,
        normalize: bool = False,
        theta_bounds: hyperparameters.ThetaBounds = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.depth = depth
        self.kind = kind
        self.activation = activation
        self.weight_std = weight_std
        self.bias_std = bias_std
        self.frozen = frozen
        self.input_bias = input_bias
        self.normalize = normalize
        self.theta_bounds = theta_bounds
        self.n_jobs = n_jobs
        self.progress = progress

    def blueprint(self) -> Blueprint:
        depth = self._checked_depth()
        return Blueprint(
            [self._layer()] * depth,
            dimensions=0,
            frozen=self.frozen if self.kind == "ntk" else depth,
            readout_weight_std=self.weight_std,
            readout_bias_std=self.bias_std,
            input_bias=self.input_bias,
        )

    def gradients(self, points: Array, X: Array, coefficients: Array) -> Array:
        """Return the gradients of `kernel(point, X) @ coefficients`: (outputs, points, features).

        This needs no PyTorch, but a normalised kernel of homogeneous layers. Such a kernel has a
        cusp where two rows meet, so those pairs are left out.
        """
        method = self._method([self.kind], [self._checked_depth()])
        if not (isinstance(method, ByCosine) and self.normalize):
            raise InputError(
                "gradients needs normalize=True, a homogeneous activation and no bias_std. "
                "differentiable(X, Y) gives the gradients of any kernel."
            )
        rows = method.prepare(self._with_bias(X)).values
        units, lengths, _ = method.prepare(self._with_bias(points))
        cosines = np.clip(units @ rows.T, _COSINE_STEP - 1, 1)
        profile = method.profiles[0]
        scales = 1 / (lengths * _COSINE_STEP * peak(profile)), np.ones(len(rows))
        slopes, below = np.empty((2, *cosines.shape))
        profile.apply(cosines, scales, slopes, (0, 0))
        profile.apply(cosines - _COSINE_STEP, scales, below, (0, 0))
        slopes -= below
        slopes[cosines > 1 - 1e-9] = 0
        radial = (slopes * cosines) @ coefficients
        gradients = [
            (slopes * column) @ rows - outward[:, None] * units
            for column, outward in zip(coefficients.T, radial.T, strict=True)
        ]
        return np.stack(gradients)[..., :-1]

    def _checked_depth(self) -> int:
        self._check_shared_arguments()
        check_integer("depth", self.depth, 0)
        check_activation(self.activation)
        check_number("weight_std", self.weight_std, strict=True)
        check_number("bias_std", self.bias_std)
        check_number("input_bias", self.input_bias)
        return self.depth

    def _layer(self) -> Layer:
        return Layer(
            1, activation=self.activation, weight_std=self.weight_std, bias_std=self.bias_std
        )

    def _continuous_arguments(self) -> dict[str, float]:
        layer = self._layer()
        values = hyperparameters.of_layer(layer, is_scale_free=layer.is_homogeneous)
        return values | {"input_bias": self.input_bias}

    def _set_continuous_arguments(self, values: dict[str, float]) -> None:
        layer = hyperparameters.with_values(self._layer(), values)
        self.activation = layer.activation
        self.weight_std, self.bias_std = layer.weight_std, layer.bias_std
        self.input_bias = values.get("input_bias", self.input_bias)

    def _samples(self, values: Any, name: str) -> Array:
        return as_rows(values, name)

    def seconds_a_pair(self, shape: tuple[int, ...]) -> float:
        layers = 0 if self._layer().is_homogeneous else self.depth
        return 5e-9 + 5e-11 * shape[0] + 3e-9 * layers

    def _with_bias(self, X: Array) -> Array:
        """Return a copy of the rows, with a last feature that adds the input bias."""
        rows = np.empty((len(X), X.shape[1] + 1))
        rows[:, :-1], rows[:, -1] = X, math.sqrt(self.input_bias)
        return rows

    def _method(self, kinds: Sequence[str], depths: list[int]) -> Any:
        """Return what fills the tiles: a `ByCosine` wherever it applies, or a `LayerByLayer`."""
        wanted = [(depth, kind == "ntk") for kind in kinds for depth in depths]
        if self.bias_std or not isinstance(self.activation, Homogeneous):
            return LayerByLayer(self._layer(), self.frozen, wanted, self.normalize)
        profiles = [Profile(d, self.activation, self.frozen if ntk else d) for d, ntk in wanted]
        a_layer = self.weight_std * math.sqrt(self.activation.gain)
        gains = [math.prod([float(self.weight_std), *[a_layer] * depth]) for depth, _ in wanted]
        return ByCosine(profiles, gains, self.normalize)

    def _matrices(self, kinds: Sequence[str], depths: list[int], X: Array, Y: Array) -> Array:
        method = self._method(kinds, depths)
        rows = method.prepare(self._with_bias(X))
        columns = rows if Y is X else method.prepare(self._with_bias(Y))
        height, width = method.tile_shape(rows, columns)
        matrices = np.empty((len(kinds) * len(depths), len(X), len(Y)))

        def fill(down: slice) -> None:
            first = down.start if Y is X else 0
            for start in range(first, len(Y), width):
                across = slice(start, min(start + width, len(Y)))
                method.fill(rows, down, columns, across, matrices)
                advance((down.stop - down.start) * (across.stop - start))
            if Y is X:
                mirror_upper_triangle(matrices[:, down, down])
                matrices[:, down.stop :, down] = matrices[:, down, down.stop :].swapaxes(1, 2)

        with tracking("Computing the kernel", len(X) * len(Y) / (1 + (Y is X))) as advance:
            run_tasks(fill, blocks(len(X), height), thread_count(self.n_jobs))
        return matrices

    def _diagonal(self, depth: int, X: Array) -> Array:
        method = self._method([self.kind], [depth])
        return method.diagonal(method.prepare(self._with_bias(X)))
