"""The models that the NTK is compared with. All see the same standardised encoding of a table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, svm
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import ParameterGrid
from sklearn.preprocessing import StandardScaler

from deepkernels.metrics import Metric
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.calibration import Calibration, calibrate
from deepkernels.solvers.problem import Problem
from deepkernels.tables.encoding import Encoder
from deepkernels.tables.views import fit_view

NAMES = ("Random forest", "Gradient boosting", "Gaussian SVM", "Polynomial SVM", "Linear model")

_COSTS = [0.1, 1.0, 10.0, 100.0]
_TUNING_FOLDS = 3
_MOST_TUNING_ROWS = 2000
_SVM_STEPS_PER_ROW = 100
_WORD_BUCKETS = 512


@dataclass(frozen=True)
class Baseline:
    """A fitted scikit-learn model. An SVM has a `calibration`, for its probabilities."""

    model: Any
    outputs: int
    calibration: Calibration | None = None

    def answers(self, rows: Array) -> Array:
        """Return probabilities (n, classes) or values (n, 1)."""
        scores = self.scores(rows)
        return scores if self.calibration is None else self.calibration.probabilities(scores)

    def scores(self, rows: Array) -> Array:
        if not hasattr(self.model, "classes_"):
            return self.model.predict(rows)[:, None]
        if not isinstance(self.model, svm.SVC):
            found = self.model.predict_proba(rows)
        elif (votes := self.model.decision_function(rows)).ndim == 1:
            found = np.column_stack([1 - votes, 1 + votes]) / 2  # Margins of -1 and 1 give 0 and 1.
        else:
            found = votes / (votes.shape[1] - 1)
        # The training rows may have lacked a class.
        scores = np.zeros((len(rows), self.outputs))
        scores[:, self.model.classes_] = found
        return scores


def features(encoder: Encoder, table: pd.DataFrame, rows: Array, train: Array) -> Array:
    """Standardise a table's encoded `rows` by those in `train`. Text becomes a bag of words."""
    layout = encoder.layout()
    assert layout.is_text is not None
    numbers = np.where(layout.is_text, 0.0, rows)
    without_text = replace(layout, is_text=np.zeros_like(layout.is_text))
    parts = [
        fit_view("plain", numbers[train], without_text, unit=False)(numbers)[:, ~layout.is_text]
    ]
    if names := [column.name for column in encoder.used if column.role == "text"]:
        texts, words = encoder.clean(table, "compare"), HashingVectorizer(n_features=_WORD_BUCKETS)
        parts += [words.transform(texts[name].fillna("")).toarray() for name in names]
    return np.hstack(parts)


def truth_of(problem: Problem) -> Array:
    """Return class numbers or values: (n,)."""
    return problem.targets.argmax(axis=1) if problem.task == "classes" else problem.targets[:, 0]


def fit_baseline(
    name: str, rows: Array, problem: Problem, metric: Metric, class_weight: str | None, seed: int
) -> Baseline:
    """Fit a model, with the setting of its grid that has the best `metric` on inner folds.

    The inner folds follow the problem's groups or time order.
    """
    classify, outputs = problem.task == "classes", problem.targets.shape[1]
    model, grid = _model_and_grid(name, classify, rows, seed)
    candidates = [clone(model).set_params(**setting) for setting in ParameterGrid(grid)]
    if classify:
        candidates = [each.set_params(class_weight=class_weight) for each in candidates]
    else:
        candidates = [
            TransformedTargetRegressor(each, transformer=StandardScaler(), check_inverse=False)
            for each in candidates
        ]
    best, calibration = candidates[0], None
    if grid:
        tuning = np.random.default_rng(seed).permutation(len(rows))[:_MOST_TUNING_ROWS]
        trials = [_trial(each, rows[tuning], problem.subset(tuning), metric) for each in candidates]
        place = int(np.argmax([merit for merit, _ in trials]))
        best, calibration = candidates[place], trials[place][1]
    return Baseline(best.fit(rows, truth_of(problem)), outputs, calibration)


def _trial(
    model: Any, rows: Array, problem: Problem, metric: Metric
) -> tuple[float, Calibration | None]:
    """Return a setting's out-of-fold merit, and the calibration of its scores if it needs one."""
    truth, outputs = truth_of(problem), problem.targets.shape[1]
    scores = np.tile(problem.targets.mean(axis=0), (len(rows), 1))
    for train, test in problem.splits(_TUNING_FOLDS):
        if len(np.unique(truth[train])) > 1:
            fitted = Baseline(clone(model).fit(rows[train], truth[train]), outputs)
            scores[test] = fitted.scores(rows[test])
    calibration = calibrate(scores, problem) if isinstance(model, svm.SVC) else None
    answers = scores if calibration is None else calibration.probabilities(scores)
    is_scored = problem.holdout.is_scored(len(rows))
    score = metric(truth[is_scored], answers[is_scored])
    return score if metric.higher_is_better else -score, calibration


def _model_and_grid(
    name: str, classify: bool, rows: Array, seed: int
) -> tuple[Any, dict[str, list[Any]]]:
    if name == "Random forest":
        forest = ensemble.RandomForestClassifier if classify else ensemble.RandomForestRegressor
        return forest(300, n_jobs=-1, random_state=seed), {}
    if name == "Gradient boosting":
        kinds = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
        leaf = int(np.clip(len(rows) // 20, 2, 20))
        return kinds[classify](min_samples_leaf=leaf, random_state=seed), {}
    if name == "Linear model":
        if classify:
            return linear_model.LogisticRegression(max_iter=500), {"C": [0.01, *_COSTS]}
        return linear_model.Ridge(), {"alpha": np.logspace(-3, 4, 8).tolist()}
    machine = (svm.SVC if classify else svm.SVR)(max_iter=_SVM_STEPS_PER_ROW * max(len(rows), 200))
    if name == "Gaussian SVM":
        variance = rows.var(axis=0).sum() or 1.0
        return machine, {"C": _COSTS, "gamma": [factor / variance for factor in (0.1, 0.4, 1.6)]}
    return machine.set_params(kernel="poly", coef0=1.0), {"C": _COSTS[:3], "degree": [2, 3]}
