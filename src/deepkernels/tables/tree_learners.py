"""Learners of tree members: gradient boosting, and extremely randomised trees.

Each fold grows its own trees, which score its test rows. The member is the mean of the folds.
"""

import numpy as np
from scipy.special import logit

from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.solvers.calibration import from_logits
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.solutions import Linear
from deepkernels.tables.members import TreeMember
from deepkernels.tables.table import Candidate, Table
from deepkernels.tables.trees import Grower, Growth, Trees, joined
from deepkernels.tables.views import medians

_MOST_OUTPUTS = 20
_MOST_ROUNDS, _PATIENCE = 500, 20
_SHARE_OF_ROWS, _MOST_ROWS_FOR_A_TREE = 0.8, 6000
_MOST_ROWS_FOR_FIVE_FOLDS = 8000
_FOREST_FOLDS, _TREES_IN_A_FOLD, _MOST_LEAVES = 8, 24, 1500


def boosted_trees(name: str, table: Table, depth: int, cuts: int, rate: float) -> Candidate | None:
    """Boost by Newton steps on the log loss or squared error, until the out-of-fold loss rises."""
    if not _suits(table):
        return None
    problem, (fills, rows, grower) = table.problem, _prepared(table)
    folds = table.folds(5 if len(table) <= _MOST_ROWS_FOR_FIVE_FOLDS else 3)
    loss = _SquaredError(problem) if problem.task == "values" else _LogLoss(problem)
    growth = Growth(depth, _features_to_try(table, 1 / 3), cuts, least_rows=3, ridge=loss.ridge)
    generator = np.random.default_rng(0)
    sums = np.zeros((len(folds), len(table), len(loss.head.coefficients)))
    out_of_fold, kept = sums[0].copy(), list[Trees]()
    least, best_rounds, best = np.inf, 0, out_of_fold
    for rounds in range(1, _MOST_ROUNDS + 1):
        for fold, total in zip(folds, sums, strict=True):
            size = min(_MOST_ROWS_FOR_A_TREE, int(np.ceil(_SHARE_OF_ROWS * len(fold.train))))
            drawn = generator.permutation(fold.train)[:size]
            residuals, curvatures = loss.slopes(rate * total)
            tree = grower.grow(drawn, residuals, curvatures, growth, _seed(generator))
            tree.add_to(total, rows)
            out_of_fold[fold.test] = rate * total[fold.test]
            kept += [tree] * fold.is_kept
        if (value := loss(out_of_fold)) <= least * (1 - 1e-4) or rounds == 1:
            least, best_rounds, best = value, rounds, out_of_fold.copy()
        if rounds > 1.2 * best_rounds + _PATIENCE or table.is_late or not value:
            break
    count = sum(fold.is_kept for fold in folds)
    trees = joined(kept[: count * best_rounds], rate / count)
    member = TreeMember(name, fills, trees, loss.head, problem.task)
    return Candidate(member, loss.estimates(best), are_probabilities=problem.task != "values")


def randomised_trees(name: str, table: Table) -> Candidate | None:
    """Average deep trees whose thresholds are drawn at random."""
    if not _suits(table):
        return None
    (fills, rows, grower), loss = _prepared(table), _SquaredError(table.problem)
    least_rows = 1 + len(table) // _MOST_LEAVES
    growth = Growth(40, _features_to_try(table, 1 / 2), cuts=1, least_rows=least_rows, ridge=1e-12)
    residuals, curvatures = loss.slopes(np.zeros(1))
    generator, out_of_fold, kept = np.random.default_rng(0), 0 * residuals, []
    for fold in table.folds(_FOREST_FOLDS):
        if table.is_late:
            return None
        count = _TREES_IN_A_FOLD * (1 if len(fold.test) else _FOREST_FOLDS)
        seeds = [_seed(generator) for _ in range(count)]
        grown = [grower.grow(fold.train, residuals, curvatures, growth, seed) for seed in seeds]
        forest = joined(grown, 1 / count)
        if len(fold.test):
            out_of_fold[fold.test] = forest.sums(rows[fold.test])
        kept += [forest] * fold.is_kept
    member = TreeMember(name, fills, joined(kept, 1 / len(kept)), loss.head, "values")
    return Candidate(member, loss.estimates(out_of_fold))


