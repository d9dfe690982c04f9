"""From the predictions of every fold to scores with their standard errors."""

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from deepkernels.comparison import baselines
from deepkernels.comparison.contest import Contest, FoldResult
from deepkernels.comparison.report import NTK, Comparison
from deepkernels.metrics import METRICS, Metric
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.solvers.problem import Problem
from deepkernels.tables import importances


def summarise(
    contest: Contest,
    splits: list[tuple[Array, Array]],
    results: list[FoldResult],
    frame: pd.DataFrame,
) -> Comparison:
    tested = np.concatenate([test for _, test in splits])
    fold_of = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
    problem, index, classes = contest.problem.subset(tested), frame.index[tested], contest.classes
    answers = {n: np.concatenate([r.answers[n] for r in results]) for n in results[0].answers}
    by_fold = {
        metric.label: pd.DataFrame(
            {name: _fold_scores(metric, problem, found, fold_of) for name, found in answers.items()}
        ).rename_axis("fold")
        for metric in METRICS[problem.task].values()
    }
    scores = _summary(by_fold[contest.metric.label], splits)
    if scores["score"].isna().any():
        raise InputError(f"No fold has the classes that {contest.metric.label} needs.")
    scores["seconds"] = pd.DataFrame([result.seconds for result in results]).mean()
    scores = scores.sort_values(
        "score", ascending=not contest.metric.higher_is_better, kind="stable"
    )
    if classes is None:
        deviations = np.concatenate([result.deviations for result in results])
        uncertainty, confusion = pd.DataFrame({"std": deviations}, index), None
    else:
        truth, chosen = baselines.truth_of(problem), answers[NTK].argmax(axis=1)
        counts = confusion_matrix(truth, chosen, labels=np.arange(len(classes)))
        uncertainty = pd.DataFrame(answers[NTK], index, classes)
        confusion = pd.DataFrame(counts, classes, classes)
    found = importances.summarised([r.loss_increases for r in results], list(frame.columns))
    found = found.sort_values("share", ascending=False, kind="stable")
    columns = {"target": problem.targets} | answers
    return Comparison(
        contest.metric.label,
        scores,
        by_fold[contest.metric.label],
        pd.DataFrame({name: contest.spelled(values) for name, values in columns.items()}, index),
        uncertainty,
        found["share"].clip(0).rename(None),
        found["error"].rename(None),
        pd.DataFrame({label: table.mean() for label, table in by_fold.items()}).loc[scores.index],
        confusion,
    )


def _fold_scores(metric: Metric, problem: Problem, answers: Array, fold_of: Array) -> list[float]:
    truth, scores = baselines.truth_of(problem), []
    for fold in range(fold_of.max() + 1):
        is_tested = fold_of == fold
        if metric is METRICS["values"]["r2"]:
            scores.append(1 - np.mean((truth - answers[:, 0])[is_tested] ** 2) / (truth.var() or 1))
            continue
        # Other folds' rows weigh nothing, but make "the rarer class" the same one in every fold.
        kept = np.isin(truth, truth[is_tested])
        scores.append(metric(truth[kept], answers[kept], is_tested[kept].astype(float)))
    return scores


def _summary(by_fold: pd.DataFrame, splits: list[tuple[Array, Array]]) -> pd.DataFrame:
    overlap = np.mean([len(test) / len(train) for train, test in splits])
    factor = np.sqrt(1 / by_fold.count() + overlap)
    differences = by_fold.sub(by_fold[NTK], axis=0)
    columns = {
        "score": by_fold.mean(),
        "error": by_fold.std() * factor,
        "difference": differences.mean(),
        "difference_error": differences.std() * factor,
    }
    return pd.DataFrame(columns)
