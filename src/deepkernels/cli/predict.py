"""`deepkernels predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.runtime.errors import InputError, counted, warn

if TYPE_CHECKING:
    import pandas as pd

    from deepkernels.io.tables import ReadOptions


def predict(
    model_file: options.Model,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A table; or an image, a folder of images, or a table of image paths.",
        ),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The CSV file to write; standard output by default.",
        ),
    ] = None,
    identifiers: Annotated[
        list[str] | None,
        Option("--id", metavar="COLUMN", help="Tables: a column to copy beside the predictions."),
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability.")
    ] = False,
    coverage: Annotated[
        float | None,
        Option(
            "--coverage",
            metavar="SHARE",
            help="Regression: add an interval that covers this share, such as 0.9.",
        ),
    ] = None,
    backbone: options.MovedBackbone = None,
    device: options.Device = "cpu",
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    quiet: options.Quiet = False,
) -> None:
    """Write a model's predictions as CSV, in the order of the input."""
    from deepkernels.cli import inputs
    from deepkernels.io.files import about, check_writable
    from deepkernels.io.output import write_csv
    from deepkernels.io.tables import ReadOptions
    from deepkernels.runtime.progress import showing

    if output is not None:
        check_writable(output, data, model_file)
        if output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
            raise InputError(f"Predictions are written as CSV; name the file {output.stem}.csv.")
    model, takes_images = inputs.load_model(model_file, quiet, device, backbone)
    if hasattr(model, "classes_") and coverage is not None:
        raise InputError("--coverage is for regression; this model has --probabilities.")
    if probabilities and not hasattr(model, "classes_"):
        raise InputError("--probabilities is for classification; this model has --coverage.")
    if takes_images and identifiers:
        raise InputError("--id is for tables; an image's row already holds its path.")
    reading = ReadOptions(sheet, separator, encoding, header, decimal, date_order)
    with about(data), showing(not quiet):
        if takes_images:
            result = _for_images(model, data, reading, probabilities)
        else:
            result = _for_table(model, data, reading, identifiers or [], probabilities, coverage)
    write_csv(result, output)


def _classified(model: Any, found: Any, with_probabilities: bool) -> "pd.DataFrame":
    import pandas as pd

    from deepkernels.cli.inputs import label_names

    names, chosen = label_names(model), model._decide(found)
    if chosen.ndim == 2:
        chosen = [
            ";".join(name for name, on in zip(names, row, strict=True) if on) for row in chosen
        ]
    shown = {f"probability {n}": column for n, column in zip(names, found.T.round(6), strict=True)}
    return pd.DataFrame({"prediction": chosen} | (shown if with_probabilities else {}))


def _for_table(
    model: Any,
    path: Path,
    reading: "ReadOptions",
    identifiers: list[str],
    probabilities: bool,
    coverage: float | None,
) -> "pd.DataFrame":
    import pandas as pd

    from deepkernels.cli.inputs import table_for
    from deepkernels.io.cells import as_text
    from deepkernels.tables.files import find_column

    table, X = table_for(model, path, reading)
    copied = table.cells[[find_column(table, name) for name in identifiers]].map(as_text)
    if hasattr(model, "classes_"):
        result = _classified(model, model.predict_proba(X), probabilities)
    else:
        values = {"prediction": model.predict(X)}
        if coverage is not None:
            bounds = model.predict_interval(X, coverage)
            values |= {"lower": bounds[..., 0], "upper": bounds[..., 1]}
        parts = (
            pd.DataFrame({name: array})
            if array.ndim == 1
            else pd.DataFrame(array).add_prefix(f"{name} ")
            for name, array in values.items()
        )
        result = pd.concat(parts, axis=1)
    copied = copied.rename(columns={name: f"input {name}" for name in result})
    return pd.concat([copied.reset_index(drop=True), result], axis=1)


def _for_images(
    model: Any, path: Path, reading: "ReadOptions", probabilities: bool
) -> "pd.DataFrame":
    import pandas as pd

    from deepkernels.cli.inputs import image_probabilities
    from deepkernels.io import folders
    from deepkernels.io.files import existing_file
    from deepkernels.io.tables import read_raw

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
    result = _classified(model, found, probabilities).astype({"prediction": object})
    result = result.set_axis(readable).reindex(range(len(paths)))
    result.insert(0, "path", [str(each) for each in paths])
    result["error"] = pd.Series(failures, dtype=object)
    if failures:
        warn(f"{counted(len(failures), 'image')} could not be read; see the error column.")
    return result
