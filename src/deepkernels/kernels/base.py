"""What the exact kernels share: scikit-learn's kernel contract and the checks around a matrix."""

import inspect
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

from deepkernels.kernels import hyperparameters
from deepkernels.kernels.blueprint import Blueprint
from deepkernels.runtime import memory, progress
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice, check_integer, needs_extra

if TYPE_CHECKING:
    from torch import Tensor

_THETA_STEP = 1e-4


class DeepKernel(Kernel):
    """A kernel of a stack of layers. Subclasses read samples and compute matrices."""

    kind: str
    frozen: int
    normalize: bool
    n_jobs: int | None
    progress: bool
    theta_bounds: hyperparameters.ThetaBounds

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return the float64 matrix of shape (len(X), len(Y)); without `Y`, of `X` with itself.

        `eval_gradient` is for Gaussian processes: it adds the derivatives by each entry of `theta`.
        """
        matrix = self.at_depths([self._checked_depth()], X, Y)[0]
        return (matrix, self._theta_gradient(matrix.shape, X, Y)) if eval_gradient else matrix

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
        distinct = list(dict.fromkeys(wanted))
        matrices = self._checked_matrices([self.kind], distinct, X, Y, len(wanted))
        return matrices if distinct == wanted else matrices[[distinct.index(d) for d in wanted]]

    def nngp_and_ntk(self, X: Any, Y: Any = None) -> tuple[Array, Array]:
        """Return the NNGP kernel and the tangent kernel from one pass, whatever `kind` is."""
        nngp, ntk = self._checked_matrices(["nngp", "ntk"], [self._checked_depth()], X, Y, 2)
        return nngp, ntk

    def differentiable(self, X: "Tensor", Y: "Tensor | None" = None) -> "Tensor":
        """Return the matrix as a PyTorch tensor, with derivatives of any order by `X` and `Y`.

        It has the inputs' precision and device. Where the kernel has a cusp (at z = x, z = -x and
        x = 0 for ReLU), the cusp adds nothing to the gradient, which stays finite.
        """
        with needs_extra("vision", "A differentiable kernel"):
            from deepkernels.kernels.differentiable.tables import kernel_matrix
        return kernel_matrix(self.blueprint(), X, Y, self.normalize)

    def diag(self, X: Any) -> Array:
        """Return each sample's kernel with itself, of shape (len(X),)."""
        depth = self._checked_depth()
        with progress.showing(self.progress):
            return self._diagonal(depth, self._samples(X, "X"))

    def is_stationary(self) -> bool:
        return False

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The continuous arguments, with the bounds within which a Gaussian process tunes them."""
        depth = self._checked_depth()
        return hyperparameters.specify(self._continuous_arguments(), self.theta_bounds, depth)

    @property
    def theta(self) -> Array:
        """The logarithms of the hyperparameters that are not fixed."""
        values = self._continuous_arguments()
        return np.log([values[each.name] for each in self.hyperparameters if not each.fixed])

    @theta.setter
    def theta(self, theta: Array) -> None:
        names = [each.name for each in self.hyperparameters if not each.fixed]
        if len(theta) != len(names):
            raise InputError(f"theta needs an entry for each of {names}, but has {len(theta)}.")
        self._set_continuous_arguments(dict(zip(names, np.exp(theta).tolist(), strict=True)))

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

    def _checked_matrices(
        self, kinds: Sequence[str], depths: list[int], X: Any, Y: Any, count: int
    ) -> Array:
        """Check the samples, and the memory for `count` matrices, then return `_matrices`."""
        rows, columns = self.checked_samples(X, Y)
        memory.require(
            8 * count * len(rows) * len(columns),
            f"A kernel matrix of {len(rows):,} x {len(columns):,}",
            "Use fewer samples, or write it to disk with store_gram.",
        )
        with progress.showing(self.progress):
            return self._matrices(kinds, depths, rows, columns)

    def _theta_gradient(self, shape: tuple[int, ...], X: Any, Y: Any) -> Array:
        """Return central differences in float64, which are exact to about seven digits."""
        theta = self.theta
        gradient = np.empty((*shape, len(theta)))
        for index, step in enumerate(_THETA_STEP * np.eye(len(theta))):
            kernels = [self.clone_with_theta(theta + sign * step) for sign in (1, -1)]
            precision = {"dtype": "float64"} if "dtype" in self.get_params() else {}
            above, below = (kernel.set_params(**precision)(X, Y) for kernel in kernels)
            gradient[..., index] = (above - below) / (2 * _THETA_STEP)
        return gradient

    def _check_shared_arguments(self) -> None:
        check_choice("kind", self.kind, ("ntk", "nngp"))
        check_integer("frozen", self.frozen, 0)

    @abstractmethod
    def blueprint(self) -> Blueprint:
        """Return the network whose kernel this is."""

    @abstractmethod
    def _continuous_arguments(self) -> dict[str, float]: ...

    @abstractmethod
    def _set_continuous_arguments(self, values: dict[str, float]) -> None: ...

    @abstractmethod
    def _checked_depth(self) -> int:
        """Check the arguments, which `set_params` may have changed, and count the layers."""

    @abstractmethod
    def _samples(self, values: Any, name: str) -> Array: ...

    @abstractmethod
    def seconds_a_pair(self, shape: tuple[int, ...]) -> float:
        """Return a rough cost on one core, to size work and to tell users what to expect."""

    @abstractmethod
    def _matrices(self, kinds: Sequence[str], depths: list[int], X: Array, Y: Array) -> Array:
        """Return a matrix for each depth of each kind. `Y is X` asks for symmetric ones."""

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
