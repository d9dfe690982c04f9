"""Patches of images (n, height, width, channels), and their centring and whitening."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg

from deepkernels.runtime.arrays import Array


def extract(images: Array, side: int, padding: str = "valid") -> Array:
    """Return the patch at each position: (n, height, width, side * side * channels).

    Padding mirrors the image: zeros would become strong false edges once patches are centred.
    """
    if padding == "same":
        margin = (side // 2, side // 2)
        images = np.pad(images, [(0, 0), margin, margin, (0, 0)], mode="symmetric")
    windows = sliding_window_view(images, (side, side), axis=(1, 2))
    return np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], -1)


def rebuild(patches: Array, side: int) -> Array:
    """Undo `extract` without padding, by averaging where patches overlap."""
    count, rows, columns, _ = patches.shape
    patches = patches.reshape(count, rows, columns, side, side, -1)
    images = np.zeros((count, rows + side - 1, columns + side - 1, patches.shape[-1]))
    overlaps = np.zeros((*images.shape[1:3], 1))
    for down, across in np.ndindex(side, side):
        images[:, down : down + rows, across : across + columns] += patches[:, :, :, down, across]
        overlaps[down : down + rows, across : across + columns] += 1
    return images / overlaps


def centring(side: int, channels: int) -> Array:
    """Return the matrix that takes from a patch its own mean in each channel."""
    return np.kron(np.eye(side * side) - 1 / side**2, np.eye(channels))


def zca(samples: Array, ridge: float) -> Array:
    """Return the symmetric whitening of rows, with `ridge` times the mean eigenvalue added."""
    values, vectors = linalg.eigh(samples.T @ samples / len(samples))
    values = np.maximum(values, 0) + ridge * (values.mean() or 1.0)
    return (vectors / np.sqrt(values)) @ vectors.T


def unsigned(vectors: Array) -> Array:
    """Return the upper triangle of `x x' / |x|`, which keeps lengths and squares cosines."""
    rows, columns = np.triu_indices(vectors.shape[-1])
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    products = np.take(vectors / np.where(lengths > 0, lengths, 1), rows, axis=-1)
    products *= np.take(vectors, columns, axis=-1)
    products *= np.where(rows == columns, 1, np.sqrt(2)).astype(vectors.dtype)
    return products


def signed(triangles: Array, length: int) -> Array:
    """Return for each row a unit vector of this length whose `unsigned` form is nearest to it."""
    rows, columns = np.triu_indices(length)
    matrices = np.zeros((len(triangles), length, length))
    matrices[:, rows, columns] = triangles / np.where(rows == columns, 1, np.sqrt(2))
    return np.linalg.eigh(matrices, UPLO="U")[1][..., -1]


def centre_locally(images: Array, side: int) -> Array:
    return rebuild(extract(images, side) @ centring(side, images.shape[-1]), side)


def whiten_locally(images: Array, side: int) -> Array:
    """Whiten each image by its own patches, half-way: each direction by its eigenvalue^(-1/4)."""
    patches = extract(centre_locally(images, side), side)
    rows = patches.reshape(len(images), -1, patches.shape[-1])
    values, vectors = np.linalg.eigh(rows.swapaxes(1, 2) @ rows / rows.shape[1])
    noise = 1e-24 * np.square(images).max(axis=(1, 2, 3))[:, None]
    is_kept = values > np.maximum(1e-9 * values[:, -1:], noise)
    factors = np.where(is_kept, values, 1) ** -0.25 * is_kept
    whitened = rows @ ((vectors * factors[:, None]) @ vectors.swapaxes(1, 2))
    return rebuild(whitened.reshape(patches.shape), side)


def gradients(images: Array) -> Array:
    """Return the grey level's slopes across and down, as two channels."""
    grey = np.pad(images.mean(axis=-1), [(0, 0), (1, 1), (1, 1)], mode="edge")
    across, down = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2], grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
    return np.stack([across, down], axis=-1) / 2
