"""The table estimators' model: several ridge members, averaged with weights from held-out scores.

Up to `_TUNE_ON_ALL` rows, members are tuned on all of them. Beyond, they are tuned on the first
rows and refitted by Cholesky, and the other rows judge them. Past the memory budget, the few that
carry most weight are refitted again by Nystrom's method. Rows arrive in random order.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from deepkernels.estimators import machine
from deepkernels.estimators.machine import Spread
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.progress import each
from deepkernels.solvers import nystrom
from deepkernels.solvers.problem import Linear, Problem
from deepkernels.solvers.ridge import Posterior
from deepkernels.tables.members import RECIPES, Member, fit_member
from deepkernels.tables.views import Layout, View, fit_view

_TUNE_ON_ALL = 1250
_MOST_TUNING_ROWS = 2000
_MOST_VIEW_ROWS = 10_000
_LEAST_ROWS_TO_ADAPT = 12
_MOST_FEATURES_FOR_FULL_METRIC = 500
_ROWS_TO_PICK_FOR_NYSTROM = 4000
_NYSTROM_MEMBERS = 3
_LEAST_WEIGHT = 0.01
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


@dataclass(frozen=True)
class Trained:
    """An ensemble, with held-out scores of some `rows`.

    `spread` is that of the member `leader`; `deviations` are its held-out values, where known.
    """

    ensemble: Ensemble
    solver: str
    rows: Array
    held_out: Array
    leader: View
    spread: Spread
    deviations: Array | None


def train(rows: Array, layout: Layout, problem: Problem, weigh: Weigh) -> Trained:
    count, problem = len(rows), replace(problem, keeps_scale=True)
    is_large = machine.is_past_exact(count)
    exact = min(_ROWS_TO_PICK_FOR_NYSTROM, nystrom.most_exact_rows()) if is_large else count
    tuned = (
        exact if exact <= _TUNE_ON_ALL and not is_large else min(2 * exact // 3, _MOST_TUNING_ROWS)
    )
    machine.check_fits_exactly(exact, "ridge")
    if is_large:
        machine.note_nystrom(count)
    head, views = problem.subset(np.arange(tuned)), dict[str, View]()
    judged = np.arange(0 if tuned == count else tuned, exact)
    alphas: dict[str, float] = {}
    members, scores, deviations = [], [], []
    recipes = [
        recipe
        for recipe in RECIPES
        if not (recipe.rounds and tuned < _LEAST_ROWS_TO_ADAPT)
        and not (recipe.full and rows.shape[1] > _MOST_FEATURES_FOR_FULL_METRIC)
    ]
    for recipe in each(recipes, "Fitting kernels"):
        if recipe.view not in views:
            views[recipe.view] = fit_view(recipe.view, rows[:_MOST_VIEW_ROWS], layout)
        first_alpha = alphas.get(recipe.view, 0.0)
        member, fit, held_out = fit_member(
            recipe, views[recipe.view], rows[:tuned], head, first_alpha, validate=tuned == count
        )
        if not recipe.rounds:
            alphas[recipe.view] = member.alpha
        if tuned < count:
            member, held_out = _refit(member, rows[:exact], problem.subset(np.arange(exact)), tuned)
        members.append(member)
        scores.append(held_out)
        deviations.append(machine.held_out_deviations(fit, head.weights))
    weights = weigh(np.array(scores), problem.subset(judged))
    # A linear kernel knows nothing of the distance to the data, so it never sets the spread.
    leader = int(
        np.argmax([(1 + w) * (m.kernel.depth > 0) for m, w in zip(members, weights, strict=True)])
    )
    view, kernel, alpha = members[leader].view, members[leader].kernel, members[leader].alpha
    spread = Spread(kernel, view(rows[:tuned]), head.weights, alpha)
    if is_large:
        best = [index for index in np.argsort(-weights)[:_NYSTROM_MEMBERS] if weights[index] > 0.05]
        refits = [_approximate(members[index], rows, problem) for index in best]
        members, scores = [member for member, _ in refits], [found[tuned:] for _, found in refits]
        judged = tuned + np.arange(len(scores[0]))
        weights = weigh(np.array(scores), problem.subset(judged))
    kept = np.flatnonzero(weights >= _LEAST_WEIGHT)
    members, weights = [members[index] for index in kept], weights[kept] / weights[kept].sum()
    support = rows[: len(members[0].solution.coefficients)].copy()
    return Trained(
        Ensemble(support, members, weights),
        "nystrom" if is_large else "ridge",
        judged,
        np.tensordot(weights, np.array(scores)[kept], 1),
        view,
        spread,
        deviations[leader] if tuned == count else None,
    )


def _refit(member: Member, rows: Array, problem: Problem, tuned: int) -> tuple[Member, Array]:
    """Fit a tuned member on more rows, and score those that its tuning did not see."""
    posterior = Posterior(member.kernel(member.view(rows)), problem.weights, member.alpha)
    refitted = replace(member, solution=posterior.solve(problem.targets))
    return refitted, posterior.held_out(problem.targets, tuned)


def _approximate(member: Member, rows: Array, problem: Problem) -> tuple[Member, Array]:
    landmarks = member.view(rows[: nystrom.landmark_count()])
    fit = nystrom.fit_nystrom(
        lambda part: member.kernel(member.view(rows[part]), landmarks), len(landmarks), problem
    )
    assert isinstance(fit.solution, Linear)
    return replace(member, alpha=fit.regularization, solution=fit.solution), fit.held_out
