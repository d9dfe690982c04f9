"""From probabilities to choices: the likeliest class, a threshold, or the least expected cost."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from deepkernels.runtime.arrays import Array, as_numbers
from deepkernels.runtime.errors import InputError, check_number, listed


def choose_classes(probabilities: Array, classes: Array, threshold: Any, costs: Any) -> Array:
    """Return each sample's class number. The arguments are those of `predict`."""
    if threshold is not None and costs is not None:
        raise InputError("Give a threshold or costs, not both.")
    if costs is not None:
        return (probabilities @ _cost_matrix(classes, costs)).argmin(axis=1)
    if threshold is None:
        return probabilities.argmax(axis=1)
    if not isinstance(threshold, Mapping):
        if len(classes) > 2:
            raise InputError(f"A threshold must name its class, one of {listed(classes.tolist())}.")
        threshold = {classes.tolist()[1]: threshold}
    levels = _levels(classes, threshold, np.nan)
    if not np.isnan(levels).any():
        raise InputError("Leave one class without a threshold, for the samples that reach none.")
    # A class that reaches its threshold beats those without one, and they beat the rest.
    ranks = np.where(np.isnan(levels), 1, 2 * (probabilities >= levels))
    return (2 * ranks + probabilities).argmax(axis=1)


def choose_labels(probabilities: Array, labels: Array, threshold: Any, costs: Any) -> Array:
    """Return 0 or 1 for each sample and label."""
    if costs is not None:
        raise InputError("costs need one class a sample. For labels, give thresholds.")
    if threshold is None:
        return (probabilities > 0.5).astype(int)
    if not isinstance(threshold, Mapping):
        threshold = dict.fromkeys(labels.tolist(), threshold)
    return (probabilities >= _levels(labels, threshold, 0.5)).astype(int)


def _levels(classes: Array, thresholds: Mapping[Any, Any], default: float) -> Array:
    levels = np.full(len(classes), default)
    for label, level in thresholds.items():
        if not isinstance(level, Real) or not 0 <= float(level) <= 1:
            raise InputError(f"A threshold is a probability from 0 to 1, not {level!r}.")
        levels[_position(classes, label)] = level
    return levels


def _cost_matrix(classes: Array, costs: Any) -> Array:
    """Return the cost of each true class (rows) being given each class (columns)."""
    count = len(classes)
    if not isinstance(costs, Mapping):
        matrix = as_numbers(costs, "costs")
        if matrix.shape != (count, count):
            raise InputError(
                f"costs must be a dict, or a matrix of shape {(count, count)} with a row for each "
                f"true class and a column for each prediction, not of shape {matrix.shape}."
            )
        return matrix
    matrix = 1 - np.eye(count)
    # A pair is more specific than a class, so it is applied later.
    for key, cost in sorted(costs.items(), key=lambda item: isinstance(item[0], tuple)):
        check_number("A cost", cost)
        if isinstance(key, tuple) and len(key) == 2:
            matrix[_position(classes, key[0]), _position(classes, key[1])] = cost
        else:
            row = _position(classes, key)
            matrix[row, np.arange(count) != row] = cost
    return matrix


def _position(classes: Array, label: Any) -> int:
    known = classes.tolist()
    if label not in known:
        raise InputError(f"There is no class {label!r}. The model has {listed(known, 10)}.")
    return known.index(label)
