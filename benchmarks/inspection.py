"""How well `audit` finds wrong labels, and how exact and how fast `explain` is.

The audit is compared with cleanlab on a cross-validated forest, if cleanlab is installed.
"""

import time
import warnings
from importlib.util import find_spec
from math import comb

import harness
import loaders
import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict

import deepkernels as dk

FLIPPED_SHARE = 0.05
MOST_ROWS = 600
SHAPLEY_TRAINING_ROWS, SHAPLEY_ROWS = 200, 6
# What `explain` spends on each row of eight columns when there are 1,000 rows or more.
DRAWS_OF_A_LARGE_JOB = 40


def with_flipped_labels(found):
    """Return rows, labels of which some are changed to another class at random, and which."""
    rng = np.random.default_rng(0)
    kept = rng.permutation(len(found.y))[:MOST_ROWS]
    classes, y = np.unique(found.y[kept], return_inverse=True)
    is_flipped = rng.permutation(len(y)) < np.ceil(FLIPPED_SHARE * len(y))
    y = (y + is_flipped * rng.integers(1, len(classes), len(y))) % len(classes)
    return found.X[kept], y, is_flipped


def audit_auc(X, y, is_flipped):
    found = dk.audit(dk.NTKClassifier().fit(X, y))
    return roc_auc_score(is_flipped, found["suspicion"].sort_index())


def cleanlab_auc(X, y, is_flipped):
    from cleanlab.rank import get_label_quality_scores

    forest = RandomForestClassifier(200, random_state=0)
    folds = KFold(5, shuffle=True, random_state=0)
    probabilities = cross_val_predict(forest, X, y, cv=folds, method="predict_proba")
    return roc_auc_score(is_flipped, -get_label_quality_scores(y, probabilities))


def audit(options, record):
    methods = {"audit": audit_auc} | ({"cleanlab": cleanlab_auc} if find_spec("cleanlab") else {})
    rows = []
    for found in loaders.uci(options.data)[4::9][: 2 if options.quick else None]:
        flipped = with_flipped_labels(found)
        scores = [record.get(f"{name} {found.name}", f, *flipped) for name, f in methods.items()]
        rows.append([found.name, *scores])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
    rows = [[name, *(f"{score:.3f}" for score in scores)] for name, *scores in rows]
    harness.show("AUC for finding flipped labels", ["set", *methods], rows)


def exact_shapley(predict, row, background):
    """Try every set of columns with every background row."""
    count = len(row)
    sets = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
    hybrids = np.where(sets[:, None], row, background).reshape(-1, count)
    worths = predict(hybrids).reshape(len(sets), -1).mean(axis=1)
    weights = [
        [1 / comb(count - 1, s.sum() - 1) if has else -1 / comb(count - 1, s.sum()) for has in s]
        for s in sets
    ]
    return worths @ weights / count


def shapley_errors(X, y, classify, count):
    """Return root mean square errors, as shares of the exact values' standard deviation."""
    order = np.random.default_rng(0).permutation(len(y))
    train, rows = order[:count], X[order[-SHAPLEY_ROWS:]]
    model = (dk.NTKClassifier if classify else dk.NTKRegressor)().fit(X[train], y[train])
    predict = (lambda table: model.predict_proba(table)[:, 1]) if classify else model.predict
    exact = np.array([exact_shapley(predict, row, X[train]) for row in rows])
    of = model.classes_[1] if classify else None
    found = (dk.explain(model, rows, of=of, draws=draws) for draws in (None, DRAWS_OF_A_LARGE_JOB))
    return [
        np.sqrt(np.mean((why.contributions.to_numpy() - exact) ** 2)) / exact.std() for why in found
    ]


def accuracy(options, record):
    pima = next(found for found in loaders.uci(options.data) if found.name == "pima")
    X, y = make_friedman1(400, 8, noise=0.5, random_state=0)
    tasks = {
        "concrete": (*loaders.regression(options.data)["concrete"], False),
        "pima": (pima.X, pima.y, True),
        "Friedman 1": (X, y, False),
        "Friedman 1, above its median": (X, y > np.median(y), True),
    }
    count = 30 if options.quick else SHAPLEY_TRAINING_ROWS
    rows = [
        [name, *(f"{e:.1%}" for e in record.get(f"shapley {name}", shapley_errors, *task, count))]
        for name, task in tasks.items()
    ]
    harness.show("Error of explain", ["set", "a few rows", "1,000 rows or more"], rows)


def processor_seconds(count):
    X, y = make_friedman1(count, 20, noise=1, random_state=0)
    dk.NTKRegressor().fit(X[:40], y[:40])  # Compiling is no part of a fit.
    model = dk.NTKRegressor()
    steps = {
        "fit": lambda: model.fit(X, y),
        "explain, all rows": lambda: dk.explain(model, X),
        "explain, one row": lambda: dk.explain(model, X[:1]),
        "feature_importances_": lambda: model.feature_importances_,
        "audit": lambda: dk.audit(model),
    }
    seconds = {}
    for name, step in steps.items():
        start = time.process_time()
        step()
        seconds[name] = time.process_time() - start
    return seconds


def speed(options, record):
    count = 60 if options.quick else 1000
    seconds = record.get("seconds", processor_seconds, count)
    rows = [[name, f"{s:.2f}", f"{s / seconds['fit']:.2f}"] for name, s in seconds.items()]
    harness.show(f"{count:,} rows of 20 columns", ["step", "processor seconds", "fits"], rows)


PARTS = {"audit": audit, "accuracy": accuracy, "speed": speed}

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        PARTS[part](options, harness.Record(options, "inspection"))
