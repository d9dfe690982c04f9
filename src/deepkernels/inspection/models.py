"""What inspection asks of any model, whether of tables or of images."""

from typing import Any

import numpy as np

from deepkernels.estimators.base import Scorer
from deepkernels.estimators.record import HeldOutRecord
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.tables.estimators import NTKClassifier, NTKRegressor


def takes_tables(model: Any) -> bool:
    return isinstance(model, NTKClassifier | NTKRegressor)


def held_out_record(model: Any, purpose: str) -> HeldOutRecord:
    """Return a fitted estimator's record of its training samples."""
    if not isinstance(model, Scorer):
        raise InputError(
            f"{purpose} takes one of deepkernels' estimators, such as NTKClassifier or "
            f"ImageClassifier, not a {type(model).__name__}."
        )
    return model.held_out_record(purpose)


def check_inspectable(model: Any, purpose: str) -> HeldOutRecord:
    """Return the record of a model whose predictions can be split among columns or regions."""
    if not (takes_tables(model) or hasattr(model, "region_shares")):
        raise InputError(
            f"{purpose} takes an NTKClassifier, NTKRegressor, ImageClassifier or ImageRegressor, "
            f"not a {type(model).__name__}."
        )
    return model.held_out_record(purpose)


def output_names(model: Any) -> Array:
    """Return the model's classes or labels, or else the positions of its outputs."""
    if names := getattr(model, "label_names_", None):
        return np.array(names)
    return getattr(model, "classes_", np.arange(model.held_out_.targets.shape[1]))


def labels_of(model: Any, values: Array, entries: Array, outputs: Array) -> Array:
    """Return the classes of some entries of targets or predictions, or else one output of each."""
    if model.held_out_.task == "classes":
        return model.classes_[values.argmax(axis=1)[entries]]
    return values[entries, outputs]


def origins(model: Any, positions: Array) -> dict[str, Array]:
    """Return the `path` or the file's `line` of training samples, if the model knows either."""
    for column, attribute in (("path", "paths_"), ("line", "sample_names_")):
        if (names := getattr(model, attribute, None)) is not None:
            return {column: np.asarray(names)[positions]}
    return {}
