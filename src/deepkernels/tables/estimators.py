"""`NTKClassifier` and `NTKRegressor`: self-tuning models for raw tables."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deepkernels.estimators import machine
from deepkernels.estimators.base import Scorer
from deepkernels.estimators.classifier import ScoringClassifier
from deepkernels.estimators.machine import Machine
from deepkernels.estimators.regressor import IntervalRegressor
from deepkernels.estimators.targets import sample_weights, weigh_classes
from deepkernels.runtime.arrays import Array, as_numbers
from deepkernels.runtime.errors import InputError, check_choice, check_number, warn
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import showing
from deepkernels.solvers.merging import Merged, merge_identical
from deepkernels.solvers.problem import Problem
from deepkernels.tables import data_checks, ensemble, importances, paper, scoring
from deepkernels.tables.dependence import warn_of_dependence
from deepkernels.tables.encoding import as_frame, fit_encoder
from deepkernels.tables.novelty import novelties
from deepkernels.tables.search import Search, train
from deepkernels.tables.views import View, fit_view

_ROWS_KEPT_OF_A_LARGE_TABLE = 2000


@dataclass(frozen=True)
class PaperModel:
    """The paper's SVM, on standardised rows."""

    rows: Array
    view: View
    machine: Machine

    def scores(self, rows: Array) -> Array:
        return self.machine.scores(self.view(rows))

    def influence(self, rows: Array) -> Array:
        """Return how alike the kernel finds new rows and each of `self.rows`."""
        return self.machine.kernel(self.view(rows), self.view(self.rows))


