"""From a table file to what the estimators take: the features, and a target with its task."""

import difflib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.runtime.errors import InputError, check_choice, counted, listed, warn
from deepkernels.table_io.cells import (
    MISSING_AMONG_NUMBERS,
    Format,
    as_text,
    category_key,
    name_key,
    spellings_differ_in_meaning,
)
from deepkernels.table_io.columns import Cells
from deepkernels.table_io.reader import RawTable, formats_of, match_names
from deepkernels.tables.roles import chosen_roles

CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")
_MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True)
class Source:
    """What a model remembers of its training file, so that later files are read alike."""

    columns: list[str]
    target: str
    target_format: Format


def find_column(table: RawTable, name: str) -> str:
    """Return the column with this name, in any letter case, or at this position from 1."""
    names = list(table.cells.columns)
    if found := match_names([name], names):
        return found[name]
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    close = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listed(names, 30)}."
    header = "" if table.has_header else " No header was found; pass --header if there is one."
    raise InputError(f"There is no column {name!r}. {hint}{header}")


def read_roles(table: RawTable, flags: Iterable[str]) -> dict[str, str]:
    """Return the roles that flags of the form COLUMN=ROLE give."""
    roles = {}
    for flag in flags:
        name, _, role = flag.rpartition("=")
        if not name:
            raise InputError(f"--role takes COLUMN=ROLE, such as dose=number, not {flag!r}.")
        roles[find_column(table, name)] = role.strip().lower()
    return chosen_roles(roles, table.cells.columns)


def infer_task(values: Any) -> str:
    """Return regression for numbers, unless they are two values or a few whole ones that recur."""
    series = pd.Series(np.ravel(values)).dropna().infer_objects()
    if series.dtype.kind not in "iuf" or isinstance(
        getattr(values, "dtype", None), pd.CategoricalDtype
    ):
        return CLASSIFICATION
    distinct = series.nunique()
    are_codes = (series % 1 == 0).all() and distinct <= min(_MOST_NUMBERED_CLASSES, len(series) / 2)
    return CLASSIFICATION if distinct == 2 or (are_codes and distinct > 1) else REGRESSION


def read_target(
    table: RawTable,
    name: str,
    task: str | None = None,
    missing: Iterable[float] = (),
    known: Format | None = None,
    keep_case: bool = False,
) -> tuple[pd.Series, str, Format]:
    """Return the target of the rows that have one, the task, and the column's format."""
    check_choice("--task", task, (None, *TASKS))
    cells = table.cells[name]
    typed = table.typed({} if known is None else {name: known}, [name], strict=task == REGRESSION)
    values, form = typed[name], formats_of(typed)[name]
    if values.isna().all():
        raise InputError(f"The target column {name!r} is empty.")
    if form.kind == "number":
        values = values.mask(values.isin(list(missing)))
    elif task == REGRESSION:
        Cells(cells).read(Format("number"), strict=True)
    elif form.kind != "text" and task is None:
        raise InputError(f"The target {name!r} holds a {form.kind}. Choose another with --target.")
    task = task or infer_task(values if form.kind == "number" else values.astype(object))
    if task == CLASSIFICATION:
        texts = cells.astype(object).map(as_text)
        # Among numbers, a stray word is a class too; a spelling of "missing" is not.
        is_word = values.isna() & ~texts.str.casefold().isin(MISSING_AMONG_NUMBERS)
        is_code = pd.to_numeric(texts, errors="coerce").isin(list(missing))
        texts = texts[values.notna() | (is_word & ~is_code)]
        values = texts if keep_case else _one_spelling_each(texts)
    elif np.isinf(values).any():
        raise InputError(f"The target {name!r} is infinite in line {values.abs().idxmax()}.")
    values = values.dropna()
    if len(values) < len(cells):
        warn(f"{counted(len(cells) - len(values), 'row')} without a target left out.")
    if values.empty:
        raise InputError(f"No row has a value for the target {name!r}.")
    return values.astype(float if task == REGRESSION else object), task, form


def _one_spelling_each(labels: pd.Series) -> pd.Series:
    """Give labels that differ only in letter case, or like 1 and 1.0, their commonest spelling."""
    counts = Counter(labels)
    if spellings_differ_in_meaning(counts):
        return labels
    usual: dict[str, str] = {}
    spelling = {}
    for label, _ in counts.most_common():
        key = category_key(label) if label[:1].isdigit() else name_key(label).removesuffix(".")
        spelling[label] = usual.setdefault(key, label)
    if changed := [f"{label} as {kept}" for label, kept in spelling.items() if label != kept]:
        warn(f"Labels are read alike: {listed(changed)}. Pass --keep-case if they are different.")
    return labels.map(spelling)


def as_known_labels(labels: Iterable[Any], classes: Iterable[Any]) -> list[Any]:
    """Spell labels as a model's classes do, where they match. Others stay as they are."""
    known = {category_key(label): label for label in classes} | {label: label for label in classes}
    return [known.get(label, known.get(category_key(label), label)) for label in labels]
