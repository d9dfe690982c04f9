"""`fit`, `predict` and `evaluate` for images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepkernels import metrics
from deepkernels.cli.answers import class_scores, classified, held_out_line, label_names
from deepkernels.cli.inputs import read_data
from deepkernels.image_io import folders
from deepkernels.image_io.sizing import warn_of_skipped
from deepkernels.images.classifier import ImageClassifier
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.runtime.files import existing_file
from deepkernels.table_io.reader import RawTable, ReadOptions, read_raw
from deepkernels.tables.files import find_column


def labelled_images(
    path: Path, table: RawTable | None, target: str | None, multilabel: bool = False
) -> folders.Labelled:
    if table is None:
        return folders.labelled_by_folder(path)
    return folders.labelled_by_table(
        table.cells, path, target and find_column(table, target), multilabel
    )


def label_matrix(labels: list[set[str]], names: list[str]) -> Array:
    return np.array([[name in row for name in names] for row in labels], int)


def image_probabilities(model: Any, paths: list[Path]) -> tuple[Array, dict[int, str]]:
    """Return the probabilities of the readable images, and why the others cannot be read."""
    scores, failures = model._readable_scores(paths)
    return model.calibration_.probabilities(scores), failures


def fit(labelled: folders.Labelled, arguments: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """Return the fitted model, and the lines of its summary."""

    model, names = ImageClassifier(**arguments), sorted(set().union(*labelled.labels))
    if labelled.is_multilabel:
        model.fit(labelled.paths, label_matrix(labelled.labels, names))
        model.label_names_ = names
    else:
        model.fit(labelled.paths, [min(labels) for labels in labelled.labels])
    kinds = counted(len(names), "label" if labelled.is_multilabel else "class")
    chosen = f"{model.backbone} with a CNTK head" if model.backbone else f"method {model.method_}"
    measure = "accuracy for each label" if labelled.is_multilabel else "accuracy"
    return model, {
        "Read": f"{counted(len(labelled.paths) - len(model.skipped_), 'image')} with {kinds}",
        "Skipped": counted(len(model.skipped_), "unreadable image") if model.skipped_ else "",
        "Chose": f"{chosen} at {model.shape_[0]} x {model.shape_[1]} pixels, "
        f"{'with' if model.mirror_ else 'without'} mirror images",
        "Held out": held_out_line(measure, model, len(labelled.paths)),
    }


def predict(model: Any, path: Path, reading: ReadOptions, probabilities: bool) -> pd.DataFrame:

    if path.is_dir():
        paths = folders.image_files(path)
    elif folders.is_image_name(path.name):
        paths = [existing_file(path)]
    else:
        cells = read_raw(path, reading).cells
        if (column := folders.path_column(cells)) is None:
            raise InputError("The model was fitted on images, and no column holds image paths.")
        paths = folders.listed_paths(cells, column, path)
    found, failures = image_probabilities(model, paths)
    readable = [index for index in range(len(paths)) if index not in failures]
    result = classified(model, found, probabilities).astype({"prediction": object})
    result = result.set_axis(readable).reindex(range(len(paths)))
    result.insert(0, "path", [str(each) for each in paths])
    result["error"] = pd.Series(failures, dtype=object)
    if failures:
        warn(f"{counted(len(failures), 'image')} could not be read; see the error column.")
    return result


def evaluate(
    model: Any, path: Path, reading: ReadOptions, target: str | None
) -> tuple[int, dict[str, float]]:

    is_multilabel = model.calibration_.independent
    table = read_data(path, reading, target)
    labelled = labelled_images(path, table, target, is_multilabel)
    probabilities, failures = image_probabilities(model, labelled.paths)
    warn_of_skipped(failures)
    labels = [row for index, row in enumerate(labelled.labels) if index not in failures]
    if not labels:
        raise InputError("None of the images can be read.")
    if is_multilabel:
        names = label_names(model)
        if unseen := set().union(*labels) - set(names):
            warn(f"Labels that the model has not seen are not scored: {listed(sorted(unseen))}.")
        return len(labels), metrics.of_labels(label_matrix(labels, names), probabilities, names)
    if labelled.is_multilabel:
        raise InputError("Some images have several labels, but the model predicts one class.")
    return len(labels), class_scores(model, [min(row) for row in labels], probabilities)
