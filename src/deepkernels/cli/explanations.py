"""Explanations as the rows that `deepkernels explain` writes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.cli.image_inputs import paths_to_predict
from deepkernels.cli.inputs import table_for
from deepkernels.inspection.explanation import Explanation, explain
from deepkernels.inspection.heat_maps import overlaid, picture_of
from deepkernels.inspection.models import check_inspectable, origins, output_names
from deepkernels.runtime.arrays import blocks
from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.runtime.files import replacing
from deepkernels.runtime.progress import each
from deepkernels.table_io.cells import as_text
from deepkernels.table_io.reader import ReadOptions
from deepkernels.tables.files import as_known_labels, find_column

_IMAGES_IN_A_BLOCK = 64
_HEAT_MAP_SIDE = 512


def class_for(model: Any, label: str | None) -> Any:
    """Return the class that `--class` names, in the model's own spelling."""
    record = check_inspectable(model, "explain")
    if record.task == "values" and record.targets.shape[1] > 1:
        raise InputError("The model has several outputs; explain it in Python.")
    if label is None:
        return None
    if record.task == "values":
        raise InputError("--class is for classification; this model predicts a number.")
    names = output_names(model).tolist()
    if (known := as_known_labels([label], names)[0]) not in names:
        raise InputError(f"The model has no class {label!r}. It has {listed(names, 10)}.")
    return known


def of_table(
    model: Any, path: Path, reading: ReadOptions, identifiers: list[str], arguments: dict[str, Any]
) -> pd.DataFrame:
    table, X = table_for(model, path, reading)
    copied = table.cells[[find_column(table, name) for name in identifiers]].map(as_text)
    why = explain(model, X, **arguments)
    used = why.contributions[[column.name for column in model.encoder_.used]]
    answers, neighbours = _answers(model, why), _neighbours(model, why)
    used = used.rename(columns={name: f"column {name}" for name in [*answers, *neighbours]})
    copied = copied.rename(columns={n: f"input {n}" for n in [*answers, *used, *neighbours]})
    parts = [part.reset_index(drop=True) for part in (copied, answers, used, neighbours)]
    return pd.concat(parts, axis=1)


def of_images(
    model: Any, path: Path, reading: ReadOptions, folder: Path | None, arguments: dict[str, Any]
) -> pd.DataFrame:
    paths = paths_to_predict(model, path, reading)
    errors = pd.Series(model.profile_.failures(paths), range(len(paths)), object)
    readable = np.flatnonzero(errors.isna())
    if not len(readable):
        raise InputError(errors[0])
    if failures := len(paths) - len(readable):
        warn(f"{counted(failures, 'image')} could not be read; see the error column.")
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    parts = []
    for block in each(blocks(len(readable), _IMAGES_IN_A_BLOCK), "Explaining"):
        numbers = readable[block]
        why = explain(model, [paths[number] for number in numbers], **arguments)
        maps = why.contributions
        down, across = np.divmod(maps.reshape(len(maps), -1).argmax(axis=1), maps.shape[2])
        peaks = {"peak x": (across + 0.5) / maps.shape[2], "peak y": (down + 0.5) / maps.shape[1]}
        part = pd.concat([_answers(model, why).assign(**peaks), _neighbours(model, why)], axis=1)
        if folder is not None:
            part["heat map"] = [
                _write_heat_map(paths[number], shares, folder, number)
                for number, shares in zip(numbers, maps, strict=True)
            ]
        parts.append(part.set_axis(numbers))
    result = pd.DataFrame({"path": map(str, paths)}).join(pd.concat(parts))
    return result.assign(error=errors)


def _write_heat_map(path: Path, shares: Any, folder: Path, number: int) -> str:
    # Images in different folders may share a name, so each is numbered as well.
    target = folder / f"{number + 1}-{path.stem}-heat-map.png"
    with replacing(target) as draft:
        overlaid(picture_of(path, _HEAT_MAP_SIDE), shares).save(draft)
    return str(target)


def _answers(model: Any, why: Explanation) -> pd.DataFrame:
    if model.held_out_.task == "values":
        return pd.DataFrame({"prediction": why.explained, "base": why.base})
    return pd.DataFrame({"class": why.of, "probability": why.explained, "base": why.base})


def _neighbours(model: Any, why: Explanation) -> pd.DataFrame:
    kind, places = next(iter(origins(model, why.neighbours).items()), ("position", why.neighbours))
    columns = {}
    for rank in range(why.neighbours.shape[1]):
        columns[f"neighbour {rank + 1} {kind}"] = places[:, rank]
        columns[f"neighbour {rank + 1} label"] = why.neighbour_labels[:, rank]
    return pd.DataFrame(columns, range(len(why.base)))
