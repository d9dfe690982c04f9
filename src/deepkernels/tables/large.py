"""Refitting tuned members on a table that is past the exact solver, by Nystrom's method."""

from dataclasses import replace

import numpy as np

from deepkernels.estimators.machine import Machine
from deepkernels.runtime.arrays import Array
from deepkernels.solvers import nystrom
from deepkernels.solvers.problem import Fit, Linear, Problem
from deepkernels.tables.members import MOST_FEATURES_FOR_FULL_METRIC, Member, few_outputs, stretch

_MOST_CANDIDATES = 30_000
_LEAST_CHANCE = 0.1  # Of the mean, so that easy regions keep a few landmarks.


def pick_landmarks(member: Member, rows: Array, problem: Problem, fitted: int) -> Array:
    """Draw rows in proportion to their squared error under a member fitted on the first ones.

    Like support vectors, these lie where the function has detail left to learn.
    """
    count, candidates = nystrom.landmark_count(), np.arange(len(rows))[:_MOST_CANDIDATES]
    machine = Machine(member.kernel, member.view(rows[:fitted]), member.solution)
    unseen = candidates[fitted:]
    errors = np.zeros(len(candidates))
    if len(unseen) >= count:  # The fitted rows' own errors say nothing.
        residuals = machine.scores(member.view(rows[unseen])) - problem.targets[unseen]
        errors[unseen] = problem.weights[unseen] * np.sum(residuals**2, axis=1)
    chances = errors + _LEAST_CHANCE * (errors.mean() or 1.0)
    size = min(count, len(candidates))
    return rows[np.random.default_rng(0).choice(candidates, size, False, chances / chances.sum())]


def refit(member: Member, rows: Array, problem: Problem, landmarks: Array) -> tuple[Member, Fit]:
    points = member.view(landmarks)
    fit = nystrom.fit_nystrom(
        lambda part: member.kernel(member.view(rows[part]), points), member.kernel(points), problem
    )
    assert isinstance(fit.solution, Linear)
    return replace(member, alpha=fit.regularization, solution=fit.solution), fit


def sharpened(member: Member, rows: Array, problem: Problem, landmarks: Array) -> Member:
    """Return a member after one more round of learning its metric, from all of these rows.

    Its solution no longer applies, so it must be refitted.
    """
    outputs = Problem("values", few_outputs(problem), problem.weights)
    coefficients = refit(member, rows, outputs, landmarks)[0].solution.coefficients
    points = member.view(landmarks)
    is_full = points.shape[1] <= MOST_FEATURES_FOR_FULL_METRIC
    metric = stretch(member.kernel, points, np.ones(points.shape[1]), coefficients, is_full)
    return replace(member, name=f"{member.name}, sharpened", view=member.view.with_metric(metric))
