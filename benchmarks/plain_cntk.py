"""The speed baseline: the CNTK on whole tables in NumPy, as its definition reads."""

import numpy as np


def patch_mean(table):
    """Average a table [p row, p column, q row, q column] over nine equal offsets of p and q."""
    height, width = table.shape[:2]
    padded = np.pad(table, 1)
    shifts = [(slice(a, a + height), slice(b, b + width)) for a, b in np.ndindex(3, 3)]
    return sum(padded[shift + shift] for shift in shifts) / 9


def deviations(image, depth):
    variances, found = np.square(image).sum(axis=2), []
    for _ in range(depth):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(variances, 1), (3, 3))
        variances = windows.mean(axis=(2, 3))
        found.append(np.sqrt(variances))
    return found


def cntk(x, z, depth):
    covariance = np.tensordot(x, z, (2, 2))
    tangent = np.zeros_like(covariance)
    for of_x, of_z in zip(deviations(x, depth), deviations(z, depth), strict=True):
        covariance, norms = patch_mean(covariance), np.multiply.outer(of_x, of_z)
        cosine = np.clip(covariance / norms, -1, 1)
        slope = 1 - np.arccos(cosine) / np.pi
        tangent = (patch_mean(tangent) + covariance) * slope
        covariance = norms * (cosine * slope + np.sqrt(1 - cosine**2) / np.pi)
    return np.mean(tangent + covariance)
