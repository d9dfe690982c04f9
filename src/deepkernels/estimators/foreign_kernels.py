"""Kernels that are not objects of this package: a plain function, or a finished matrix."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from deepkernels.runtime.arrays import Array, as_numbers, blocks
from deepkernels.runtime.errors import InputError
from deepkernels.stores.layout import open_store

_DIAGONAL_BLOCK = 64
_ENTRIES_IN_A_BLOCK = 2**23
_ROWS_TO_CHECK = 200


@dataclass(frozen=True)
class FunctionKernel:
    """A function of two arrays of samples, with the interface of a kernel."""

    function: Callable[[Array, Array], Any]

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        Y = X if Y is None else Y
        matrix = as_numbers(self.function(X, Y), "The kernel's result")
        if matrix.shape != (len(X), len(Y)):
            raise InputError(
                f"The kernel gave shape {matrix.shape} for {len(X)} and {len(Y)} samples. It must "
                "take two arrays of samples, and return a value for each pair."
            )
        return matrix.astype(float)  # A copy, since the solvers overwrite it.

    def diag(self, X: Array) -> Array:
        return np.concatenate([self(X[p]).diagonal() for p in blocks(len(X), _DIAGONAL_BLOCK)])


@dataclass(frozen=True)
class Precomputed:
    """Looks up training samples, given by their numbers, in rows of a finished matrix."""

    def __call__(self, rows: Array, columns: Array) -> Array:
        return rows[:, columns]


class _StoredMatrix:
    """A store that is indexed like an array: by a slice of rows, or by `numpy.ix_`."""

    def __init__(self, store: Any) -> None:
        self._array = store if hasattr(store, "oindex") else open_store(store, "r")
        self.shape = self._array.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        index = index if isinstance(index, slice) else tuple(map(np.ravel, index))
        try:
            return as_numbers(self._array.oindex[index], "It").astype(float, copy=False)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                "The store is unfinished or damaged. Run store_gram again to complete it."
            ) from error


def read_matrix(estimator: Any, X: Any, is_training: bool) -> Any:
    """Return a checked array, or a store that is read as it is needed."""
    matrix: Any
    if isinstance(X, str | os.PathLike) or hasattr(X, "oindex"):
        matrix = validate_data(
            estimator, _StoredMatrix(X), reset=is_training, skip_check_array=True
        )
    else:
        # A frame's column names would be those of samples, which new rows need not repeat.
        values = X.to_numpy() if hasattr(X, "to_numpy") else X
        matrix = validate_data(estimator, values, reset=is_training, dtype=float)
    if is_training:
        if matrix.shape[0] != matrix.shape[1]:
            raise InputError(f"A precomputed kernel must be a square matrix, not {matrix.shape}.")
        corner = matrix[np.ix_(*[np.arange(min(len(matrix), _ROWS_TO_CHECK))] * 2)]
        if np.abs(corner - corner.T).max() > 1e-3 * np.abs(corner).max():
            raise InputError("A precomputed kernel must be symmetric: pass kernel(X, X) to fit.")
        if not corner.diagonal().any() and corner.any():
            raise InputError(
                "The matrix has zeros on its diagonal: it holds distances, not a kernel."
            )
    return matrix


def row_keys(matrix: Any) -> Array:
    """Return a hash of each row of a Gram matrix, which identical samples share."""
    digests = [
        hashlib.blake2b(row.tobytes(), digest_size=16).digest()
        for part in blocks(len(matrix), _ENTRIES_IN_A_BLOCK // len(matrix))
        for row in matrix[part]
    ]
    return np.frombuffer(b"".join(digests), np.uint32).reshape(len(matrix), -1)
