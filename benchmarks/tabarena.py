"""The table estimators with no arguments on TabArena's small sets, against its published methods.

Each set has TabArena's first split and its metric. A method's share on a set is that of the other
published methods with a larger error, and its win rate is the mean of its shares. Times are CPU
seconds for `fit` and `predict`, after a small fit that loads the compiled code.
"""

import sys
import time
import warnings
from pathlib import Path

import loaders
import numpy as np
import pandas as pd
from harness import Record, in_new_process, parser, show
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

PEERS = [
    "TABICLV2 (default)",
    "REALTABPFN-V2.5 (default)",
    "REALMLP_GPU (tuned + ensemble)",
    "CAT (tuned + ensemble)",
    "CAT (default)",
]


def error_and_seconds(data, arguments, step=1):
    import deepkernels as dk

    start, is_test = time.process_time(), ~data.is_train
    X, y, truth = data.X[is_test], data.y[data.is_train][::step], data.y[is_test]
    model = dk.NTKRegressor if data.metric == "rmse" else dk.NTKClassifier
    model = model(**arguments).fit(data.X[data.is_train][::step], y)
    if data.metric == "rmse":
        error = root_mean_squared_error(truth, model.predict(X))
    elif data.metric == "log_loss":
        error = log_loss(truth, model.predict_proba(X), labels=model.classes_)
    else:
        error = 1 - roc_auc_score(truth == model.classes_[1], model.predict_proba(X)[:, 1])
    return [float(error), time.process_time() - start]


def measure(options, name, arguments, source=None):
    """Return each set's error and seconds, with the package in `source` if one is given."""
    if source:
        sys.path.insert(0, str(source))
    warnings.simplefilter("ignore")
    record, sets = Record(options, f"tabarena-{name}"), chosen_sets(options)
    error_and_seconds(sets[0], arguments, step=5)
    return [record.get(data.name, error_and_seconds, data, arguments) for data in sets]


def chosen_sets(options):
    return loaders.tabarena(options.data)[: 1 if options.quick else None]


def share_beaten(error, others):
    return 100 * np.mean(others > error)


def report(sets, results):
    header = ["set", "metric", *(f"{n}: {c}" for n in results for c in ("error", "beats", "s"))]
    rows, total = [[data.name, data.metric] for data in sets], ["win rate, total time", ""]
    for found in results.values():
        shares = [share_beaten(e, data.published) for data, (e, _) in zip(sets, found, strict=True)]
        for row, (error, seconds), share in zip(rows, found, shares, strict=True):
            row += [f"{error:.4g}", f"{share:.0f}", f"{seconds:.1f}"]
        total += ["", f"{np.mean(shares):.1f}", f"{np.sum(found, axis=0)[1]:.1f}"]
    show("TabArena", header, [*rows, total])
    shares = pd.DataFrame(
        {
            data.name: {
                m: share_beaten(e, data.published.drop(m)) for m, e in data.published.items()
            }
            for data in sets
        }
    )
    rates = shares.loc[PEERS].mean(axis=1)
    show("Published", ["method", "win rate"], [[m, f"{rate:.1f}"] for m, rate in rates.items()])


if __name__ == "__main__":
    variants = {"default": {}, "fast": {"search": "fast"}, "no-trees": {"trees": False}}
    arguments = parser(__doc__)
    arguments.add_argument("--variants", nargs="*", choices=variants, default=["default"])
    arguments.add_argument("--baseline", type=Path, help="the src folder of another version")
    options = arguments.parse_args()
    runs = {name: [variants[name]] for name in options.variants}
    if options.baseline:
        runs["baseline"] = [{}, options.baseline]
    results = {name: in_new_process(measure, options, name, *run)[0] for name, run in runs.items()}
    report(chosen_sets(options), results)
