"""Learners of kernel ridge members.

A design that was learned from the targets would be flattered by leave-one-out. So each fold is
scored by a design learned without it, and only the ridge fit uses all the other rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.holdout import Holdout
from deepkernels.solvers.posterior import Posterior
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.ridge import fit_gram
from deepkernels.solvers.solutions import Fit, Linear
from deepkernels.tables import metric_learning
from deepkernels.tables.evidence import Evidence, Prior
from deepkernels.tables.members import Bag, Design, KernelMember, TargetTransform
from deepkernels.tables.table import Candidate, Fold, Table
from deepkernels.tables.views import apply_metric
from deepkernels.tables.warps import starting_warp

_MOST_ROWS_FOR_ALPHA = 1000
_MOST_ROWS_FOR_A_METRIC = 2000
_LEAST_ROWS_FOR_A_METRIC = 12
_MOST_ROWS_FOR_FOUR_FOLDS = 1000
_LEAST_ROWS_FOR_FLOAT32, _LEAST_NOISE_FOR_FLOAT32 = 1000, 2e-3
_MOST_FEATURES_FOR_EVIDENCE = 1000
_LEAST_VALUES_TO_TRANSFORM = 15
_TRANSFORM_MARGIN = 0.15  # How far estimates may pass the transformed targets, by their range.
_BAGS, _STEPS, _BATCH = 3, (30, 50), (256, 384)
_THOROUGH, _MOST_ROWS_FOR_THOROUGH = (5, 60), 1500  # The first is bags and steps.


def fixed_kernel(name: str, table: Table, view: str, kernel: DenseKernel) -> Candidate:
    """Fit a kernel on one of the table's views."""
    return with_tuned_alpha(name, table, table.view(view), kernel, _pilot(table, view, kernel))


def with_tuned_alpha(name: str, table: Table, view: Any, kernel: Any, fit: Fit) -> Candidate:
    """Return a candidate with the alpha of a `fit` on the first rows."""
    design, everything = Design(view, kernel, fit.regularization), np.arange(len(table))
    if len(fit.held_out) < len(table):
        return Candidate(*fit_design(name, design, table, everything))
    assert isinstance(fit.solution, Linear)
    return Candidate(KernelMember(name, design, everything, fit.solution), fit.held_out)


def tune_alpha(view: Any, kernel: Any, table: Table, most_rows: int | None = None) -> Fit:
    """Fit on the first rows at the best alpha. The eigendecomposition is too slow for many."""
    head = table.head(most_rows or _MOST_ROWS_FOR_ALPHA)
    return fit_gram(kernel(view(head.rows)), head.problem, shrink=False)


def _pilot(table: Table, view: str, kernel: DenseKernel) -> Fit:
    return table.shared((view, id(kernel)), lambda: tune_alpha(table.view(view), kernel, table))


def learned_metric(
    name: str, table: Table, view: str, kernel: DenseKernel, rounds: int, full: bool = False
) -> Candidate | None:
    """Fit a kernel after some rounds of learning a metric, which is `full` or diagonal."""
    if len(table) < _LEAST_ROWS_FOR_A_METRIC:
        return None
    base, first_alpha = table.view(view), _pilot(table, view, kernel).regularization
    alphas: list[float] = []

    def learn(rows: Array) -> Design:
        rows = rows[:_MOST_ROWS_FOR_A_METRIC]
        values, problem = base(table.rows[rows]), table.problem.subset(rows)
        targets, metric = metric_learning.few_outputs(problem), np.ones(values.shape[1])
        for _ in range(rounds):
            gram = kernel(apply_metric(values, metric))
            posterior = _posterior(gram, replace(problem, holdout=Holdout()), first_alpha)
            coefficients = posterior.solve(targets).coefficients
            metric = metric_learning.next_metric(kernel, values, metric, coefficients, full)
        moved = base.with_metric(metric)
        if not alphas:  # The first fold has all rows, and the others share its alpha.
            alphas.append(tune_alpha(moved, kernel, table).regularization)
        return Design(moved, kernel, alphas[0])

    count = 4 if len(table) <= _MOST_ROWS_FOR_FOUR_FOLDS else 2
    return out_of_fold(name, table, table.folds(count, bagged=False), learn)


