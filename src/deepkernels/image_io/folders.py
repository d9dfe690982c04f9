"""Images and their labels on disk: a folder for each class, or a table of paths."""

import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from deepkernels.runtime.errors import InputError, counted, listed, warn
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.files import is_image_name as is_image_name
from deepkernels.table_io.cells import MISSING, as_text, category_key

_LABEL_SEPARATORS = ";|"


@dataclass(frozen=True)
class Labelled:
    """Paths, and the labels of each. `is_multilabel` if an image may have any number of them."""

    paths: list[Path]
    labels: list[set[str]]
    is_multilabel: bool = False


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def image_files(folder: PathLike) -> list[Path]:
    """Return the images under a folder at any depth, sorted, without hidden and other files."""
    if not Path(folder).is_dir():
        raise InputError(
            f"{folder} is not a folder." if Path(folder).exists() else f"{folder} does not exist."
        )
    found = []
    for parent, children, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        children[:] = [  # A link to a folder above would never end.
            name
            for name in children
            if not (_is_hidden(name) or here.is_relative_to((here / name).resolve()))
        ]
        found += [
            Path(parent, name) for name in names if is_image_name(name) and not _is_hidden(name)
        ]
    if not found:
        raise InputError(
            f"{folder} holds no images (JPEG, PNG, TIFF, WebP, BMP, GIF and the like)."
        )
    return sorted(found)


def labelled_by_folder(folder: PathLike) -> Labelled:
    """Label each image by the subfolder of `folder` that it is in."""
    files = image_files(folder)
    loose = [path.name for path in files if path.parent == Path(folder)]
    if len(loose) == len(files):
        raise InputError(f"{folder} needs one subfolder for each class, with the images inside.")
    if loose:
        warn(f"{counted(len(loose), 'image')} outside the class folders left out: {listed(loose)}.")
    paths = [path for path in files if path.parent != Path(folder)]
    names = (
        os.fsencode(path.relative_to(folder).parts[0]).decode(errors="replace") for path in paths
    )
    return Labelled(paths, [{unicodedata.normalize("NFC", name)} for name in names])


def path_column(cells: pd.DataFrame) -> str | None:
    """Return the first column that holds the names of image files."""
    return next((name for name in cells if cells[name].iloc[:100].map(is_image_name).all()), None)


def lists_images(cells: pd.DataFrame, insist: bool) -> bool:
    """Say whether a table is only paths and labels. Beside features, paths are an identifier."""
    column = path_column(cells)
    return column is not None and (
        insist or cells.shape[1] == 2 or _flags(cells, column) is not None
    )


def _flags(cells: pd.DataFrame, paths: str) -> pd.DataFrame | None:
    """Return the columns beside the paths as booleans, if they are several and all 0 or 1."""
    keys = cells.drop(columns=paths).map(category_key)
    are_flags = keys.shape[1] > 1 and keys.isin(["true", "false", ""]).all(axis=None)
    return keys == "true" if are_flags else None


def listed_paths(cells: pd.DataFrame, column: str, table: PathLike) -> list[Path]:
    """Return a column's paths; relative ones start from the table's folder."""
    return [Path(table).parent / str(cell).strip().replace("\\", "/") for cell in cells[column]]


def _label_sets(texts: list[str], multilabel: bool) -> list[set[str]]:
    """Split cells into labels. A spelling of "missing" is no label."""
    is_separated = any(mark in text for text in texts for mark in _LABEL_SEPARATORS)
    commas_separate = _commas_separate(texts) or (multilabel and not is_separated)
    pattern = f"[{_LABEL_SEPARATORS}{',' * commas_separate}]"
    rows = ([] if text.casefold() in MISSING else re.split(pattern, text) for text in texts)
    return [{part.strip() for part in row} - {""} for row in rows]


def _commas_separate(texts: list[str]) -> bool:
    """Tell `cat, dog` from `carcinoma, invasive`: labels also occur alone, or in another place."""
    distinct = {part.strip() for text in texts for part in re.split(f"[{_LABEL_SEPARATORS}]", text)}
    lists = [[part.strip() for part in text.split(",")] for text in distinct if "," in text]
    first, later = {parts[0] for parts in lists}, {part for parts in lists for part in parts[1:]}
    return 2 * len((first | later) & distinct) > len(first | later) or bool(first & later)


def labelled_by_table(
    cells: pd.DataFrame, table: PathLike, target: str | None, multilabel: bool
) -> Labelled:
    """Read labels from a column of labels such as `cat;dog`, or from several columns of 0 and 1.

    An image that is listed several times has all its rows' labels.
    """
    column = path_column(cells)
    others = [name for name in cells if name != column]
    if column is None or not others:
        raise InputError(f"{table} needs a column of image paths and a column of labels.")
    flags = _flags(cells, column) if target is None else None
    if flags is not None:
        rows = [set(flags.columns[row]) for row in flags.to_numpy()]
    else:
        rows = _label_sets([as_text(cell) for cell in cells[target or others[-1]]], multilabel)
    labels: dict[Path, set[str]] = {}
    for path, row in zip(listed_paths(cells, column, table), rows, strict=True):
        labels.setdefault(path, set()).update(row)
    is_multilabel = multilabel or flags is not None or max(map(len, labels.values())) > 1
    if not is_multilabel and (bare := [path for path, row in labels.items() if not row]):
        warn(f"{counted(len(bare), 'image')} without a label left out: {listed(map(str, bare))}.")
        labels = {path: row for path, row in labels.items() if row}
    return Labelled(list(labels), list(labels.values()), is_multilabel)
