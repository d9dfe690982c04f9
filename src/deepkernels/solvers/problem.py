"""A supervised problem whose identical samples are merged, and what a solver returns for it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.stats import rankdata

from deepkernels.runtime.arrays import Array, reciprocal

# One of several classes, any number of labels, or real values.
Task = Literal["classes", "labels", "values"]

_SORTING_COLUMNS = 256
_MOST_SATURATED, _PARTS_WHEN_SATURATED = 250, 5


@dataclass(frozen=True)
class Problem:
    """Targets (n, outputs) and positive weights (n,). For classes, targets are their shares."""

    task: Task
    targets: Array
    weights: Array
    # Scores that will be averaged with others' are judged as they are; see `errors`.
    keeps_scale: bool = False

    def subset(self, rows: Array) -> "Problem":
        return replace(self, targets=self.targets[rows], weights=self.weights[rows])

    @cached_property
    def judged(self) -> Array:
        """The weights for held-out scores: 0 for a class's only sample, which nothing predicts.

        All are 0 unless two classes, or both sides of some label, have several samples.
        """
        if self.task == "values":
            return self.weights
        is_shared = np.count_nonzero(self.targets, axis=0) > 1
        if self.task == "labels":
            return self.weights * np.any(is_shared & (np.sum(self.targets < 1, axis=0) > 1))
        return self.weights * (self.targets[:, is_shared].sum(axis=1) > 0) * (is_shared.sum() > 1)

    def hits(self, scores: Array) -> Array:
        """Return each row's share of right answers, for scores (..., n, outputs).

        A class is chosen by the highest score, and a label by a positive one.
        """
        if self.task == "labels":
            return np.mean((scores > 0) == (self.targets >= 0.5), axis=-1)
        return self.targets[np.arange(len(self.targets)), scores.argmax(axis=-1)]

    def errors(self, held_out: Array) -> Array:
        """Return the squared error of each of several held-out scores: (models, n, outputs).

        Outputs count equally, whatever their units. Scores of classes are first shrunk towards
        the mean as far as that helps, since calibration will rescale them. Otherwise the error
        asks for a ridge about ten times too strong to classify well.
        """
        weights = self.judged[: held_out.shape[1]]
        mean = self.weights @ self.targets / self.weights.sum()
        targets, scores = self.targets[: len(weights)] - mean, held_out - mean
        if self.task == "values":
            variances = self.weights @ (self.targets - mean) ** 2
            squares = np.einsum("i,mik->mk", weights, (scores - targets) ** 2)
            return squares @ reciprocal(variances)
        products = np.einsum("i,mik,ik->m", weights, scores, targets)
        sizes = np.einsum("i,mik,mik->m", weights, scores, scores)
        gains = np.clip(products * reciprocal(sizes), float(self.keeps_scale), 1)
        return weights @ np.sum(targets**2, axis=1) - gains * (2 * products - gains * sizes)

    def folds(self, count: int) -> list[Array]:
        """Return the rows of each fold, with the classes spread evenly."""
        order = np.random.default_rng(0).permutation(len(self.weights))
        if self.task == "classes":
            order = order[np.argsort(self.targets[order].argmax(axis=1), kind="stable")]
        return [np.sort(order[fold::count]) for fold in range(min(count, len(order)))]


@dataclass(frozen=True)
class Merged:
    """Distinct samples: where each `first` appears, and the `group` of every original sample.

    A sample of zero weight has the group -1.
    """

    problem: Problem
    first: Array
    group: Array


def merge_identical(samples: Array, problem: Problem) -> Merged:
    """Merge identical samples into one, with their total weight and mean target.

    The fit is the same, but a held-out sample no longer leaves a twin behind to give it away. The
    result is shuffled by its ranks, so the order and scale of rows and columns do not change it.
    """
    used = np.flatnonzero(problem.weights > 0)
    flat = np.ascontiguousarray(samples.reshape(len(samples), -1)[used])
    if flat.dtype.kind == "f":
        flat += 0.0  # Turns -0.0 into 0.0, so that equal numbers have equal bytes.
    keys = flat.view(np.dtype((np.void, flat.shape[1] * flat.itemsize))).ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    if _are_saturated(inverse, problem.targets[used], first):
        turns = np.random.default_rng(0).permutation(len(used))
        turns[np.lexsort((turns, inverse))] = np.arange(len(used)) % _PARTS_WHEN_SATURATED
        parts = inverse * _PARTS_WHEN_SATURATED + turns
        _, first, inverse = np.unique(parts, return_index=True, return_inverse=True)
    ranks = rankdata(
        flat[first, :: 1 + flat.shape[1] // _SORTING_COLUMNS], axis=0, nan_policy="omit"
    )
    order = np.lexsort([np.nansum(ranks**power, axis=1) for power in (2, 1)])
    order = np.random.default_rng(0).permutation(order)
    group = np.full(len(samples), -1)
    group[used] = np.argsort(order)[inverse]
    weights = np.bincount(group[used], problem.weights[used])
    targets = np.zeros((len(first), problem.targets.shape[1]))
    shares = problem.weights[used] / weights[group[used]]
    np.add.at(targets, group[used], problem.targets[used] * shares[:, None])
    return Merged(Problem(problem.task, targets, weights), used[first[order]], group)


def _are_saturated(group: Array, targets: Array, first: Array) -> bool:
    """Say whether a few distinct samples recur so often that a new one will be one of them too.

    That is so of a table of a few categories. Holding out all of a kind would then ask a question
    that never comes, so each kind is kept in several parts. Mere copies of a table, with equal
    counts and equal targets, do not count.
    """
    counts = np.bincount(group)
    are_copies = np.ptp(counts) == 0 and np.array_equal(targets, targets[first][group])
    is_dense = len(counts) <= min(_MOST_SATURATED, len(group) / 10)
    return bool(is_dense and np.sum(counts == 1) < 0.02 * len(group) and not are_copies)


@dataclass(frozen=True)
class Linear:
    """Scores that are linear in a sample's kernel values or features."""

    coefficients: Array
    intercept: Array

    def scores(self, values: Array) -> Array:
        return values @ self.coefficients + self.intercept


