"""What all classifiers and all regressors share: from raw scores to the answers that users get."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from deepkernels.estimators import targets
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.progress import showing
from deepkernels.solvers.calibration import calibrate
from deepkernels.solvers.conformal import HeldOutErrors
from deepkernels.solvers.problem import Merged, Problem


def held_out_samples(merged: Merged, rows: Array) -> tuple[Array, Array]:
    """Return the original samples of some distinct `rows`, and each one's position in `rows`."""
    position = np.full(len(merged.first) + 1, -1)  # The extra entry serves the group -1.
    position[rows] = np.arange(len(rows))
    samples = np.flatnonzero(position[merged.group] >= 0)
    return samples, position[merged.group[samples]]


class Scorer(BaseEstimator, ABC):
    """An estimator that reads samples and gives them a score for each class or output."""

    progress: bool

    @abstractmethod
    def _read(self, X: Any) -> Any:
        """Check new samples against those of `fit`, and put them in the form `_scores` takes."""

    @abstractmethod
    def _scores(self, samples: Any) -> Array: ...

    def _checked_scores(self, X: Any) -> Array:
        check_is_fitted(self, "held_out_score_")
        with showing(self.progress):
            return self._scores(self._read(X))


class ScoringClassifier(ClassifierMixin, Scorer):
    """Turns scores into classes and calibrated probabilities."""

    def _problem(self, y: Any, weights: Array) -> Problem:
        problem, self.classes_ = targets.label_problem(y, weights)
        return problem

    def _calibrate(self, problem: Problem, merged: Merged, rows: Array, held_out: Array) -> None:
        """Finish a fit, given held-out scores of the distinct `rows`."""
        self.calibration_ = calibrate(held_out, merged.problem.subset(rows))
        samples, position = held_out_samples(merged, rows)
        judged = problem.subset(samples)
        scores = self.calibration_.logits(held_out) if problem.task == "labels" else held_out
        hits = judged.hits(scores[position])
        self.held_out_score_ = float(np.average(hits, weights=judged.weights))

    def decision_function(self, X: Any) -> Array:
        """Return calibrated logits (n, classes); for two classes, the second's log-odds (n,)."""
        scores = self._checked_scores(X)
        logits = self.calibration_.logits(scores)
        is_binary = len(self.classes_) == 2 and not self.calibration_.independent
        return logits[:, 1] - logits[:, 0] if is_binary else logits

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities (n, classes), calibrated on held-out predictions."""
        scores = self._checked_scores(X)
        return self.calibration_.probabilities(scores)

    def predict(self, X: Any) -> Array:
        """Return the likeliest classes (n,), or a 0/1 matrix (n, labels) if y was one."""
        return self._decide(self.predict_proba(X))

    def _decide(self, probabilities: Array) -> Array:
        if self.calibration_.independent:
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]


class IntervalRegressor(RegressorMixin, Scorer):
    """Turns scores into predictions with standard deviations and conformal intervals."""

    @abstractmethod
    def _deviations(self, samples: Any) -> Array:
        """Return each sample's expected error, up to a factor that held-out errors supply."""

    def _problem(self, y: Any, weights: Array) -> Problem:
        problem, self.flat_target_ = targets.value_problem(y, weights)
        return problem

    def _measure_errors(
        self, problem: Problem, merged: Merged, rows: Array, held_out: Array, deviations: Array
    ) -> None:
        """Finish a fit, given held-out scores and deviations of the distinct `rows`."""
        samples, position = held_out_samples(merged, rows)
        judged, predicted = problem.subset(samples), held_out[position]
        ratios = (judged.targets - predicted) / deviations[position, None]
        self.errors_ = HeldOutErrors(ratios, judged.weights, len(rows))
        self.held_out_score_ = (
            float(r2_score(judged.targets, predicted, sample_weight=judged.weights))
            if len(samples) > 1
            else 0.0
        )

    def _shaped(self, values: Array) -> Array:
        return values[:, 0] if self.flat_target_ else values

    def _with_deviations(self, X: Any) -> tuple[Array, Array]:
        check_is_fitted(self, "held_out_score_")
        with showing(self.progress):
            samples = self._read(X)
            return self._scores(samples), self._deviations(samples)[:, None]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return predictions shaped like y; with `return_std`, also their standard deviations.

        A deviation is that of a new observation, noise included. It follows the Gaussian process
        of the kernel, scaled to match the held-out errors.
        """
        if not return_std:
            return self._shaped(self._checked_scores(X))
        scores, deviations = self._with_deviations(X)
        return self._shaped(scores), self._shaped(deviations * self.errors_.root_mean_square())

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return lower and upper bounds: shape (n, 2), or (n, outputs, 2) if y had columns.

        The intervals are conformal: they hold `coverage` of new rows that are drawn like the
        training rows, on average over those rows.
        """
        scores, deviations = self._with_deviations(X)
        half_widths = deviations * self.errors_.quantile(coverage)
        return self._shaped(np.stack([scores - half_widths, scores + half_widths], axis=-1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
