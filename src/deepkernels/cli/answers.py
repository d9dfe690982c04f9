"""Predictions as the commands write them, for tables and images alike."""

from typing import Any

import numpy as np
import pandas as pd

from deepkernels.cli.answer_flags import AnswerFlags, DecisionFlags
from deepkernels.estimators.class_sets import conformal_sets
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, warn
from deepkernels.tables.files import as_known_labels


def label_names(model: Any) -> list[str]:
    return getattr(model, "label_names_", None) or [str(label) for label in model.classes_]


def classified(model: Any, probabilities: Array, flags: AnswerFlags) -> pd.DataFrame:
    """Return the columns of `predict` for a classifier."""
    names, chosen = label_names(model), decided(model, probabilities, flags)
    columns = {"prediction": _joined(names, chosen) if chosen.ndim == 2 else chosen}
    if flags.sets is not None:
        is_kept = conformal_sets(probabilities, model.held_out_, flags.sets, per_class=False)
        columns["set"] = _joined(names, is_kept)
    if flags.probabilities:
        shown = zip(names, probabilities.T.round(6), strict=True)
        columns |= {f"probability {name}": column for name, column in shown}
    return pd.DataFrame(columns)


def regressed(model: Any, samples: Any, flags: AnswerFlags) -> pd.DataFrame:
    """Return the columns of `predict` for a regressor, given encoded samples."""
    if flags.coverage is None and not flags.quantile:
        values = {"prediction": model.predict_encoded(samples)}
    else:
        found = model.predict_with_scales(samples)
        values = {"prediction": found[0]}
        if flags.coverage is not None:
            bounds = model.bounds_from(*found, flags.coverage)
            values |= {"lower": bounds[..., 0], "upper": bounds[..., 1]}
        for level in flags.quantile or []:
            values[f"quantile {level}"] = model.quantiles_from(*found, [level])[..., 0]
    return pd.DataFrame(
        {
            name if model.flat_target_ else f"{name} {output}": column
            for name, array in values.items()
            for output, column in enumerate(array.T)
        }
    )


def decided(model: Any, probabilities: Array, flags: DecisionFlags) -> Array:
    """Return the classes, or the matrix of labels, that the flags ask for."""
    costs = None
    threshold: float | dict[Any, float] | None = None
    if flags.cost:
        pairs = (_assignment("--cost", text, "fraud=20") for text in flags.cost)
        costs = {_mistake(model, key): cost for key, cost in pairs}
    if flags.threshold and len(flags.threshold) == 1 and "=" not in flags.threshold[0]:
        threshold = _assignment("--threshold", f"={flags.threshold[0]}", "fraud=0.1")[1]
        if len(model.classes_) == 2 and not model.calibration_.independent:
            _warn_if_common(model, flags.threshold[0])
    elif flags.threshold:
        pairs = (_assignment("--threshold", text, "fraud=0.1") for text in flags.threshold)
        threshold = {_class(model, name): level for name, level in pairs}
    return model.decide(probabilities, threshold, costs)


def _warn_if_common(model: Any, level: str) -> None:
    """A bare threshold is for the second class, but users mostly mean the rare one."""
    first, second = label_names(model)
    if not hasattr(model, "held_out_") or model.held_out_.targets[:, 1].mean() >= 0.5:
        warn(f"The threshold is for {second!r}. For the other class, write {first}={level}.")


def _assignment(flag: str, text: str, example: str) -> tuple[str, float]:
    name, sign, number = text.rpartition("=")
    try:
        return name, float(number if sign else "")
    except ValueError as error:
        raise InputError(f"{flag} takes a class and a number, such as {example}.") from error


def _class(model: Any, name: str) -> Any:
    """Return the class that a user names. An unknown name stays, for `decide` to refuse."""
    classes = dict(zip(label_names(model), model.classes_.tolist(), strict=True))
    return classes.get(as_known_labels([name], list(classes))[0], name)


def _mistake(model: Any, text: str) -> Any:
    """Return a class, or a pair of them. A class's own name may hold a colon."""
    known = model.classes_.tolist()
    cuts = [(text[:at], text[at + 1 :]) for at in range(len(text)) if text[at] == ":"]
    pairs = [(_class(model, true), _class(model, predicted)) for true, predicted in cuts]
    if _class(model, text) in known or not pairs:
        return _class(model, text)
    return max(pairs, key=lambda pair: sum(label in known for label in pair))


def _joined(names: list[str], is_chosen: Array) -> Array:
    return np.array([";".join(np.compress(row, names)) for row in is_chosen], object)
