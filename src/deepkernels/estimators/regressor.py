"""From raw scores to predictions, standard deviations, intervals and quantiles."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from deepkernels.estimators import targets
from deepkernels.estimators.base import Scorer
from deepkernels.estimators.error_model import learn_errors
from deepkernels.estimators.holding_out import holdout_of
from deepkernels.estimators.record import record_of
from deepkernels.estimators.target_range import range_of
from deepkernels.runtime.arrays import Array, as_numbers
from deepkernels.runtime.progress import showing
from deepkernels.solvers.merging import Merged
from deepkernels.solvers.problem import Problem


class IntervalRegressor(RegressorMixin, Scorer):
    """Turns scores into predictions with standard deviations and conformal intervals."""

    target_range: Any = "auto"
    # How many free parameters a fit's choices amount to, for `learn_errors`.
    _choices = 1.0

    def _deviations(self, samples: Any) -> Array:
        """Return each sample's expected error, up to a factor that held-out errors supply."""
        return np.ones(len(samples))

    def _scores_and_deviations(self, samples: Any) -> tuple[Array, Array]:
        """Return both, for a subclass to override if they share work."""
        return self._scores(samples), self._deviations(samples)

    def _noise_columns(self, samples: Any) -> Array:
        """Return numbers (n, any) on which the noise level may depend, beside the prediction."""
        return np.empty((len(samples), 0))

    def _problem(self, y: Any, weights: Array, groups: Any = None, order_by: Any = None) -> Problem:
        problem, self.flat_target_ = targets.value_problem(y, weights)
        self.range_ = range_of(problem.targets[weights > 0], self.target_range)
        return replace(problem, holdout=holdout_of(groups, order_by, weights))

    def _finish(
        self,
        problem: Problem,
        merged: Merged,
        rows: Array,
        held_out: Array,
        deviations: Array | None = None,
        *,
        positions: Array | None = None,
        columns: Array | None = None,
    ) -> None:
        """Learn the errors of the held-out scores of the distinct `rows`, and keep their record.

        `deviations` are what `_deviations` would give those rows if they were held out, and
        `columns` are the `_noise_columns` of all distinct rows. The rest is as for a classifier.
        """
        record = record_of(problem, merged, rows, self.answers_from(held_out), positions)
        by_row = np.ones(len(merged.first))
        by_row[rows] = 1.0 if deviations is None else deviations
        columns = np.empty((len(by_row), 0)) if columns is None else columns
        self.error_scale_, self.errors_, scales = learn_errors(
            record, by_row, columns, self._choices
        )
        self._keep(replace(record, deviations=scales * self.errors_.root_mean_square()))

    def answers_from(self, scores: Array) -> Array:
        return self.range_.clip(scores)

    def _shaped(self, values: Array) -> Array:
        return values[:, 0] if self.flat_target_ else values

    def predict_with_scales(self, samples: Any) -> tuple[Array, Array]:
        """Return the predictions of encoded samples, and the scales of their errors."""
        with showing(self.progress):
            scores, deviations = self._scores_and_deviations(samples)
        predictions = self.answers_from(scores)
        return predictions, self.error_scale_(predictions, deviations, self._noise_columns(samples))

    def bounds_from(self, predictions: Array, scales: Array, coverage: float) -> Array:
        """Return intervals (n, outputs, 2), given what `predict_with_scales` returns."""
        half_widths = scales * self.errors_.size_quantile(coverage)
        lower, upper = self.range_.clip(np.array([-half_widths, half_widths]) + predictions)
        return np.stack([np.minimum(lower, predictions), np.maximum(upper, predictions)], axis=-1)

    def quantiles_from(self, predictions: Array, scales: Array, levels: Any) -> Array:
        """Return quantiles (n, outputs, levels), given what `predict_with_scales` returns."""
        ratios = [self.errors_.quantile(float(level)) for level in levels]
        return np.stack([self.range_.clip(predictions + scales * r) for r in ratios], axis=-1)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return predictions shaped like y; with `return_std`, also their standard deviations.

        A deviation is that of a new observation, noise included. It grows with the distance from
        the training samples, and follows a noise level that is learned from the held-out errors.
        """
        if not return_std:
            scores = self._checked_scores(X)
            return self._shaped(self.answers_from(scores))
        predictions, scales = self.predict_with_scales(self.encode(X))
        return self._shaped(predictions), self._shaped(scales * self.errors_.root_mean_square())

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return lower and upper bounds: shape (n, 2), or (n, outputs, 2) if y had columns.

        The intervals are conformal: they hold `coverage` of new samples that are drawn like the
        held-out ones, on average. Their widths follow each sample's standard deviation, and they
        stop at the ends of the target's range.
        """
        return self._shaped(self.bounds_from(*self.predict_with_scales(self.encode(X)), coverage))

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Array:
        """Return values that the target stays below with these probabilities.

        The shape is (n, quantiles), or (n, outputs, quantiles) if y had columns. Unlike an
        interval, quantiles follow the skew of the held-out errors.
        """
        levels = as_numbers(np.ravel(quantiles), "quantiles")
        return self._shaped(self.quantiles_from(*self.predict_with_scales(self.encode(X)), levels))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
