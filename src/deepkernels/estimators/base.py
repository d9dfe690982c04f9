"""What all classifiers and all regressors share: from raw scores to the answers that users get."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from deepkernels.estimators import targets
from deepkernels.estimators.record import HeldOutRecord, record_of
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import showing
from deepkernels.solvers.calibration import Calibration, calibrate
from deepkernels.solvers.conformal import HeldOutErrors
from deepkernels.solvers.merging import Merged
from deepkernels.solvers.problem import Problem


class Scorer(BaseEstimator, ABC):
    """An estimator that reads samples and gives them a score for each class or output.

    A subclass's `fit` begins with `_problem` and ends with `_finish`. The methods without an
    underscore here serve the package's own inspection, and are no part of the public interface.
    """

    progress: bool

    @abstractmethod
    def _read(self, X: Any) -> Any:
        """Check new samples against those of `fit`, and put them in the form `_scores` takes."""

    @abstractmethod
    def _scores(self, samples: Any) -> Array: ...

    @abstractmethod
    def answers_from(self, scores: Array) -> Array:
        """Turn raw scores into probabilities or predicted values: (n, outputs)."""

    def encode(self, X: Any) -> Any:
        """Return new samples in the form that `raw_scores` takes."""
        check_is_fitted(self, "held_out_score_")
        with showing(self.progress):
            return self._read(X)

    def raw_scores(self, samples: Any) -> Array:
        """Return the scores (n, outputs) of encoded samples, before any calibration."""
        return self._scores(samples)

    def predict_encoded(self, samples: Any) -> Array:
        """Return the probabilities or values (n, outputs) of encoded samples, with no checks."""
        return self.answers_from(self._scores(samples))

    def held_out_record(self, purpose: str = "This") -> HeldOutRecord:
        """Return `held_out_`, or say that the model is too old for some purpose."""
        check_is_fitted(self, "held_out_score_")
        if not hasattr(self, "held_out_"):
            raise InputError(
                f"{purpose} needs the held-out predictions of the training samples, which a model "
                "from an earlier release does not keep. Refit the model."
            )
        return self.held_out_

    def _keep(self, record: HeldOutRecord) -> None:
        self.held_out_, self.held_out_score_ = record, record.score
        record.warn_if_no_better_than_baseline()

    def _checked_scores(self, X: Any) -> Array:
        samples = self.encode(X)
        with showing(self.progress):
            return self._scores(samples)


class ScoringClassifier(ClassifierMixin, Scorer):
    """Turns scores into classes and calibrated probabilities."""

    def _problem(self, y: Any, weights: Array, groups: Any = None, order_by: Any = None) -> Problem:
        problem, self.classes_ = targets.label_problem(y, weights)
        return replace(problem, holdout=targets.holdout_of(groups, order_by, weights))

    def _finish(
        self,
        problem: Problem,
        merged: Merged,
        rows: Array,
        held_out: Array,
        *,
        positions: Array | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        """Calibrate on the held-out scores of the distinct `rows`, and keep their record.

        `problem` is that of the samples before merging, without class weights. `positions` are
        those samples' places in the user's X, if some were left out. A model that has its own
        `calibration` passes it.
        """
        self.calibration_ = calibration or calibrate(held_out, merged.problem.subset(rows))
        self._keep(record_of(problem, merged, rows, self.answers_from(held_out), positions))

    _calibrate = _finish  # ALIAS

    def answers_from(self, scores: Array) -> Array:
        return self.calibration_.probabilities(scores)

    def decision_function(self, X: Any) -> Array:
        """Return calibrated logits (n, classes); for two classes, the second's log-odds (n,)."""
        scores = self._checked_scores(X)
        logits = self.calibration_.logits(scores)
        is_binary = len(self.classes_) == 2 and not self.calibration_.independent
        return logits[:, 1] - logits[:, 0] if is_binary else logits

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities (n, classes), calibrated on held-out predictions."""
        return self.answers_from(self._checked_scores(X))

    def predict(self, X: Any) -> Array:
        """Return the likeliest classes (n,), or a 0/1 matrix (n, labels) if y was one."""
        return self._decide(self.predict_proba(X))

    def _decide(self, probabilities: Array) -> Array:
        if self.calibration_.independent:
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]


class IntervalRegressor(RegressorMixin, Scorer):
    """Turns scores into predictions with standard deviations and conformal intervals."""

    def _deviations(self, samples: Any) -> Array:
        """Return each sample's expected error, up to a factor that held-out errors supply."""
        return np.ones(len(samples))

    def _scores_and_deviations(self, samples: Any) -> tuple[Array, Array]:
        """Return both, for a subclass to override if they share work."""
        return self._scores(samples), self._deviations(samples)

    def _problem(self, y: Any, weights: Array, groups: Any = None, order_by: Any = None) -> Problem:
        problem, self.flat_target_ = targets.value_problem(y, weights)
        return replace(problem, holdout=targets.holdout_of(groups, order_by, weights))

    def _finish(
        self,
        problem: Problem,
        merged: Merged,
        rows: Array,
        held_out: Array,
        deviations: Array | None = None,
        *,
        positions: Array | None = None,
    ) -> None:
        """Learn the errors of the held-out scores of the distinct `rows`, and keep their record.

        `deviations` are what `_deviations` would give those rows if they were held out. The other
        arguments are as for a classifier.
        """
        deviations = np.ones(len(rows)) if deviations is None else deviations
        record = record_of(problem, merged, rows, held_out, positions)
        by_row = np.ones(len(merged.first))
        by_row[rows] = deviations
        expected, scored = by_row[record.rows, None], record.is_scored
        ratios = (record.targets - record.predictions) / expected
        self.errors_ = HeldOutErrors(ratios[scored], record.weights[scored], len(rows))
        self._keep(replace(record, deviations=expected * self.errors_.root_mean_square()))

    def answers_from(self, scores: Array) -> Array:
        return scores

    def _shaped(self, values: Array) -> Array:
        return values[:, 0] if self.flat_target_ else values

    def _with_deviations(self, X: Any) -> tuple[Array, Array]:
        samples = self.encode(X)
        with showing(self.progress):
            scores, deviations = self._scores_and_deviations(samples)
        return scores, deviations[:, None]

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
