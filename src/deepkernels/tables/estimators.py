"""`NTKClassifier` and `NTKRegressor`: self-tuning models for raw tables."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from deepkernels.estimators import machine
from deepkernels.estimators.classifier import ScoringClassifier
from deepkernels.estimators.regressor import IntervalRegressor
from deepkernels.estimators.targets import weigh_classes
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import showing
from deepkernels.solvers.merging import Merged, merge_identical
from deepkernels.solvers.problem import Problem
from deepkernels.tables import paper, scoring
from deepkernels.tables.base import TableEstimator
from deepkernels.tables.paper_model import PaperModel
from deepkernels.tables.views import fit_view


class NTKClassifier(TableEstimator, ScoringClassifier):
    """A classifier for raw tables that needs no preparation and no tuning.

    It takes a pandas or polars frame or an array, with numbers, categories, text, dates and missing
    values. It averages several models, mostly on tangent kernels, by weights from held-out
    predictions. The same data gives the same model. `predict` warns when new rows are unlike the
    training rows.

    Args:
        scoring: What the weights are tuned for: None, `"accuracy"`, `"neg_log_loss"`, `"roc_auc"`,
            `"average_precision"`, or `"balanced_accuracy"` or `"recall"`, which imply balanced
            classes.
        class_weight: None, `"balanced"`, or a dict from class to weight. Probabilities then refer
            to the reweighted classes. To keep them true, give `predict` a threshold or costs.
        search: `"ensemble"`; `"fast"` for the quick tangent kernels alone; or `"paper"` for the
            grid of 105 SVMs of Arora et al., chosen by accuracy on half of the rows.
        time_limit: About how many seconds to spend. Members are tried in order of expected gain
            until they are spent, so the result can vary between runs. With None, the effort
            depends on the table's size alone.
        trees: Whether trees may join the kernels.
        roles: For some columns, a role in place of the guess: `"number"`, `"category"`, `"text"`,
            `"date"`, `"time"` or `"ignore"`. An array's columns go by position.
        missing_values: Numbers that stand for a missing value, such as `[-200]`.
        progress: Show progress and notes on standard error.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        column_roles_: Each column's role: number, category, text, date or time; or, if it is not
            used, constant, identifier or ignore.
        members_: The weight of each member in the average.
        held_out_score_: The accuracy of held-out predictions. They also set the weights, so on a
            few dozen rows it is a little high.
        held_out_: Those predictions, with the score's `baseline` and `standard_error`, and a
            `summary()` of other scores.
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
        """Fit on a table (n, columns) and classes (n,), or a 0/1 matrix of labels (n, labels).

        Args:
            X: The table.
            y: The target.
            sample_weight: A weight for each row.
            groups: A value for each row, such as its patient; or the name of a column of X, which
                is then no feature. Rows with one value are held out together, so every choice and
                score is for new groups.
            order_by: A date or number for each row, or the name of a column of X. Later rows are
                predicted from earlier ones, so every choice and score is for a forecast.
        """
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
                    calibration=trained.calibration,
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


class NTKRegressor(TableEstimator, IntervalRegressor):
    """A regressor for raw tables that needs no preparation and no tuning.

    It reads tables and averages models as `NTKClassifier` does, for one output or several, and
    gives standard deviations, conformal intervals and quantiles.

    Args:
        scoring: What the weights are tuned for: None, `"r2"` or `"neg_root_mean_squared_error"`
            (all squared error), or `"neg_mean_absolute_error"`.
        search: `"ensemble"`, or `"fast"` for the quick tangent kernels alone.
        time_limit: As for `NTKClassifier`.
        trees: Whether trees may join the kernels.
        roles: As for `NTKClassifier`.
        missing_values: Numbers that stand for a missing value in X, such as `[-200]`.
        target_range: The limits of predictions and intervals, such as `(0, None)`, or None.
            `"auto"` keeps counts and amounts from being negative, shares from passing 1, and
            percentages from passing 100.
        progress: Show progress and notes on standard error.

    Attributes:
        column_roles_: Each column's role, as for `NTKClassifier`.
        members_: The weight of each member in the average.
        held_out_score_: The R^2 of held-out predictions.
        held_out_: Those predictions, as for `NTKClassifier`.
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
        """Fit on a table (n, columns) and targets (n,) or (n, outputs).

        The other arguments are those of `NTKClassifier.fit`.
        """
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
        assert self.spread_ is not None
        return self.spread_.deviations(self.spread_view_(samples))
