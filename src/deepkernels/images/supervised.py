"""The supervised method: a CKN whose filters are trained with the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepkernels.architectures import supervised_ckn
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

_EPOCHS = 50
_SECONDS_A_PIXEL = 1.5e-5
_IMAGES_WORTH_A_GPU = 20_000


def is_best(count: int, shape: Shape, device: str) -> bool:
    """Say whether `"auto"` takes this method."""
    return count >= _IMAGES_WORTH_A_GPU and device != "cpu"


def expected_seconds(count: int, shape: Shape) -> float:
    """Return roughly how long one core needs for both runs."""
    return 2 * _EPOCHS * count * shape[0] * shape[1] * _SECONDS_A_PIXEL


def untrained(count: int, shape: Shape, **arguments: Any) -> Any:
    """Return the `CKNClassifier` for so many images of this shape."""
    from deepkernels.networks.supervised import CKNClassifier

    return CKNClassifier(supervised_ckn(5), max_epochs=_EPOCHS, **arguments)


@dataclass(frozen=True)
class Supervised(Method):
    """The features of a fitted `CKNClassifier`, on which its head is linear."""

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
