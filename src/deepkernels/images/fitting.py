"""From proposed features to a model: weigh the members, then solve with their summed kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from deepkernels.estimators import machine
from deepkernels.estimators.machine import Machine
from deepkernels.image_io.decoding import Source
from deepkernels.images.members import Features, Member, Placement, Proposer, WeightedKernel
from deepkernels.images.model import ImageModel, features_of
from deepkernels.images.reading import picked
from deepkernels.images.search import Candidates, compare_all
from deepkernels.images.symmetry import Symmetry
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.progress import each
from deepkernels.solvers.problem import Problem

_IMAGES_TO_CHOOSE_BY, _MOST_TO_CHOOSE_BY, _IMAGES_AN_OUTPUT = 640, 2000, 8
_IMAGES_TO_SCALE_ERRORS = 4000
_IMAGES_IN_A_BLOCK = 512
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True)
class Fitted:
    """A model, with the held-out scores of some distinct `rows` and their expected errors."""

    model: ImageModel
    symmetry: Symmetry
    rows: Array
    held_out: Array
    deviations: Array | None


def fit_members(
    proposers: list[Proposer],
    sources: Sequence[Source],
    problem: Problem,
    symmetries: list[Symmetry],
    solver: str,
    placement: Placement,
) -> Fitted:
    """Fit on distinct images in random order. The first proposer and symmetry are favoured."""
    chosen_by = _rows_to_choose_by(problem)
    names = [name for proposer in proposers for name in proposer.names]
    features = features_of(proposers, picked(sources, chosen_by), names, placement)
    members, candidates = _candidates(proposers, features, symmetries, placement)
    everything = np.arange(len(chosen_by))
    choice = candidates.choose(problem.subset(chosen_by), everything)
    kernel = WeightedKernel(
        [
            replace(member.limited_to(choice.symmetry), weight=float(weight))
            for member, weight in zip(members, choice.weights, strict=True)
            if weight
        ]
    )
    used = [member.name for member in kernel.members]
    methods = [p.limited_to(used) for p in proposers if not set(used).isdisjoint(p.names)]
    rows, held_out = kernel.rows(features), None
    if len(chosen_by) == len(sources):
        gram = machine.looking_up(candidates.gram(choice, everything).__getitem__)
        fit, solver = machine.solve(gram, everything, problem, solver)
        if solver == "ridge" and not candidates.is_single:
            held_out = candidates.nested_scores(problem)
    else:  # The choice is firm, and most images had no part in it.
        del features, candidates
        rows = _completed(rows, chosen_by, kernel, methods, sources, placement)
        fit, solver = machine.solve(kernel, rows, problem, solver)
    ridge = () if solver == "svm" else (problem.weights[fit.support], fit.regularization)
    model = ImageModel(
        methods, Machine(kernel, rows[fit.support], fit.solution), fit.support, *ridge
    )
    held_out = fit.held_out if held_out is None else held_out
    scored, deviations = np.arange(len(held_out)), None
    if problem.task == "values" and solver == "ridge":
        deviations = machine.held_out_deviations(fit, problem.weights)
    elif problem.task == "values" and solver == "nystrom":  # Landmarks would look too sure.
        scored = scored[len(fit.support) :][:_IMAGES_TO_SCALE_ERRORS]
        deviations = model.deviations(rows[scored])
    return Fitted(model, choice.symmetry, scored, held_out[scored], deviations)


def _rows_to_choose_by(problem: Problem) -> Array:
    """Return all rows, or a sample of them in which rare classes are as whole as they can be."""
    count, outputs = problem.targets.shape
    wanted = np.clip(_IMAGES_AN_OUTPUT * outputs, _IMAGES_TO_CHOOSE_BY, _MOST_TO_CHOOSE_BY)
    keys = np.random.default_rng(0).random(count)
    if problem.task != "values":
        keys *= np.where(problem.targets > 0, problem.targets.sum(axis=0), count).min(axis=1)
    return np.sort(np.argsort(keys)[:wanted])


def _candidates(
    proposers: list[Proposer], features: Features, symmetries: list[Symmetry], placement: Placement
) -> tuple[list[Member], Candidates]:
    members = []
    for proposer in proposers:
        for name in proposer.names:
            members.append(proposer.member(name, features[name]))
            proposer.place(members[-1], placement)
    favoured = np.isin([member.name for member in members], proposers[0].favoured)
    grams = compare_all(members, features, symmetries)
    return members, Candidates(grams, favoured / favoured.sum(), _LEAST_WEIGHT)


def _completed(
    known: Array,
    places: Array,
    kernel: WeightedKernel,
    methods: Sequence[Proposer],
    sources: Sequence[Source],
    placement: Placement,
) -> Array:
    """Return the rows of all images, given the `known` ones at some `places`."""
    count, names = len(sources), [member.name for member in kernel.members]
    memory.require(3 * count * known[0].nbytes, f"Features for {count:,} images", "Use fewer.")
    rows, others = np.empty((count, known.shape[1]), known.dtype), np.delete(range(count), places)
    rows[places] = known
    for part in each(blocks(len(others), _IMAGES_IN_A_BLOCK), "Computing features"):
        features = features_of(methods, picked(sources, others[part]), names, placement)
        rows[others[part]] = kernel.rows(features)
    return rows
