"""The search for a table's ensemble: try the recipes, and blend their held-out scores."""

import math
import time
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from deepkernels.estimators import machine
from deepkernels.estimators.machine import PredictiveDeviation
from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.progress import note, tracking
from deepkernels.runtime.threads import run_tasks, thread_count
from deepkernels.solvers import nystrom
from deepkernels.solvers.calibration import Calibration, calibrate
from deepkernels.solvers.merging import Merged
from deepkernels.solvers.posterior import Posterior, held_out_variances
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.stacking import Blend
from deepkernels.tables import large, scoring
from deepkernels.tables.ensemble import Ensemble, Trained
from deepkernels.tables.members import Bag, Design, KernelMember
from deepkernels.tables.recipes import Recipe, recipes_for
from deepkernels.tables.repeats import Copies, copies_of
from deepkernels.tables.table import Candidate, Table
from deepkernels.tables.text_kernel import TextKernel
from deepkernels.tables.views import Layout

_LEAST_SHARE = 0.01
_MOST_THREADS = 6
_MOST_ROWS_FOR_DEVIATIONS = 2000
_KNEE_OF_MEMBERS = 1e-6  # No member is trusted with a smaller probability.


@dataclass(frozen=True)
class Search:
    """What the user asked for: the estimators' arguments of the same names."""

    search: str = "ensemble"
    scoring: str | None = None
    time_limit: float | None = None
    trees: bool = True


def train(
    samples: Array, layout: Layout, problem: Problem, merged: Merged, search: Search
) -> Trained:
    """Fit on encoded `samples` with their `problem`, whose distinct rows are `merged`."""
    deadline = time.monotonic() + (search.time_limit or math.inf)
    table = Table(samples[merged.first], layout, merged.problem, deadline)
    recipes = recipes_for(
        table,
        fast=search.search == "fast",
        trees=search.trees,
        everything=search.time_limit is not None,
    )
    if machine.is_past_exact(len(table)):
        trained, ranked = _train_large(table, recipes, search.scoring)
    else:
        copies = copies_of(table.rows, problem, merged)
        trained, ranked = _train_exact(table, copies, recipes, search.scoring)
    if problem.task != "values":
        return replace(trained, calibration=Calibration.of_probabilities(problem.task == "labels"))
    # A text kernel's points are sparse, which a stored `PredictiveDeviation` cannot hold.
    design = next(m.design for m in ranked if not isinstance(m.design.kernel, TextKernel))
    spread, deviations = _deviations(design, table, trained.rows)
    return replace(trained, leader=design.view, spread=spread, deviations=deviations)


def _train_exact(
    table: Table, copies: Copies | None, recipes: list[Recipe], metric: str | None
) -> tuple[Trained, list[KernelMember]]:
    """Return the result, and the members that could lead, the heaviest first."""
    machine.check_fits_exactly(len(table), "ridge")
    if copies is not None:
        pilot = try_recipes(table, recipes[:1])
        if strength := copies.strength(blended(pilot, table.problem, None)[2]):
            table = replace(table, problem=replace(table.problem, weights=copies.weights(strength)))
    candidates = try_recipes(table, recipes)
    kept, blend, held_out = blended(candidates, table.problem, metric)
    leaders, repeats = _leaders(candidates, kept, blend), None
    if copies is not None and (strength := copies.strength(held_out)):
        repeats = copies.predictions(held_out, strength)
    ensemble = Ensemble(table.rows, [c.member for c in kept], blend, leaders[0], repeats=repeats)
    return Trained(ensemble, "ridge", np.arange(len(table)), held_out), leaders


def _train_large(
    table: Table, recipes: list[Recipe], metric: str | None
) -> tuple[Trained, list[KernelMember]]:
    """Choose kernels on the first rows, and refit those on all. Other members scale as they are."""
    machine.note_nystrom(len(table))
    head = large.head_to_choose_on(table)
    machine.check_fits_exactly(len(head), "ridge")
    tried = try_recipes(head, [recipe for recipe in recipes if recipe.family == "kernel"])
    leaders = _leaders(tried, *blended(tried, head.problem, metric)[:2])
    others = try_recipes(large.head_for_others(table), [r for r in recipes if r.family != "kernel"])
    scored = large.rows_to_score(table)
    row_numbers, refitted = large.refit(leaders, table, scored)
    candidates = [*refitted, *(replace(c, held_out=c.held_out[scored]) for c in others)]
    kept, blend, held_out = blended(candidates, table.problem.subset(scored), metric)
    leader = _leaders(candidates, kept, blend)[0]
    members = [candidate.member for candidate in kept]
    ensemble = Ensemble(table.rows[row_numbers], members, blend, leader, row_numbers)
    return Trained(ensemble, "nystrom", scored, held_out), leaders


