"""Files to data, for the commands. Imported only once a command runs."""

from pathlib import Path
from typing import Any

import pandas as pd

from deepkernels.images.base import ImageEstimator
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.files import about, check_writable
from deepkernels.storage.models import load
from deepkernels.table_io.reader import RawTable, ReadOptions, named_by_position, read_raw
from deepkernels.tables.estimators import NTKClassifier, NTKRegressor


def read_data(path: Path, options: ReadOptions, target: str | None) -> RawTable | None:
    """Return a file's cells, or None for a folder."""
    is_name = target is not None and not target.isdecimal()
    return None if path.is_dir() else read_raw(path, options, [str(target)] if is_name else [])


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
