"""What an activation's kernel needs to know of each sample alone, given its variance.

The loops in `moments.py` combine the *factors* of two samples with their covariance. With the
deviation s, the first factor is always 1 / s, or 0 where s is 0. The others are:

| Activation | Further factors |
| --- | --- |
| homogeneous | `s sqrt(gain)` |
| `Erf` | `1 / sqrt(1 + 2 s^2)` |
| `GELU` | `1 / sqrt(1 + s^2)`, then `s` |
| `Activation` | the Hermite coefficients of f and of f', alternating |
"""

import numpy as np

from deepkernels.architectures.activations import (
    GELU,
    Activation,
    AnyActivation,
    Erf,
    Exponential,
)
from deepkernels.kernels.general import hermite
from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.runtime.errors import InputError

ARC_COSINE, EXPONENTIAL, ERF, GAUSSIAN_LINEAR, SERIES = range(5)

# By working precision: how far a variance may be from one, and leave room for sums and products.
_RANGES = {"float32": 1e30, "float64": 1e290}


def formula(activation: AnyActivation) -> tuple[int, float, float]:
    """Return which formula the loops apply, its parameter, and the gain of its slope."""
    if isinstance(activation, Exponential):
        return EXPONENTIAL, activation.alpha, 1.0
    if isinstance(activation, Erf):
        return ERF, 0.0, 1.0
    if isinstance(activation, GELU):
        return GAUSSIAN_LINEAR, 0.0, 1.0
    if isinstance(activation, Activation):
        return SERIES, 0.0, 1.0
    return ARC_COSINE, activation.linear_share, activation.gain


def factors_of(activation: AnyActivation, variances: Array, dtype: str) -> Array:
    """Return the factors, of shape (*variances.shape, factors)."""
    # Pixels that are this much fainter than `check_range` allows a sample to be count as black.
    variances = np.where(variances > 1e-6 / _RANGES[dtype], variances, 0)
    deviations = np.sqrt(variances)
    inverses = reciprocal(deviations)
    if isinstance(activation, Activation):
        series = hermite.coefficients(activation.table, variances, dtype)
        alternating = series.reshape(*variances.shape, 2 * series.shape[-2])
        return np.concatenate([inverses[..., None], alternating], axis=-1)
    if isinstance(activation, Erf):
        further = [1 / np.sqrt(1 + 2 * variances)]
    elif isinstance(activation, GELU):
        further = [1 / np.sqrt(1 + variances), deviations]
    else:
        further = [deviations * np.sqrt(activation.gain)]
    return np.stack([inverses, *further], axis=-1)


def own_moments(activation: AnyActivation, variances: Array, dtype: str) -> tuple[Array, Array]:
    """Return `E[f(u)^2]` and `E[f'(u)^2]`: the next variance, and the slope on the diagonal."""
    if isinstance(activation, Activation):
        sums = np.square(hermite.coefficients(activation.table, variances, dtype)).sum(axis=-2)
        return sums[..., 0], sums[..., 1]
    if isinstance(activation, Erf):
        root = np.sqrt(1 + 4 * variances)
        return np.arctan2(2 * variances, root) * 2 / np.pi, 4 / np.pi / root
    if isinstance(activation, GELU):
        root = np.sqrt(1 + 2 * variances)
        step, tilt = 1 / 4 + np.arctan2(variances, root) / (2 * np.pi), variances / root / np.pi
        slope = step + tilt * (1 / (1 + variances) + 0.5 / (1 + 2 * variances))
        return variances * (step + tilt / (1 + variances)), slope
    slope = activation.at_gap(np.zeros_like(variances))[1]
    return variances * activation.gain, slope * activation.gain


def check_range(variances: Array, dtype: str) -> None:
    """Refuse samples, given as each one's largest variance, that the precision cannot hold."""
    limit = _RANGES[dtype]
    is_large = not variances.max() < limit
    if is_large or np.any((variances > 0) & (variances < 1 / limit)):
        raise InputError(
            f"The network's variances {'overflow' if is_large else 'underflow'} in {dtype}. "
            "Rescale the data, or choose weight_std and bias_std to keep them steady"
            + (", or pass dtype='float64'." if dtype == "float32" else ".")
        )
