"""Predictions beside the truth: each score with its baseline and its standard error."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import confusion_matrix

from deepkernels.metrics import METRICS, Metric
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Task

_MOST_PARTS, _LEAST_PARTS = 30, 10
_PARTS_TIMES_COLUMNS = 120  # Each part costs a pass over every column of the predictions.


@dataclass(frozen=True)
class Estimate:
    """A score, and the score of a model that ignores X."""

    value: float
    standard_error: float
    baseline: float


@dataclass(frozen=True)
class Evaluation:
    """Scored samples.

    Attributes:
        task: `"classes"`, `"labels"` or `"values"`.
        truth: As `Metric` takes it.
        predictions: Probabilities or values (n, outputs).
        constant: What a model that ignores X predicts (outputs,): shares of classes, or means.
        weights: The samples' weights, if they have any.
        units: Numbers shared by samples that are not independent, such as a group's.
        choices: 0 and 1 for each class or label, if a threshold or costs decided them.
    """

    task: Task
    truth: Array
    predictions: Array
    constant: Array
    weights: Array | None = None
    units: Array | None = None
    choices: Array | None = None

    def estimates(self) -> dict[str, Estimate]:
        """Return every score that is defined for these samples, by its name in `METRICS`."""
        found = {name: self.estimate(metric) for name, metric in METRICS[self.task].items()}
        return {name: each for name, each in found.items() if not np.isnan(each.value)}

    def estimate(self, metric: Metric) -> Estimate:
        """Return a score. Its error is by the jackknife, which leaves out whole units in turn."""
        use_choices = metric.goes_by_choice and self.choices is not None
        answers = np.asarray(self.choices if use_choices else self.predictions)
        weights = np.ones(len(answers)) if self.weights is None else self.weights
        parts = self._parts()
        without_each = np.array(
            [
                metric(self.truth[kept], answers[kept], weights[kept])
                for part in range(parts.max() + 1)
                if (kept := parts != part).any()
            ]
        )
        defined = without_each[~np.isnan(without_each)]
        return Estimate(
            metric(self.truth, answers, weights),
            float(np.sqrt((len(defined) - 1) * defined.var())) if len(defined) > 1 else np.nan,
            metric(self.truth, np.tile(self.constant, (len(answers), 1)), weights),
        )

    def _parts(self) -> Array:
        units = np.arange(len(self.truth)) if self.units is None else self.units
        units = np.unique(units, return_inverse=True)[1]
        count = np.clip(_PARTS_TIMES_COLUMNS // len(self.constant), _LEAST_PARTS, _MOST_PARTS)
        return np.random.default_rng(0).permutation(units.max() + 1)[units] % count

    def confusion(self) -> Array:
        """Count the samples of each known class (rows) by the class that they get (columns)."""
        chosen = (self.predictions if self.choices is None else self.choices).argmax(axis=1)
        count = len(self.constant)
        if not (self.truth >= 0).any():
            return np.zeros((count, count), int)
        return confusion_matrix(self.truth, chosen, labels=np.arange(count))
