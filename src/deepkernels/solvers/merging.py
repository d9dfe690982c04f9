"""Merging identical samples, so that a held-out sample leaves no twin behind to give it away."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem

_SORTING_COLUMNS = 256
_MOST_SETTINGS, _PARTS_OF_A_SETTING = 250, 5
_LEAST_RUNS = 50  # A group's rows stay side by side, in runs of at most this fraction of all.


@dataclass(frozen=True)
class Merged:
    """The problem on distinct rows, where each `first` appears, and the `row_of` every sample.

    A sample of zero weight has the row -1.
    """

    problem: Problem
    first: Array
    row_of: Array


def merge_identical(samples: Array, problem: Problem) -> Merged:
    """Merge identical samples of one unit into a row, with their total weight and mean target.

    The fit is the same. The rows are shuffled by their ranks, so the order and scale of samples and
    columns do not change the result. Small groups stay side by side, so that what is tuned on the
    first rows can be scored on the others.
    """
    used = np.flatnonzero(problem.weights > 0)
    problem = problem.subset(used)
    flat = np.ascontiguousarray(samples.reshape(len(samples), -1)[used])
    if flat.dtype.kind == "f":
        flat += 0.0  # Turns -0.0 into 0.0, so that equal numbers have equal bytes.
    keys = flat.view(np.dtype((np.void, flat.shape[1] * flat.itemsize))).ravel()
    _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    parts = problem.holdout.units
    if parts is None and _are_repeated_settings(flat, kinds, first, problem.targets):
        parts = np.random.default_rng(0).permutation(len(used))
        parts[np.lexsort((parts, kinds))] = np.arange(len(used)) % _PARTS_OF_A_SETTING
    if parts is not None:
        pairs = kinds * (parts.max() + 1) + parts
        _, first, kinds = np.unique(pairs, return_index=True, return_inverse=True)
    order = _shuffled(flat[first, :: 1 + flat.shape[1] // _SORTING_COLUMNS])
    if problem.holdout.units is not None and not problem.holdout.is_ordered:
        order = order[_in_runs(problem.holdout.units[first[order]])]
    rows = np.argsort(order)[kinds]
    weights = np.bincount(rows, problem.weights)
    targets = np.zeros((len(first), problem.targets.shape[1]))
    np.add.at(targets, rows, problem.targets * (problem.weights / weights[rows])[:, None])
    row_of = np.full(len(samples), -1)
    row_of[used] = rows
    distinct = Problem(problem.task, targets, weights, problem.holdout.subset(first[order]))
    return Merged(distinct, used[first[order]], row_of)


def _shuffled(rows: Array) -> Array:
    ranks = rankdata(rows, axis=0, nan_policy="omit")
    order = np.lexsort([np.nansum(ranks**power, axis=1) for power in (2, 1)])
    return np.random.default_rng(0).permutation(order)


def _in_runs(groups: Array) -> Array:
    """Return an order in which each group's rows follow its first, a large group's in runs."""
    by_group = np.argsort(groups, kind="stable")
    within = np.arange(len(groups)) - np.searchsorted(groups[by_group], groups[by_group])
    run_starts = np.arange(len(groups)) - within % max(1, len(groups) // _LEAST_RUNS)
    return by_group[np.argsort(by_group[run_starts], kind="stable")]


def _are_repeated_settings(flat: Array, kinds: Array, first: Array, targets: Array) -> bool:
    """Say whether a few distinct samples recur so often that a new one will be one of them too.

    That is so of a table of a few categories, and of an experiment that repeats its measurements
    on a full grid of settings. Holding out all of a setting would then ask a question that never
    comes, so each is kept in several parts. Mere copies of a table do not count.
    """
    counts = np.bincount(kinds)
    if len(counts) > _MOST_SETTINGS or np.sum(counts == 1) >= 0.02 * len(kinds):
        return False
    targets_vary = not np.array_equal(targets, targets[first][kinds])
    if len(counts) <= len(kinds) / 10:
        return targets_vary or bool(np.ptp(counts))
    levels = 1 + np.count_nonzero(np.diff(np.sort(flat[first], axis=0), axis=0), axis=0)
    # Columns of two values may be one category's indicators, whose grid is never full.
    return targets_vary and np.log(levels[levels > 2]).sum() <= np.log(len(counts)) + 1e-9
