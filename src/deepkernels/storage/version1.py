"""Version 1's own spellings of settings, in Gram stores and in the fingerprints of checkpoints.

Both used the names that the classes had then, so those are kept here.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.storage.objects import describe, type_name
from deepkernels.storage.schema import Node

_NETWORK_PARTS = {
    "relu": ("ReLU", ()),
    "exponential": ("Exponential", ("alpha",)),
    "average_pool": ("AveragePool", ("size",)),
    "gaussian_pool": ("GaussianPool", ("factor",)),
    "global_pool": ("GlobalPool", ()),
    "layer": ("Layer", ("patch", "padding", "activation", "pool", "filters")),
    "architecture": ("Architecture", ("layers", "readout")),
}
_TYPE_NAMES = {"DenseKernel": "dense_kernel", "ConvKernel": "conv_kernel"} | {
    class_name: name for name, (class_name, _) in _NETWORK_PARTS.items()
}


def kernel_tree(value: Any) -> Any:
    """Return the tree of the kernel that a Gram store's attributes name."""
    if isinstance(value, list):
        return tuple(map(kernel_tree, value))
    if not isinstance(value, dict):
        return value
    fields = {name: kernel_tree(item) for name, item in value.items() if name != "type"}
    return Node(_TYPE_NAMES[value["type"]], fields)


def fingerprint(settings: Iterable[Any], data: Iterable[Array]) -> str:
    """Return the fingerprint that a checkpoint of these settings and data had."""
    digest = hashlib.sha256(_spelled(tuple(settings)).encode())
    for array in data:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _spelled(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelled, value))}{',' * (len(value) == 1)})"
    if (name := type_name(value) or "") not in _NETWORK_PARTS:
        return repr(value)
    class_name, fields = _NETWORK_PARTS[name]
    # A later argument appears unless it is at its default, and then nothing old matches.
    shown = dict.fromkeys([*fields, *describe(value).fields])
    return f"{class_name}({', '.join(f'{key}={_spelled(getattr(value, key))}' for key in shown)})"
