"""Scores of predictions, by the names that `--scoring` takes, and of images and rankings."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn import config_context, metrics

from deepkernels.runtime.arrays import Array


@dataclass(frozen=True)
class Metric:
    """A score of `truth` and `predictions`, which is NaN where it is not defined.

    For classes, these are class numbers (n,), with -1 for one that the model lacks, and
    probabilities (n, classes). For labels and values, both have the same shape.

    Attributes:
        label: The name that is printed.
        function: Takes both arrays and `sample_weight`.
        higher_is_better: False for errors, which are reported as positive numbers.
        goes_by_choice: Whether only the chosen class counts, and not the probabilities.
    """

    label: str
    function: Callable[..., float]
    higher_is_better: bool = True
    goes_by_choice: bool = False

    def __call__(self, truth: Array, predictions: Array, weights: Array | None = None) -> float:
        with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
            warnings.simplefilter("ignore", UserWarning)  # About classes that a sample lacks.
            return float(self.function(truth, predictions, sample_weight=weights))


def classes_of_interest(truth: Array, class_count: int) -> Array:
    """Return the rarer of two classes, the second if they tie; of more, all that occur."""
    counts = np.bincount(truth[truth >= 0], minlength=class_count)
    if class_count == 2 and counts.all():
        return np.array([int(counts[1] <= counts[0])])
    return np.flatnonzero(counts)


def _of_choices(
    score: Callable[..., float], truth: Array, probabilities: Array, sample_weight: Array | None
) -> float:
    return score(truth, probabilities.argmax(axis=1), sample_weight=sample_weight)


def _recall(truth: Array, probabilities: Array, sample_weight: Array | None) -> float:
    labels = classes_of_interest(truth, probabilities.shape[1])
    recall = partial(metrics.recall_score, labels=labels, average="macro")
    return _of_choices(recall, truth, probabilities, sample_weight) if len(labels) else math.nan


def _against_the_rest(
    score: Callable[..., float], truth: Array, probabilities: Array, sample_weight: Array | None
) -> float:
    """Average a score of rankings over the classes of interest, or over the labels that vary."""
    if truth.ndim == 1:
        columns = classes_of_interest(truth, probabilities.shape[1])
        truth, probabilities = truth[:, None] == columns, probabilities[:, columns]
    scores = [
        score(is_present, found, sample_weight=sample_weight)
        for is_present, found in zip(truth.T, probabilities.T, strict=True)
        if is_present.any() and not is_present.all()
    ]
    return float(np.mean(scores)) if scores else math.nan


def _log_loss(truth: Array, probabilities: Array, sample_weight: Array | None) -> float:
    if not (is_known := truth >= 0).any():
        return math.nan
    return metrics.log_loss(
        truth[is_known],
        probabilities[is_known].astype(float),
        labels=np.arange(probabilities.shape[1]),
        sample_weight=None if sample_weight is None else sample_weight[is_known],
    )


def _accuracy_of_labels(truth: Array, probabilities: Array, sample_weight: Array | None) -> float:
    return 1 - metrics.hamming_loss(truth, probabilities > 0.5, sample_weight=sample_weight)


def _r2(truth: Array, predictions: Array, sample_weight: Array | None) -> float:
    if not np.ptp(truth, axis=0).any():
        return math.nan
    return metrics.r2_score(truth, predictions, sample_weight=sample_weight)


_AVERAGE_PRECISION = partial(_against_the_rest, metrics.average_precision_score)
_AUC = Metric("ROC AUC", partial(_against_the_rest, metrics.roc_auc_score))

# By task, and then by scikit-learn's name. A task's first is its usual score.
METRICS = {
    "classes": {
        "accuracy": Metric(
            "accuracy", partial(_of_choices, metrics.accuracy_score), goes_by_choice=True
        ),
        "balanced_accuracy": Metric(
            "balanced accuracy",
            partial(_of_choices, metrics.balanced_accuracy_score),
            goes_by_choice=True,
        ),
        "neg_log_loss": Metric("log loss", _log_loss, higher_is_better=False),
        "roc_auc": _AUC,
        "average_precision": Metric("average precision", _AVERAGE_PRECISION),
        "recall": Metric("recall", _recall, goes_by_choice=True),
    },
    "labels": {
        "accuracy": Metric("accuracy for each label", _accuracy_of_labels, goes_by_choice=True),
        "average_precision": Metric("mean average precision", _AVERAGE_PRECISION),
        "roc_auc": _AUC,
    },
    "values": {
        "r2": Metric("R^2", _r2),
        "neg_root_mean_squared_error": Metric(
            "RMSE", metrics.root_mean_squared_error, higher_is_better=False
        ),
        "neg_mean_absolute_error": Metric(
            "MAE", metrics.mean_absolute_error, higher_is_better=False
        ),
    },
}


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
