"""`fit`, `predict` and `evaluate` for tables."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from deepkernels.cli.answer_flags import AnswerFlags
from deepkernels.cli.answers import classified, regressed
from deepkernels.cli.inputs import table_for
from deepkernels.cli.outcomes import Outcome, class_outcome, value_outcome
from deepkernels.cli.scores import held_out_lines
from deepkernels.cli.training import Training, read_groups
from deepkernels.runtime.errors import InputError, counted, listed
from deepkernels.table_io.cells import as_text
from deepkernels.table_io.reader import ReadOptions
from deepkernels.tables.estimators import NTKClassifier, NTKRegressor
from deepkernels.tables.files import CLASSIFICATION, REGRESSION, find_column, read_target
from deepkernels.tables.roles import IGNORED


def fit(training: Training, arguments: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """Return the fitted model, and the lines of its summary."""
    classify = training.task == CLASSIFICATION
    if not classify and ("class_weight" in arguments or arguments.get("search") == "paper"):
        raise InputError("--balanced and --search paper are for classification; see --task.")
    model: Any = (NTKClassifier if classify else NTKRegressor)(
        **arguments, roles=training.roles or None
    )
    model.fit(
        training.X, training.y, training.weights, groups=training.groups, order_by=training.order_by
    )
    model.source_, model.sample_names_ = training.source, training.y.index.to_numpy()
    roles = model.column_roles_
    by_role = {role: [name for name in roles if roles[name] == role] for role in roles.values()}
    weights = sorted(model.members_.items(), key=lambda member: -member[1])
    classes = f" into {counted(len(model.classes_), 'class')}" if classify else ""
    read = f"{counted(len(training.y), 'row')} of {counted(len(roles), 'column')}"
    if training.encoding:
        read += f", as {training.encoding} text (--encoding overrides this)"
    if training.weights is not None:
        read += ", with the rows' weights"
    return model, {
        "Read": read,
        "Task": f"{training.task} of {training.source.target!r}{classes} (--task overrides this)",
        "Used": ", ".join(
            f"{len(names)} {role}" for role, names in by_role.items() if role not in IGNORED
        ),
        "Ignored": "; ".join(
            f"{listed(by_role[role])} ({role})" for role in IGNORED if role in by_role
        ),
        "Chose": ", ".join(f"{name} ({weight:.0%})" for name, weight in weights),
    } | held_out_lines(model, model.scoring)


def predict(
    model: Any,
    path: Path,
    reading: ReadOptions,
    identifiers: list[str],
    flags: AnswerFlags,
    novelty: bool,
) -> pd.DataFrame:
    table, X = table_for(model, path, reading)
    copied = table.cells[[find_column(table, name) for name in identifiers]].map(as_text)
    samples = model.encode(X)
    if hasattr(model, "classes_"):
        result = classified(model, model.predict_encoded(samples), flags)
    else:
        result = regressed(model, samples, flags)
    if novelty:
        result["novelty"] = model.novelty_of(samples)
    copied = copied.rename(columns={name: f"input {name}" for name in result})
    return pd.concat([copied.reset_index(drop=True), result], axis=1)


def evaluate(
    model: Any, path: Path, reading: ReadOptions, target: str | None, groups: str | None
) -> Outcome:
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
    samples = model.encode(X.loc[y.index])
    if classify:
        outcome = class_outcome(model, y, model.predict_encoded(samples))
    else:
        outcome = value_outcome(model, y.to_numpy(), samples)
    units = read_groups(table, groups, y.index)
    return outcome if units is None else replace(outcome, units=pd.factorize(units)[0])
