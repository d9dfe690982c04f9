"""`audit`: the training samples whose labels the other samples contradict."""

from typing import Any

import numpy as np
import pandas as pd

from deepkernels.inspection.models import held_out_record, labels_of, origins, output_names
from deepkernels.runtime.arrays import reciprocal
from deepkernels.runtime.errors import counted, warn


def audit(model: Any) -> pd.DataFrame:
    """Set each training sample's label beside its held-out prediction, the most suspicious first.

    Nothing is refitted: the predictions are those that `fit` made without the sample, its copies
    and its group. A suspicious sample may be mislabelled or merely unusual, so check it at the
    source before you change it.

    Args:
        model: A fitted estimator of tables or images, or a `KernelClassifier` or `KernelRegressor`.

    Returns:
        A DataFrame, indexed by the sample's `position` in the X of `fit`:

        - `label`: the class or value that `fit` was given;
        - `prediction`: the held-out class or value;
        - `probability`, for classes: that of the predicted class;
        - `deviation`, for values: the standard deviation expected of the prediction's error;
        - `suspicion`: for classes, the probability that the class is not the label; for values,
            the size of the error in deviations, which is seldom above 3;
        - `output`, for a model of several labels or values: the one that is most suspicious;
        - `line` or `path`, first, where the model knows where its samples came from.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> y[7] = 2
        >>> int(dk.audit(dk.NTKClassifier(search="fast").fit(X, y)).index[0])
        7
    """
    record = held_out_record(model, "audit")
    if missing := int(np.sum(~record.is_held_out)):
        warn(f"The fit has no held-out prediction of {counted(missing, 'sample')}: they come last.")
    return findings(model)


def findings(model: Any) -> pd.DataFrame:
    """Return the result of `audit`, with no checks."""
    record = model.held_out_
    targets, predictions = record.targets, record.predictions.astype(float)
    entries, errors = np.arange(len(targets)), np.abs(targets - predictions)
    if record.deviations is not None:
        errors *= reciprocal(record.deviations)
    outputs = (targets if record.task == "classes" else errors).argmax(axis=1)
    found = {"label": labels_of(model, targets, entries, outputs)}
    if record.task != "classes" and targets.shape[1] > 1:
        found = {"output": output_names(model)[outputs]} | found
    predicted = labels_of(model, predictions, entries, outputs)
    if record.task == "classes":
        verdict = {"prediction": predicted, "probability": predictions.max(axis=1)}
    elif record.task == "labels":
        chosen = (predicted > 0.5).astype(int)
        verdict = {"prediction": chosen, "probability": np.maximum(predicted, 1 - predicted)}
    else:
        assert record.deviations is not None
        verdict = {"prediction": predicted, "deviation": record.deviations[entries, outputs]}
    verdict["suspicion"] = errors[entries, outputs]

    positions = pd.Index(record.positions, name="position")
    verdicts = pd.DataFrame(verdict, positions)[record.is_held_out]
    labels = pd.DataFrame(origins(model, record.positions) | found, positions)
    return labels.join(verdicts).sort_values("suspicion", ascending=False, kind="stable")
