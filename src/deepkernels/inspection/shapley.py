"""Shapley values of a table's columns, for any function of its encoded rows.

The worth of a set S of columns at a row x is the mean, over background rows z, of the prediction
for the hybrid row that takes S from x and the rest from z. A *walk* turns one z into x, a column
at a time, and credits each column with the change that it makes. The Shapley value is the mean
credit over all z and all orders (Strumbelj and Kononenko, 2014). Three things make few walks do:

- Each order is also walked in reverse, which is exact for interactions of two columns.
- The walks start from rows chosen by kernel herding (Chen, Welling and Smola, 2010), which match
  the whole background far better than a random sample of the same size.
- True Shapley values average zero over the background, so what the walks give on average there is
  their bias. Subtracting it makes the estimate exact for a sum of single columns' effects.
"""

from collections.abc import Callable

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics.pairwise import euclidean_distances

from deepkernels.runtime.arrays import Array, blocks, reciprocal
from deepkernels.runtime.progress import each

Predict = Callable[[Array], Array]

# Effort is counted in hybrid rows. A job of few rows spends more on each.
_HYBRIDS_A_ROW, _HYBRIDS_A_JOB = 640, 250_000
_LEAST_DRAWS, _MOST_DRAWS = 4, 512
_WALKS_FOR_BIAS = 2048
_MOST_CANDIDATES = 3000
_HYBRIDS_IN_A_BLOCK, _CELLS_IN_A_BLOCK = 2**14, 2**22


def shapley_values(
    predict: Predict,
    rows: Array,
    outputs: Array,
    training_rows: Array,
    sources: Array,
    draws: int | None = None,
) -> tuple[Array, Array]:
    """Return contributions (rows, columns) and bases (rows,), which add up to the predictions.

    Args:
        predict: From encoded rows to (rows, outputs).
        rows: The encoded rows to explain.
        outputs: For each of them, the output to explain.
        training_rows: The encoded rows that stand in for an absent column.
        sources: Each feature's column, numbered from 0 with none skipped.
        draws: How many pairs of walks lead to each row. None goes by the size of the job.
    """
    columns = int(sources.max()) + 1
    affordable = _HYBRIDS_A_JOB // (2 * columns)
    if draws is None:
        wanted = max(_HYBRIDS_A_ROW // (2 * columns), affordable // len(rows))
        draws = int(np.clip(wanted, _LEAST_DRAWS, _MOST_DRAWS))
    size = max(draws, min(_MOST_DRAWS, affordable))
    background = representative_rows(training_rows, sources, size)
    if draws > len(background):  # Every row must start equally many walks.
        draws -= draws % len(background)
    rng = np.random.default_rng(0)
    starts, turns = background[np.arange(draws) % len(background)], _turns(draws, columns, rng)
    means = predict(background).mean(axis=0)
    at_once = min(_HYBRIDS_IN_A_BLOCK, _CELLS_IN_A_BLOCK // len(means)) // (2 * columns)

    # Walks from one start to another cancel on average, so only the other rows show the bias.
    bias, others = np.zeros((columns, len(means))), background[draws:]
    if len(others):
        end, draw, weights = _even_pairs(len(others), draws, min(_WALKS_FOR_BIAS, affordable), rng)
        for part in each(blocks(len(weights), at_once), "Preparing"):
            walks = starts[draw[part]], others[end[part]], turns[draw[part]]
            bias += np.tensordot(weights[part], _credits(predict, *walks, sources), 1)

    values = -bias.T[outputs] * len(others) / len(background)
    for part in each(blocks(len(rows) * draws, at_once), "Explaining"):
        end, draw = np.divmod(np.arange(part.start, part.stop), draws)
        found = _credits(predict, starts[draw], rows[end], turns[draw], sources)
        np.add.at(values, end, found[np.arange(len(end)), :, outputs[end]] / draws)
    return values, means[outputs]


def representative_rows(rows: Array, sources: Array, count: int) -> Array:
    """Return up to `count` rows, each the one that best brings those before it to resemble all.

    Resemblance is the energy distance between the rows' ranks, with all columns weighing the same.
    """
    rows = rows[np.random.default_rng(0).permutation(len(rows))[: max(count, _MOST_CANDIDATES)]]
    ranks = rankdata(np.nan_to_num(rows, nan=-np.inf), axis=0)
    points = ranks * reciprocal(np.sqrt(np.bincount(sources, ranks.var(axis=0))))[sources]
    distances = euclidean_distances(points - points.mean(axis=0))
    to_all, to_chosen, chosen = distances.mean(axis=1), np.zeros(len(rows)), []
    for size in range(1, min(count, len(rows)) + 1):
        chosen.append(np.argmax(to_chosen - size * to_all))
        to_chosen += distances[chosen[-1]]
        to_chosen[chosen[-1]] = -np.inf
    return rows[chosen]


def _turns(draws: int, columns: int, rng: np.random.Generator) -> Array:
    """Return each column's turn in each walk. In a run of `columns` walks, it takes every turn."""
    squares = [
        rng.permutation(columns)[
            (rng.permutation(columns)[: draws - start, None] + rng.permutation(columns)) % columns
        ]
        for start in range(0, draws, columns)
    ]
    return np.concatenate(squares)


def _even_pairs(
    first: int, second: int, count: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return about `count` weighted pairs (i, j): each i weighs 1 / first, each j 1 / second."""
    rounds = max(1, count // first)
    shuffled = np.concatenate([rng.permutation(first) for _ in range(rounds)])
    # Cut one interval into equal parts for the i, and again for the j. Each piece is a pair.
    cuts = np.union1d(np.arange(len(shuffled) + 1) * second, np.arange(second + 1) * len(shuffled))
    return shuffled[cuts[:-1] // second], cuts[:-1] // len(shuffled), np.diff(cuts) / cuts[-1]


def _credits(predict: Predict, starts: Array, ends: Array, turns: Array, sources: Array) -> Array:
    """Return (walks, columns, outputs): the mean credits of each walk and its reverse."""
    count, columns = turns.shape
    differs = np.zeros((columns, count), bool)
    np.logical_or.at(differs, sources, ((starts != ends) & ~(np.isnan(starts) & np.isnan(ends))).T)
    turns = np.concatenate([turns, columns - 1 - turns])

    # A step that changes nothing needs no prediction: it repeats the one before.
    is_new = np.ones((2 * count, columns + 1), bool)
    np.put_along_axis(is_new[:, 1:], turns, np.tile(differs.T, (2, 1)), axis=1)
    walk, step = np.nonzero(is_new)
    predictions = []
    for part in blocks(len(walk), _CELLS_IN_A_BLOCK // len(sources)):
        has_changed, pair = turns[walk[part]] < step[part, None], walk[part] % count
        predictions.append(predict(np.where(has_changed[:, sources], ends[pair], starts[pair])))
    along = np.concatenate(predictions)[np.cumsum(is_new).reshape(is_new.shape) - 1]
    credits = np.take_along_axis(np.diff(along, axis=1), turns[:, :, None], axis=1)
    return (credits[:count] + credits[count:]) / 2
