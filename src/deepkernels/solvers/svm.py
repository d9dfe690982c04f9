"""Support vector machines on a Gram matrix, with C chosen by cross-validation on that matrix."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, SVR

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.progress import tracking
from deepkernels.runtime.threads import run_tasks, thread_count
from deepkernels.solvers.losses import hits, squared_errors
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.solutions import Fit, Linear, Pairwise

# For unit weights, and samples at a mean squared distance of one from their centre.
_COSTS = np.logspace(-1, 3, 5)
_FOLDS = 5
_EPSILON = 0.05  # The regression tube's half-width, in deviations of the target.
_TOLERANCE = 1e-3
# A large C on data that cannot be separated takes libsvm very long, and gains next to nothing.
_TUNING_STEPS_PER_ROW = 50
_FINAL_STEPS_PER_ROW = 2000


@contextmanager
def capped_iterations() -> Iterator[None]:
    """Silence libsvm about the caps. Use it outside threads, as warning filters are global."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def solve_svm(
    gram: Array, problem: Problem, cost: float, *, tuning: bool = False
) -> tuple[Linear | Pairwise, Array]:
    """Return the solution for one C, and the rows that it uses."""
    scale = float(gram.diagonal().mean()) or 1.0  # libsvm keeps the kernel in float32.
    steps = max(len(gram), 200) * (_TUNING_STEPS_PER_ROW if tuning else _FINAL_STEPS_PER_ROW)
    settings = {"kernel": "precomputed", "C": cost * scale, "max_iter": steps, "tol": _TOLERANCE}

    def classify(shares: Array) -> tuple[Pairwise, Array] | None:
        # Identical rows with different labels become one weighted row for each label.
        rows, labels = np.nonzero(shares > 1e-12)
        if len(np.unique(labels)) < 2:
            return None
        weights = problem.weights[rows] * shares[rows, labels]
        svm = SVC(**settings).fit(gram[np.ix_(rows, rows)] / scale, labels, sample_weight=weights)
        sign = -1 if len(svm.classes_) == 2 else 1  # scikit-learn flips libsvm's sign for two.
        parts = (sign * svm.dual_coef_ / scale, sign * svm.intercept_, svm.n_support_, svm.classes_)
        return Pairwise(*parts, class_count=shares.shape[1]), rows[svm.support_]

    if problem.task == "classes" and (found := classify(problem.targets)) is not None:
        return found
    coefficients = np.zeros(problem.targets.shape)
    intercept = np.average(problem.targets, axis=0, weights=problem.weights)
    for output, values in enumerate(problem.targets.T):
        if problem.task == "values":
            centred = values - intercept[output]
            unit = float(np.average(centred**2, weights=problem.weights)) ** 0.5
            if unit > 1e-14 * abs(intercept[output]):
                svr = SVR(epsilon=_EPSILON, **settings)
                svr.fit(gram / scale, centred / unit, sample_weight=problem.weights)
                coefficients[svr.support_, output] = svr.dual_coef_[0] * unit / scale
                intercept[output] += svr.intercept_[0] * unit
        elif (found := classify(np.c_[values, 1 - values])) is not None:
            np.add.at(coefficients[:, output], found[1], found[0].coefficients[0] / 2)
            intercept[output] = (found[0].intercept[0] + 1) / 2
    support = np.union1d([0], np.nonzero(coefficients)[0])  # A kernel needs one row at least.
    return Linear(coefficients[support], intercept), support


def fit_svm(gram: Array, problem: Problem, cost: float | None = None) -> Fit:
    """Fit an SVM, with held-out scores from five folds."""
    shares = problem.weights / problem.weights.sum()
    spread = float(shares @ gram.diagonal() - shares @ gram @ shares)
    unit = (spread if spread > 0 else 1.0) * problem.weights.mean()
    costs = _COSTS / unit if cost is None else np.array([cost])
    held_out = np.tile(problem.targets, (len(costs), 1, 1))

    def validate(split: tuple[Array, Array]) -> None:
        rest, rows = split
        part = gram[np.ix_(rest, rest)]
        for index, candidate in enumerate(costs):
            solution, support = solve_svm(part, problem.subset(rest), candidate, tuning=True)
            held_out[index, rows] = solution.scores(gram[np.ix_(rows, rest[support])])
            advance(1)

    with capped_iterations():
        if len(gram) > 1:
            splits = problem.splits(_FOLDS)
            with tracking("Choosing C", len(splits) * len(costs)) as advance:
                run_tasks(validate, splits, min(thread_count(None), 2))
        best = _best(held_out, problem)
        solution, support = solve_svm(gram, problem, costs[best])
    return Fit(solution, support, float(costs[best]), held_out[best])


def _best(held_out: Array, problem: Problem) -> int:
    """Return the candidate with the least error; among equals, the least squared error."""
    weights = problem.scoring_weights
    if not weights.any():
        return len(held_out) - 1
    errors = squared_errors(held_out, problem)
    if problem.task != "classes":
        return int(np.argmin(errors))
    accuracies = hits(held_out, problem) @ weights / weights.sum()
    return int(np.lexsort((errors, -np.round(accuracies, 9)))[0])
