"""Files to data, for the commands. Imported only once a command runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from deepkernels.images.base import ImageEstimator
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.files import about, check_writable
from deepkernels.runtime.progress import note
from deepkernels.storage.models import load
from deepkernels.table_io.cells import Format, category_key
from deepkernels.table_io.reader import RawTable, ReadOptions, named_by_position, read_raw
from deepkernels.tables.estimators import NTKClassifier, NTKRegressor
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


def read_data(path: Path, options: ReadOptions, target: str | None) -> RawTable | None:
    """Return a file's cells, or None for a folder."""
    is_name = target is not None and not target.isdecimal()
    return None if path.is_dir() else read_raw(path, options, [str(target)] if is_name else [])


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
    roles = {n: role for n, role in read_roles(table, role_flags or []).items() if n in features}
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


def check_csv_output(output: Path | None, *inputs: Path) -> None:
    """Refuse, before any work, a file that cannot be written or whose name is not a CSV file's."""
    if output is not None:
        check_writable(output, *inputs)
        if output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
            raise InputError(f"Results are written as CSV; name the file {output.stem}.csv.")


def load_as(path: Path, kinds: type | tuple[type, ...], command: str) -> Any:
    """Return a fitted model of a kind that `command` writes."""
    model = load(path)
    if not isinstance(model, kinds):
        raise InputError(
            f"{path} holds a model of type {type(model).__name__}, not one from `deepkernels "
            f"{command}`."
        )
    if not any(name.endswith("_") for name in vars(model)):
        raise InputError(f"{path} holds a model that was never fitted.")
    return model


def load_model(path: Path, quiet: bool, device: str, backbone: str | None) -> tuple[Any, bool]:
    """Return a model from `fit`, and whether it takes images."""
    model = load_as(path, (NTKClassifier, NTKRegressor, ImageEstimator), "fit")
    takes_images = isinstance(model, ImageEstimator)
    model.set_params(progress=not quiet)
    if takes_images:
        model.set_params(device=device, backbone=backbone or model.backbone)
    return model, takes_images


def table_for(model: Any, path: Path, options: ReadOptions) -> tuple[RawTable, pd.DataFrame]:
    """Return a file's cells, and its columns as the model learned to read them."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, but the model was fitted on a table.")
    formats = model.encoder_.formats()
    table, layouts = read_raw(path, options, formats, keep_blank_rows=True), [list(formats)]
    if (source := getattr(model, "source_", None)) is not None:
        layouts += [source.columns, [name for name in source.columns if name != source.target]]
    with about(path):
        table = named_by_position(table, layouts)
        frame = table.typed_like(formats)
    return table, frame if model.encoder_.is_named else frame.set_axis(
        range(frame.shape[1]), axis=1
    )
