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
_FLOOR_SHARES = np.array([0.5, 0.25, 0.1, 0.03, 0.01, 1e-3, 1e-4])
_CLEARLY_LESS_LIKELY = 2.0  # In log likelihood.


@dataclass(frozen=True)
class ErrorScale:
    """sqrt(d^2 + floor) x level(prediction, d, columns), up to a factor, for each output.

    d is the model's own deviation, which grows with the distance from the training samples. It
    can vanish at a training sample although the errors do not, as when a measurement is repeated,
    so `floors` hold the variance that remains there. With no `levels`, the noise is constant.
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
    repeated = _variance_of_repeats(errors, row_of) * reciprocal(total)
    shares = np.maximum(repeated, _plausible_floor_share(errors, own, weights))
    shares = np.minimum(shares, 1 - _LEAST_MODEL_SHARE)
    floors = np.average(own**2, weights=weights) * shares / (1 - shares)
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


def _plausible_floor_share(errors: Array, deviations: Array, weights: Array) -> Array:
    """Return, for each output, the largest share of constant variance that the errors allow.

    No held-out sample may lie as near to the others as a new one can, so the errors often leave
    the floor open. They rule a share out if it is clearly less likely than the best, by Laplace.
    """
    weights = weights / weights.sum()
    relative = deviations**2 * reciprocal(weights @ deviations**2)
    scales = np.sqrt(_FLOOR_SHARES[:, None] + (1 - _FLOOR_SHARES[:, None]) * relative)
    sizes = np.maximum((weights / scales) @ np.abs(errors), np.finfo(float).tiny)
    losses = len(errors) * (np.log(sizes) + (np.log(scales) @ weights)[:, None])
    return _FLOOR_SHARES[np.argmax(losses <= losses.min(axis=0) + _CLEARLY_LESS_LIKELY, axis=0)]


def _variance_of_repeats(errors: Array, row_of: Array) -> Array:
    """Return the pooled variance among samples of one row, which is 0 if none is repeated."""
    counts = np.bincount(row_of)
    means = np.column_stack([np.bincount(row_of, column) for column in errors.T]) / counts[:, None]
    return np.sum((errors - means[row_of]) ** 2, axis=0) / max(len(errors) - len(counts), 1)
