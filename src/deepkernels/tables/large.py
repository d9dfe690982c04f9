"""Refitting tuned members on a table that is past the exact solver."""

from dataclasses import replace

import numpy as np

from deepkernels.estimators.machine import Machine
from deepkernels.runtime.arrays import Array
from deepkernels.solvers import nystrom
from deepkernels.solvers.problem import Fit, Linear, Problem
from deepkernels.solvers.ridge import HELD_OUT_ROWS, Posterior
from deepkernels.tables.members import MOST_FEATURES_FOR_FULL_METRIC, Member, few_outputs, stretch

_EXACT_PART_HELPS_UP_TO = 2  # Times the rows of that part.
_MOST_CANDIDATES = 30_000
_LEAST_CHANCE = 0.1  # Of the mean, so that easy regions keep a few landmarks.


def refit(
    best: list[Member], leader: Member, rows: Array, problem: Problem, fitted: int, first: int
) -> tuple[Array, list[tuple[Member, Array]]]:
    """Return the support rows, and members on them with held-out scores from row `first` on.

    The members given were fitted on the first `fitted` rows.
    """
    landmarks = _pick_landmarks(leader, rows, problem, fitted)
    unjudged = np.r_[:first, HELD_OUT_ROWS : len(rows)]
    sharp = _sharpened(leader, rows[unjudged], problem.subset(unjudged), landmarks)
    fits = [_approximate(member, rows, problem, landmarks) for member in [*best, sharp]]
    found = [(member, fit.held_out[first:HELD_OUT_ROWS]) for member, fit in fits]
    exact = nystrom.most_exact_rows()
    if len(rows) > _EXACT_PART_HELPS_UP_TO * exact:
        return landmarks, found
    judged = np.arange(first, min(len(rows), HELD_OUT_ROWS))
    found += [_on_a_part(m, rows, problem, judged, len(landmarks)) for m in (leader, sharp)]
    return np.concatenate([landmarks, rows[:exact]]), found


def _on_a_part(
    member: Member, rows: Array, problem: Problem, judged: Array, skipped: int
) -> tuple[Member, Array]:
    """Fit exactly on as many rows as the budget allows, which follow `skipped` support rows.

    Landmarks smooth a rough kernel, so just past the budget this beats them.
    """
    count = nystrom.most_exact_rows()
    points, targets = member.view(rows[:count]), problem.targets[:count]
    posterior = Posterior(member.kernel(points), problem.weights[:count], member.alpha)
    solution = posterior.solve(targets)
    scores = Machine(member.kernel, points, solution).scores(member.view(rows[judged]))
    if judged[0] < count:
        scores[judged < count] = posterior.held_out(targets, judged[0])[: np.sum(judged < count)]
    padded = replace(solution, coefficients=np.pad(solution.coefficients, [(skipped, 0), (0, 0)]))
    return replace(member, name=f"{member.name}, on {count:,} rows", solution=padded), scores


def _pick_landmarks(member: Member, rows: Array, problem: Problem, fitted: int) -> Array:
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


def _approximate(
    member: Member, rows: Array, problem: Problem, landmarks: Array
) -> tuple[Member, Fit]:
    points = member.view(landmarks)
    fit = nystrom.fit_nystrom(
        lambda part: member.kernel(member.view(rows[part]), points), member.kernel(points), problem
    )
    assert isinstance(fit.solution, Linear)
    return replace(member, alpha=fit.regularization, solution=fit.solution), fit


def _sharpened(member: Member, rows: Array, problem: Problem, landmarks: Array) -> Member:
    """Return a member after one more round of learning its metric, from all of these rows.

    Its solution no longer applies, so it must be refitted.
    """
    outputs = Problem("values", few_outputs(problem), problem.weights)
    coefficients = _approximate(member, rows, outputs, landmarks)[0].solution.coefficients
    points = member.view(landmarks)
    is_full = points.shape[1] <= MOST_FEATURES_FOR_FULL_METRIC
    metric = stretch(member.kernel, points, np.ones(points.shape[1]), coefficients, is_full)
    return replace(member, name=f"{member.name}, sharpened", view=member.view.with_metric(metric))
