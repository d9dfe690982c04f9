"""A column's importance: how much the held-out loss grows when its values are shuffled.

The loss is the squared error of values or probabilities. On its own training rows a model leans on
every column, noise included, so the rows are scored by a model that was fitted without them.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.runtime.arrays import Array, blocks, reciprocal
from deepkernels.runtime.progress import each
from deepkernels.solvers.problem import Problem

_FOLDS = 3
_MOST_DISTINCT_ROWS = 2400
_ENOUGH_TESTED_ROWS = 600
# Effort is counted in rows predicted with a shuffled column.
_EFFORT, _LEAST_ROWS, _MOST_SHUFFLES = 40_000, 10, 8
_CELLS_IN_A_BLOCK = 2**22


@dataclass(frozen=True)
class LossIncreases:
    """For tested rows: the loss that shuffling each column adds, their weights and their units.

    Rows of one unit, such as a patient, are not independent, and count once in a standard error.
    """

    increases: Array
    weights: Array
    units: Array


def loss_increases(
    model: Any, rows: Array, problem: Problem, test: Array, folds: int = 1
) -> LossIncreases:
    """Score the `test` rows with each column in turn taken from other rows, at random.

    Args:
        model: A fitted table estimator.
        rows: Encoded rows, from all of which the shuffled values come.
        problem: Their targets, weights and units.
        test: The rows to score. Of many, a sample is taken.
        folds: How many such calls share the effort.
    """
    sources, rng = model.encoder_.sources(), np.random.default_rng(0)
    columns = np.unique(sources)
    affordable = max(_LEAST_ROWS, _EFFORT // (folds * max(1, len(columns))))
    test = rng.permutation(test)[:affordable]
    shuffles = min(affordable // len(test), _MOST_SHUFFLES)
    targets = problem.targets
    scales = reciprocal(targets.var(axis=0)) if problem.task == "values" else 1.0

    def losses(samples: Array, tested: Array) -> Array:
        return np.sum(scales * (model.predict_encoded(samples) - targets[tested]) ** 2, axis=1)

    increases, intact = np.zeros((len(test), model.n_features_in_)), losses(rows[test], test)
    shape = shuffles, len(test), len(columns)
    donors = rng.integers(len(rows), size=shape[:2])
    for part in blocks(int(np.prod(shape)), _CELLS_IN_A_BLOCK // rows.shape[1]):
        shuffle, row, column = np.unravel_index(np.arange(part.start, part.stop), shape)
        is_shuffled = sources == columns[column, None]
        shuffled = np.where(is_shuffled, rows[donors[shuffle, row]], rows[test[row]])
        np.add.at(increases, (row, columns[column]), losses(shuffled, test[row]) - intact[row])
    groups = None if problem.holdout.is_ordered else problem.holdout.units  # Periods are too few.
    units = test if groups is None else groups[test]
    return LossIncreases(increases / shuffles, problem.weights[test], units)


def summarised(parts: list[LossIncreases], names: list[str]) -> pd.DataFrame:
    """Return each column's `share` of the loss that all add, and its standard `error`.

    A column that adds less than nothing has a negative share, and is left out of the total.
    """
    if not parts:
        return pd.DataFrame(0.0, names, ["share", "error"])
    increases = np.concatenate([part.increases for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    units = np.concatenate([part.units for part in parts])
    weights = weights / (weights.sum() or 1.0)
    means = weights @ increases
    by_unit = pd.DataFrame(weights[:, None] * (increases - means)).groupby(units).sum().to_numpy()
    errors = np.sqrt(np.sum(by_unit**2, axis=0) * len(by_unit) / max(1, len(by_unit) - 1))
    total = means.clip(0).sum() or 1.0
    return pd.DataFrame({"share": means / total, "error": errors / total}, names)


def held_out_importances(model: Any) -> pd.DataFrame:
    """Return `summarised` importances, from refits on two thirds of the training rows.

    Folds follow the model's groups or time order. A third of a large table is enough to test on,
    so there is one refit; a small table has three.
    """
    record = model.held_out_record("A column's importance")
    entries, rows = model.training_rows()
    is_kept = record.rows[entries] < _MOST_DISTINCT_ROWS  # Distinct rows are in random order.
    entries, rows = entries[is_kept], rows[is_kept]
    holdout = record.holdout.subset(entries).joined(record.rows[entries])
    targets, weights = record.targets[entries].astype(float), record.weights[entries]
    problem = Problem(record.task, targets, weights, holdout)
    if record.class_weights is not None:
        weights = weights * (targets @ record.class_weights)
    scored = Problem(record.task, targets, weights, holdout)

    splits: list[tuple[Array, Array]] = []
    for train, test in reversed(problem.splits(_FOLDS)):
        is_wanted = sum(len(tested) for _, tested in splits) < _ENOUGH_TESTED_ROWS
        can_learn = len(train) > 1 and np.ptp(targets[train], axis=0).any()
        if is_wanted and can_learn and holdout.is_scored(len(rows))[test].all():
            splits.append((train, test))
    parts = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The fit on all rows has said what there is to say.
        for train, test in each(splits, "Weighing columns"):
            refitted = model.refitted(rows[train], problem.subset(train))
            parts.append(loss_increases(refitted, rows, scored, test, len(splits)))
    return summarised(parts, list(model.column_roles_))


def feature_importances(model: Any) -> Array:
    """Return shares that are not negative, and sum to one unless no column helps.

    They come without error bars, so each counts only what exceeds its standard error.
    A model of format version 1 has no targets, so its own scores stand in for them.
    """
    if hasattr(model, "held_out_"):
        found = held_out_importances(model)
    else:
        rows = model.model_.rows[:_ENOUGH_TESTED_ROWS]
        problem = Problem("labels", model.predict_encoded(rows), np.ones(len(rows)))
        increases = loss_increases(model, rows, problem, np.arange(len(rows)))
        found = summarised([increases], list(model.column_roles_))
    shares = (found["share"] - found["error"]).to_numpy().clip(0)
    return shares / (shares.sum() or 1.0)