class _TableEstimator(Scorer):
    scoring: str | None
    search: str
    time_limit: float | None
    trees: bool
    missing_values: Sequence[float] | None
    model_: ensemble.Ensemble | PaperModel

    def _encode_training(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, order_by: Any
    ) -> tuple[Array, Problem, Array]:
        """Learn the columns, and return the rows that have any weight, their problem and places."""
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, strict=True)
        check_choice("trees", self.trees, (True, False))
        frame, is_named = as_frame(X)
        problem = self._problem(y, sample_weights(sample_weight, len(frame)), groups, order_by)
        used = np.flatnonzero(problem.weights)
        frame, problem = frame.iloc[used], problem.subset(used)
        given = np.ravel(np.asarray([] if self.missing_values is None else self.missing_values))
        codes = tuple(map(float, as_numbers(given, "missing_values"))) if given.size else ()
        self.encoder_, clean = fit_encoder(frame, is_named, codes)
        self.n_features_in_ = frame.shape[1]
        if is_named:
            self.feature_names_in_ = np.array(frame.columns, dtype=object)
        self.column_roles_ = {column.name: column.role for column in self.encoder_.columns}
        if not self.encoder_.used:
            warn("No column is of use: all are constant, identifiers or free text.")
        numbers = {
            n: clean[n].to_numpy() for n, role in self.column_roles_.items() if role == "number"
        }
        if problem.task == "values":
            numbers["the target"] = problem.targets[:, 0]
        data_checks.warn_of_gap_codes(numbers)
        data_checks.warn_of_leaks(self.encoder_, clean, problem)
        rows = self.encoder_.encode(clean)
        warn_of_dependence(clean, self.column_roles_, rows, self.encoder_.layout(), problem)
        return rows, problem, used

    @abstractmethod
    def _fit_encoded(self, rows: Array, problem: Problem, positions: Array | None) -> None: ...

    def training_rows(self) -> tuple[Array, Array]:
        """Return entries of `held_out_` with their encoded rows: all, or some of a large table."""
        record, rows = self.held_out_record(), getattr(self, "first_rows_", self.model_.rows)
        entries = np.flatnonzero(record.rows < len(rows))
        return entries, rows[record.rows[entries]]

    def refitted(self, rows: Array, problem: Problem) -> Self:
        """Return a model with the same arguments and columns, fitted on some encoded rows."""
        model = copy(self)
        vars(model).pop("first_rows_", None)
        model._fit_encoded(rows, problem, None)
        return model

    def _train(self, rows: Array, problem: Problem, merged: Merged) -> ensemble.Trained:
        search = Search(self.search, self.scoring, self.time_limit, self.trees)
        trained = train(rows, self.encoder_.layout(), problem, merged, search)
        if trained.solver == "nystrom":  # The model keeps only landmarks, which are not typical.
            self.first_rows_ = rows[merged.first[:_ROWS_KEPT_OF_A_LARGE_TABLE]]
        self.model_, self.solver_ = trained.ensemble, trained.solver
        names = (member.name for member in getattr(trained.ensemble, "members", ()))
        self.members_ = getattr(trained.ensemble, "shares", None) or dict(  # ALIAS
            zip(names, trained.ensemble.weights.tolist(), strict=True)
        )
        return trained

    def _read(self, X: Any) -> Array:
        return self.encoder_.transform(X, type(self).__name__)

    def _scores(self, samples: Array) -> Array:
        return self.model_.scores(samples)

    def novelty(self, X: Any) -> Array:
        """Return, for each row, the share of training rows that are less unusual than it is.

        A row is unusual if it lies far from its five nearest training rows. For rows drawn like
        those, the scores spread evenly from 0 to 1, so one in a hundred passes 0.99.
        """
        return self.novelty_of(self.encode(X))

    def novelty_of(self, samples: Array) -> Array:
        """Return the `novelty` of encoded rows."""
        record = self.held_out_record("A novelty score")
        entries, rows = self.training_rows()
        are_grouped = record.holdout.units is not None and not record.holdout.is_ordered
        units = record.holdout.numbered(len(record.rows)) if are_grouped else record.rows
        return novelties(samples, rows, units[entries], self.encoder_.layout())

    @cached_property
    def feature_importances_(self) -> Array:
        """Each column's share of the held-out loss that shuffling the columns adds.

        The first use takes about as long as `fit`. The shares sum to one, unless no column helps.
        """
        check_is_fitted(self, "held_out_score_")
        return importances.feature_importances(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class NTKClassifier(_TableEstimator, ScoringClassifier):
    """A classifier for raw tables that needs no preparation and no tuning.

    It takes a pandas or polars frame or an array, with numbers, text, booleans, dates and gaps. It
    averages ridge models on several tangent kernels, some with a metric learned from the task, by
    weights from held-out predictions. Nothing in it is random.

    Args:
        scoring: What the weights are tuned for: None (squared error), `"accuracy"`,
            `"balanced_accuracy"` (which implies balanced classes), `"neg_log_loss"` or `"roc_auc"`.
        class_weight: None, `"balanced"`, or a dict from class to weight. Probabilities then refer
            to the reweighted classes.
        search: `"ensemble"`, or `"paper"` for the grid of 105 SVMs of Arora et al., chosen by
            accuracy on half of the rows.
        missing_values: Numbers that stand for a gap, such as `[-200]`.
        progress: Show progress and notes on standard error.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        column_roles_: Each column's role: number, category, date or time; or, if it is ignored,
            constant, identifier or free text.
        members_: The weight of each kernel in the average.
        held_out_score_: The accuracy of held-out predictions. They also set the weights, so on a
            few dozen rows it is a little high.
        solver_: `"ridge"`, `"svm"`, or `"nystrom"` past the memory budget.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True, as_frame=True)
        >>> model = dk.NTKClassifier().fit(X[::2], y[::2])
        >>> model.score(X[1::2], y[1::2]) > 0.95
        True
    """

    def __init__(
        self,
        *,
        scoring: str | None = None,
        class_weight: Any = None,
        search: str = "ensemble",
        time_limit: float | None = None,
        trees: bool = True,
        roles: Mapping[Any, str] | None = None,
        missing_values: Sequence[float] | None = None,
        progress: bool = False,
    ) -> None:
        self.scoring = scoring
        self.class_weight = class_weight
        self.search = search
        self.time_limit = time_limit
        self.trees = trees
        self.roles = roles
        self.missing_values = missing_values
        self.progress = progress

    @atomic_fit
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, order_by: Any = None
    ) -> Self:
        """Fit on a table (n, columns) and classes (n,), or a 0/1 matrix of labels (n, labels)."""
        check_choice("scoring", self.scoring, (None, *scoring.FOR_CLASSES))
        check_choice("search", self.search, ("ensemble", "fast", "paper"))
        if self.search == "paper" and self.scoring not in (None, "accuracy", "balanced_accuracy"):
            raise InputError(f"The paper's search goes by accuracy, not by {self.scoring}.")
        rows, problem, used = self._encode_training(X, y, sample_weight, groups, order_by)
        if problem.task == "labels" and (self.scoring or self.search == "paper"):
            raise InputError("scoring and search='paper' need one class a row, not labels.")
        self._fit_encoded(rows, problem, used)
        return self

    def _fit_encoded(self, rows: Array, problem: Problem, positions: Array | None) -> None:
        implied = "balanced" if self.scoring in ("balanced_accuracy", "recall") else None
        weighed = weigh_classes(problem, self.classes_, self.class_weight or implied)
        merged = merge_identical(rows, weighed)
        with showing(self.progress):
            if self.search == "paper":
                self._finish(
                    problem, merged, *self._search_as_paper(rows, merged), positions=positions
                )
            else:
                trained = self._train(rows, weighed, merged)
                self._finish(
                    problem,
                    merged,
                    trained.rows,
                    trained.held_out,
                    positions=positions,
                    calibration=getattr(trained, "calibration", None),
                )

    def _search_as_paper(self, rows: Array, merged: Merged) -> tuple[Array, Array]:
        machine.check_fits_exactly(len(merged.first), "svm")
        view, rows = fit_view("plain", rows, self.encoder_.layout(), unit=False), rows[merged.first]
        values, (train, test) = view(rows), merged.problem.splits(2)[-1]
        setting, held_out = paper.search(values, merged.problem, train, test)
        self.model_ = PaperModel(rows, view, setting.fit(values, merged.problem))
        self.solver_, self.members_ = "svm", {str(setting): 1.0}
        return test, held_out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.search != "paper"
        return tags


