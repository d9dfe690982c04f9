"""The table estimators' model: several ridge members, averaged with weights from held-out scores.

Up to `_TUNE_ON_ALL` rows, members are tuned on all of them. Beyond, they are tuned on the first
rows and refitted by Cholesky, and the other rows judge them. Past the memory budget, the few that
carry most weight are refitted again by Nystrom's method. Rows arrive in random order.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from deepkernels.estimators import machine
from deepkernels.estimators.machine import PredictiveDeviation
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.progress import each, tracking
from deepkernels.runtime.threads import run_tasks, thread_count
from deepkernels.solvers import nystrom
from deepkernels.solvers.calibration import Calibration
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.ridge import HELD_OUT_ROWS, Posterior
from deepkernels.tables import large
from deepkernels.tables.members import (
    MOST_FEATURES_FOR_FULL_METRIC,
    RECIPES,
    Member,
    Recipe,
    fit_member,
)
from deepkernels.tables.views import Layout, View, fit_view

_TUNE_ON_ALL = 1250
_MOST_TUNING_ROWS = 2000
_MOST_VIEW_ROWS = 10_000
_LEAST_ROWS_TO_ADAPT = 12
_ROWS_TO_PICK_FOR_NYSTROM = 4000
_NYSTROM_MEMBERS, _WORTH_NYSTROM = 2, 0.05
_LEAST_WEIGHT = 0.01
_MOST_THREADS = 5
_ROWS_IN_A_BLOCK = 16_384

Weigh = Callable[[Array, Problem], Array]


@dataclass(frozen=True)
class Ensemble:
    rows: Array
    members: list[Member]
    weights: Array

    def scores(self, rows: Array) -> Array:
        def average(block: Array) -> Array:
            scores = [member.scores(self.rows, block) for member in self.members]
            return np.tensordot(self.weights, scores, 1)

        parts = each(blocks(len(rows), _ROWS_IN_A_BLOCK), "Predicting")
        return np.concatenate([average(rows[part]) for part in parts])

    @property
    def shares(self) -> dict[str, float]:
        """Each member's share of the weight."""
        names = (member.name for member in self.members)
        return dict(zip(names, (self.weights / self.weights.sum()).tolist(), strict=True))

    def influence(self, rows: Array) -> Array:
        """Return how alike the members find new rows and each of `self.rows`: (rows, training)."""
        total = np.zeros((len(rows), len(self.rows)))
        for member, weight in zip(self.members, self.weights, strict=True):
            total += weight * member.kernel(member.view(rows), member.view(self.rows))
        return total


@dataclass(frozen=True)
class Trained:
    """An ensemble, with held-out scores of some `rows`.

    `spread` takes rows in the view `leader`. `deviations` are its held-out values, where known.
    """

    ensemble: Ensemble
    solver: str
    rows: Array
    held_out: Array
    leader: View
    spread: PredictiveDeviation
    deviations: Array | None
    calibration: Calibration | None = None


@dataclass(frozen=True)
class _Trial:
    """A member with its held-out scores, and the held-out deviations of its tuning rows."""

    member: Member
    held_out: Array
    deviations: Array


