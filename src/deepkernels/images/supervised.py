"""The supervised method: a CKN whose filters are trained with the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepkernels.architectures import fast_ckn
from deepkernels.estimators.machine import Machine
from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import Size
from deepkernels.image_io.sizing import Shape
from deepkernels.images.members import Features, Member, Method, Placement, Term, WeightedKernel
from deepkernels.images.reading import Reading
from deepkernels.images.regions import spread
from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.solutions import Linear

NAME = "supervised CKN"

_LEAST_IMAGES, _MOST_PIXELS, _MOST_CHANNELS = 5000, 64 * 64, 16  # For `"auto"` to try this method.
_PIXELS_TO_TRAIN_ON = 150_000 * 32 * 32  # Over all epochs, which bounds the time.
_LEAST_EPOCHS, _MOST_EPOCHS = 6, 30
_SECONDS_A_PIXEL = 4.5e-6


def is_worth_trying(count: int, shape: Shape) -> bool:
    is_small = shape[0] * shape[1] <= _MOST_PIXELS and shape[2] <= _MOST_CHANNELS
    return count >= _LEAST_IMAGES and is_small


def epochs(count: int, shape: Shape) -> int:
    affordable = _PIXELS_TO_TRAIN_ON // (count * shape[0] * shape[1])
    return min(max(affordable, _LEAST_EPOCHS), _MOST_EPOCHS)


def expected_seconds(count: int, shape: Shape) -> float:
    """Return roughly how long one core needs."""
    return epochs(count, shape) * count * shape[0] * shape[1] * _SECONDS_A_PIXEL


def untrained(count: int, shape: Shape, **arguments: Any) -> Any:
    """Return the `FastCKNClassifier` for so many images of this shape."""
    from deepkernels.networks.fast import FastCKNClassifier

    return FastCKNClassifier(fast_ckn(), epochs=epochs(count, shape), **arguments)


@dataclass(frozen=True)
class Supervised(Method):
    """The features of a fitted CKN classifier, on which its head is linear."""

    reading: Reading
    classifier: Any

    @property
    def names(self) -> list[str]:
        return [NAME]

    def features(
        self, sources: Sequence[Source], names: Sequence[str], placement: Placement
    ) -> Features:
        classifier = self.classifier.set_params(device=placement.device)
        return {NAME: np.concatenate(list(classifier.feature_batches(self.reading(sources))))}

    def machine(self) -> Machine:
        """Return the head as a linear kernel with one weight vector for each class."""
        head = self.classifier.solution_
        member = Member(NAME, DenseKernel(0, kind="nngp"), (len(head.coefficients),))
        solution = Linear(np.eye(len(head.intercept)), head.intercept)
        return Machine(WeightedKernel([member]), head.coefficients.T, solution)

    def shares(
        self, source: Source, terms: list[Term], size: Size, placement: Placement
    ) -> tuple[Array, float]:
        (term,) = terms
        grid = self.classifier.grid()
        products = term.row * (term.coefficients @ term.support)
        return spread(products.reshape(*grid, -1).sum(axis=2), size), float(products.sum())
