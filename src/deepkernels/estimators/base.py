"""What all classifiers and regressors share: reading samples, scoring them, and the record."""

from abc import ABC, abstractmethod
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from deepkernels.estimators.record import HeldOutRecord
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import showing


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
