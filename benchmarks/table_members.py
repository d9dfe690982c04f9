"""What each member adds to the table estimators: the test error without it, and with it alone.

Each set has one split and one fit. The other members are then weighed again, as `fit` would weigh
them. Errors are RMSE and log loss, over those of the whole ensemble, as geometric means.
"""

import warnings
from dataclasses import replace
from unittest import mock

import loaders
import numpy as np
import pandas as pd
from harness import Record, parser, show
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold

import deepkernels as dk
from deepkernels.tables import search


def error(model, X, y):
    if isinstance(model, dk.NTKRegressor):
        return root_mean_squared_error(y, model.predict(X))
    of_truth = (model.predict_proba(X) * (y[:, None] == model.classes_)).sum(axis=1)
    return -np.log(np.maximum(of_truth, 1e-6)).mean()


def effects(model, X, y, train, test):
    """Return each member's share of the weight, and the error without it and with it alone."""
    with mock.patch.object(search, "blended", wraps=search.blended) as spy:
        whole = model.fit(X[train], y[train]).model_
    (candidates, *rest), reference = spy.call_args.args, error(model, X[test], y[test])

    def relative_error(chosen):
        kept, blend, _ = search.blended(chosen, *rest)
        model.model_ = replace(whole, members=[c.member for c in kept], blend=blend)
        return error(model, X[test], y[test]) / reference

    return {
        candidate.member.name: [
            whole.shares.get(candidate.member.name, 0),
            relative_error([other for other in candidates if other is not candidate]),
            relative_error([candidate]),
        ]
        for candidate in candidates
    }


def regression(data):
    for name, (X, y) in (loaders.regression(data) | loaders.pmlb(data)).items():
        yield name, dk.NTKRegressor(), X, y, *next(KFold(5, shuffle=True, random_state=0).split(X))


def classification(data):
    for found in loaders.uci(data)[1::2]:
        yield found.name, dk.NTKClassifier(), found.X, found.y, *found.splits[0]


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    record = Record(options, "table-members")
    for task in regression, classification:
        sets = list(task(options.data))[: 1 if options.quick else None]
        found = [record.get(f"{task.__name__} {name}", effects, *case) for name, *case in sets]
        frame = pd.DataFrame([[name, *row] for each in found for name, row in each.items()])
        rows = [
            [name, len(own), f"{own[1].mean():.0%}", *np.exp(np.log(own[[2, 3]]).mean()).round(3)]
            for name, own in frame.groupby(0, sort=False)
        ]
        show(task.__name__, ["member", "sets", "weight", "error without it", "alone"], rows)
