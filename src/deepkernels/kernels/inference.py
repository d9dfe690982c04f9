"""What an infinitely wide network predicts, and how sure it is, at any time of its training."""

import math
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from deepkernels.kernels.base import DeepKernel
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, as_numbers, blocks
from deepkernels.runtime.errors import InputError, check_number
from deepkernels.runtime.fitting import atomic_fit

_ENTRIES_IN_A_BLOCK = 2**23


class Gaussian(NamedTuple):
    """Outputs at m samples. They are independent of each other, and share the covariance (m, m)."""

    mean: Array
    covariance: Array


class _Flow:
    """Gradient flow along the eigenvectors U of the kernel that trains.

    Attributes:
        rates: The eigenvalues over the number of samples.
        targets: U' y.
        prior: U' K U, for the covariance K of the outputs before training.
    """

    def __init__(self, gram: Array, prior: Array | None, targets: Array, ridge: float) -> None:
        """Without a `prior`, the Gram matrix is the prior, and the ridge is the targets' noise."""
        values, self.vectors = np.linalg.eigh(gram)
        # Negative eigenvalues show how large the matrix's rounding errors are.
        rounding = max(-2 * values[0], len(values) * np.finfo(float).eps * values[-1])
        values = np.maximum(values, 0) + ridge
        self.rates = np.where(values > rounding, values, 0) / len(values)
        self.targets = self.vectors.T @ targets.reshape(len(targets), -1)
        self.prior = values if prior is None else self.vectors.T @ prior @ self.vectors

    def gains(self, time: float) -> Array:
        """Return `(1 - exp(-rate time)) / eigenvalue`, or 0 where the kernel has no direction."""
        gains, moves = np.zeros(len(self.rates)), self.rates > 0
        gains[moves] = -np.expm1(-self.rates[moves] * time) / (self.rates[moves] * len(self.rates))
        return gains

    def covariance(self, time: float, cross: Array, prior_cross: Array, prior: Array) -> Array:
        """Return the covariance at new samples, from their kernels with the training ones by U."""
        weights = cross * self.gains(time)
        spread = weights @ self.prior if self.prior.ndim == 2 else weights * self.prior
        half = (spread / 2 - prior_cross) @ weights.T
        return prior + (half + half.T)


