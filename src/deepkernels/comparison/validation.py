"""`compare`: the NTK and the usual models, cross-validated on one table."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

from deepkernels.comparison import baselines
from deepkernels.comparison.contest import Contest
from deepkernels.comparison.report import Comparison
from deepkernels.comparison.summary import summarise
from deepkernels.estimators.targets import label_problem, value_problem
from deepkernels.metrics import METRICS
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice, check_integer
from deepkernels.runtime.progress import each, showing
from deepkernels.tables.encoding import as_frame
from deepkernels.tables.estimators import NTKClassifier, NTKRegressor
from deepkernels.tables.files import CLASSIFICATION, TASKS, infer_task


def compare(
    X: Any,
    y: Any,
    *,
    task: str | None = None,
    folds: int = 5,
    groups: Any = None,
    ordered: bool = False,
    scoring: str | None = None,
    search: str = "ensemble",
    time_limit: float | None = None,
    roles: Mapping[Any, str] | None = None,
    missing_values: Sequence[float] | None = None,
    random_state: int = 0,
    progress: bool = False,
) -> Comparison:
    """Cross-validate the NTK against a forest, boosting, two SVMs and a linear model.

    "NTK" is `NTKClassifier` or `NTKRegressor`. It, the SVMs and the linear model are tuned inside
    each training fold. The forest and boosting are not: they keep scikit-learn's settings, but for
    300 trees and smaller leaves on small tables. Folds share training rows, so standard errors have
    the correction of Nadeau and Bengio (2003). Each fold's R^2 is relative to the variance of all
    tested rows, which keeps small folds from giving wild values.

    Args:
        X: A raw table, as for `NTKClassifier`.
        y: One target for each row.
        task: `"classification"` or `"regression"`; None infers it from y.
        folds: The number of folds.
        groups: A group for each row. No group is then both trained and tested on, in tuning either.
        ordered: The rows are in time order: each fold is tested after training on earlier rows.
        scoring: The metric that ranks the models, and that they are tuned for, as for the
            estimators. None ranks by accuracy or R^2.
        search: The NTK's search; `"fast"` takes a fraction of the time.
        time_limit: The seconds that the NTK may spend on each fold.
        roles: The roles of some columns, as for the estimators. They hold for every model.
        missing_values: Numbers that stand for a missing value in X.
        random_state: The seed of the folds and the baselines.
        progress: Show progress on standard error.
    """
    check_choice("task", task, (None, *TASKS))
    frame, is_named = as_frame(X)
    table = frame if is_named else frame.set_axis(range(frame.shape[1]), axis=1)
    classify = (task or infer_task(y)) == CLASSIFICATION
    if np.ndim(y) != 1:
        raise InputError(f"compare takes one target for each row, not y of shape {np.shape(y)}.")
    problem, classes = (label_problem if classify else value_problem)(y, np.ones(len(frame)))
    metrics, truth = METRICS[problem.task], baselines.truth_of(problem)
    check_choice("scoring", scoring, (None, *metrics))
    metric = metrics[scoring or next(iter(metrics))]
    if groups is not None:
        groups = pd.factorize(pd.Series(np.ravel(groups)), use_na_sentinel=False)[0]
    splits = _splits(truth, classify, folds, groups, ordered, random_state)
    ntk = (NTKClassifier if classify else NTKRegressor)(
        scoring=scoring,
        search=search,
        time_limit=time_limit,
        roles=roles,
        missing_values=missing_values,
    )
    names = np.asarray(classes) if classify else None
    contest = Contest(ntk, table, problem, names, groups, ordered, metric, random_state)
    with showing(progress):
        # A quick fit to all rows gives the warnings about the data, once and for all folds.
        contest.fit_ntk(np.arange(len(table)), search="fast")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = [contest.run(*split, len(splits)) for split in each(splits, "Comparing")]
    return summarise(contest, splits, results, frame)


def _splits(
    y: Array, classify: bool, folds: int, groups: Any, ordered: bool, seed: int
) -> list[tuple[Array, Array]]:
    check_integer("folds", folds, 2)
    if groups is not None and ordered:
        raise InputError("Folds can follow groups or time, not both.")
    if groups is not None and (len(groups) != len(y) or len(np.unique(groups)) < folds):
        raise InputError(f"{folds} folds need a group for each row, and {folds} groups or more.")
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
