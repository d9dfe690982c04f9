"""Labels, target values and weights, checked and turned into a solver's problem."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from deepkernels.runtime import limits, memory
from deepkernels.runtime.arrays import Array, as_numbers
from deepkernels.runtime.errors import InputError, listed, warn
from deepkernels.solvers.problem import Problem
from deepkernels.table_io.cells import MISSING


def _as_targets(y: Any, count: int) -> Array:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    values = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if values.ndim not in (1, 2) or len(values) != count:
        raise InputError(f"X has {count} samples, but y has shape {values.shape}.")
    # NumPy turns a NaN among strings into the text "nan".
    if (is_missing := pd.isna(np.array(y, object) if values.dtype.kind in "US" else values)).any():
        raise InputError(
            f"y contains NaN or a missing value, first in row {np.argwhere(is_missing)[0, 0]}. "
            "Drop the rows that have no target."
        )
    return values


def sample_weights(weights: Any, count: int) -> Array:
    if weights is None:
        return np.ones(count)
    values = as_numbers(
        np.full(count, weights) if np.isscalar(weights) else weights, "sample_weight"
    )
    if values.shape != (count,):
        raise InputError(f"sample_weight must have shape ({count},), not {values.shape}.")
    if values.min() < 0 or values.max() == 0:
        raise InputError("Sample weights must not be negative, and must not all be zero.")
    return values.astype(float)


def value_problem(y: Any, weights: Array) -> tuple[Problem, bool]:
    """Return the regression problem, and whether y was flat."""
    values = as_numbers(_as_targets(y, len(weights)), "y").astype(float)
    if np.abs(values).max() > 1e150:
        raise InputError("y is too large to square; rescale it.")
    return Problem("values", values.reshape(len(values), -1), weights), values.ndim == 1


def label_problem(y: Any, weights: Array) -> tuple[Problem, Array]:
    """Return the problem for classes, or for a 0/1 matrix of labels, and the classes."""
    labels = _as_targets(y, len(weights))
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not np.isin(labels, (0, 1)).all():
            raise InputError("A y of several columns must hold only 0 and 1: one column a label.")
        classes = np.arange(labels.shape[1])
        return Problem("labels", labels.astype(float), weights), classes
    labels = column_or_1d(labels, warn=True)
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        labels = pd.Series(labels).infer_objects().to_numpy()
        if labels.dtype == object:
            raise InputError("Unknown label type: y mixes kinds of values. Use y.astype(str).")
    if labels.dtype.kind in "fc" and type_of_target(as_numbers(labels, "y")) == "continuous":
        raise InputError("Unknown label type: y is continuous. Use a regressor, or y.astype(str).")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(np.unique(codes[weights > 0])) < 2:
        raise InputError(
            f"A classifier needs at least two classes, but y has one class: {listed(classes[:1])}."
        )
    _warn_of_blank_classes(classes)
    limits.check(len(classes), limits.CLASSES, "Classes", "Is the target a number or an ID?")
    memory.require(
        32 * len(codes) * len(classes), f"A problem of {len(classes)} classes", "Use fewer rows."
    )
    return Problem("classes", np.eye(len(classes))[codes], weights), classes


def _warn_of_blank_classes(classes: Array) -> None:
    """Text such as "nan" is what `astype(str)` leaves of a missing label. NA may be a region."""
    texts = [label for label in classes.tolist() if isinstance(label, str)]
    are_codes = len(texts) > 2 and all(len(text) == 2 and text.isupper() for text in texts)
    if not are_codes and (blank := [text for text in texts if text.strip().lower() in MISSING]):
        warn(
            f"Taken as a class, though it looks like a missing label: {listed(blank)}. If it is "
            "one, drop those samples."
        )


def weigh_classes(problem: Problem, classes: Array, class_weight: Any) -> Problem:
    """Multiply the samples' weights by those of their classes."""
    if class_weight is None:
        return problem
    if problem.task != "classes":
        raise InputError("class_weight needs one class a sample; for labels, use sample_weight.")
    if isinstance(class_weight, dict):
        unknown = set(class_weight) - set(classes.tolist())
        if unknown and len(class_weight) - len(unknown) < len(classes):
            raise InputError(f"class_weight names classes that y lacks: {listed(unknown)}.")
        factors = np.array([class_weight.get(label, 1) for label in classes.tolist()], float)
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = problem.weights @ problem.targets
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    else:
        raise InputError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    weights = sample_weights(problem.weights * (problem.targets @ factors), len(problem.weights))
    return replace(problem, weights=weights)