class NTKRegressor(_TableEstimator, IntervalRegressor):
    """A regressor for raw tables that needs no preparation and no tuning.

    It reads tables and averages kernels as `NTKClassifier` does, for one output or several, and
    gives standard deviations and conformal intervals.

    Args:
        scoring: What the weights are tuned for: None or `"r2"` (squared error), or
            `"neg_mean_absolute_error"`.
        missing_values: Numbers that stand for a gap in X, such as `[-200]`.
        progress: Show progress and notes on standard error.

    Attributes:
        column_roles_: Each column's role, as for `NTKClassifier`.
        members_: The weight of each kernel in the average.
        held_out_score_: The R^2 of held-out predictions.
        solver_: `"ridge"`, or `"nystrom"` past the memory budget.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = dk.NTKRegressor().fit(X[:300], y[:300])
        >>> model.predict_interval(X[300:], coverage=0.9).shape
        (142, 2)
    """

    _choices = 3.0

    def __init__(
        self,
        *,
        scoring: str | None = None,
        search: str = "ensemble",
        time_limit: float | None = None,
        trees: bool = True,
        roles: Mapping[Any, str] | None = None,
        missing_values: Sequence[float] | None = None,
        target_range: Any = "auto",
        progress: bool = False,
    ) -> None:
        self.scoring = scoring
        self.search = search
        self.time_limit = time_limit
        self.trees = trees
        self.roles = roles
        self.missing_values = missing_values
        self.target_range = target_range
        self.progress = progress

    @atomic_fit
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, order_by: Any = None
    ) -> Self:
        """Fit on a table (n, columns) and targets (n,) or (n, outputs)."""
        check_choice("scoring", self.scoring, (None, *scoring.FOR_VALUES))
        check_choice("search", self.search, ("ensemble", "fast"))
        rows, problem, used = self._encode_training(X, y, sample_weight, groups, order_by)
        self._fit_encoded(rows, problem, used)
        return self

    def _fit_encoded(self, rows: Array, problem: Problem, positions: Array | None) -> None:
        merged = merge_identical(rows, problem)
        with showing(self.progress):
            trained = self._train(rows, problem, merged)
        self.spread_view_, self.spread_ = trained.leader, trained.spread
        deviations = trained.deviations
        if deviations is None:
            deviations = self._deviations(rows[merged.first[trained.rows]])
        self._finish(
            problem,
            merged,
            trained.rows,
            trained.held_out,
            deviations,
            positions=positions,
            columns=rows[merged.first],
        )

    def _noise_columns(self, samples: Array) -> Array:
        return samples

    def _deviations(self, samples: Array) -> Array:
        return self.spread_.deviations(self.spread_view_(samples))
