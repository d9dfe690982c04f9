"""A Gram store: a Zarr array whose attributes say what it was made from.

Each tile is one chunk with a checksum, and a missing one reads as NaN. So a tile counts as done
only if it can be read and holds no NaN; no separate record can fall out of step with the data.
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from deepkernels.kernels.base import DeepKernel
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError, needs_extra
from deepkernels.runtime.files import PathLike, about
from deepkernels.storage import migrations, version1
from deepkernels.storage.encoding import decode, encode
from deepkernels.storage.objects import build, describe

KEY = "deepkernels"
_NOT_PART_OF_THE_VALUES = ("n_jobs", "progress", "device")
_DIFFERENCES = {"kernel": "another kernel", "rows": "other data", "columns": "other data"}


def import_zarr() -> Any:
    with needs_extra("cluster", "A Gram store"):
        import zarr
    return zarr


def _identity(kernel: Any) -> Any:
    """Return the JSON of whatever decides a kernel's values."""
    return encode(describe(kernel).without(*_NOT_PART_OF_THE_VALUES), {})


def _stored_kernel(attributes: dict[str, Any]) -> Any:
    version, kernel = attributes["version"], attributes["kernel"]
    migrations.check_version(version)
    tree = version1.kernel_tree(kernel) if version == 1 else decode(kernel, {})
    return build(migrations.upgraded(tree, version))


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
    rows = _fingerprint(X)
    return {
        "version": migrations.FORMAT_VERSION,
        "kernel": _identity(kernel),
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
    with about(str(name)):
        try:
            found = found | {"kernel": _identity(_stored_kernel(found))}
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"Its attributes are damaged ({error!r}).") from error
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
