"""`KernelClassifier` and `KernelRegressor`: any kernel with ridge or an SVM."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from deepkernels.estimators import machine
from deepkernels.estimators.base import Scorer
from deepkernels.estimators.classifier import ScoringClassifier
from deepkernels.estimators.foreign_kernels import (
    FunctionKernel,
    Precomputed,
    read_matrix,
    row_keys,
)
from deepkernels.estimators.machine import Machine, PredictiveDeviation
from deepkernels.estimators.regressor import IntervalRegressor
from deepkernels.estimators.targets import sample_weights, weigh_classes
from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array, as_images, as_numbers
from deepkernels.runtime.errors import InputError, check_choice, check_number
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import showing
from deepkernels.solvers.merging import Merged, merge_identical
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.solutions import Fit
from deepkernels.stores.reading import open_gram

_ROWS_TO_SCALE_ERRORS = 4000


class _KernelEstimator(Scorer):
    kernel: Any
    solver: str
    alpha: float | None
    C: float | None
    kernel_: Any

    def _read_training(self, X: Any) -> Array:
        check_choice("solver", self.solver, ("ridge", "svm"))
        if self.alpha is not None:
            check_number("alpha", self.alpha)
        if self.C is not None:
            check_number("C", self.C, strict=True)
        if self.kernel is None:
            self.kernel_ = DenseKernel(input_bias=1.0, normalize=True)
        elif callable(self.kernel) and hasattr(self.kernel, "diag"):
            self.kernel_ = clone(self.kernel, safe=False)
        elif callable(self.kernel):
            self.kernel_ = FunctionKernel(self.kernel)
        elif self._is_precomputed():
            self.kernel_ = Precomputed()
        else:
            raise InputError(
                "kernel must be a kernel such as DenseKernel(), a function of two arrays of "
                f"samples, or 'precomputed', not {self.kernel!r}."
            )
        return self._read(X, reset=True)

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _read(self, X: Any, reset: bool = False) -> Any:
        if isinstance(self.kernel_, Precomputed):
            return read_matrix(self, X, reset)
        if isinstance(self.kernel_, FunctionKernel) and np.ndim(X) > 2:
            return as_numbers(X, "X")
        if getattr(self.kernel_, "requires_vector_input", True):
            return validate_data(self, X, reset=reset)
        return as_images(X)

    def _solve(self, samples: Any, problem: Problem, gram: Any) -> tuple[Merged, Fit]:
        if self._is_precomputed():
            if gram is not None:
                raise InputError("With kernel='precomputed', pass the matrix or store as X.")
            merged = merge_identical(row_keys(samples), problem)
            distinct = merged.first  # The kernel knows a training sample by its number.
            kernel, points = machine.looking_up(samples.__getitem__), distinct
        else:
            merged = merge_identical(samples, problem)
            distinct = samples[merged.first]
            kernel, points = self.kernel_, distinct
            if gram is not None:
                kernel, points = machine.looking_up(open_gram(gram, kernel, samples)), merged.first
        given = self.alpha if self.solver == "ridge" else self.C
        fit, self.solver_ = machine.solve(kernel, points, merged.problem, self.solver, given)
        self.alpha_ = fit.regularization if self.solver == "ridge" else None
        self.C_ = fit.regularization if self.solver == "svm" else None
        self.machine_ = Machine(self.kernel_, distinct[fit.support], fit.solution)
        return merged, fit

    def _scores(self, samples: Array) -> Array:
        return self.machine_.scores(samples)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        return tags


class KernelClassifier(_KernelEstimator, ScoringClassifier):
    """Classification with any kernel, tuned on the training samples alone.

    Identical samples are merged, so that they are held out together. Past a number of samples that
    follows the memory budget, ridge switches to a Nystrom approximation.

    Args:
        kernel: A `DenseKernel`, a `ConvKernel`, a kernel of `sklearn.gaussian_process`, or a
            function from two arrays of samples to their matrix. None means
            `DenseKernel(input_bias=1, normalize=True)`, which suits standardised features. With
            `"precomputed"`, X is the matrix between its samples and the training samples, as an
            array or as a store from `store_gram`.
        solver: `"ridge"` on one-hot targets, or `"svm"` with a machine for each pair of classes.
        alpha: For ridge, the strength; None chooses it by exact held-out errors.
        C: For the SVM, the cost; None chooses it by five folds of one Gram matrix.
        class_weight: None, `"balanced"`, or a dict from class to weight. Probabilities then refer
            to the reweighted classes.
        progress: Show progress and notes on standard error.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        held_out_score_: The accuracy of held-out predictions; for labels, the mean over labels.
        alpha_: The ridge strength used, or None.
        C_: The cost used, or None.
        solver_: `"ridge"`, `"svm"` or `"nystrom"`.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> dk.KernelClassifier(dk.DenseKernel(depth=3)).fit(X, y).predict(X[[0, 60]])
        array([0, 1])
    """

    def __init__(
        self,
        kernel: Any = None,
        solver: str = "ridge",
        *,
        alpha: float | None = None,
        C: float | None = None,
        class_weight: Any = None,
        progress: bool = False,
    ) -> None:
        self.kernel = kernel
        self.solver = solver
        self.alpha = alpha
        self.C = C
        self.class_weight = class_weight
        self.progress = progress

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        gram: Any = None,
        groups: Any = None,
        order_by: Any = None,
    ) -> Self:
        """Fit on samples `X` and classes (n,) or a 0/1 matrix of labels (n, labels).

        `gram` is the path or the array of `store_gram(kernel, X)`, to read instead of computing it.
        Samples with one value in `groups` are held out together. With `order_by`, a date or number
        for each sample, later samples are predicted from earlier ones.
        """
        samples = self._read_training(X)
        problem = self._problem(y, sample_weights(sample_weight, len(samples)), groups, order_by)
        with showing(self.progress):
            weighed = weigh_classes(problem, self.classes_, self.class_weight)
            merged, fit = self._solve(samples, weighed, gram)
        self._finish(problem, merged, np.arange(len(fit.held_out)), fit.held_out)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KernelRegressor(_KernelEstimator, IntervalRegressor):
    """Regression with any kernel, on one output or several, tuned on the training samples alone.

    Identical samples are merged, so that they are held out together. Past a number of samples that
    follows the memory budget, ridge switches to a Nystrom approximation.

    Args:
        kernel: A `DenseKernel`, a `ConvKernel`, a kernel of `sklearn.gaussian_process`, or a
            function from two arrays of samples to their matrix. None means
            `DenseKernel(input_bias=1, normalize=True)`, which suits standardised features. With
            `"precomputed"`, X is the matrix between its samples and the training samples, as an
            array or as a store from `store_gram`.
        solver: `"ridge"`, or `"svm"` with a tube of 0.05 deviations of the target. With an SVM or
            a precomputed matrix, deviations follow the noise but not the distance to the data.
        alpha: For ridge, the strength; None chooses it by exact held-out errors.
        C: For the SVM, the cost for a standardised target; None chooses it by five folds.
        progress: Show progress and notes on standard error.

    Attributes:
        held_out_score_: The R^2 of held-out predictions.
        alpha_: The ridge strength used, or None.
        C_: The cost used, or None.
        solver_: `"ridge"`, `"svm"` or `"nystrom"`.

    Examples:
        >>> import numpy as np, deepkernels as dk
        >>> X = np.linspace(-2, 2, 50)[:, None]
        >>> model = dk.KernelRegressor().fit(X, np.sin(X[:, 0]))
        >>> model.predict([[1.0]]).round(2), model.predict_interval([[1.0]]).shape
        (array([0.84]), (1, 2))
    """

    def __init__(
        self,
        kernel: Any = None,
        solver: str = "ridge",
        *,
        alpha: float | None = None,
        C: float | None = None,
        progress: bool = False,
    ) -> None:
        self.kernel = kernel
        self.solver = solver
        self.alpha = alpha
        self.C = C
        self.progress = progress

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        gram: Any = None,
        groups: Any = None,
        order_by: Any = None,
    ) -> Self:
        """Fit on samples `X` and targets (n,) or (n, outputs).

        `gram` is the path or the array of `store_gram(kernel, X)`, to read instead of computing it.
        Samples with one value in `groups` are held out together. With `order_by`, a date or number
        for each sample, later samples are predicted from earlier ones.
        """
        samples = self._read_training(X)
        problem = self._problem(y, sample_weights(sample_weight, len(samples)), groups, order_by)
        with showing(self.progress):
            merged, fit = self._solve(samples, problem, gram)
            rows, deviations = self._held_out_deviations(samples, merged, fit)
        columns = self._noise_columns(samples)[merged.first]
        self._finish(problem, merged, rows, fit.held_out[rows], deviations, columns=columns)
        return self

    def _held_out_deviations(
        self, samples: Any, merged: Merged, fit: Fit
    ) -> tuple[Array, Array | None]:
        """Set `spread_`, and return the rows that measure the errors, with their deviations."""
        weights, rows, self.spread_ = merged.problem.weights, np.arange(len(fit.held_out)), None
        # A precomputed matrix lacks the kernel of each new sample with itself.
        if self.solver == "svm" or self._is_precomputed():
            return rows, None
        support = self.machine_.samples, weights[fit.support]
        self.spread_ = PredictiveDeviation(self.kernel_, *support, fit.regularization)
        if self.solver_ == "ridge":
            return rows, machine.held_out_deviations(fit, weights)
        rows = rows[len(fit.support) :][:_ROWS_TO_SCALE_ERRORS]  # Landmarks would look too sure.
        return rows, self._deviations(samples[merged.first[rows]])

    def answers_from(self, scores: Array) -> Array:
        return scores  # Only the intervals stop at the target's range: this is the plain machine.

    def _noise_columns(self, samples: Any) -> Array:
        is_table = not self._is_precomputed() and samples.ndim == 2
        return samples if is_table else super()._noise_columns(samples)

    def _deviations(self, samples: Array) -> Array:
        return np.ones(len(samples)) if self.spread_ is None else self.spread_.deviations(samples)
