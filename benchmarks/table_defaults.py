"""The table estimators with no arguments, against a random forest or another version of them.

Classification uses the nested protocol on the UCI sets: `fit` sees one split's training rows and
nothing else. Regression uses shuffled folds of the UCI and PMLB regression sets. Times are CPU
seconds for `fit`.
"""

import sys
import time
import warnings
from pathlib import Path

import loaders
import numpy as np
from harness import Record, in_new_process, parser, show
from scipy.stats import gmean
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import KFold


def fit(model, is_classifier, X, y):
    import deepkernels as dk

    if model == "forest":
        forest = RandomForestClassifier if is_classifier else RandomForestRegressor
        estimator = forest(200, random_state=0)
    else:
        estimator = dk.NTKClassifier if is_classifier else dk.NTKRegressor
        estimator = estimator(search="fast") if model == "fast" else estimator()
    start = time.process_time()
    return estimator.fit(X, y), time.process_time() - start


def classify(model, data, train, test):
    """Return the accuracy, the log loss and the seconds."""
    fitted, seconds = fit(model, True, data.X[train], data.y[train])
    probabilities = fitted.predict_proba(data.X[test])
    accuracy = np.mean(fitted.classes_[probabilities.argmax(axis=1)] == data.y[test])
    is_true = data.y[test, None] == fitted.classes_
    # The floor keeps a class that the training rows lack from making the mean infinite.
    loss = -np.log(np.maximum((probabilities * is_true).sum(1), 1e-6)).mean()
    return [100 * accuracy, loss, seconds]


def regress(model, X, y, train, test):
    """Return the mean squared error, the share that 90% intervals cover, and the seconds."""
    (fitted, seconds), covered = fit(model, False, X[train], y[train]), np.nan
    if model != "forest":
        low, high = fitted.predict_interval(X[test], coverage=0.9).T
        covered = np.mean((low <= y[test]) & (y[test] <= high))
    return [np.mean((fitted.predict(X[test]) - y[test]) ** 2), 100 * covered, seconds]


def classification_scores(options, model):
    record, sets = Record(options, f"uci-nested-{model}"), loaders.uci(options.data)
    return {
        data.name: [
            record.get(f"{data.name}-{number}", classify, model, data, *split)
            for number, split in enumerate(data.splits[: options.splits])
        ]
        for data in sets[: 3 if options.quick else None]
    }


def regression_scores(options, model):
    record = Record(options, f"regression-{options.folds}-folds-{model}")
    sets = {**loaders.regression(options.data), **loaders.pmlb(options.data)}
    folds = KFold(options.folds, shuffle=True, random_state=0)
    return {
        name: [
            record.get(f"{name}-{number}", regress, model, X, y, *split)
            for number, split in enumerate(folds.split(X))
        ]
        for name, (X, y) in list(sets.items())[-1 if options.quick else 0 :]
    }


def measure(scores, options, model):
    """Return each set's mean scores."""
    if model == "baseline":
        sys.path.insert(0, str(options.baseline))
    warnings.simplefilter("ignore")
    return {name: np.mean(found, axis=0) for name, found in scores(options, model).items()}


def classification_table(options):
    rows = []
    for model in options.models:
        found, _ = in_new_process(measure, classification_scores, options, model)
        accuracy, loss, seconds = np.mean(list(found.values()), axis=0)
        rows.append([model, len(found), f"{accuracy:.2f}", f"{loss:.3f}", f"{seconds:.2f}"])
    show("Nested protocol", ["model", "sets", "accuracy", "log loss", "seconds a fit"], rows)


def regression_table(options):
    found = {m: in_new_process(measure, regression_scores, options, m)[0] for m in options.models}
    names, rows = list(found[options.models[-1]]), []
    scores = {model: np.array(list(sets.values())) for model, sets in found.items()}
    for model, own in scores.items():
        ratios = np.sqrt(own[:, 0] / scores[options.models[-1]][:, 0])
        ends = [f"{ratios[i]:.3f} ({names[i]})" for i in (ratios.argmin(), ratios.argmax())]
        _, covered, seconds = own.mean(axis=0)
        rows.append([model, f"{gmean(ratios):.3f}", *ends, f"{covered:.1f}", f"{seconds:.2f}"])
    header = ["model", "geometric mean", "least", "most", "90% intervals cover", "seconds a fit"]
    show(f"RMSE on {len(names)} sets, over that of {options.models[-1]}", header, rows)


if __name__ == "__main__":
    parts = {"regression": regression_table, "classification": classification_table}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument(
        "--models", nargs="*", choices=["default", "fast", "forest"], default=["default", "forest"]
    )
    arguments.add_argument("--baseline", type=Path, help="the src folder of another version")
    arguments.add_argument("--splits", type=int, default=4, help="how many of UCI's four to use")
    arguments.add_argument("--folds", type=int, default=5, help="for regression")
    options = arguments.parse_args()
    options.models += ["baseline"] * bool(options.baseline)
    for name in options.parts:
        parts[name](options)
