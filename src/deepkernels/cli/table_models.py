"""`fit`, `predict` and `evaluate` for tables."""

from pathlib import Path
from typing import Any

import pandas as pd

from deepkernels import metrics
from deepkernels.cli.answers import class_scores, classified, held_out_line
from deepkernels.cli.inputs import Training, table_for
from deepkernels.runtime.errors import InputError, counted, listed
from deepkernels.table_io.cells import as_text
from deepkernels.table_io.reader import ReadOptions
from deepkernels.tables.estimators import NTKClassifier, NTKRegressor
from deepkernels.tables.files import CLASSIFICATION, REGRESSION, find_column, read_target
from deepkernels.tables.roles import IGNORED

_COVERAGE = 0.9


def fit(training: Training, arguments: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """Return the fitted model, and the lines of its summary."""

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
        "Held out": held_out_line("accuracy" if classify else "R^2", model, len(training.y)),
    }


def predict(
    model: Any,
    path: Path,
    reading: ReadOptions,
    identifiers: list[str],
    probabilities: bool,
    coverage: float | None,
) -> pd.DataFrame:

    table, X = table_for(model, path, reading)
    copied = table.cells[[find_column(table, name) for name in identifiers]].map(as_text)
    if hasattr(model, "classes_"):
        result = classified(model, model.predict_proba(X), probabilities)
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


def evaluate(
    model: Any, path: Path, reading: ReadOptions, target: str | None
) -> tuple[int, dict[str, float]]:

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
        return len(y), class_scores(model, y, model.predict_proba(X))
    scores = metrics.of_values(y.to_numpy(), model.predict(X))
    if model.errors_.distinct >= _COVERAGE / (1 - _COVERAGE):
        lower, upper = model.predict_interval(X, _COVERAGE).T
        scores[f"{_COVERAGE:.0%} intervals cover"] = y.between(lower, upper).mean()
    return len(y), scores