class InfiniteEnsemble(RegressorMixin, BaseEstimator):
    """All the infinitely wide networks of one architecture, trained from random starts.

    Gradient flow on the loss `sum((f - y)^2) / (2 n)` keeps their outputs Gaussian (Lee et al.,
    2019). With the tangent kernel T, the NNGP kernel K, the n training samples X and
    `A = T(x, X) T(X, X)^-1 (1 - exp(-T(X, X) t / n))`, the outputs at x and time t have

        mean = A y,    covariance = K(x, x) + A K(X, X) A' - A K(X, x) - K(x, X) A'.

    One eigendecomposition serves every t. For gradient descent, t is the learning rate times the
    number of steps.

    Args:
        kernel: A `DenseKernel` or a `ConvKernel`. With `kind="nngp"` only the read-out is trained.
        ridge: Added to the diagonal of `T(X, X)`. For `posterior`, it is the variance of the noise.

    Attributes:
        kernel_: A copy of the kernel.
        X_: The training samples.
        y_: Their targets.

    Examples:
        >>> import deepkernels as dk
        >>> ensemble = dk.InfiniteEnsemble(dk.DenseKernel(1)).fit([[1, 0], [0, 1]], [1, -1])
        >>> ensemble.predict([[1, 0]], t=[0, 1, float("inf")]).round(2).tolist()
        [[0.0], [0.57], [1.0]]
    """

    def __init__(self, kernel: DeepKernel, *, ridge: float = 0.0) -> None:
        self.kernel = kernel
        self.ridge = ridge

    @atomic_fit
    def fit(self, X: Any, y: Any) -> Self:
        """Take samples and their targets, (n,) or (n, outputs). Encode classes as columns."""
        if not isinstance(self.kernel, DeepKernel):
            raise InputError(f"kernel must be a DenseKernel or a ConvKernel, not {self.kernel!r}.")
        check_number("ridge", self.ridge)
        self.kernel_, self.ridge_ = clone(self.kernel), self.ridge
        self.X_ = self.kernel_.checked_samples(X, None)[0].copy()
        self.y_ = as_numbers(y, "y").astype(float)
        if len(self.y_) != len(self.X_) or self.y_.ndim > 2:
            count = len(self.X_)
            raise InputError(f"y must have shape ({count},) or ({count}, k), not {self.y_.shape}.")
        job = f"The eigendecomposition for {len(self.X_):,} samples"
        memory.require(8 * 6 * len(self.X_) ** 2, job, "Use fewer, or a KernelRegressor.")
        for name in "_flow", "_bayesian_flow":
            self.__dict__.pop(name, None)
        self._flow  # noqa: B018 (so that whatever can fail does so here)
        return self

    def predict(self, X: Any, *, t: Any = math.inf) -> Array:
        """Return the mean, shaped like `y`. A list of times `t` adds a first axis."""
        times, flow = _checked_times(t), self._flow
        samples, _ = self.kernel_.checked_samples(X, self.X_)
        solutions = np.stack([flow.gains(time)[:, None] * flow.targets for time in times.flat])
        coefficients = flow.vectors @ solutions
        parts = blocks(len(samples), _ENTRIES_IN_A_BLOCK // len(self.X_))
        means = np.concatenate([self.kernel_(samples[p], self.X_) @ coefficients for p in parts], 1)
        return means.reshape(*times.shape, len(samples), *self.y_.shape[1:])

    def distribution(self, X: Any, *, t: Any = math.inf) -> Gaussian:
        """Return the ensemble's mean and covariance. A list of times `t` adds a first axis."""
        times, flow = _checked_times(t), self._flow
        return self._gaussian(flow, X, times, *self._prior_and_training_kernels(X, self.X_))

    def posterior(self, X: Any) -> Gaussian:
        """Return the Bayesian posterior of the network's outputs, which is that of its NNGP."""
        flow = self._bayesian_flow
        cross = self._prior_kernel()(X, self.X_)
        return self._gaussian(flow, X, np.array(math.inf), cross, cross)

    def _gaussian(
        self, flow: _Flow, X: Any, times: Array, prior_cross: Array, cross: Array
    ) -> Gaussian:
        count = len(cross)
        memory.require(
            8 * (times.size + 4) * count**2,
            f"The covariance of {count:,} samples",
            "Use fewer samples or times, or predict for the mean alone.",
        )
        prior = self._prior_kernel()(X)
        prior_cross, cross = prior_cross @ flow.vectors, cross @ flow.vectors
        means = np.empty((times.size, count, flow.targets.shape[1]))
        covariances = np.empty((times.size, count, count))
        for index, time in enumerate(times.flat):
            means[index] = cross * flow.gains(time) @ flow.targets
            covariances[index] = flow.covariance(time, cross, prior_cross, prior)
            # Rounding must not leave a variance negative, since users take its root.
            np.fill_diagonal(covariances[index], np.maximum(covariances[index].diagonal(), 0))
        return Gaussian(
            means.reshape(*times.shape, count, *self.y_.shape[1:]),
            covariances.reshape(*times.shape, count, count),
        )

    def _prior_kernel(self) -> Any:
        return clone(self.kernel_).set_params(kind="nngp")

    def _prior_and_training_kernels(self, X: Any, Y: Any = None) -> tuple[Array, Array]:
        if self.kernel_.kind == "ntk":
            return self.kernel_.nngp_and_ntk(X, Y)
        matrix = self.kernel_(X, Y)
        return matrix, matrix

    # The n x n matrices are left out of model files, and computed again on first use.
    @cached_property
    def _flow(self) -> _Flow:
        check_is_fitted(self)
        prior, gram = self._prior_and_training_kernels(self.X_)
        return _Flow(gram, None if prior is gram else prior, self.y_, self.ridge_)

    @cached_property
    def _bayesian_flow(self) -> _Flow:
        """Training the read-out alone to the end samples from the posterior."""
        flow = self._flow
        if flow.prior.ndim == 1:
            return flow
        return _Flow(flow.vectors @ flow.prior @ flow.vectors.T, None, self.y_, self.ridge_)


def _checked_times(t: Any) -> Array:
    times = np.asarray(t)
    if times.dtype.kind not in "iuf" or not times.size or not np.all(times >= 0):
        raise InputError(f"t must be a time from 0 to infinity, or a list of them, not {t!r}.")
    return times.astype(float)