def gaussian_process(
    name: str, table: Table, prior: Prior, ramps_apart: bool = False, thorough: bool = False
) -> Candidate | None:
    """Fit a bag of Gaussian processes whose warps, kernels and noise maximise the evidence.

    A `thorough` one has more folds and steps. It is for small tables, where the prior still counts.
    """
    if thorough and len(table) > _MOST_ROWS_FOR_THOROUGH:
        return None
    problem, targets = table.problem, metric_learning.few_outputs(table.problem)
    if not 0 < len(table.features) <= _MOST_FEATURES_FOR_EVIDENCE or not targets.any():
        return None
    is_one_value = problem.task == "values" and targets.shape[1] == 1
    if not is_one_value or len(np.unique(targets)) < _LEAST_VALUES_TO_TRANSFORM:
        prior = replace(prior, transforms_target=False)
    view = table.view("soft", unit=False)
    start = starting_warp(view, table.rows, table.layout, ramps_apart=ramps_apart)
    targets = targets - targets.mean(axis=0)
    targets, unit = targets / targets.std(), problem.weights.mean()
    steps, batch = (int(np.interp(len(table), [700, 2000], ends)) for ends in (_STEPS, _BATCH))
    bags, steps = _THOROUGH if thorough else (_BAGS, steps)

    def learn(rows: Array) -> Design:
        weights = problem.weights[rows] / unit
        evidence = Evidence(start, prior, table.rows[rows], targets[rows], weights)
        best = evidence.climb(steps, batch)
        warp, kernel, noise = evidence.model(best)
        if not prior.transforms_target:
            return Design(warp, kernel, noise * unit)
        (centre, log_width), spread = evidence.named(best).transform, problem.targets.std()
        transform = TargetTransform(
            problem.targets.mean() + spread * centre, spread * np.exp(log_width)
        )
        return Design(warp, kernel, noise * unit, transform)

    return out_of_fold(name, table, table.folds(bags), learn)


def out_of_fold(
    name: str, table: Table, folds: list[Fold], learn: Callable[[Array], Design]
) -> Candidate | None:
    """Learn a design from each fold's training rows, and fit it on all rows."""
    parts, held_out = [], np.empty(table.problem.targets.shape)
    for fold in folds:
        if table.is_late:
            return None
        member, held_out[fold.test] = fit_design(name, learn(fold.train), table, fold.test)
        if fold.is_kept:
            parts.append(member)
    return Candidate(parts[0] if len(parts) == 1 else Bag(name, parts), held_out)


def fit_design(
    name: str, design: Design, table: Table, scored: Array
) -> tuple[KernelMember, Array]:
    """Fit on all rows, and return the member with the held-out scores of the rows `scored`."""
    # With the scored rows last, only a corner of the factor has to be inverted.
    order = np.r_[np.setdiff1d(np.arange(len(table)), scored), scored]
    problem, first = transformed(table.problem.subset(order), design), len(table) - len(scored)
    posterior = _posterior(design.kernel(design.view(table.rows[order])), problem, design.alpha)
    member = KernelMember(name, design, order, posterior.solve(problem.targets))
    if len(scored):
        return untransformed(member, problem, posterior.held_out(problem.targets, first), first)
    if design.transform is not None:
        member, _ = untransformed(member, problem, posterior.held_out(problem.targets), 0)
    return member, problem.targets[:0]


def transformed(problem: Problem, design: Design) -> Problem:
    if design.transform is None:
        return problem
    return replace(problem, targets=design.transform(problem.targets))


def untransformed(
    member: KernelMember, problem: Problem, held_out: Array, first: int
) -> tuple[KernelMember, Array]:
    """Finish a member's transform from held-out scores of a transformed problem's later rows.

    Return the member, and those scores on the targets' own scale.
    """
    if member.design.transform is None:
        return member, held_out
    targets = problem.targets
    margin = _TRANSFORM_MARGIN * np.ptp(targets)
    low, high = float(targets.min() - margin), float(targets.max() + margin)
    errors = np.clip(held_out, low, high) - targets[first : first + len(held_out)]
    inflation = float(np.cosh(errors).mean())
    transform = replace(member.design.transform, inflation=inflation, low=low, high=high)
    member = replace(member, design=replace(member.design, transform=transform))
    return member, transform.mean(held_out)


def _posterior(gram: Array, problem: Problem, alpha: float) -> Posterior:
    """Factorise, in single precision where the matrix is large and the noise hides the rounding."""
    least_noise = _LEAST_NOISE_FOR_FLOAT32 * gram.diagonal().mean() * problem.weights.max()
    if len(gram) <= _LEAST_ROWS_FOR_FLOAT32 or alpha < least_noise:
        return Posterior(gram, problem.weights, alpha, problem.holdout)
    single = gram.astype(np.float32)
    return Posterior(single, problem.weights, alpha, problem.holdout, intercept_variance=1.0)
