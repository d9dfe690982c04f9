"""`compare`: the NTK and the usual models, cross-validated on one table."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.base import clone

from deepkernels.comparison import baselines
from deepkernels.estimators.targets import label_problem, value_problem
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice, check_integer
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.progress import each, showing
from deepkernels.tables.encoding import as_frame
from deepkernels.tables.estimators import NTKClassifier, NTKRegressor
from deepkernels.tables.files import CLASSIFICATION, TASKS, infer_task

NTK = "NTK"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        metric: `"accuracy"` or `"R^2"`.
        scores: For each model, best first: the mean `score` and its standard `error`, the mean
            `difference` from the NTK and its `difference_error`, and the `seconds` of one fit.
        folds: Each model's score on each fold.
        predictions: For each tested row, the `target` and every model's held-out prediction.
        uncertainty: The NTK's held-out probabilities, or its standard deviations (`std`).
        importances: The NTK's importance of each column.
    """

    metric: str
    scores: pd.DataFrame
    folds: pd.DataFrame
    predictions: pd.DataFrame
    uncertainty: pd.DataFrame
    importances: pd.Series

    def table(self) -> pd.DataFrame:
        """Return the scores as text, for people."""
        rows = {
            name: [
                f"{row.score:.3f} ± {row.error:.3f}",
                "" if name == NTK else f"{row.difference:+.3f} ± {row.difference_error:.3f}",
                f"{row.seconds:.2f}",
            ]
            for name, row in self.scores.iterrows()
        }
        return pd.DataFrame(rows, index=[self.metric, "against NTK", "seconds a fit"]).T

    def __repr__(self) -> str:
        return self.table().to_string()

    def write_report(self, path: PathLike, title: str = "Model comparison") -> None:
        """Write one self-contained HTML page, with plots. It needs the `[plot]` extra."""
        from deepkernels.comparison.report import write_report

        write_report(self, path, title)


def _splits(
    y: Array, classify: bool, folds: int, groups: Any, ordered: bool, seed: int
) -> list[tuple[Array, Array]]:
    check_integer("folds", folds, 2)
    if groups is not None and ordered:
        raise InputError("Folds can follow groups or time, not both.")
    if groups is not None:
        groups = pd.factorize(pd.Series(np.asarray(groups)), use_na_sentinel=False)[0]
        if len(groups) != len(y) or groups.max() + 1 < folds:
            raise InputError(
                f"{folds} folds need a group for each row, and {folds} groups or more."
            )
    if len(y) < 2 * (folds + 1):
        raise InputError(f"{len(y)} rows are too few for {folds} folds.")
    if ordered:
        splitter = model_selection.TimeSeriesSplit(folds)
    elif groups is not None:
        splitter = model_selection.GroupKFold(folds, shuffle=True, random_state=seed)
    else:
        can_stratify = classify and np.unique(y, return_counts=True)[1].max() >= folds
        kind = model_selection.StratifiedKFold if can_stratify else model_selection.KFold
        splitter = kind(folds, shuffle=True, random_state=seed)
    return list(splitter.split(y, y, groups))


