"""The sections of a report that are particular to tables."""

from typing import Any

import numpy as np
import pandas as pd

from deepkernels import metrics
from deepkernels.inspection import page, plots, suspects
from deepkernels.inspection.effects import effects
from deepkernels.inspection.models import output_names
from deepkernels.inspection.page import Html, paragraph
from deepkernels.inspection.sections import importances, is_clear
from deepkernels.runtime.errors import InputError, counted
from deepkernels.table_io.frames import read_columns
from deepkernels.tables.encoding import as_frame
from deepkernels.tables.importances import held_out_importances
from deepkernels.tables.roles import IGNORED

_MOST_EFFECTS = 6
_MOST_SUSPECTS = 10
_COLUMNS_BESIDE_A_SUSPECT = 3
_MOST_NAMES = 12


def sections(model: Any, X: Any) -> list[Html]:
    frame, roles = as_frame(X)[0], model.column_roles_
    if list(frame.columns) != list(roles):
        raise InputError("X must be the table that the model was fitted on: its columns differ.")
    found = held_out_importances(model)
    found = found[[role not in IGNORED for role in roles.values()]]
    found = found.sort_values("share", ascending=False, kind="stable")
    leading = [name for name in found.index[is_clear(found)] if roles[name] != "text"]
    typed = read_columns(frame[leading[:_MOST_EFFECTS]], model.encoder_.formats())[0]
    return [
        *([importances(found)] if len(found) else []),
        *([_effects(model, typed)] if leading else []),
        _suspects(model, typed.iloc[:, :_COLUMNS_BESIDE_A_SUSPECT]),
        _about(model),
    ]


def _effects(model: Any, typed: pd.DataFrame) -> Html:
    record, (entries, rows) = model.held_out_, model.training_rows()
    names, is_share = output_names(model), record.task != "values"
    found = effects(model, typed.iloc[record.positions[entries]], rows)
    if record.task == "classes" and len(names) == 2:
        rarer = metrics.classes_of_interest(record.evaluation().truth, 2)[0]
        curves = {column: means[rarer] for column, means in found.items()}
    else:  # Of several outputs, the one that the column moves most.
        curves = {column: m[(m.max() - m.min()).idxmax()] for column, m in found.items()}
    everything = np.concatenate(list(curves.values()))
    limits = everything.min(), everything.max()

    def shown(column: str, curve: pd.Series) -> Html:
        caption = [page.name(column)]
        if is_share or len(names) > 1:
            of = "probability of " if is_share else "output "
            caption += [page.tag("small", of, page.quoted(names[curve.name]))]
        if model.column_roles_[column] == "category":
            curve = curve.sort_values(ascending=False, kind="stable")
            texts = [f"{value:.0%}" if is_share else page.number(value) for value in curve]
            labels = [_cell(value) for value in curve.index]
            return page.figure(page.dots(labels, curve.to_numpy(), texts, limits), *caption)
        values, unit = curve.index, ""
        if values.dtype.kind == "m":
            values, unit = values / pd.Timedelta(hours=1), "hours"
        label = "mean probability" if is_share else "mean prediction"
        plot = plots.curve(values.values, curve.to_numpy(), unit, label, limits, is_share=is_share)
        return page.figure(plot, *caption)

    return page.section(
        "Effects: how does each leading column act?",
        paragraph(
            "Each picture shows what the model would predict on average if every row had that "
            "value in the column, with the other columns left as they are. All are drawn to the "
            "same scale. They show what the model has learned, not what would happen if you "
            "changed something."
        ),
        page.grid(shown(column, curve) for column, curve in curves.items()),
    )


def _cell(value: Any) -> str:
    if pd.isna(value):
        return page.tag("em", "missing")
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, pd.Timedelta):
        return str(value).removeprefix("0 days ")
    return f"{value:.10g}" if isinstance(value, float) else page.name(value)


def _suspects(model: Any, typed: pd.DataFrame) -> Html:
    introduction, found = suspects.worst(model, "row", _MOST_SUSPECTS)
    places = found.get("line", found.index)
    rows = [
        [str(place), *suspects.recorded_and_expected(row), *map(_cell, typed.iloc[position])]
        for place, (position, row) in zip(places, found.astype(object).iterrows(), strict=True)
    ]
    header = ["Line" if "line" in found else "Position", "Recorded", "Expected"]
    return page.section(
        "Suspicious rows: which deserve a second look?",
        introduction,
        page.table([*header, *map(page.name, typed.columns)], rows) if rows else "",
    )


def _about(model: Any) -> Html:
    roles = pd.Series(model.column_roles_)
    is_used = ~roles.isin(IGNORED)
    left_out = [page.join(page.name(name), f" ({role})") for name, role in roles[~is_used].items()]
    if len(left_out) > _MOST_NAMES:
        left_out[_MOST_NAMES:] = [page.join(f"and {len(left_out) - _MOST_NAMES} more")]
    members = sorted(model.members_.items(), key=lambda member: -member[1])
    return page.section(
        "About the model",
        paragraph(
            f"It learned from {counted(len(model.held_out_.positions), 'row')} and "
            f"{counted(int(is_used.sum()), 'column')}. It combines: "
            + ", ".join(f"{name} ({weight:.0%})" for name, weight in members)
            + "."
        ),
        paragraph("Not used: ", Html(", ".join(left_out)), ".") if left_out else "",
    )