@dataclass(frozen=True)
class Pairwise:
    """One SVM for each pair of classes, in libsvm's layout. A class scores its worst margin.

    So a class that wins all its duels has the highest score, as it has the most votes.
    """

    coefficients: Array
    intercept: Array
    support_counts: Array
    classes: Array
    class_count: int

    def scores(self, values: Array) -> Array:
        count = len(self.classes)
        ends = np.cumsum(self.support_counts)
        parts = [
            slice(end - size, end) for end, size in zip(ends, self.support_counts, strict=True)
        ]
        sums = np.stack([values[:, part] @ self.coefficients[:, part].T for part in parts], axis=1)
        first, second = np.triu_indices(count, 1)
        margins = np.full((len(values), count, count), np.inf)
        margins[:, first, second] = sums[:, first, second - 1] + sums[:, second, first]
        margins[:, first, second] += self.intercept
        margins[:, second, first] = -margins[:, first, second]
        # Margins of -1 and 1 become 0 and 1, the scale of ridge's scores.
        worst = (margins.min(axis=2) + 1) / 2
        scores = np.tile(np.minimum(worst.min(axis=1, keepdims=True), 0) - 1, self.class_count)
        scores[:, self.classes] = worst
        return scores


@dataclass(frozen=True)
class Fit:
    """A solver's result.

    Attributes:
        solution: Scores a sample from its kernel values with the rows `support`.
        support: The training rows that the solution uses.
        regularization: The ridge's alpha, or the SVM's C.
        held_out: Scores of the first rows, each from a model that did not see that row.
        leverage: For ridge, each of those rows' influence on its own fitted value.
    """

    solution: Linear | Pairwise
    support: Array
    regularization: float
    held_out: Array
    leverage: Array | None = None
