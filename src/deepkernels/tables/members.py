"""The ridge models that the table estimators average, and the metrics that adapt them to a task.

A metric stretches the directions along which a fitted predictor changes: its square is the mean
outer product of the predictor's gradients. It has seen the labels, so leave-one-out would flatter
it. Held-out scores therefore come from metrics learned without the rows that they score.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from deepkernels.architectures import Exponential
from deepkernels.estimators.machine import Machine
from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Fit, Linear, Problem
from deepkernels.solvers.ridge import Posterior, fit_gram
from deepkernels.tables.views import View, apply_metric, to_unit_size

MOST_FEATURES_FOR_FULL_METRIC = 500
_FOLDS = 4
_GRADIENT_ROWS = 400
_GRADIENT_OUTPUTS = 10

_NTK = DenseKernel(3, input_bias=1.0, normalize=True)
_SHALLOW_NTK = DenseKernel(1, input_bias=2.0, normalize=True)
_SMOOTH = DenseKernel(1, kind="nngp", activation=Exponential(3), input_bias=4.0, normalize=True)


@dataclass(frozen=True)
class Recipe:
    """A view and a kernel, with `rounds` of learning a metric that is `full` or diagonal."""

    name: str
    view: str
    kernel: DenseKernel
    rounds: int = 0
    full: bool = False


# An adapted recipe starts from the alpha of the last plain one with its view.
RECIPES = (
    Recipe("linear", "plain", DenseKernel(0)),
    Recipe("smooth NNGP", "soft", _SMOOTH),
    Recipe("NTK", "soft", _NTK),
    Recipe("NTK on ranks", "ranks", _NTK),
    Recipe("NTK on steps", "steps", _SHALLOW_NTK),
    Recipe("NTK with learned scales", "soft", _NTK, rounds=2),
    Recipe("NTK with learned directions", "soft", _NTK, rounds=1, full=True),
    Recipe("NTK on learned steps", "steps", _NTK, rounds=1),
)


@dataclass(frozen=True)
class Member:
    """A fitted model, whose coefficients belong to the first of the ensemble's rows."""

    name: str
    view: View
    kernel: DenseKernel
    alpha: float
    solution: Linear

    def scores(self, training_rows: Array, rows: Array) -> Array:
        support = self.view(training_rows[: len(self.solution.coefficients)])
        return Machine(self.kernel, support, self.solution).scores(self.view(rows))


def fit_member(
    recipe: Recipe, view: View, rows: Array, problem: Problem, first_alpha: float, validate: bool
) -> tuple[Member, Fit, Array]:
    """Return the member, its fit, and held-out scores, which are honest only if `validate`."""
    values, kernel = view(rows), recipe.kernel
    metric = _learn_metric(recipe, values, problem, first_alpha)
    fit = fit_gram(kernel(apply_metric(values, metric)), problem)
    held_out = fit.held_out.copy()
    for fold in problem.folds(_FOLDS) if recipe.rounds and validate else []:
        rest = np.setdiff1d(np.arange(len(rows)), fold)
        blind = _learn_metric(recipe, values[rest], problem.subset(rest), first_alpha)
        order = np.concatenate([rest, fold])
        gram = kernel(apply_metric(values[order], blind))
        posterior = Posterior(gram, problem.weights[order], fit.regularization)
        held_out[fold] = posterior.held_out(problem.targets[order], len(rest))
    assert isinstance(fit.solution, Linear)
    member = Member(recipe.name, view.with_metric(metric), kernel, fit.regularization, fit.solution)
    return member, fit, held_out


def _learn_metric(recipe: Recipe, values: Array, problem: Problem, alpha: float) -> Array:
    metric = np.ones(values.shape[1])
    targets = few_outputs(problem)
    for _ in range(recipe.rounds):
        gram = recipe.kernel(apply_metric(values, metric))
        coefficients = Posterior(gram, problem.weights, alpha).solve(targets).coefficients
        metric = stretch(recipe.kernel, values, metric, coefficients, recipe.full)
    return metric


def stretch(
    kernel: DenseKernel, values: Array, metric: Array, coefficients: Array, is_full: bool
) -> Array:
    """Return the next metric, given the coefficients of a fit on `values` under this one."""
    moved = apply_metric(values, metric)
    gradients = kernel._gradients(moved[:_GRADIENT_ROWS], moved, coefficients)
    gradients = apply_metric(gradients.reshape(-1, len(metric)), metric.T)
    if np.abs(gradients).max() < 1e-12:
        return metric
    if not is_full:
        return to_unit_size(values, np.sqrt(np.sum(gradients**2, axis=0)))
    eigenvalues, vectors = linalg.eigh(gradients.T @ gradients)
    return to_unit_size(values, (vectors * np.sqrt(np.maximum(eigenvalues, 0))) @ vectors.T)


def few_outputs(problem: Problem) -> Array:
    """Return targets whose gradients have about the same outer products, in few columns."""
    targets = problem.targets - problem.targets[0]
    if problem.task == "values":
        deviations = targets.std(axis=0)
        targets = targets / np.where(deviations > 0, deviations, np.inf)
    if problem.task == "classes" and targets.shape[1] == 2:
        return targets[:, :1]
    if targets.shape[1] <= _GRADIENT_OUTPUTS:
        return targets
    return targets @ np.random.default_rng(0).normal(size=(targets.shape[1], _GRADIENT_OUTPUTS))
