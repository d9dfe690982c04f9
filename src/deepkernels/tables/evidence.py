"""Learning a warp, a kernel and the noise by climbing a Gaussian process's marginal likelihood.

For n rows with c columns of targets Y and covariance v K, the best v is tr(Y' K^-1 Y) / (n c). The
negative log evidence of one column is then (n log v + log det K) / 2, up to a constant. Its
derivative by K is G / 2, with G = K^-1 - A A' / (c v) and A = K^-1 Y (Rasmussen and Williams,
Gaussian Processes for Machine Learning, section 5.4). The chain rule takes G through the kernel to
the points, and through the warp to its slopes.

A single target y may be replaced by asinh((y - centre) / width), which ranges from the identity to
a logarithm. The loss then includes the log of that map's slope (Snelson et al., 2003).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from deepkernels.runtime.arrays import Array
from deepkernels.tables.mixture import MixtureKernel, distances, squared_lengths
from deepkernels.tables.warps import Start, Warp

_LEAST_NOISE = 1e-6
_LEAST_ROWS_FOR_FLOAT32, _LEAST_NOISE_FOR_FLOAT32 = 200, 1e-3
_NEIGHBOURHOODS = 4
_RATE, _MOMENTUM, _MEMORY = 0.15, 0.8, 0.95


@dataclass(frozen=True)
class Prior:
    """How far the slopes may move. Evidence alone overfits when there are this many of them.

    Attributes:
        column: The standard deviation of a column's log scale.
        ramp: That of a ramp's log slope, within its column.
        level: That of a level's place in its category's embedding.
        power: The power to which the likelihood is raised.
        pairwise: Whether the kernel has its two-way term.
        transforms_target: Whether the target's transform is learned.
    """

    column: float
    ramp: float
    level: float
    power: float
    pairwise: bool = False
    transforms_target: bool = False


class Parameters(NamedTuple):
    """Logarithms, but for the transform's centre and the levels' places among `ramps`."""

    amplitudes: Array
    noise: Array
    transform: Array
    scale: Array
    columns: Array
    ramps: Array


class Evidence:
    """The marginal likelihood of standardised targets, as a function of a vector of parameters."""

    def __init__(
        self, start: Start, prior: Prior, rows: Array, targets: Array, weights: Array
    ) -> None:
        self._start, self._prior, self._ramps = start, prior, start.warp.ramps(rows)
        self._targets, self._weights = targets, weights
        columns = np.zeros(start.columns.max() + 1)
        bend = [-np.sign(np.mean(targets**3)), 1.0]
        means: list[Any] = [
            np.log([0.1, 1, 0.1, 0.01]),
            np.log([0.1]),
            bend,
            [0.3],
            columns,
            0 * start.columns,
        ]
        ramps = np.where(start.is_embedding, prior.level, prior.ramp)
        self._means = np.concatenate(means)
        self._deviations = np.r_[2, 2, 2, 2, 3, 2, 2, 1.5, columns + prior.column, ramps]
        self._speeds = np.r_[np.full(5, 2), 1, 1, 1, columns + 1, np.full(len(ramps), 0.6)]
        ends = np.cumsum([len(part) for part in means])
        self._parts = [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]

    def named(self, vector: Array) -> Parameters:
        """Return views of a vector's parts."""
        return Parameters(*(vector[part] for part in self._parts))

    def model(self, vector: Array) -> tuple[Warp, MixtureKernel, float]:
        """Return the warp, the kernel and the noise of a row of weight one."""
        at, start = self.named(vector), self._start
        slopes = self._scales(at) * np.where(start.is_embedding, at.ramps, np.exp(at.ramps))
        amplitudes = np.exp(at.amplitudes) * [1, 1, 1, self._prior.pairwise]
        noise = float(np.exp(at.noise[0])) + _LEAST_NOISE
        return replace(start.warp, slopes=slopes), MixtureKernel(*amplitudes.tolist()), noise

    def _scales(self, at: Parameters) -> Array:
        return self._start.warp.slopes * np.exp(at.scale + at.columns[self._start.columns])

    def gradient(self, vector: Array, batch: Array) -> Array:
        """Return the gradient of the negative log evidence of some rows."""
        gradient = np.zeros(len(vector))
        at, by = self.named(vector), self.named(gradient)
        warp, kernel, noise = self.model(vector)
        ramps, targets, weights = self._ramps[batch], self._targets[batch], self._weights[batch]
        points = warp.add_up(ramps * warp.slopes)
        least_noise = _LEAST_NOISE_FOR_FLOAT32 * (1 + kernel.diag(points).mean()) * weights.max()
        if len(points) >= _LEAST_ROWS_FOR_FLOAT32 and noise > least_noise:
            points = points.astype(np.float32)
        if self._prior.transforms_target:
            scaled = (targets - at.transform[0]) / np.exp(at.transform[1])
            targets = np.arcsinh(scaled)
        targets = (targets - targets.mean(axis=0)).astype(points.dtype)

        products = points @ points.T.copy()  # The copy selects BLAS's faster, general product.
        r = distances(products, products.diagonal(), products.diagonal())
        decay = np.exp(-np.minimum(r, 30))  # The limit avoids subnormal numbers, which are slow.
        G = _inverse(kernel.of(products, r, decay) + 1, noise / weights)
        if G is None:
            by.noise[:] = -1
            return gradient
        A = G @ targets
        variance = float(np.vdot(A, targets)) / targets.size + 1e-30
        G -= np.dot(A / (variance * targets.shape[1]), A.T)

        by.noise[:] = (noise - _LEAST_NOISE) * np.sum(G.diagonal() / weights) / 2
        by.amplitudes[:], by_points = kernel.gradients(G, points, products, r, decay)
        by_slopes = np.einsum("ij,ij->j", ramps, by_points[:, warp.coordinates])
        by_logs = by_slopes * warp.slopes
        by.scale[:], by.columns[:] = by_logs.sum(), np.bincount(self._start.columns, by_logs)
        by.ramps[:] = np.where(self._start.is_embedding, by_slopes * self._scales(at), by_logs)
        if self._prior.transforms_target:
            squares = 1 + scaled**2
            by_scaled = (A - A.mean()) / variance / np.sqrt(squares) + scaled / squares
            by.transform[0] = -by_scaled.sum() / np.exp(at.transform[1])
            by.transform[1] = len(scaled) - np.sum(by_scaled * scaled)
        return gradient

    def climb(self, steps: int, batch_size: int) -> Array:
        """Return the parameters after some steps of Adam on the log posterior."""
        vector, generator = self._first_guess(), np.random.default_rng(0)
        mean, square = np.zeros((2, len(vector)))
        for step in range(1, steps + 1):
            batch = self._batch(vector, batch_size, generator)
            gradient = self.gradient(vector, batch)
            gradient *= self._prior.power * len(self._ramps) / len(batch)
            gradient += (vector - self._means) / self._deviations**2
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient**2 - square)
            rate = _RATE * min(1, 2.5 * (steps + 1 - step) / steps) / (1 - _MOMENTUM**step)
            vector -= rate * self._speeds * mean / (np.sqrt(square / (1 - _MEMORY**step)) + 1e-3)
        return vector

    def _first_guess(self) -> Array:
        """Return the prior's mean, with levels placed by their targets: zero is a saddle point."""
        vector, is_level = self._means.copy(), self._start.is_embedding
        levels, target = self._ramps[:, is_level], self._targets[:, 0]
        effects = target @ levels / np.sqrt(squared_lengths(levels.T) + 1e-12)
        self.named(vector).ramps[is_level] = 0.3 * np.tanh(effects / 3)
        return vector

    def _batch(self, vector: Array, size: int, generator: np.random.Generator) -> Array:
        """Return the rows nearest to a few random ones. A random batch would miss fine detail."""
        count = len(self._ramps)
        if count <= 1.2 * size:
            return np.arange(count)
        warp = self.model(vector)[0]
        points = warp.add_up(self._ramps * warp.slopes)
        centres = points[generator.choice(count, _NEIGHBOURHOODS, replace=False)]
        squares = np.round(squared_lengths(points) - 2 * centres @ points.T, 9)
        nearest_first = np.argsort(squares, axis=1, kind="stable")[:, :size].T.ravel()
        return nearest_first[np.sort(np.unique(nearest_first, return_index=True)[1])[:size]]


def _inverse(gram: Array, noises: Array) -> Array | None:
    """Return the inverse with the noises added, or None if rounding has left it indefinite."""
    gram.flat[:: len(gram) + 1] += noises
    factorise, invert = get_lapack_funcs(("potrf", "potri"), (gram,))
    factor, failed = factorise(gram.T, lower=True, overwrite_a=True)
    if failed:
        return None
    half = invert(factor, lower=True, overwrite_c=True)[0]
    inverse = np.add(half, half.T, order="C")
    inverse.flat[:: len(gram) + 1] /= 2
    return inverse
