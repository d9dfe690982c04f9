"""The array type used in annotations, and the checks that turn user input into arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepkernels.runtime.errors import InputError, warn

Array = NDArray[Any]

_USUAL_CHANNELS = (1, 3)
_LEAST_PICTURE_SIDE = 8


def as_numbers(values: Any, name: str) -> Array:
    """Return finite real numbers as an array, keeping a compact type such as uint8."""
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is sparse, which is not supported; pass {name}.toarray().")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "OUS":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in samples of one shape: {error}") from error
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if array.size == 0 or array.ndim == 0:
        raise InputError(f"{name} holds no samples: its shape is {array.shape}.")
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        where = tuple(int(index) for index in np.argwhere(~np.isfinite(array))[0])
        raise InputError(f"{name} contains NaN or infinity, first at index {where}.")
    return array


def as_rows(values: Any, name: str = "X") -> Array:
    """Return a table of shape (n, features)."""
    array = as_numbers(values, name)
    if array.ndim != 2:
        raise InputError(
            f"{name} must have shape (rows, features), not {array.shape}. "
            "Reshape your data: one row is x.reshape(1, -1), and images are X.reshape(len(X), -1)."
        )
    return array


def looks_like_one_image(shape: tuple[int, ...]) -> bool:
    """Say whether a shape is likelier one RGB or RGBA image than a batch of narrow grey ones."""
    return len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) >= _LEAST_PICTURE_SIDE


def as_images(values: Any, name: str = "X") -> Array:
    """Return images of shape (n, height, width, channels)."""
    array = as_numbers(values, name)
    if looks_like_one_image(array.shape):
        warn(
            f"{name} of shape {array.shape} is read as {len(array)} grey images. For one colour "
            f"image, pass {name}[None]; {name}[..., None] says that they are grey."
        )
    if array.ndim == 3:
        return array[..., None]
    if array.ndim != 4:
        raise InputError(
            f"{name} must have shape (n, height, width, channels), or (n, height, width) for grey "
            f"images, not {array.shape}."
        )
    _, first, middle, last = array.shape
    # A 3 x 3 grid of many channels is a usual feature map, so both trailing sides must be long.
    if first in _USUAL_CHANNELS and min(middle, last) > (4 if middle == last else 8):
        raise InputError(
            f"{name} has shape {array.shape}, which looks channels-first. Images must be "
            f"(n, height, width, channels): pass np.moveaxis({name}, 1, -1). If they really are "
            f"{first} high, swap their height and width."
        )
    return array


def peaks(samples: Array) -> Array:
    """Return each sample's largest magnitude, or 1 for a sample of zeros."""
    axes = tuple(range(1, samples.ndim))
    largest = np.maximum(samples.max(axes).astype(float), -samples.min(axes).astype(float))
    return np.where(largest > 0, largest, 1.0)


def reciprocal(values: Array) -> Array:
    """Return 1 / values, and 0 where they are not positive."""
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values > 0)


def blocks(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of at most `size`."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
