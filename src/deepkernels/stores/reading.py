"""A finished Gram store, as a kernel between row numbers."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.stores import layout


def open_gram(store: Any, kernel: Any, samples: Array) -> Callable[[Any], Array]:
    """Check that a store, or its path, holds `kernel(samples)`, and return its reader."""
    is_path = isinstance(store, str | os.PathLike)
    if not is_path and not hasattr(store, "oindex"):
        raise InputError("gram must be the path or the Zarr array of a store from store_gram.")
    array, name = (layout.open_store(store, "r"), store) if is_path else (store, "The store")
    layout.check_provenance(array, layout.provenance(kernel, samples, samples), name)
    unfinished = InputError(
        f"{name} is unfinished or damaged. Run store_gram again to complete it."
    )

    def read(index: tuple[Array, Array]) -> Array:
        try:
            values = array.oindex[index[0].ravel(), index[1].ravel()]
        except (ValueError, RuntimeError) as error:
            raise unfinished from error
        if np.isnan(values).any():
            raise unfinished
        return values

    return read