class _SquaredError:
    """The loss of sums of trees that estimate standardised targets. `head` restores their units."""

    ridge = 3.0

    def __init__(self, problem: Problem) -> None:
        self._problem, self._weights = problem, problem.weights / problem.weights.mean()
        mean = np.average(problem.targets, axis=0, weights=problem.weights)
        spreads = problem.targets.std(axis=0) if problem.task == "values" else np.ones(len(mean))
        self._targets, matrix = (problem.targets - mean) * reciprocal(spreads), np.diag(spreads)
        if _is_binary(problem):
            self._targets, matrix = self._targets[:, 1:], np.array([[-1.0, 1.0]])
        self.head = Linear(matrix, mean)

    def estimates(self, sums: Array) -> Array:
        return self.head.scores(sums)

    def slopes(self, sums: Array) -> tuple[Array, Array]:
        """Return each row's weighted residuals, and its curvature."""
        return np.ascontiguousarray(self._weights[:, None] * (self._targets - sums)), self._weights

    def __call__(self, sums: Array) -> float:
        return float(self._problem.scoring_weights @ np.sum((self._targets - sums) ** 2, axis=1))


class _LogLoss:
    """The loss of sums of trees that are logits. Two classes need only one sum."""

    ridge = 0.75

    def __init__(self, problem: Problem) -> None:
        self._problem, self._weights = problem, problem.weights / problem.weights.mean()
        self._independent = problem.task == "labels" or _is_binary(problem)
        shares = (self._weights @ problem.targets + 0.5) / (len(self._weights) + 1)
        start = logit(shares) if problem.task == "labels" else np.log(shares)
        self.head = Linear(np.eye(len(shares))[int(_is_binary(problem)) :], start)
        self._targets = problem.targets @ self.head.coefficients.T
        self._start = start[1:] - start[0] if _is_binary(problem) else start

    def estimates(self, sums: Array) -> Array:
        return from_logits(self.head.scores(sums), self._problem.task == "labels")

    def slopes(self, sums: Array) -> tuple[Array, Array]:
        """Return each row's weighted residuals, and one curvature that serves all its outputs."""
        probabilities = from_logits(sums + self._start, self._independent)
        variances = probabilities * (1 - probabilities)
        curvatures = variances.max(axis=1) if self._independent else variances.sum(axis=1) / 2
        residuals = self._weights[:, None] * (self._targets - probabilities)
        return residuals, self._weights * (curvatures + 1e-3)

    def __call__(self, sums: Array) -> float:
        probabilities = from_logits(sums + self._start, self._independent)
        logs = self._targets * np.log(probabilities + 1e-12)
        if self._independent:
            logs += (1 - self._targets) * np.log(1 - probabilities + 1e-12)
        return -float(self._problem.scoring_weights @ logs.sum(axis=1))


def _is_binary(problem: Problem) -> bool:
    return problem.task == "classes" and problem.targets.shape[1] == 2


def _suits(table: Table) -> bool:
    return len(table.features) > 0 and table.problem.targets.shape[1] <= _MOST_OUTPUTS


def _prepared(table: Table) -> tuple[Array, Array, Grower]:
    """Return the values that fill missing ones, the filled rows, and their grower."""

    def prepare() -> tuple[Array, Array, Grower]:
        fills = medians(table.rows)
        rows = np.ascontiguousarray(np.where(np.isnan(table.rows), fills, table.rows))
        return fills, rows, Grower(rows, table.features)

    return table.shared("trees", prepare)


def _features_to_try(table: Table, share: float) -> int:
    """Return a share of a narrow table's features, and a number that grows as a root beyond."""
    count = len(table.features)
    return max(2, round(share * np.sqrt(count * min(count, 50))))


def _seed(generator: np.random.Generator) -> int:
    return int(generator.integers(2**62))
