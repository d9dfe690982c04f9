"""What the exact kernels share: scikit-learn's kernel contract and the checks around a matrix."""

import inspect
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from deepkernels.runtime import memory, progress
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice, check_integer


class DeepKernel(Kernel):
    """A kernel of a stack of layers. Subclasses read samples and compute matrices."""

    kind: str
    frozen: int
    normalize: bool
    n_jobs: int | None
    progress: bool

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return the float64 matrix of shape (len(X), len(Y)); without `Y`, of `X` with itself.

        `eval_gradient` is for Gaussian processes. No argument is tuned by gradient, so it is empty.
        """
        matrix = self.at_depths([self._checked_depth()], X, Y)[0]
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def at_depths(self, depths: Iterable[int], X: Any, Y: Any = None) -> Array:
        """Return the matrices of the first `depths` layers: shape (len(depths), len(X), len(Y)).

        They are computed in one pass, at about the cost of the deepest alone.
        """
        deepest = self._checked_depth()
        wanted = list(depths) if isinstance(depths, Iterable) else []
        for depth in wanted:
            check_integer("Each depth", depth, 0)
        if not wanted or max(wanted) > deepest:
            raise InputError(f"depths must list numbers from 0 to {deepest}, not {depths!r}.")
        rows, columns = self.checked_samples(X, Y)
        memory.require(
            8 * len(wanted) * len(rows) * len(columns),
            f"A kernel matrix of {len(rows):,} x {len(columns):,}",
            "Use fewer samples, or write it to disk with store_gram.",
        )
        distinct = list(dict.fromkeys(wanted))
        with progress.showing(self.progress):
            matrices = self._matrices(distinct, rows, columns)
        return matrices if distinct == wanted else matrices[[distinct.index(d) for d in wanted]]

    def diag(self, X: Any) -> Array:
        """Return each sample's kernel with itself, of shape (len(X),)."""
        depth = self._checked_depth()
        with progress.showing(self.progress):
            return self._diagonal(depth, self._samples(X, "X"))

    def is_stationary(self) -> bool:
        return False

    def __repr__(self) -> str:
        arguments = (
            f"{name}={getattr(self, name)!r}"
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if getattr(self, name) != parameter.default
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def checked_samples(self, X: Any, Y: Any) -> tuple[Array, Array]:
        """Return the samples of the rows and of the columns: the same object, without `Y`."""
        self._checked_depth()
        rows = self._samples(X, "X")
        columns = rows if Y is None or Y is X else self._samples(Y, "Y")
        if rows.shape[1:] != columns.shape[1:]:
            raise InputError(
                f"The samples of X have shape {rows.shape[1:]}, but those of Y {columns.shape[1:]}."
            )
        return rows, columns

    _checked_samples = checked_samples

    def seconds_a_pair(self, shape: tuple[int, ...]) -> float:
        """Return a rough cost on one core, to size work and to tell users what to expect."""
        return self._seconds_a_pair(shape)

    def _check_shared_arguments(self) -> None:
        check_choice("kind", self.kind, ("ntk", "nngp"))
        check_integer("frozen", self.frozen, 0)

    @abstractmethod
    def _checked_depth(self) -> int:
        """Check the arguments, which `set_params` may have changed, and count the layers."""

    @abstractmethod
    def _samples(self, values: Any, name: str) -> Array: ...

    @abstractmethod
    def _seconds_a_pair(self, shape: tuple[int, ...]) -> float:
        """Return a rough cost on one core, to size work and to tell users what to expect."""

    @abstractmethod
    def _matrices(self, depths: list[int], X: Array, Y: Array) -> Array:
        """Return a matrix for each depth. `Y is X` asks for a symmetric one."""

    @abstractmethod
    def _diagonal(self, depth: int, X: Array) -> Array: ...


def check_no_overflow(values: Array | float) -> None:
    if not np.all(np.isfinite(values)):
        raise InputError(
            "The kernel's values overflow. Rescale the data or pass normalize=True; for a deep "
            "tangent kernel of Exponential layers, lower alpha or compute in float64."
        )


def mirror_upper_triangle(matrices: Array) -> None:
    """Make square matrices exactly symmetric, in place."""
    below = np.tri(matrices.shape[-1], k=-1, dtype=bool)
    np.copyto(matrices, matrices.swapaxes(-1, -2), where=below)
