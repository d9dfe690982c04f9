"""From raw scores to probabilities, classes and sets of classes."""

from dataclasses import replace
from typing import Any

from sklearn.base import ClassifierMixin

from deepkernels.estimators import targets
from deepkernels.estimators.base import Scorer
from deepkernels.estimators.class_sets import conformal_sets
from deepkernels.estimators.decisions import choose_classes, choose_labels
from deepkernels.estimators.holding_out import holdout_of
from deepkernels.estimators.record import record_of
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.calibration import Calibration, calibrate
from deepkernels.solvers.merging import Merged
from deepkernels.solvers.problem import Problem


class ScoringClassifier(ClassifierMixin, Scorer):
    """Turns scores into classes and calibrated probabilities."""

    def _problem(self, y: Any, weights: Array, groups: Any = None, order_by: Any = None) -> Problem:
        problem, self.classes_ = targets.label_problem(y, weights)
        return replace(problem, holdout=holdout_of(groups, order_by, weights))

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
        scores = self._checked_scores(X)
        return self.answers_from(scores)

    def predict(self, X: Any, *, threshold: Any = None, costs: Any = None) -> Array:
        """Return classes (n,), or a 0/1 matrix (n, labels) if y was one. By default, the likeliest.

        Args:
            X: The samples.
            threshold: The probability from which a class is chosen, as `{"fraud": 0.1}`. A bare
                number is for the second of two `classes_`, or for every label.
            costs: What each kind of mistake costs; the class of least expected cost is chosen.
                `{"fraud": 20}` is the cost of missing that class, and `{("fraud", "ok"): 20}` that
                of giving a true class another. Other mistakes cost 1. A matrix has a row for each
                true class and a column for each prediction.
        """
        return self.decide(self.predict_proba(X), threshold, costs)

    def decide(self, probabilities: Array, threshold: Any = None, costs: Any = None) -> Array:
        """Return what `predict` would, given the probabilities."""
        if self.calibration_.independent:
            return choose_labels(probabilities, self.classes_, threshold, costs)
        return self.classes_[choose_classes(probabilities, self.classes_, threshold, costs)]

    def predict_set(self, X: Any, coverage: float = 0.9, *, per_class: bool = False) -> Array:
        """Return a boolean matrix (n, classes): for each sample, the classes that remain possible.

        The sets are conformal: they hold the true class for at least `coverage` of new samples
        that are drawn like the training samples. With `per_class`, that holds within each class,
        rare ones too. A set always has the likeliest class.
        """
        record = self.held_out_record("A set of classes")
        return conformal_sets(self.predict_proba(X), record, coverage, per_class)
