"""`deepkernels evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from deepkernels.cli import options
from deepkernels.cli.console import show
from deepkernels.runtime.errors import InputError, listed, warn

if TYPE_CHECKING:
    from deepkernels.io.tables import ReadOptions

_COVERAGE = 0.9


def evaluate(
    model_file: options.Model,
    data: Annotated[Path, Argument(metavar="DATA", help="Labelled data, laid out as for `fit`.")],
    target: options.Target = None,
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
    """Score a model on labelled data that it was not fitted on."""
    from deepkernels.cli import inputs
    from deepkernels.io.files import about
    from deepkernels.io.tables import ReadOptions
    from deepkernels.runtime.progress import showing

    model, takes_images = inputs.load_model(model_file, quiet, device, backbone)
    reading = ReadOptions(sheet, separator, encoding, header, decimal, date_order)
    with about(data), showing(not quiet):
        count, scores = (_on_images if takes_images else _on_table)(model, data, reading, target)
    shown = {
        name: f"{value:.4f}" if 1e-3 < abs(value) < 1e9 else f"{value:.4g}"
        for name, value in scores.items()
    }
    show({"images" if takes_images else "rows": str(count)} | shown)


def _class_scores(model: Any, labels: Any, probabilities: Any) -> dict[str, float]:
    import pandas as pd

    from deepkernels import metrics
    from deepkernels.tables.files import as_known_labels

    spelled = pd.Index(as_known_labels(labels, model.classes_), dtype=object)
    truth = pd.Index(model.classes_, dtype=object).get_indexer(spelled)
    if (truth < 0).any():
        warn(
            f"Classes that are new to the model count as errors: {listed(set(spelled[truth < 0]))}."
        )
    return metrics.of_classes(truth, probabilities)


def _on_table(
    model: Any, path: Path, reading: "ReadOptions", target: str | None
) -> tuple[int, dict[str, float]]:
    from deepkernels import metrics
    from deepkernels.cli.inputs import table_for
    from deepkernels.tables.files import CLASSIFICATION, REGRESSION, find_column, read_target

    source, classify = getattr(model, "source_", None), hasattr(model, "classes_")
    if target is None and source is None:
        raise InputError("The model was fitted in Python, so name the target with --target.")
    if model.calibration_.independent if classify else not model.flat_target_:
        raise InputError("The model has several outputs; score it in Python.")
    table, X = table_for(model, path, reading)
    name = find_column(table, target or source.target)  # type: ignore[union-attr]
    task, missing = CLASSIFICATION if classify else REGRESSION, model.encoder_.missing_values
    y, _, _ = read_target(
        table, name, task, missing, source and source.target_format, keep_case=True
    )
    X = X.loc[y.index]
    if classify:
        return len(y), _class_scores(model, y, model.predict_proba(X))
    scores = metrics.of_values(y.to_numpy(), model.predict(X))
    if model.errors_.distinct >= _COVERAGE / (1 - _COVERAGE):
        lower, upper = model.predict_interval(X, _COVERAGE).T
        scores[f"{_COVERAGE:.0%} intervals cover"] = y.between(lower, upper).mean()
    return len(y), scores


def _on_images(
    model: Any, path: Path, reading: "ReadOptions", target: str | None
) -> tuple[int, dict[str, float]]:
    from deepkernels import metrics
    from deepkernels.cli import inputs
    from deepkernels.images.sizing import warn_of_skipped

    is_multilabel = model.calibration_.independent
    table = inputs.read_data(path, reading, target)
    labelled = inputs.labelled_images(path, table, target, is_multilabel)
    probabilities, failures = inputs.image_probabilities(model, labelled.paths)
    warn_of_skipped(failures)
    labels = [row for index, row in enumerate(labelled.labels) if index not in failures]
    if not labels:
        raise InputError("None of the images can be read.")
    if is_multilabel:
        names = inputs.label_names(model)
        if unseen := set().union(*labels) - set(names):
            warn(f"Labels that the model has not seen are not scored: {listed(sorted(unseen))}.")
        return len(labels), metrics.of_labels(
            inputs.label_matrix(labels, names), probabilities, names
        )
    if labelled.is_multilabel:
        raise InputError("Some images have several labels, but the model predicts one class.")
    return len(labels), _class_scores(model, [min(row) for row in labels], probabilities)
