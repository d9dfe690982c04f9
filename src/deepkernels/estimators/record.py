"""What a fit keeps of its training samples: their held-out predictions, and the score of those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.metrics import r2_score

from deepkernels.estimators.evaluation import Estimate, Evaluation
from deepkernels.metrics import METRICS
from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.runtime.errors import warn
from deepkernels.solvers.holdout import Holdout
from deepkernels.solvers.merging import Merged
from deepkernels.solvers.problem import Problem, Task

_LEAST_SAMPLES_TO_WARN = 20
_CLEAR_GAIN = 1.0  # In standard errors.
_NEGLIGIBLE_GAIN = 0.1  # In accuracy or R^2.


@dataclass(frozen=True)
class HeldOutRecord:
    """An entry for each training sample of positive weight, in the order of X.

    Attributes:
        task: `"classes"`, `"labels"` or `"values"`.
        positions: The sample's place in the X of `fit`.
        rows: The model's distinct row into which it was merged.
        targets: Its values, or 0 and 1 for each class or label: (samples, outputs).
        weights: Its sample weight, without that of its class.
        predictions: Its held-out values or probabilities, shaped like `targets`. They are NaN for
            a sample that was not held out, as in a large table.
        holdout: Its group or period, if samples were not held out alone.
        class_weights: The factors of `class_weight`, to which the probabilities refer.
        deviations: For values, the standard deviation expected of each prediction's error.
    """

    task: Task
    positions: Array
    rows: Array
    targets: Array
    weights: Array
    predictions: Array
    holdout: Holdout
    class_weights: Array | None = None
    deviations: Array | None = None

    @property
    def is_held_out(self) -> Array:
        return ~np.isnan(self.predictions[:, 0])

    @cached_property
    def is_scored(self) -> Array:
        """Which samples the score counts: those held out, but for the first period of time."""
        scored = self.is_held_out & self.holdout.is_scored(len(self.rows))
        return scored if scored.any() else self.is_held_out

    @cached_property
    def units(self) -> Array:
        """For each scored sample, a number from 0 that it shares with those held out with it."""
        units = self.rows if self.holdout.units is None else self.holdout.units
        return np.unique(units[self.is_scored], return_inverse=True)[1]

    @property
    def measure(self) -> str:
        return "R^2" if self.task == "values" else "accuracy"

    def scored(self) -> tuple[Array, Array, Array]:
        """Return the targets, predictions and weights of the scored samples."""
        kept = self.is_scored
        return self.targets[kept].astype(float), self.predictions[kept], self.weights[kept]

    def baseline_predictions(self) -> Array:
        """Return what a model that ignores X predicts: the mean, or the classes' shares."""
        targets, _, weights = self.scored()
        return np.broadcast_to(np.average(targets, axis=0, weights=weights), targets.shape)

    @property
    def score(self) -> float:
        """The accuracy, for labels the mean over labels; or R^2, the mean over outputs."""
        return self._score_of(self.scored()[1])

    @property
    def baseline(self) -> float:
        """The score of always answering with the commonest class, or with the mean."""
        return 0.0 if self.task == "values" else self._score_of(self.baseline_predictions())

    @property
    def standard_error(self) -> float:
        """The score's standard error, by the jackknife over the units that were held out."""
        if self.task == "values":
            return self._gain_in_squared_error()[1]
        _, predictions, weights = self.scored()
        return self._ratio(weights * self._hits(predictions), weights)[1]

    @property
    def beats_baseline(self) -> bool:
        """Whether the squared error of the values or probabilities is clearly below the baseline's.

        Accuracy would not do: useful probabilities of a rare class may never pass one half.
        """
        gain, error = self._gain_in_squared_error()
        return bool(gain > _CLEAR_GAIN * error)

    def beats(self, other: "HeldOutRecord") -> bool:
        """Say whether the squared error is clearly below that of another model of these samples."""
        # Where the other has no prediction, the two are level.
        rival = np.where(other.is_scored[:, None], other.predictions, self.predictions)
        gain, error = self._gain_in_squared_error(rival[self.is_scored])
        return bool(gain > _CLEAR_GAIN * error)

    def evaluation(self) -> Evaluation:
        targets, predictions, weights = self.scored()
        truth = targets.argmax(axis=1) if self.task == "classes" else targets
        constant = self.baseline_predictions()[0]
        return Evaluation(self.task, truth, predictions, constant, weights, self.units)

    def summary(self) -> dict[str, Estimate]:
        """Return every score with its baseline and standard error, by its name in `METRICS`."""
        estimates, usual = self.evaluation().estimates(), next(iter(METRICS[self.task]))
        return estimates | {usual: Estimate(self.score, self.standard_error, self.baseline)}

    def warn_if_no_better_than_baseline(self) -> None:
        targets = self.scored()[0]
        can_tell = len(targets) >= _LEAST_SAMPLES_TO_WARN and np.ptp(targets, axis=0).any()
        if (
            can_tell
            and not self.beats_baseline
            and self.score <= self.baseline + 2 * self.standard_error
        ):
            answer = "the mean" if self.task == "values" else "the commonest class"
            is_ahead = self.score > self.baseline + _NEGLIGIBLE_GAIN
            degree = "not clearly better" if is_ahead else "no better"
            warn(
                f"The model is {degree} than always answering {answer}: its held-out "
                f"{self.measure} is {self.score:.3f} (standard error {self.standard_error:.3f}), "
                f"against {self.baseline:.3f}. It needs more samples, or more telling ones."
            )

    def _hits(self, probabilities: Array) -> Array:
        targets = self.scored()[0]
        if self.task == "labels":
            return np.mean((probabilities > 0.5) == targets, axis=1)
        return targets[np.arange(len(targets)), probabilities.argmax(axis=1)]

    def _score_of(self, predictions: Array) -> float:
        targets, _, weights = self.scored()
        if self.task != "values":
            return float(np.average(self._hits(predictions), weights=weights))
        return (
            float(r2_score(targets, predictions, sample_weight=weights))
            if len(targets) > 1
            else 0.0
        )

    def _gain_in_squared_error(self, rival: Array | None = None) -> tuple[float, float]:
        """Return the share of a rival's squared error that is gone, and its standard error.

        The rival's predictions are of the scored samples. By default they are the baseline's.
        """
        targets, predictions, weights = self.scored()
        if self.class_weights is not None:
            weights = weights * (targets @ self.class_weights)
        mean = np.average(targets, axis=0, weights=weights) if weights.any() else 0
        errors = (targets - predictions) ** 2
        spreads = (targets - (mean if rival is None else rival)) ** 2
        scales = (
            reciprocal(weights @ spreads) if self.task == "values" else np.ones(targets.shape[1])
        )
        ratio, error = self._ratio(weights * (errors @ scales), weights * (spreads @ scales))
        return 1 - ratio, error

    def _ratio(self, above: Array, below: Array) -> tuple[float, float]:
        """Return the ratio of two sums over the scored samples, and its standard error."""
        units = self.units if self.units.any() else np.arange(len(above))
        above, below = np.bincount(units, above), np.bincount(units, below)
        without_each = (above.sum() - above) * reciprocal(below.sum() - below)
        ratio = above.sum() / (below.sum() or 1.0)
        return float(ratio), float(np.sqrt((len(above) - 1) * without_each.var()))


def record_of(
    problem: Problem, merged: Merged, rows: Array, predictions: Array, positions: Array | None
) -> HeldOutRecord:
    """Return the record of a problem's samples, given predictions for some distinct `rows`."""
    used = np.flatnonzero(merged.row_of >= 0)
    precision = float if problem.task == "values" else np.float32
    by_row = np.full((len(merged.first), predictions.shape[1]), np.nan, precision)
    by_row[rows] = predictions
    class_weights = None
    if problem.task == "classes":
        weighed = merged.problem.weights @ merged.problem.targets
        class_weights = weighed * reciprocal(problem.weights @ problem.targets)
    return HeldOutRecord(
        problem.task,
        used if positions is None else positions[used],
        merged.row_of[used],
        problem.targets[used].astype(float if problem.task == "values" else np.uint8),
        problem.weights[used],
        by_row[merged.row_of[used]],
        merged.problem.holdout.subset(merged.row_of[used]),
        class_weights,
    )
