"""The exact kernels of fully connected networks."""

from typing import Any

import numpy as np

from deepkernels.architectures.activations import AnyActivation, ReLU, check_activation
from deepkernels.kernels.base import DeepKernel, check_no_overflow, mirror_upper_triangle
from deepkernels.kernels.profile import Profile
from deepkernels.runtime.arrays import Array, as_rows, blocks, peaks, reciprocal
from deepkernels.runtime.errors import check_integer, check_number
from deepkernels.runtime.progress import tracking
from deepkernels.runtime.threads import run_tasks, thread_count

_TILE_ROWS, _TILE_COLUMNS = 128, 1024
_COSINE_STEP = 1e-4


class DenseKernel(DeepKernel):
    """The tangent kernel (NTK) or NNGP kernel of an infinitely wide fully connected network.

    Start from `S = <x, z> + input_bias` and `T = 0`. With n the product of the two rows' norms and
    `r = S / n`, each layer adds S to T, then sets `S = n k(r)` and `T = T k'(r)`. The NNGP is S and
    the tangent kernel is `T + S`. Rows have shape (n, features).

    Args:
        depth: The number of hidden layers; 0 gives the linear kernel.
        kind: `"ntk"` or `"nngp"`.
        activation: `ReLU()` or `Exponential(alpha)`, which sets k.
        frozen: How many of the first layers are not trained, and so add nothing to T.
        input_bias: Added to the first inner product. With `normalize` and no bias, the kernel sees
            only a row's direction.
        normalize: Scale to a unit diagonal. A row of zeros with no bias keeps a row of zeros.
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
        frozen: int = 0,
        input_bias: float = 0.0,
        normalize: bool = False,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.depth = depth
        self.kind = kind
        self.activation = activation
        self.frozen = frozen
        self.input_bias = input_bias
        self.normalize = normalize
        self.n_jobs = n_jobs
        self.progress = progress

    def _checked_depth(self) -> int:
        self._check_shared_arguments()
        check_integer("depth", self.depth, 0)
        check_activation(self.activation)
        check_number("input_bias", self.input_bias)
        return self.depth

    def _samples(self, values: Any, name: str) -> Array:
        return as_rows(values, name)

    def _seconds_a_pair(self, shape: tuple[int, ...]) -> float:
        return 5e-9 + 5e-11 * shape[0]

    def _profile(self, depth: int) -> Profile:
        return Profile(depth, self.activation, self.frozen if self.kind == "ntk" else depth)

    def _directions(self, X: Array) -> tuple[Array, Array]:
        """Return the rows, with the bias as a last feature, as unit vectors and their lengths."""
        rows = np.empty((len(X), X.shape[1] + 1))
        rows[:, :-1], rows[:, -1] = X, np.sqrt(self.input_bias)
        largest = peaks(rows)  # Dividing by it first keeps the squares in range.
        rows /= largest[:, None]
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        rows *= reciprocal(lengths)[:, None]
        return rows, lengths * largest

    def _scales(self, profile: Profile, lengths: Array) -> Array:
        if self.normalize:
            return (lengths > 0) / np.sqrt(profile.peak())
        longest = float(lengths.max())
        check_no_overflow(longest * longest * profile.peak())
        return lengths

    def _matrices(self, depths: list[int], X: Array, Y: Array) -> Array:
        rows, row_lengths = prepared = self._directions(X)
        columns, column_lengths = prepared if Y is X else self._directions(Y)
        profiles = [self._profile(depth) for depth in depths]
        scales = [(self._scales(p, row_lengths), self._scales(p, column_lengths)) for p in profiles]
        matrices = np.empty((len(depths), len(X), len(Y)))

        def fill(down: slice) -> None:
            first = down.start if Y is X else 0
            for start in range(first, len(Y), _TILE_COLUMNS):
                across = slice(start, start + _TILE_COLUMNS)
                cosines = rows[down] @ columns[across].T
                for matrix, profile, scale in zip(matrices, profiles, scales, strict=True):
                    profile.apply(cosines, scale[0][down], scale[1][across], matrix[down, across])
                    if Y is X:
                        if start == first:
                            mirror_upper_triangle(matrix[down, down])
                        beyond = slice(max(start, down.stop), across.stop)
                        matrix[beyond, down] = matrix[down, beyond].T
                advance(cosines.size)

        with tracking("Computing the kernel", len(X) * len(Y) / (1 + (Y is X))) as advance:
            run_tasks(fill, blocks(len(X), _TILE_ROWS), thread_count(self.n_jobs))
        return matrices

    def _diagonal(self, depth: int, X: Array) -> Array:
        profile = self._profile(depth)
        return self._scales(profile, self._directions(X)[1]) ** 2 * profile.peak()

    def gradients(self, points: Array, X: Array, coefficients: Array) -> Array:
        """Return the gradients of `kernel(point, X) @ coefficients`: (outputs, points, features).

        The kernel must be normalised. It has a cusp where two rows meet; such pairs are left out.
        """
        rows, _ = self._directions(X)
        units, lengths = self._directions(points)
        cosines = np.clip(units @ rows.T, _COSINE_STEP - 1, 1)
        profile = self._profile(self.depth)
        scales = 1 / (lengths * _COSINE_STEP * profile.peak()), np.ones(len(rows))
        slopes, below = np.empty((2, *cosines.shape))
        profile.apply(cosines, *scales, slopes)
        profile.apply(cosines - _COSINE_STEP, *scales, below)
        slopes -= below
        slopes[cosines > 1 - 1e-9] = 0
        radial = (slopes * cosines) @ coefficients
        gradients = [
            (slopes * column) @ rows - outward[:, None] * units
            for column, outward in zip(coefficients.T, radial.T, strict=True)
        ]
        return np.stack(gradients)[..., :-1]

    _gradients = gradients
