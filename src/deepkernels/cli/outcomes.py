"""A model's predictions beside the truth, as `evaluate` finds them in a file."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import listed, warn
from deepkernels.tables.files import as_known_labels

_COVERAGE = 0.9


@dataclass(frozen=True)
class Outcome:
    """What `evaluate` found: `truth` and `predictions` as `Evaluation` takes them."""

    truth: Array
    predictions: Array
    extras: dict[str, float] = field(default_factory=dict)
    units: Array | None = None


def task_of(model: Any) -> Any:
    if not hasattr(model, "classes_"):
        return "values"
    return "labels" if model.calibration_.independent else "classes"


def class_outcome(model: Any, labels: Any, probabilities: Array) -> Outcome:
    spelled = pd.Index(as_known_labels(labels, model.classes_), dtype=object)
    truth = pd.Index(model.classes_, dtype=object).get_indexer(spelled)
    if (truth < 0).any():
        warn(
            f"Classes that are new to the model count as errors: {listed(set(spelled[truth < 0]))}."
        )
    return Outcome(truth, probabilities)


def value_outcome(model: Any, values: Array, samples: Any) -> Outcome:
    """Predict encoded samples, and see how many of the true `values` the intervals hold."""
    truth = values.reshape(len(values), -1)
    if not model.errors_.supports(_COVERAGE):
        return Outcome(truth, model.predict_encoded(samples))
    predictions, scales = model.predict_with_scales(samples)
    lower, upper = np.moveaxis(model.bounds_from(predictions, scales, _COVERAGE), -1, 0)
    covered = float(np.mean((lower <= truth) & (truth <= upper)))
    return Outcome(truth, predictions, {f"{_COVERAGE:.0%} intervals cover": covered})
