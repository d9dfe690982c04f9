"""Logistic regression on a view, by Newton's method, with its strength from cross-validation.

Every fold is fitted to the end. One Newton step from the full fit, the usual shortcut, all but
recalls the label of a row that is left out when the classes can be separated.
"""

import numpy as np
from scipy import linalg
from scipy.special import expit

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.solutions import Linear
from deepkernels.tables.members import LogisticMember
from deepkernels.tables.table import Candidate, Table

_FOLDS, _MOST_ROWS_FOR_STRENGTH = 5, 1500
_STRENGTHS = 4.0 ** -np.arange(8)  # One over the prior variance of a row's logit.
_STRENGTH_OF_INTERCEPT = 0.01  # It stays finite in a fold that lacks a class.
_MOST_STEPS, _MOST_HALVINGS, _LEAST_GAIN = 30, 20, 0.02
_MOST_FEATURES, _MOST_COEFFICIENTS, _MOST_OUTPUTS = 420, 1500, 20


def suits(table: Table, view: str) -> bool:
    """Say whether the table has classes or labels, and few enough coefficients to be quick."""
    features, outputs = len(table.view(view).scales), table.problem.targets.shape[1]
    is_small = features <= _MOST_FEATURES and features * outputs <= _MOST_COEFFICIENTS
    return table.problem.task != "values" and is_small and outputs <= _MOST_OUTPUTS


def logistic(name: str, table: Table, view: str) -> Candidate | None:
    """Fit each label, or each class against the rest."""
    if not suits(table, view):
        return None
    problem, values = table.problem, np.c_[table.view(view)(table.rows), np.ones(len(table))]
    is_binary = problem.task == "classes" and problem.targets.shape[1] == 2
    targets, weights = (
        problem.targets[:, int(is_binary) :],
        problem.weights / problem.weights.mean(),
    )
    head = slice(_MOST_ROWS_FOR_STRENGTH)
    strength, start, held_out = _tuned(
        values[head], targets[head], weights[head], problem.subset(head)
    )
    found = _fit(values, targets, weights, strength, start)
    if len(held_out) < len(table):
        held_out = np.empty(targets.shape)
        for train, test in problem.splits(_FOLDS):
            fold = _fit(values[train], targets[train], weights[train], strength, found)
            held_out[test] = values[test] @ fold
    signs = np.array([-1, 1] if is_binary else [1])
    solution = Linear(found[:-1] * signs, found[-1] * signs)
    return Candidate(
        LogisticMember(name, table.view(view), solution), expit(held_out * signs), True
    )


def _tuned(
    values: Array, targets: Array, weights: Array, problem: Problem
) -> tuple[float, Array, Array]:
    """Weaken the prior while that helps. Return its strength, a fit, and held-out logits."""
    splits, least = problem.splits(_FOLDS), np.inf
    fits = [np.zeros((values.shape[1], targets.shape[1]))] * len(splits)
    for strength in _STRENGTHS:
        held_out = np.empty(targets.shape)
        for fold, (train, test) in enumerate(splits):
            fits[fold] = _fit(values[train], targets[train], weights[train], strength, fits[fold])
            held_out[test] = values[test] @ fits[fold]
        if (loss := _log_loss(held_out, targets, problem.scoring_weights)) >= least:
            break
        least, best = loss, (float(strength), fits[-1], held_out)
    return best


def _log_loss(logits: Array, targets: Array, weights: Array) -> float:
    return float(np.sum(weights @ (np.logaddexp(0, logits) - targets * logits)))


def _fit(values: Array, targets: Array, weights: Array, strength: float, start: Array) -> Array:
    """Return coefficients (features, outputs). The last feature is the intercept's."""
    penalties = np.r_[np.full(len(start) - 1, strength), _STRENGTH_OF_INTERCEPT]
    pairs = zip(targets.T, start.T, strict=True)
    return np.transpose([_newton(values, y, weights, penalties, first) for y, first in pairs])


def _newton(values: Array, target: Array, weights: Array, penalties: Array, found: Array) -> Array:
    def objective(coefficients: Array) -> float:
        return _log_loss(values @ coefficients, target, weights) + penalties @ coefficients**2 / 2

    for _ in range(_MOST_STEPS):
        probabilities = expit(values @ found)
        gradient = (weights * (probabilities - target)) @ values + penalties * found
        scaled = values * np.sqrt(weights * probabilities * (1 - probabilities))[:, None]
        hessian = scaled.T @ scaled + np.diag(penalties)
        step = linalg.cho_solve(linalg.cho_factor(hessian, check_finite=False), gradient)
        before = objective(found)
        sizes = (0.5**halvings for halvings in range(_MOST_HALVINGS))
        found = found - step * next((s for s in sizes if objective(found - s * step) <= before), 0)
        if gradient @ step < _LEAST_GAIN:
            break
    return found
