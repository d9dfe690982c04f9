"""Images and their targets for the commands, from a folder of classes or a table of paths."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from deepkernels.cli.training import read_groups
from deepkernels.image_io import folders
from deepkernels.runtime.errors import InputError, check_choice, counted, warn
from deepkernels.runtime.files import existing_file, is_image_name
from deepkernels.runtime.progress import note
from deepkernels.table_io.cells import as_text
from deepkernels.table_io.reader import RawTable, ReadOptions, match_names, read_raw
from deepkernels.tables.files import REGRESSION, TASKS, find_column, infer_task, read_target


@dataclass(frozen=True)
class Columns:
    """The columns that flags name."""

    images: str | None = None
    target: str | None = None
    groups: str | None = None


@dataclass(frozen=True)
class Examples:
    """Paths, and the set of labels or the number of each.

    `task` is `"classes"`, `"labels"` or `"values"`. `columns` are the table's, by their purpose.
    """

    paths: list[Path]
    targets: list[Any]
    task: str
    groups: list[str] | None = None
    columns: dict[str, str] = field(default_factory=dict)


def read_examples(
    path: Path,
    table: RawTable | None,
    columns: Columns,
    task: str | None = None,
    *,
    missing: list[float] | None = None,
    multilabel: bool = False,
) -> Examples:
    """Read a folder, or its `table`. Numbers count as classes unless `columns.images` is named."""
    check_choice("--task", task, (None, *TASKS))
    if table is None:
        if task == REGRESSION or columns.images or columns.groups:
            raise InputError(
                "Numbers to predict, --images and --groups need a table of image paths, and this "
                "is a folder. Give a table such as labels.csv, with a row for each image."
            )
        found = folders.labelled_by_folder(path)
        return Examples(found.paths, found.labels, "classes")
    images, paths = _listed_paths(table, columns.images, path)
    apart = {images, columns.groups and find_column(table, columns.groups)}
    others = [name for name in table.cells if name not in apart]
    if not others:
        raise InputError("There is no column of labels besides the paths and groups.")
    target = find_column(table, columns.target) if columns.target else others[-1]
    if target in apart:
        raise InputError(f"The target {target!r} is the column of paths or of groups.")
    groups = read_groups(table, columns.groups, paths.index)
    named = {"images": images} | ({"target": target} if columns.target else {})
    if _is_regression(table, target, task, bool(columns.images)):
        values = read_target(table, target, REGRESSION, missing or ())[0]
        rows = paths.index.intersection(values.index)
        grouped = None if groups is None else groups[rows].tolist()
        named["target"] = target
        return Examples(paths[rows].tolist(), values[rows].tolist(), "values", grouped, named)
    if missing:
        raise InputError("--missing applies to images only with a number to predict.")
    cells = table.cells.loc[paths.index, [images, *others]]
    found = folders.labelled_by_table(cells, path, named.get("target"), multilabel)
    group_of = None if groups is None else dict(zip(paths, groups, strict=True))
    grouped = None if group_of is None else [group_of[each] for each in found.paths]
    kind = "labels" if found.is_multilabel else "classes"
    return Examples(found.paths, found.labels, kind, grouped, named)


def _is_regression(table: RawTable, target: str, task: str | None, may_infer: bool) -> bool:
    if task is not None:
        return task == REGRESSION
    are_numbers = infer_task(table.typed({}, [target])[target].to_numpy()) == REGRESSION
    if are_numbers and not may_infer:
        note(f"The numbers in {target!r} count as classes. For amounts, pass --task regression.")
    return are_numbers and may_infer


def _path_column(table: RawTable, name: str | None) -> str:
    column = find_column(table, name) if name else folders.path_column(table.cells)
    if column is None:
        raise InputError("No column holds image paths in every row.")
    return column


def _listed_paths(table: RawTable, name: str | None, path: Path) -> tuple[str, pd.Series]:
    """Return the column of paths, and the paths by line, without the rows that have none."""
    column = _path_column(table, name)
    texts = table.cells[column].astype(object).map(as_text).str.strip()
    if (is_blank := texts == "").all():
        raise InputError(f"The column {column!r} is empty.")
    if is_blank.any():
        warn(f"{counted(is_blank.sum(), 'row')} without an image left out.")
    if name and len(odd := texts[~is_blank & ~texts.map(is_image_name)]):
        raise InputError(
            f"{column!r} must hold the paths of image files, with their endings such as .png, but "
            f"line {odd.index[0]} has {odd.iloc[0]!r}."
        )
    cells = table.cells[~is_blank]
    return column, pd.Series(folders.listed_paths(cells, column, path), cells.index, object)


def remembered(model: Any, table: RawTable | None, purpose: str) -> str | None:
    """Return the column that had this purpose in `fit`, if the table has it too."""
    name = getattr(model, "table_columns_", {}).get(purpose)
    if table is None or name is None:
        return None
    return match_names([name], list(table.cells.columns)).get(name)


def paths_to_predict(model: Any, path: Path, reading: ReadOptions) -> list[Path]:
    """Return the images of a folder or of a table, or the one that `path` names."""
    if path.is_dir():
        return folders.image_files(path)
    if is_image_name(path.name):
        return [existing_file(path)]
    table = read_raw(path, reading)
    column = _path_column(table, remembered(model, table, "images"))
    return folders.listed_paths(table.cells, column, path)
