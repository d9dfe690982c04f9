"""`explain`: the parts of each prediction, and the training samples behind it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.estimators.record import HeldOutRecord
from deepkernels.inspection.models import check_inspectable, labels_of, output_names, takes_tables
from deepkernels.inspection.shapley import shapley_values
from deepkernels.runtime.arrays import Array, blocks, reciprocal
from deepkernels.runtime.errors import InputError, check_integer, listed
from deepkernels.runtime.progress import showing

_WEIGHTS_IN_A_BLOCK = 2**22


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`: for each sample, `base` + its `contributions` = `explained`.

    Attributes:
        contributions: For a table, a DataFrame of the rows of X by the columns of `fit`. For
            images, an array (n, height, width) of each pixel's share.
        base: What the model answers before it looks at the sample: (n,).
        explained: The predicted value, or the probability of the class in `of`: (n,).
        of: The class, label or output that is explained: (n,).
        neighbours: The positions, in the X of `fit`, of the training samples that weigh most in
            the prediction, the heaviest first: (n, k). A supervised CKN keeps none, so k is 0.
        neighbour_labels: Their classes or targets: (n, k). Of several outputs, the one explained.
    """

    contributions: Any
    base: Array
    explained: Array
    of: Array
    neighbours: Array
    neighbour_labels: Array


def explain(
    model: Any, X: Any, *, of: Any = None, neighbours: int = 5, draws: int | None = None
) -> Explanation:
    """Split each prediction among a table's columns or an image's regions.

    A column's contribution is its Shapley value: how far it moves the prediction from the mean over
    the training rows, averaged over all orders of revealing the columns. It describes the model,
    and is no proof of a cause. The values are estimates, but always add up exactly.

    Args:
        model: A fitted `NTKClassifier`, `NTKRegressor`, `ImageClassifier` or `ImageRegressor`.
        X: The samples, as for `predict`.
        of: The class whose probability to explain; by default, each sample's likeliest. For a
            model of several labels or outputs, the position of one.
        neighbours: How many training samples to name for each.
        draws: For tables, how many training rows each row is compared with. More are slower and
            more exact. By default, from 512 for a few rows to 320 / columns for very many.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = dk.NTKClassifier(search="fast").fit(X, y)
        >>> why = dk.explain(model, X[:1])
        >>> why.contributions.iloc[0].idxmax()[:5]
        'petal'
    """
    record = check_inspectable(model, "explain")
    check_integer("neighbours", neighbours, 0)
    if draws is not None:
        check_integer("draws", draws, 1)
    fixed = _output_named(of, model, record)
    with showing(model.progress):
        samples = model.encode(X)
        scores = model.raw_scores(samples)
        answers = model.answers_from(scores)
        outputs = answers.argmax(axis=1) if fixed is None else np.full(len(answers), fixed)
        if takes_tables(model):
            contributions, base = _by_column(model, samples, outputs, draws)
            if isinstance(X, pd.DataFrame):
                contributions.index = X.index
        else:
            contributions, base = _by_region(model, samples, scores, outputs)
        entries = _heaviest(model, record, samples, neighbours)
    return Explanation(
        contributions,
        base,
        answers[np.arange(len(answers)), outputs],
        output_names(model)[outputs],
        record.positions[entries],
        labels_of(model, record.targets, entries, outputs[:, None]),
    )


def _output_named(of: Any, model: Any, record: HeldOutRecord) -> int | None:
    """Return the position of the output to explain, or None for each sample's likeliest."""
    names = output_names(model).tolist()
    if of is None and (record.task != "values" or len(names) == 1):
        return None
    if of is None:
        raise InputError(f"The model has {len(names)} outputs. Name one, as in of=0.")
    if of not in names:
        raise InputError(f"The model has no class or output {of!r}. It has {listed(names, 10)}.")
    return names.index(of)


def _by_column(
    model: Any, rows: Array, outputs: Array, draws: int | None
) -> tuple[pd.DataFrame, Array]:
    names, sources = list(model.column_roles_), model.encoder_.sources()
    used, sources = np.unique(sources, return_inverse=True)
    contributions = np.zeros((len(rows), len(names)))
    if len(used):
        contributions[:, used], base = shapley_values(
            model.predict_encoded, rows, outputs, model.training_rows()[1], sources, draws
        )
    else:
        base = model.predict_encoded(rows[:1])[0, outputs]
    return pd.DataFrame(contributions, columns=names), base


def _by_region(model: Any, images: Any, scores: Array, outputs: Array) -> tuple[Array, Array]:
    """Return the regions' shares in a raw score, in the units of the answer that it becomes.

    An answer rises with its score, so one positive factor for each image converts them.
    """
    raw_base, maps = model.region_shares(images, outputs)
    explained = np.arange(len(scores)), outputs
    gains = scores[explained] - raw_base
    # The scores of classes sum to one, so what this class gained, the others lost.
    before = scores + gains[:, None] / max(1, scores.shape[1] - 1)
    before[explained] = raw_base
    base = model.answers_from(before)[explained]
    factors = np.abs(model.answers_from(scores)[explained] - base) * reciprocal(np.abs(gains))
    maps *= factors[:, None, None]
    return maps, base


def _heaviest(model: Any, record: HeldOutRecord, samples: Any, count: int) -> Array:
    """Return the entries of the record that weigh most in each prediction: (n, count)."""
    if takes_tables(model):
        # Copies of a row share its weight. A large table's model keeps only some rows.
        kept = model.model_.row_numbers
        kept = np.arange(len(model.model_.rows)) if kept is None else kept
        columns, influence = pd.Index(kept).get_indexer(record.rows), model.model_.influence
    else:
        columns, influence = record.positions, model.influence
    entries = np.flatnonzero(columns >= 0)
    found = np.empty((len(samples), min(count, len(entries))), int)
    for part in blocks(len(samples) if count else 0, _WEIGHTS_IN_A_BLOCK // len(entries)):
        if (weights := influence(samples[part])) is None:
            return found[:, :0]
        order = np.argsort(-weights[:, columns[entries]], axis=1, kind="stable")
        found[part] = entries[order[:, :count]]
    return found
