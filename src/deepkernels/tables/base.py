"""What both table estimators share: learning the columns, the search, and checks of new rows."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from deepkernels.estimators.base import Scorer
from deepkernels.estimators.targets import sample_weights
from deepkernels.runtime.arrays import Array, as_numbers
from deepkernels.runtime.errors import InputError, check_choice, check_number, listed
from deepkernels.solvers.merging import Merged
from deepkernels.solvers.problem import Problem
from deepkernels.table_io.frames import read_columns
from deepkernels.table_io.reader import match_names
from deepkernels.tables import data_checks, importances
from deepkernels.tables.dependence import warn_of_dependence
from deepkernels.tables.encoding import as_frame, fit_encoder
from deepkernels.tables.ensemble import Trained
from deepkernels.tables.novelty import novelties
from deepkernels.tables.roles import chosen_roles
from deepkernels.tables.search import Search, train
from deepkernels.tables.shift import TrainingProfile, profile_of

_ROWS_KEPT_OF_A_LARGE_TABLE = 2000


class TableEstimator(Scorer):
    scoring: str | None
    search: str
    time_limit: float | None
    trees: bool
    roles: Mapping[Any, str] | None
    missing_values: Sequence[float] | None
    model_: Any
    profile_: TrainingProfile | None

    def _encode_training(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, order_by: Any
    ) -> tuple[Array, Problem, Array]:
        """Learn the columns, and return the rows that have any weight, their problem and places."""
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, strict=True)
        check_choice("trees", self.trees, (True, False))
        frame, is_named = as_frame(X)
        roles = chosen_roles(self.roles, frame.columns)
        if isinstance(groups, str):
            groups = _column(frame, groups, "groups")
            roles.setdefault(groups.name, "ignore")  # A new group's value tells nothing.
        if isinstance(order_by, str):
            order_by = _column(frame, order_by, "order_by").to_frame()
            order_by = read_columns(order_by, {})[0].iloc[:, 0]
        problem = self._problem(y, sample_weights(sample_weight, len(frame)), groups, order_by)
        used = np.flatnonzero(problem.weights)
        frame, problem = frame.iloc[used], problem.subset(used)
        given = np.ravel(np.asarray([] if self.missing_values is None else self.missing_values))
        codes = tuple(map(float, as_numbers(given, "missing_values"))) if given.size else ()
        self.encoder_, clean = fit_encoder(
            frame, is_named, codes, roles=roles, target=problem.targets
        )
        self.n_features_in_ = frame.shape[1]
        if is_named:
            self.feature_names_in_ = np.array(frame.columns, dtype=object)
        self.column_roles_ = {column.name: column.role for column in self.encoder_.columns}
        used_roles = {column.name: column.role for column in self.encoder_.used}
        self.profile_ = profile_of(clean, used_roles, problem.holdout)
        rows = self.encoder_.encode(clean)
        data_checks.warn_of_faults(self.encoder_, clean, problem)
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
        model.__dict__.pop("first_rows_", None)
        model._fit_encoded(rows, problem, None)  # noqa: SLF001 (it is of this class)
        return model

    def _train(self, rows: Array, problem: Problem, merged: Merged) -> Trained:
        search = Search(self.search, self.scoring, self.time_limit, self.trees)
        trained = train(rows, self.encoder_.layout(), problem, merged, search)
        if trained.solver == "nystrom":  # The model keeps only landmarks, which are not typical.
            self.first_rows_ = rows[merged.first[:_ROWS_KEPT_OF_A_LARGE_TABLE]]
        self.model_, self.solver_ = trained.ensemble, trained.solver
        self.members_ = trained.ensemble.shares
        return trained

    def _read(self, X: Any) -> Array:
        if self.profile_ is None:  # The model is from format version 1.
            return self.encoder_.transform(X, type(self).__name__)
        clean = self.encoder_.clean(X, type(self).__name__)
        self.profile_.warn_of_shift(clean, self.encoder_)
        return self.encoder_.encode(clean)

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


def _column(frame: pd.DataFrame, name: str, argument: str) -> pd.Series:
    if not (found := match_names([name], frame.columns)):
        raise InputError(
            f"{argument} names the column {name!r}, but X has {listed(frame.columns, 30)}."
        )
    return frame[found[name]]
