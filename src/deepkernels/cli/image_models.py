"""`fit`, `predict` and `evaluate` for images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.cli.answer_flags import AnswerFlags
from deepkernels.cli.answers import classified, label_names, regressed
from deepkernels.cli.image_inputs import (
    Columns,
    Examples,
    paths_to_predict,
    read_examples,
    remembered,
)
from deepkernels.cli.inputs import read_data
from deepkernels.cli.outcomes import Outcome, class_outcome, task_of, value_outcome
from deepkernels.cli.scores import held_out_lines
from deepkernels.image_io.sizing import none_readable, warn_of_skipped
from deepkernels.images.classifier import ImageClassifier
from deepkernels.images.reading import picked
from deepkernels.images.regressor import ImageRegressor
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.table_io.reader import ReadOptions
from deepkernels.tables.files import CLASSIFICATION, REGRESSION


def _label_matrix(labels: list[set[str]], names: list[str]) -> Array:
    return np.array([[name in row for name in names] for row in labels], int)


def fit(examples: Examples, arguments: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """Return the fitted model, and the lines of its summary."""
    model: Any
    paths, targets, groups = examples.paths, examples.targets, examples.groups
    if examples.task == "values":
        if "class_weight" in arguments:
            raise InputError("--balanced is for classification; see --task.")
        model = ImageRegressor(**arguments).fit(paths, targets, groups=groups)
        kind = f"a number each, {examples.columns['target']!r} (--task overrides this)"
    elif examples.task == "labels":
        model, names = ImageClassifier(**arguments), sorted(set().union(*targets))
        model.fit(paths, _label_matrix(targets, names), groups=groups).label_names_ = names
        kind = counted(len(names), "label")
    else:
        model = ImageClassifier(**arguments).fit(paths, list(map(min, targets)), groups=groups)
        kind = counted(len(model.classes_), "class")
    model.table_columns_ = examples.columns
    chosen = f"{model.backbone} with a CNTK head" if model.backbone else f"method {model.method_}"
    return model, {
        "Read": f"{counted(len(paths) - len(model.skipped_), 'image')} with {kind}",
        "Skipped": counted(len(model.skipped_), "unreadable image") if model.skipped_ else "",
        "Chose": f"{chosen} at {model.shape_[0]} x {model.shape_[1]} pixels, "
        f"{'with' if model.mirror_ else 'without'} mirror images"
        + ", with quarter turns"
        * model.turn_,
        "Features": ", ".join(f"{name} ({weight:.0%})" for name, weight in model.members_.items()),
    } | held_out_lines(model)


def predict(model: Any, path: Path, reading: ReadOptions, flags: AnswerFlags) -> pd.DataFrame:
    paths = paths_to_predict(model, path, reading)
    failures = model.profile_.failures(paths)
    readable = [index for index in range(len(paths)) if index not in failures]
    if not readable:
        result = pd.DataFrame({"prediction": []})
    elif task_of(model) == "values":
        result = regressed(model, model.encode(picked(paths, readable)), flags)
    else:
        result = classified(model, model.predict_proba(picked(paths, readable)), flags)
        result = result.astype({"prediction": object})
    result = result.set_axis(readable).reindex(range(len(paths)))
    result.insert(0, "path", [str(each) for each in paths])
    result["error"] = pd.Series(failures, dtype=object)
    if failures:
        warn(f"{counted(len(failures), 'image')} could not be read; see the error column.")
    return result


def evaluate(
    model: Any, path: Path, reading: ReadOptions, target: str | None, groups: str | None
) -> Outcome:
    task, table = task_of(model), read_data(path, reading, target)
    if task == "values" and not model.flat_target_:
        raise InputError("The model has several outputs; score it in Python.")
    target = target or remembered(model, table, "target")
    columns = Columns(remembered(model, table, "images"), target, groups)
    kind = REGRESSION if task == "values" else CLASSIFICATION
    examples = read_examples(path, table, columns, kind, multilabel=task == "labels")
    if examples.task != task and task == "classes":
        raise InputError("Some images have several labels, but the model predicts one class.")
    found = model.profile_.survey(examples.paths)
    if not found.is_readable.any():
        raise none_readable(found.failures)
    warn_of_skipped(found.failures)
    model.profile_.warn_if_seen(found)
    kept = np.flatnonzero(found.is_readable)
    samples = model.encode(picked(examples.paths, kept))
    outcome = _outcome(model, samples, [examples.targets[index] for index in kept])
    if examples.groups is None:
        return outcome
    return replace(outcome, units=np.unique(examples.groups, return_inverse=True)[1][kept])


def _outcome(model: Any, samples: Any, targets: list[Any]) -> Outcome:
    if task_of(model) == "values":
        return value_outcome(model, np.array(targets), samples)
    probabilities = model.predict_encoded(samples)
    if task_of(model) == "classes":
        return class_outcome(model, list(map(min, targets)), probabilities)
    names = label_names(model)
    if unseen := set().union(*targets) - set(names):
        warn(f"Labels that the model has not seen are not scored: {listed(sorted(unseen))}.")
    return Outcome(_label_matrix(targets, names), probabilities)
