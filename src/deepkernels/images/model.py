"""A fitted image model: methods that give features, and a kernel machine on those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepkernels.estimators.machine import Machine, PredictiveDeviation
from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import Size
from deepkernels.images.members import Features, Member, Method, Placement, Term
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.progress import each
from deepkernels.solvers.posterior import Posterior
from deepkernels.solvers.solutions import Linear

_IMAGES_IN_A_BLOCK = 512
_NUDGE = 1e-7


def features_of(
    methods: Sequence[Method], sources: Sequence[Source], names: Sequence[str], placement: Placement
) -> Features:
    """Return the features of these names, each from the method that has it."""
    found = Features()
    for method in methods:
        if own := [name for name in names if name in method.names]:
            found |= method.features(sources, own, placement)
    return found


@dataclass(frozen=True)
class ImageModel:
    """Images in, scores out.

    Attributes:
        methods: What gives the members' features.
        machine: A machine with a `WeightedKernel`, on rows of those features.
        support: The distinct training row of each of the machine's samples, where that is known.
        weights: For ridge, the weights of those samples.
        alpha: For ridge, its strength.
    """

    methods: Sequence[Method]
    machine: Machine
    support: Array | None = None
    weights: Array | None = None
    alpha: float | None = None

    @property
    def members(self) -> list[Member]:
        return self.machine.kernel.members

    def _parts(self) -> Iterator[tuple[Method, Member, slice]]:
        for member, columns in zip(self.members, self.machine.kernel.columns, strict=True):
            yield next(m for m in self.methods if member.name in m.names), member, columns

    def rows(self, sources: Sequence[Source], placement: Placement) -> Iterator[Array]:
        """Yield the machine's rows, for a block of images at a time."""
        for method, member, _ in self._parts():
            method.place(member, placement)
        names = [member.name for member in self.members]
        for part in each(blocks(len(sources), _IMAGES_IN_A_BLOCK), "Predicting"):
            features = features_of(self.methods, sources[part], names, placement)
            yield self.machine.kernel.rows(features)

    def vectors(self, rows: Array) -> Array:
        """Return the members' features side by side, each in proportion to its weight."""
        parts = [
            member.weight**0.5 * method.vectors(member, rows[:, at], self.machine.samples[:, at])
            for method, member, at in self._parts()
        ]
        return np.hstack(parts, dtype=np.float32)

    def deviations(self, rows: Array) -> Array:
        """Return how far each error is expected to exceed others, by distance from the support."""
        return np.ones(len(rows)) if self.alpha is None else self._spread.deviations(rows)

    @cached_property
    def _spread(self) -> PredictiveDeviation:
        assert self.weights is not None
        assert self.alpha is not None
        machine = self.machine
        return PredictiveDeviation(machine.kernel, machine.samples, self.weights, self.alpha)

    def influence(self, rows: Array) -> Array:
        """Return the weight (n, support) of each training target in each score.

        An SVM's scores are not linear in the targets, so its kernel values stand in.
        """
        values = self.machine.kernel(rows, self.machine.samples)
        return values if self.alpha is None else self._posterior.solve(values.T).coefficients.T

    @cached_property
    def _posterior(self) -> Posterior:
        assert self.weights is not None
        assert self.alpha is not None
        gram = self.machine.kernel(self.machine.samples)
        rounding = 1e-6 * gram.trace() * self.weights.max()  # Kernels are good to float32 only.
        return Posterior(gram, self.weights, max(self.alpha, rounding))

    def shares(
        self, source: Source, row: Array, output: int, size: Size, placement: Placement
    ) -> tuple[float, Array]:
        """Return a base, and a map of shares that add up with it to one score of one image."""
        values = self.machine.kernel(row[None], self.machine.samples)
        slopes = self._slopes(values, output)
        base, shares = self.machine.solution.scores(values)[0, output], np.zeros(size)
        for method in self.methods:
            terms = [
                Term(member, row[at], self.machine.samples[:, at], member.weight * slopes)
                for owner, member, at in self._parts()
                if owner is method
            ]
            found, gain = method.shares(source, terms, size, placement)
            # Rows are rounded to half precision, and maps are not.
            shares += found + (gain - found.sum()) / found.size
            base -= gain
        return float(base), shares

    def _slopes(self, values: Array, output: int) -> Array:
        """Return a score's coefficients on kernel values. An SVM's is linear in pieces."""
        solution, count = self.machine.solution, values.shape[1]
        if isinstance(solution, Linear):
            return solution.coefficients[:, output]
        nudged = [
            solution.scores(values + _NUDGE * np.eye(part.stop - part.start, count, part.start))
            for part in blocks(count, _IMAGES_IN_A_BLOCK)
        ]
        return (np.concatenate(nudged) - solution.scores(values))[:, output] / _NUDGE
