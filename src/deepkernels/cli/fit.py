"""`deepkernels fit`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.console import show
from deepkernels.runtime.errors import InputError, counted, listed

if TYPE_CHECKING:
    from deepkernels.cli.inputs import Training
    from deepkernels.io.folders import Labelled


def fit(
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A table, a folder with a subfolder for each class, "
            "or a table of image paths and labels.",
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    target: options.Target = None,
    task: options.Task = None,
    drop: options.Drop = None,
    missing: options.Missing = None,
    keep_case: options.KeepCase = False,
    balanced: Annotated[
        bool, Option("--balanced", help="Give every class the same total weight.")
    ] = False,
    scoring: Annotated[
        str | None,
        Option(
            "--scoring",
            metavar="NAME",
            help="Tables: tune for accuracy, balanced_accuracy, neg_log_loss, "
            "roc_auc, r2 or neg_mean_absolute_error.",
        ),
    ] = None,
    search: Annotated[
        str | None,
        Option(
            "--search", metavar="NAME", help="Tables: ensemble, or paper for the paper's SVM grid."
        ),
    ] = None,
    method: Annotated[
        str | None,
        Option("--method", metavar="NAME", help="Images: auto, exact, ckn or supervised."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            "--backbone",
            metavar="NAME",
            help="Images: a pretrained network to download, "
            "such as facebook/dinov2-small, or its folder.",
        ),
    ] = None,
    layer: Annotated[
        str | None,
        Option("--layer", metavar="NAME", help="Images: the backbone's layer, such as conv4."),
    ] = None,
    size: options.Size = None,
    mirror: Annotated[
        bool | None,
        Option(
            "--mirror/--no-mirror",
            show_default=False,
            help="Images: use mirror images; by default, only if they help.",
        ),
    ] = None,
    device: options.Device = "cpu",
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a model on a table or on images, and save it."""
    start = time.perf_counter()
    from deepkernels.cli import inputs
    from deepkernels.io.files import about, check_writable
    from deepkernels.io.folders import lists_images
    from deepkernels.io.tables import ReadOptions
    from deepkernels.persistence import save
    from deepkernels.runtime.progress import format_duration, showing

    check_writable(output, data)
    reading = ReadOptions(sheet, separator, encoding, header, decimal, date_order)
    for_images = _given(method=method, backbone=backbone, layer=layer, size=size, mirror=mirror)
    shared = _given(class_weight="balanced" if balanced else None)
    with about(data), showing(not quiet):
        table = inputs.read_data(data, reading, target)
        if table is not None and not lists_images(table.cells, bool(for_images)):
            _refuse(for_images, "a table")
            training = inputs.training_table(table, target, task, drop, missing, keep_case)
            model, lines = fit_table(
                training, shared | _given(scoring=scoring, search=search, missing_values=missing)
            )
        else:
            _refuse(
                _given(task=task, drop=drop, missing=missing, scoring=scoring, search=search),
                "images",
            )
            labelled = inputs.labelled_images(data, table, target)
            model, lines = fit_images(labelled, shared | for_images | {"device": device})
    save(model, output)
    show(lines | {"Saved": str(output), "Time": format_duration(time.perf_counter() - start)})


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _refuse(arguments: dict[str, Any], kind: str) -> None:
    if arguments:
        raise InputError(f"--{next(iter(arguments))} does not apply to {kind}.")


def _held_out(measure: str, model: Any, samples: int) -> str:
    if measure == "accuracy" and samples <= len(model.classes_):
        return "unknown: with one sample of each class, none can be held out"
    return f"{measure} {model.held_out_score_:.3f}"


def fit_table(training: "Training", arguments: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """Return the fitted model, and the lines of its summary."""
    from deepkernels.tables.estimators import NTKClassifier, NTKRegressor
    from deepkernels.tables.files import CLASSIFICATION
    from deepkernels.tables.roles import IGNORED

    classify = training.task == CLASSIFICATION
    if not classify and {"class_weight", "search"} & set(arguments):
        raise InputError("--balanced and --search are for classification; see --task.")
    model: Any = (NTKClassifier if classify else NTKRegressor)(**arguments).fit(
        training.X, training.y
    )
    model.source_ = training.source
    roles = model.column_roles_
    by_role = {role: [name for name in roles if roles[name] == role] for role in roles.values()}
    weights = sorted(model.members_.items(), key=lambda member: -member[1])
    classes = f" into {counted(len(model.classes_), 'class')}" if classify else ""
    return model, {
        "Read": f"{counted(len(training.y), 'row')} of {counted(len(roles), 'column')}",
        "Task": f"{training.task} of {training.source.target!r}{classes} (--task overrides this)",
        "Used": ", ".join(
            f"{len(names)} {role}" for role, names in by_role.items() if role not in IGNORED
        ),
        "Ignored": "; ".join(
            f"{listed(by_role[role])} ({role})" for role in IGNORED if role in by_role
        ),
        "Chose": ", ".join(f"{name} ({weight:.0%})" for name, weight in weights),
        "Held out": _held_out("accuracy" if classify else "R^2", model, len(training.y)),
    }


def fit_images(labelled: "Labelled", arguments: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """Return the fitted model, and the lines of its summary."""
    from deepkernels.cli.inputs import label_matrix
    from deepkernels.images.classifier import ImageClassifier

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
        "Held out": _held_out(measure, model, len(labelled.paths)),
    }
