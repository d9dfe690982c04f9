"""Scores of predictions, by the names that the command line prints, and of images and rankings."""

import math

import numpy as np
from sklearn import metrics

from deepkernels.runtime.arrays import Array


def of_classes(truth: Array, probabilities: Array) -> dict[str, float]:
    """Score probabilities against class numbers, where -1 is a class that the model lacks."""
    is_right, is_known = probabilities.argmax(axis=1) == truth, truth >= 0
    scores = {
        "accuracy": is_right.mean(),
        "balanced accuracy": np.mean([is_right[truth == c].mean() for c in np.unique(truth)]),
    }
    if is_known.any():
        chances = probabilities[is_known, truth[is_known]]
        scores["log loss"] = -np.log(np.maximum(chances, 1e-15)).mean()
    if probabilities.shape[1] == 2 and set(truth) == {0, 1}:
        scores["ROC AUC"] = metrics.roc_auc_score(truth, probabilities[:, 1])
    return scores


def of_labels(truth: Array, probabilities: Array, names: list[str]) -> dict[str, float]:
    """Score probabilities against a 0/1 matrix. A label with no example has no precision."""
    precisions = {
        f"average precision of {name}": metrics.average_precision_score(column, found)
        for name, column, found in zip(names, truth.T, probabilities.T, strict=True)
        if column.any()
    }
    mean = {"mean average precision": np.mean(list(precisions.values()))} if precisions else {}
    return mean | {"accuracy for each label": np.mean((probabilities > 0.5) == truth)} | precisions


def of_values(truth: Array, predictions: Array) -> dict[str, float]:
    errors = truth - predictions
    r2 = {"R^2": metrics.r2_score(truth, predictions)} if np.ptp(truth) > 0 else {}
    return r2 | {"RMSE": np.sqrt(np.mean(errors**2)), "MAE": np.mean(np.abs(errors))}


def psnr(truth: Array, found: Array, peak: float = 255) -> float:
    """Return the peak signal-to-noise ratio in dB, which is infinite for equal images."""
    error = np.mean(np.square(truth.astype(float) - found))
    return 10 * math.log10(peak**2 / error) if error else math.inf


def average_precision(is_relevant: Array) -> float:
    """Score a whole ranking, best first, by the trapezoids under its precision-recall curve."""
    ranks = np.flatnonzero(is_relevant)
    hits = np.arange(len(ranks))
    before = np.where(ranks > 0, hits / np.maximum(ranks, 1), 1)
    return float(np.mean(before + (hits + 1) / (ranks + 1)) / 2)
