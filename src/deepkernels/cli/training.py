"""A table file as `fit` and `compare` take it: features, target, groups and times."""

from dataclasses import dataclass

import pandas as pd

from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import note
from deepkernels.table_io.cells import Format, category_key
from deepkernels.table_io.reader import RawTable
from deepkernels.tables.files import Source, find_column, read_roles, read_target
from deepkernels.tables.roles import formats_for


@dataclass(frozen=True)
class Training:
    X: pd.DataFrame
    y: pd.Series
    task: str
    source: Source
    groups: pd.Series | None
    order_by: pd.Series | None
    roles: dict[str, str]
    weights: pd.Series | None
    encoding: str


def training_table(
    table: RawTable,
    target: str | None,
    task: str | None,
    drop: list[str] | None,
    missing: list[float] | None,
    keep_case: bool,
    *,
    groups: str | None = None,
    order_by: str | None = None,
    role_flags: list[str] | None = None,
) -> Training:
    """Return the rows that have a target. The column of groups is no feature: new rows lack it."""
    columns = list(table.cells.columns)
    name = columns[-1] if target is None else find_column(table, target)
    if target is None:
        note(f"The target is the last column, {name!r}; --target names another.")
    left_out = {name, *(find_column(table, column) for column in [*(drop or []), groups] if column)}
    if len(left_out) == len(columns):
        raise InputError("There is no column besides the target. Is --separator needed?")
    y, task, form = read_target(table, name, task, missing or (), keep_case=keep_case)
    features = [column for column in columns if column not in left_out]
    roles = read_roles(table, role_flags or [])
    if name in roles:
        raise InputError(f"--role names the target, {name!r}. For that, use --task.")
    roles = {column: role for column, role in roles.items() if column in features}
    X = table.typed(formats_for(roles), features).loc[y.index]
    for flag, column in ("--groups", groups), ("--order-by", order_by):
        if column is not None and find_column(table, column) == name:
            raise InputError(f"{flag} names the target, {name!r}. Choose another column.")
    held_out_by = read_groups(table, groups, y.index), read_times(table, order_by, y.index)
    weights = None if table.weights is None else table.weights.loc[y.index]
    source = Source(columns, name, form)
    return Training(X, y, task, source, *held_out_by, roles, weights, table.encoding)


def read_groups(table: RawTable, column: str | None, rows: pd.Index) -> pd.Series | None:
    """Return the groups of some rows, if `--groups` names a column."""
    if column is None:
        return None
    name = find_column(table, column)
    texts = table.typed({name: Format("text")}, [name])[name].loc[rows]
    _check_filled(texts, f"--groups needs a value in every row of {name!r}")
    return texts.map(category_key)


def read_times(table: RawTable, column: str | None, rows: pd.Index) -> pd.Series | None:
    """Return the dates or numbers of some rows, if `--order-by` names a column."""
    if column is None:
        return None
    name = find_column(table, column)
    times = table.typed({}, [name])[name].loc[rows]
    need = f"--order-by needs a date or a number in every row of {name!r}"
    if times.dtype.kind not in "fiuMm":
        raise InputError(f"{need}, not text such as {times.iloc[0]!r}.")
    _check_filled(times, need)
    return times


def _check_filled(values: pd.Series, need: str) -> None:
    if values.isna().any():
        raise InputError(f"{need}, and line {values.isna().idxmax()} has none.")