def train(rows: Array, layout: Layout, problem: Problem, weigh: Weigh) -> Trained:
    count, problem = len(rows), replace(problem, keeps_scale=True)
    is_large = machine.is_past_exact(count)
    exact = min(_ROWS_TO_PICK_FOR_NYSTROM, nystrom.most_exact_rows()) if is_large else count
    tunes_on_all = count <= _TUNE_ON_ALL and not is_large
    tuned = count if tunes_on_all else min(2 * exact // 3, _MOST_TUNING_ROWS)
    machine.check_fits_exactly(exact, "ridge")

    def weighed(trials: list[_Trial], first: int) -> tuple[Array, Array]:
        judged = first + np.arange(len(trials[0].held_out))
        return weigh(np.array([trial.held_out for trial in trials]), problem.subset(judged)), judged

    trials = _try_recipes(rows, layout, problem, tuned, exact)
    weights, judged = weighed(trials, 0 if tunes_on_all else tuned)
    ranked = [(trials[index], weights[index]) for index in np.argsort(-weights, kind="stable")]
    # A linear kernel knows nothing of the distance to the data, so it never sets the spread.
    leader = next(trial for trial, _ in ranked if trial.member.kernel.depth)
    if is_large:
        machine.note_nystrom(count)
        best = [
            trial.member for trial, weight in ranked[:_NYSTROM_MEMBERS] if weight > _WORTH_NYSTROM
        ]
        first = max(tuned, min(count, HELD_OUT_ROWS) // 2)
        support, fits = large.refit(best, leader.member, rows, problem, exact, first)
        trials = [_Trial(member, held_out, leader.deviations) for member, held_out in fits]
        weights, judged = weighed(trials, first)
    else:
        support = rows.copy()
    kept = weights >= _LEAST_WEIGHT
    trials, weights = list(compress(trials, kept)), weights[kept] / weights[kept].sum()
    view, kernel, alpha = leader.member.view, leader.member.kernel, leader.member.alpha
    return Trained(
        Ensemble(support, [trial.member for trial in trials], weights),
        "nystrom" if is_large else "ridge",
        judged,
        np.tensordot(weights, [trial.held_out for trial in trials], 1),
        view,
        PredictiveDeviation(kernel, view(rows[:tuned]), problem.weights[:tuned], alpha),
        leader.deviations if tunes_on_all else None,
    )


def _try_recipes(
    rows: Array, layout: Layout, problem: Problem, tuned: int, exact: int
) -> list[_Trial]:
    """Tune each recipe on the first `tuned` rows, and fit it on the first `exact`."""
    recipes = [
        recipe
        for recipe in RECIPES
        if not (recipe.rounds and tuned < _LEAST_ROWS_TO_ADAPT)
        and not (recipe.full and rows.shape[1] > MOST_FEATURES_FOR_FULL_METRIC)
    ]
    views = {
        kind: fit_view(kind, rows[:_MOST_VIEW_ROWS], layout) for kind in {r.view for r in recipes}
    }
    head, alphas = problem.subset(np.arange(tuned)), dict.fromkeys(views, 0.0)
    trials: dict[str, _Trial] = {}

    def tune(recipe: Recipe) -> None:
        view, first_alpha = views[recipe.view], alphas[recipe.view]
        member, fit, held_out = fit_member(
            recipe, view, rows[:tuned], head, first_alpha, validate=tuned == exact
        )
        trials[recipe.name] = _Trial(
            member, held_out, machine.held_out_deviations(fit, head.weights)
        )
        advance(1 + recipe.rounds)

    # Matrices of this size gain little from threaded BLAS, so whole members run side by side.
    threads = min(thread_count(None), _MOST_THREADS)
    with tracking("Tuning kernels", sum(1 + recipe.rounds for recipe in recipes)) as advance:
        plain = [recipe for recipe in recipes if not recipe.rounds]
        run_tasks(tune, plain, threads)
        alphas |= {recipe.view: trials[recipe.name].member.alpha for recipe in plain}
        run_tasks(tune, [recipe for recipe in recipes if recipe.rounds], threads)
    ordered = [trials[recipe.name] for recipe in recipes]
    if tuned == exact:
        return ordered
    whole = problem.subset(np.arange(exact))
    return [_refit(trial, rows[:exact], whole, tuned) for trial in each(ordered, "Fitting kernels")]


def _refit(trial: _Trial, rows: Array, problem: Problem, tuned: int) -> _Trial:
    """Fit a tuned member on more rows, and score those that its tuning did not see."""
    member = trial.member
    posterior = Posterior(member.kernel(member.view(rows)), problem.weights, member.alpha)
    refitted = replace(member, solution=posterior.solve(problem.targets))
    return _Trial(refitted, posterior.held_out(problem.targets, tuned), trial.deviations)
