"""The table estimators with no arguments, against a random forest and CatBoost.

Classification uses the nested protocol on the UCI sets: `fit` sees one split's training rows and
nothing else. Regression uses five shuffled folds. CatBoost (`pip install catboost`) is slow, so it
classifies only the sets of up to 512 rows.
"""

import loaders
import numpy as np
from harness import Record, parser, show, timed
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

SMALL = 512


def make(model, classify):
    if model == "ntk":
        import deepkernels as dk

        return dk.NTKClassifier() if classify else dk.NTKRegressor()
    if model == "forest":
        forest = RandomForestClassifier if classify else RandomForestRegressor
        return forest(200, n_jobs=-1, random_state=0)
    import catboost

    booster = catboost.CatBoostClassifier if classify else catboost.CatBoostRegressor
    return booster(verbose=False, allow_writing_files=False)


def classify(model, data):
    scores = []
    for train, test in data.splits:
        fitted, seconds = timed(make(model, True).fit, data.X[train], data.y[train])
        probabilities = fitted.predict_proba(data.X[test])
        is_true = data.y[test, None] == fitted.classes_
        accuracy = np.mean(np.ravel(fitted.predict(data.X[test])) == data.y[test])
        # The floor keeps a class that the training rows lack from making the mean infinite.
        loss = -np.log(np.maximum((probabilities * is_true).sum(1), 1e-6)).mean()
        scores.append([100 * accuracy, loss, seconds])
    return np.mean(scores, axis=0).tolist()


def regress(model, X, y):
    scores, covered = [], 0
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        fitted, seconds = timed(make(model, False).fit, X[train], y[train])
        scores.append([r2_score(y[test], fitted.predict(X[test])), seconds])
        if model == "ntk":
            low, high = fitted.predict_interval(X[test], coverage=0.9).T
            covered += int(np.sum((low <= y[test]) & (y[test] <= high)))
    return [*np.mean(scores, axis=0).tolist(), covered, len(y)]


def classification_table(options):
    sets = loaders.uci(options.data)[: 3 if options.quick else None]
    small = [data for data in sets if len(data.y) <= SMALL]
    rows = []
    for model in options.models:
        record = Record(options, f"classification-{model}")
        for chosen in [small] if model == "catboost" else [small, sets]:
            scores = np.array([record.get(data.name, classify, model, data) for data in chosen])
            accuracy, loss, seconds = scores.mean(axis=0)
            rows.append([model, len(chosen), f"{accuracy:.2f}", f"{loss:.3f}", f"{seconds:.2f}"])
    show("Nested protocol", ["model", "sets", "accuracy", "log loss", "seconds a fit"], rows)


def regression_table(options):
    sets = list(loaders.regression(options.data).items())[-1 if options.quick else 0 :]
    rows = []
    for model in options.models:
        record = Record(options, f"regression-{model}")
        scores = np.array([record.get(name, regress, model, *table) for name, table in sets])
        r2, seconds, covered, count = scores.mean(axis=0)
        coverage = f"{100 * covered / count:.1f}" if model == "ntk" else ""
        rows.append([model, len(sets), f"{r2:.4f}", coverage, f"{seconds:.2f}"])
    show("Regression", ["model", "sets", "R^2", "90% intervals cover", "seconds a fit"], rows)


if __name__ == "__main__":
    arguments = parser(__doc__)
    models = ["ntk", "forest", "catboost"]
    arguments.add_argument("--models", nargs="+", choices=models, default=models)
    options = arguments.parse_args()
    regression_table(options)
    classification_table(options)