def try_recipes(table: Table, recipes: list[Recipe]) -> list[Candidate]:
    """Return the candidates of the recipes that suit the table and finish in time."""
    found: dict[str, Candidate | None] = {}

    def attempt(recipe: Recipe) -> None:
        if recipe is recipes[0] or not table.is_late:
            found[recipe.name] = recipe.learn(recipe.name, table)
        advance(1)

    if not recipes:
        return []
    # Small matrices gain little from threaded BLAS, so members run side by side if memory allows.
    threads = min(
        thread_count(None), _MOST_THREADS, nystrom.most_exact_rows() ** 2 // len(table) ** 2
    )
    with tracking("Fitting members", len(recipes)) as advance:
        attempt(recipes[0])
        if threads > 1:
            run_tasks(attempt, recipes[1:], threads)
        else:
            for recipe in recipes[1:]:
                attempt(recipe)
    if len(found) < len(recipes):
        note(f"The time limit left out {len(recipes) - len(found)} of {len(recipes)} members.")
    return [candidate for recipe in recipes if (candidate := found.get(recipe.name))]


def blended(
    candidates: list[Candidate], problem: Problem, metric: str | None
) -> tuple[list[Candidate], Blend, Array]:
    """Return the candidates that earn a place, their blend, and its held-out scores."""
    held_out, links = np.array([candidate.held_out for candidate in candidates]), []
    if problem.task != "values":
        plain = Calibration.of_probabilities(problem.task == "labels", _KNEE_OF_MEMBERS)
        links = [
            plain if c.are_probabilities else calibrate(c.held_out, problem) for c in candidates
        ]
    blend = scoring.weigh(metric, held_out, tuple(links), problem)
    is_kept = blend.weights >= _LEAST_SHARE * blend.weights.sum()
    weights = blend.weights[is_kept] * blend.weights.sum() / blend.weights[is_kept].sum()
    blend = Blend(weights, tuple(compress(links, is_kept)), blend.offsets)
    return list(compress(candidates, is_kept)), blend, blend(held_out[is_kept])


def _leaders(
    candidates: list[Candidate], kept: list[Candidate], blend: Blend
) -> list[KernelMember]:
    """Return the kernel members, the heaviest first. A linear kernel knows nothing of distance."""
    weights = {c.member.name: weight for c, weight in zip(kept, blend.weights, strict=True)}
    members = sorted((c.member for c in candidates), key=lambda m: -weights.get(m.name, 0))
    parts = [member.parts[0] if isinstance(member, Bag) else member for member in members]
    return [
        part
        for part in parts
        if isinstance(part, KernelMember)
        and not (isinstance(part.design.kernel, DenseKernel) and part.design.kernel.depth == 0)
    ]


def _deviations(design: Design, table: Table, rows: Array) -> tuple[PredictiveDeviation, Array]:
    """Return the deviation of a design on the first rows, and its held-out values on `rows`."""
    head = table.head(min(_MOST_ROWS_FOR_DEVIATIONS, nystrom.most_exact_rows()))
    points, problem = design.view(head.rows), head.problem
    spread = PredictiveDeviation(design.kernel, points, problem.weights, design.alpha)
    deviations, is_inside = np.empty(len(rows)), rows < len(head)
    if is_inside.any():
        posterior = Posterior(design.kernel(points), problem.weights, design.alpha, problem.holdout)
        leverage = posterior.held_out_with_leverage(problem.targets)[1]
        variances = held_out_variances(leverage, problem.weights, design.alpha)
        deviations[is_inside] = np.sqrt(variances[rows[is_inside]])
    if not is_inside.all():
        deviations[~is_inside] = spread.deviations(design.view(table.rows[rows[~is_inside]]))
    return spread, deviations