def compare(
    X: Any,
    y: Any,
    *,
    task: str | None = None,
    folds: int = 5,
    groups: Any = None,
    ordered: bool = False,
    missing_values: Sequence[float] | None = None,
    random_state: int = 0,
    progress: bool = False,
) -> Comparison:
    """Cross-validate the NTK against a forest, boosting, two SVMs and a linear model.

    Every model is tuned inside each training fold. Folds share training rows, so standard errors
    have the correction of Nadeau and Bengio (2003). Each fold's R^2 is relative to the variance of
    all tested rows, which keeps small folds from giving wild values.

    Args:
        X: A raw table, as for `NTKClassifier`.
        y: One target for each row.
        task: `"classification"` or `"regression"`; None infers it from y.
        folds: The number of folds.
        groups: A group for each row. No group is then both trained and tested on.
        ordered: The rows are in time order: each fold is tested after training on earlier rows.
        missing_values: Numbers that stand for a gap in X.
        random_state: The seed of the folds and the baselines.
        progress: Show progress on standard error.
    """
    check_choice("task", task, (None, *TASKS))
    frame, is_named = as_frame(X)
    table = frame if is_named else frame.set_axis(range(frame.shape[1]), axis=1)
    classify = (task or infer_task(y)) == CLASSIFICATION
    if np.ndim(y) != 1:
        raise InputError(f"compare takes one target for each row, not y of shape {np.shape(y)}.")
    if classify:
        problem, classes = label_problem(y, np.ones(len(frame)))
        targets = classes[problem.targets.argmax(axis=1)]
    else:
        targets = value_problem(y, np.ones(len(frame)))[0].targets[:, 0]
    ntk = (NTKClassifier if classify else NTKRegressor)(missing_values=missing_values)
    names = [NTK, *baselines.NAMES]
    predicted: dict[str, list[Array]] = {name: [] for name in names}
    seconds, uncertainty = dict.fromkeys(names, 0.0), []
    with showing(progress):
        whole = clone(ntk).fit(table, targets)  # Its warnings about the data stand for all folds.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            splits = _splits(targets, classify, folds, groups, ordered, random_state)
            runs = [(name, *split) for split in splits for name in names]
            for name, train, test in each(runs, "Comparing"):
                settings = (classify, whole.encoder_.missing_values, random_state)
                model = clone(ntk) if name == NTK else baselines.Baseline(name, *settings)
                start = time.perf_counter()
                model.fit(table.iloc[train], targets[train])
                seconds[name] += (time.perf_counter() - start) / len(splits)
                predicted[name].append(model.predict(table.iloc[test]))
                if name == NTK:
                    uncertainty.append(_uncertainty(model, table.iloc[test]))
    tested = np.concatenate([test for _, test in splits])
    columns = {"target": targets[tested]} | {
        name: np.concatenate(predicted[name]) for name in names
    }
    predictions = pd.DataFrame(columns, index=frame.index[tested])
    by_fold = _fold_scores(predictions, [len(test) for _, test in splits], classify)
    overlap = float(np.mean([len(test) / len(train) for train, test in splits]))
    return Comparison(
        "accuracy" if classify else "R^2",
        _summary(by_fold, overlap, seconds),
        by_fold,
        predictions,
        pd.concat(uncertainty).fillna(0.0),
        pd.Series(whole.feature_importances_, frame.columns).sort_values(ascending=False),
    )


def _uncertainty(model: Any, rows: pd.DataFrame) -> pd.DataFrame:
    if isinstance(model, NTKClassifier):
        return pd.DataFrame(model.predict_proba(rows), rows.index, model.classes_)
    return pd.DataFrame({"std": model.predict(rows, return_std=True)[1]}, rows.index)


def _fold_scores(predictions: pd.DataFrame, sizes: list[int], classify: bool) -> pd.DataFrame:
    truth, guesses = predictions["target"].to_numpy(), predictions.drop(columns="target")
    if classify:
        merits = guesses.eq(truth, axis=0)
    else:
        merits = 1 - guesses.sub(truth, axis=0) ** 2 / (truth.var() or 1.0)
    return merits.groupby(np.repeat(np.arange(len(sizes)), sizes)).mean().rename_axis("fold")


def _summary(by_fold: pd.DataFrame, overlap: float, seconds: dict[str, float]) -> pd.DataFrame:
    factor = np.sqrt(1 / len(by_fold) + overlap)
    differences = by_fold.sub(by_fold[NTK], axis=0)
    columns = {
        "score": by_fold.mean(),
        "error": by_fold.std() * factor,
        "difference": differences.mean(),
        "difference_error": differences.std() * factor,
        "seconds": pd.Series(seconds),
    }
    return pd.DataFrame(columns).sort_values("score", ascending=False, kind="stable")
