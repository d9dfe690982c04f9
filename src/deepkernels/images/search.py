"""Choosing the symmetry and weighing the members, by held-out error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deepkernels.images.members import Features, Member
from deepkernels.images.symmetry import Symmetry
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.progress import each
from deepkernels.solvers import ridge
from deepkernels.solvers.losses import squared_errors
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.stacking import stack

_FOLDS = 5


@dataclass(frozen=True)
class Choice:
    """A symmetry, and a weight for each member."""

    symmetry: Symmetry
    weights: Array


@dataclass(frozen=True)
class Candidates:
    """The Gram matrices of every member under every symmetry on offer.

    Attributes:
        grams: By symmetry, each member's matrix. The first symmetry is the favoured one.
        favoured: The members' weights before any label is seen.
        least_weight: The weight below which a member is not worth its cost.
    """

    grams: dict[Symmetry, list[Array]]
    favoured: Array
    least_weight: float

    @property
    def is_single(self) -> bool:
        return len(self.grams) == len(self.favoured) == 1

    def gram(self, choice: Choice, rows: Array) -> Array:
        pairs = zip(choice.weights, self.grams[choice.symmetry], strict=True)
        return np.sum([w * g[np.ix_(rows, rows)].astype(float) for w, g in pairs if w], axis=0)

    def choose(self, problem: Problem, rows: Array) -> Choice:
        """Return the choice of least held-out error on some rows of the problem."""
        problem, default = problem.subset(rows), Choice(next(iter(self.grams)), self.favoured)
        if self.is_single or len(rows) < 4 or not problem.scoring_weights.any():
            return default

        def held_out(choice: Choice, shrink: bool = True) -> Array:
            return ridge.fit_gram(self.gram(choice, rows), problem, shrink=shrink).held_out

        choices = [Choice(s, self._weights(s, held_out, problem)) for s in self.grams]
        errors = squared_errors(np.array([held_out(choice) for choice in choices]), problem)
        return choices[errors.argmin()]

    def _weights(
        self, symmetry: Symmetry, held_out: Callable[[Choice, bool], Array], problem: Problem
    ) -> Array:
        alone = np.eye(len(self.favoured))
        if len(alone) == 1:
            return alone[0]
        weights = stack(np.array([held_out(Choice(symmetry, w), False) for w in alone]), problem)
        weights = weights * (weights >= min(self.least_weight, weights.max()))
        return weights / weights.sum()

    def nested_scores(self, problem: Problem) -> Array:
        """Return each row's held-out score under a choice that its own target had no part in.

        The best of many candidates looks better than it is. So the choice is made again without
        each fold, and only then are that fold's rows held out one by one.
        """
        scores, everything = np.empty(problem.targets.shape), np.arange(len(problem.weights))
        for train, test in each(problem.splits(_FOLDS), "Scoring the choice"):
            gram = self.gram(self.choose(problem, train), everything)
            scores[test] = ridge.fit_gram(gram, problem).held_out[test]
        return scores


def compare_all(
    members: list[Member], features: Features, symmetries: list[Symmetry]
) -> dict[Symmetry, list[Array]]:
    """Return `Candidates.grams`, for some images' features. Each pose is computed once."""
    grams: dict[Symmetry, list[Array]] = {symmetry: [] for symmetry in symmetries}
    wanted = {pose for symmetry in symmetries for pose in symmetry.poses}
    for member in each(members, "Comparing images"):
        own = member.rows(features[member.name]).astype(np.float32, copy=False)
        crossed = {p: member.compare(own, None, p) for p in member.poses if p in wanted}
        for symmetry, found in grams.items():
            gram = np.mean([crossed[pose] for pose in member.limited_to(symmetry).poses], axis=0)
            found.append(((gram + gram.T) / 2).astype(np.float32))
    return grams
