"""Logistic regression on a view, by iteratively reweighted ridge.

Each Newton step is a ridge fit to the working response f + (y - p) / c, with the weights c = p (1 -
p). The fit's held-out scores choose its strength, and those of the last step stand for the logistic
model's, since leaving a unit out and taking one Newton step is nearly a refit.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.ridge import fit_features
from deepkernels.solvers.solutions import Linear
from deepkernels.tables.members import LogisticMember
from deepkernels.tables.table import Candidate, Table

_STEPS = 6
_LEAST_CURVATURE = 1e-3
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
    problem, values = table.problem, table.view(view)(table.rows)
    is_binary = problem.task == "classes" and problem.targets.shape[1] == 2
    fits = [_fit_one(values, problem, target) for target in problem.targets.T[int(is_binary) :]]
    coefficients, intercepts, held_out = (np.hstack(parts) for parts in zip(*fits, strict=True))
    signs = np.array([-1, 1] if is_binary else [1])
    solution = Linear(coefficients * signs, intercepts * signs)
    return Candidate(
        LogisticMember(name, table.view(view), solution), expit(held_out * signs), True
    )


def _fit_one(values: Array, problem: Problem, target: Array) -> tuple[Array, Array, Array]:
    """Return the coefficients, the intercept and the held-out logits of one 0/1 target."""
    share = np.average(target, weights=problem.weights)
    logits = np.full(len(target), logit((share * len(target) + 0.5) / (len(target) + 1)))
    for _ in range(_STEPS):
        probabilities = expit(logits)
        curvatures = np.maximum(probabilities * (1 - probabilities), _LEAST_CURVATURE)
        working = (logits + (target - probabilities) / curvatures)[:, None]
        step = replace(
            problem, task="values", targets=working, weights=problem.weights * curvatures
        )
        fit = fit_features(values.__getitem__, step)
        logits = fit.solution.scores(values)[:, 0]
    return fit.solution.coefficients, fit.solution.intercept, fit.held_out
