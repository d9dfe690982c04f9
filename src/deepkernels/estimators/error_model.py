"""The deviation expected of each prediction, learned from the record of held-out errors."""

from dataclasses import dataclass

import numpy as np

from deepkernels.estimators.record import HeldOutRecord
from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.solvers.conformal import HeldOutErrors, effective_count
from deepkernels.solvers.holdout import Holdout
from deepkernels.solvers.noise import NoiseLevel, fit_noise_level
from deepkernels.solvers.problem import Problem

_MOST_OUTPUTS = 10  # With more, the noise level of each is taken as constant.
_LEAST_MODEL_SHARE = 0.05  # Of the variance, so that deviations always grow away from the data.


@dataclass(frozen=True)
class ErrorScale:
    """sqrt(d^2 + floor) x level(prediction, d, columns), up to a factor, for each output.

    d is the model's own deviation, which grows with the distance from the training samples. It
    can vanish at a setting that was measured several times, so `floors` hold the variance among
    repeated measurements. `levels` is empty if the noise is taken as constant.
    """

    floors: Array
    levels: list[NoiseLevel]

    def __call__(self, predictions: Array, deviations: Array, columns: Array) -> Array:
        scales = np.sqrt(deviations[:, None] ** 2 + self.floors)
        for output, level in enumerate(self.levels):
            scales[:, output] *= level(np.c_[predictions[:, output], deviations, columns])
        return scales


def learn_errors(
    record: HeldOutRecord, deviations: Array, columns: Array, choices: float
) -> tuple[ErrorScale, HeldOutErrors, Array]:
    """Return the scale, the errors in its units, and its held-out value for each sample.

    `deviations` and `columns` are by distinct row. `choices` says how many free parameters were
    tuned on these errors. That makes them too small, which matters on a few dozen rows.
    """
    targets, predictions, weights = record.scored()
    rows, first, row_of = np.unique(record.rows[record.is_scored], True, True)
    errors, own = targets - predictions, deviations[rows][row_of]
    total = np.average(errors**2, axis=0, weights=weights)
    repeated = np.minimum(_variance_of_repeats(errors, row_of), (1 - _LEAST_MODEL_SHARE) * total)
    floors = np.average(own**2, weights=weights) * repeated * reciprocal(total - repeated)
    scales, levels = np.sqrt(deviations[:, None] ** 2 + floors), []
    row_weights, holdout = np.bincount(row_of, weights), Holdout(record.units[first])
    for output in range(errors.shape[1] if errors.shape[1] <= _MOST_OUTPUTS else 0):
        sizes = np.bincount(row_of, weights * np.abs(errors[:, output])) / row_weights
        level, held_out = fit_noise_level(
            np.c_[predictions[first, output], deviations[rows], columns[rows]],
            Problem("values", (sizes / scales[rows, output])[:, None], row_weights, holdout),
            favoured=2,
        )
        levels.append(level)
        scales[rows, output] *= held_out
    ratios = errors / scales[rows][row_of]
    count = effective_count(np.abs(ratios).mean(axis=1), record.units, len(rows))
    optimism = 1 + choices / len(rows) + (choices / len(rows)) ** 2
    found = HeldOutErrors(ratios * optimism, weights, len(rows), count)
    return ErrorScale(floors, levels), found, scales[record.rows]


def _variance_of_repeats(errors: Array, row_of: Array) -> Array:
    """Return the pooled variance among samples of one row, which is 0 if none is repeated."""
    counts = np.bincount(row_of)
    means = np.column_stack([np.bincount(row_of, column) for column in errors.T]) / counts[:, None]
    return np.sum((errors - means[row_of]) ** 2, axis=0) / max(len(errors) - len(counts), 1)
