"""The models that the NTK is compared with. All see the same encoding of a table."""

from typing import Any, Self

import numpy as np
from sklearn import ensemble, linear_model, svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

from deepkernels.runtime.arrays import Array
from deepkernels.tables.encoding import as_frame, fit_encoder
from deepkernels.tables.views import fit_view

NAMES = ("Random forest", "Gradient boosting", "Gaussian SVM", "Polynomial SVM", "Linear model")

_COSTS = [0.1, 1.0, 10.0, 100.0]
_MOST_TUNING_ROWS = 2000
_SVM_STEPS_PER_ROW = 100


class Baseline:
    """A scikit-learn model on standardised columns. SVMs and the linear model are tuned by grid."""

    def __init__(
        self, name: str, classify: bool, missing_values: tuple[float, ...], seed: int
    ) -> None:
        self._name, self._classify = name, classify
        self._missing_values, self._seed = missing_values, seed

    def _model_and_grid(self, shape: tuple[int, ...]) -> tuple[Any, dict[str, list[Any]]]:
        classify, seed = self._classify, self._seed
        if self._name == "Random forest":
            forest = ensemble.RandomForestClassifier if classify else ensemble.RandomForestRegressor
            return forest(300, n_jobs=-1, random_state=seed), {}
        if self._name == "Gradient boosting":
            kinds = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
            return kinds[classify](
                min_samples_leaf=int(np.clip(shape[0] // 20, 2, 20)), random_state=seed
            ), {}
        if self._name == "Linear model":
            if classify:
                return linear_model.LogisticRegression(max_iter=500), {"C": [0.01, *_COSTS]}
            return linear_model.RidgeCV(np.logspace(-3, 4, 15)), {}
        machine = (svm.SVC if classify else svm.SVR)(
            max_iter=_SVM_STEPS_PER_ROW * max(shape[0], 200)
        )
        if self._name == "Gaussian SVM":
            return machine, {
                "C": _COSTS,
                "gamma": [factor / shape[1] for factor in (0.1, 0.4, 1.6)],
            }
        return machine.set_params(kernel="poly", coef0=1.0), {"C": _COSTS[:3], "degree": [2, 3]}

    def fit(self, X: Any, y: Array) -> Self:
        self._encoder, clean = fit_encoder(*as_frame(X), self._missing_values)
        encoded = self._encoder.encode(clean)
        self._view = fit_view("plain", encoded, self._encoder.layout(), unit=False)
        rows = self._view(encoded)
        model, grid = self._model_and_grid(rows.shape)
        if not self._classify:
            model = TransformedTargetRegressor(
                model, transformer=StandardScaler(), check_inverse=False
            )
            grid = {f"regressor__{name}": values for name, values in grid.items()}
        tuning = np.random.default_rng(self._seed).permutation(len(rows))[:_MOST_TUNING_ROWS]
        folds = list(KFold(min(3, len(tuning))).split(tuning))
        if grid and all(len(np.unique(y[tuning[train]])) > 1 for train, _ in folds):
            search = GridSearchCV(model, grid, cv=folds, refit=False).fit(rows[tuning], y[tuning])
            model.set_params(**search.best_params_)
        self._model = model.fit(rows, y)
        return self

    def predict(self, X: Any) -> Array:
        return self._model.predict(self._view(self._encoder.transform(X, self._name)))
