"""A Gram store: a Zarr array whose attributes say what it was made from.

Each tile is one chunk with a checksum, and a missing one reads as NaN. So a tile counts as done
only if it can be read and holds no NaN; no separate record can fall out of step with the data.
"""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from deepkernels.io.files import PathLike
from deepkernels.kernels.base import DeepKernel
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError, needs_extra

FORMAT_VERSION = 1
KEY = "deepkernels"
_NOT_PART_OF_THE_VALUES = ("n_jobs", "progress", "device")
_DIFFERENCES = {"kernel": "another kernel", "rows": "other data", "columns": "other data"}


def import_zarr() -> Any:
    with needs_extra("cluster", "A Gram store"):
        import zarr
    return zarr


def _as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__} | {k: _as_json(v) for k, v in fields.items()}
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    return value.item() if isinstance(value, np.generic) else value


def _fingerprint(samples: Array) -> str:
    """Hash the values, whatever their type or layout in memory."""
    digest = hashlib.sha256(str(samples.shape).encode())
    for part in blocks(len(samples), 2**20 // samples[0].size):
        digest.update(np.ascontiguousarray(samples[part] + 0.0, "<f8").data)
    return digest.hexdigest()


def check_kernel(kernel: object) -> None:
    if not isinstance(kernel, DeepKernel):
        raise InputError(f"A Gram store needs a DenseKernel or a ConvKernel, not {kernel!r}.")


def provenance(kernel: Any, X: Array, Y: Array) -> dict[str, Any]:
    check_kernel(kernel)
    arguments = {
        name: _as_json(value)
        for name, value in kernel.get_params(deep=False).items()
        if name not in _NOT_PART_OF_THE_VALUES
    }
    rows = _fingerprint(X)
    return {
        "version": FORMAT_VERSION,
        "kernel": {"type": type(kernel).__name__, **arguments},
        "rows": rows,
        "columns": rows if Y is X else _fingerprint(Y),
    }


def open_store(path: PathLike, mode: str) -> Any:
    zarr = import_zarr()
    if not Path(path).exists():
        raise InputError(f"{path} does not exist.")
    try:
        array = zarr.open_array(str(path), mode=mode)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} exists and is not a Gram store. Choose another path.") from error
    return array


def check_provenance(array: Any, expected: dict[str, Any], name: object) -> None:
    found = array.attrs.get(KEY)
    if not isinstance(found, dict):
        raise InputError(f"{name} is a Zarr array, but not a Gram store. Choose another path.")
    if found.get("version") != FORMAT_VERSION:
        raise InputError(f"{name} is from a newer release. Upgrade deepkernels.")
    for key, difference in _DIFFERENCES.items():
        if found.get(key) != expected[key]:
            raise InputError(
                f"{name} was made from {difference}. Use the same as then, or another path."
            )


def read_tile(array: Any, rows: slice, columns: slice) -> Array | None:
    """Return a tile, or None if it is missing or damaged."""
    try:
        tile = array[rows, columns]
    except (ValueError, RuntimeError):
        return None
    return None if np.isnan(tile).any() else tile
