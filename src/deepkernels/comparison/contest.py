"""All the models, trained and tested on one fold."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from deepkernels.comparison import baselines
from deepkernels.comparison.report import NTK
from deepkernels.estimators.holding_out import holdout_of
from deepkernels.metrics import Metric
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem
from deepkernels.tables import importances


@dataclass(frozen=True)
class FoldResult:
    """By model, probabilities or values of the tested rows, and seconds. The rest is the NTK's."""

    answers: dict[str, Array]
    seconds: dict[str, float]
    deviations: Array  # Empty for classes.
    loss_increases: importances.LossIncreases


@dataclass(frozen=True)
class Contest:
    """What every fold shares."""

    ntk: Any
    table: pd.DataFrame
    problem: Problem
    classes: Array | None
    groups: Array | None
    ordered: bool
    metric: Metric
    seed: int

    def spelled(self, answers: Array) -> Array:
        """Turn targets or answers (n, outputs) into the user's classes, or values (n,)."""
        return answers[:, 0] if self.classes is None else self.classes[answers.argmax(axis=1)]

    def _holding_out(self, rows: Array) -> dict[str, Array | None]:
        groups = None if self.groups is None else self.groups[rows]
        return {"groups": groups, "order_by": rows if self.ordered else None}

    def _problem_of(self, rows: Array) -> Problem:
        problem = self.problem.subset(rows)
        holdout = holdout_of(**self._holding_out(rows), weights=problem.weights)
        return replace(problem, holdout=holdout)

    def fit_ntk(self, rows: Array, **arguments: Any) -> Any:
        model, y = clone(self.ntk).set_params(**arguments), self.spelled(self.problem.targets[rows])
        return model.fit(self.table.iloc[rows], y, **self._holding_out(rows))

    def run(self, train: Array, test: Array, folds: int) -> FoldResult:
        start = time.perf_counter()
        ntk = self.fit_ntk(train)
        seconds, rows = {NTK: time.perf_counter() - start}, ntk.encode(self.table)
        whole, deviations = self._problem_of(np.arange(len(rows))), np.empty(0)
        if self.classes is None:
            values, deviations = ntk.predict(self.table.iloc[test], return_std=True)
            answers = {NTK: values[:, None]}
        else:  # The training rows may have lacked a class.
            is_known = np.isin(self.classes, ntk.classes_)
            answers = {NTK: np.zeros((len(test), len(self.classes)))}
            answers[NTK][:, is_known] = ntk.predict_encoded(rows[test])
            whole = replace(whole, targets=whole.targets[:, is_known])
        increases = importances.loss_increases(ntk, rows, whole, test, folds)

        rows = baselines.features(ntk.encoder_, self.table, rows, train)
        balance = "balanced" if ntk.scoring in ("balanced_accuracy", "recall") else None
        for name in baselines.NAMES:
            start = time.perf_counter()
            model = baselines.fit_baseline(
                name, rows[train], self._problem_of(train), self.metric, balance, self.seed
            )
            seconds[name], answers[name] = time.perf_counter() - start, model.answers(rows[test])
        return FoldResult(answers, seconds, deviations, increases)
