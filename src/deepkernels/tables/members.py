"""The fitted models that an ensemble blends. Each estimates the targets from encoded rows."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import expit

from deepkernels.estimators.machine import Machine
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.calibration import from_logits
from deepkernels.solvers.solutions import Linear
from deepkernels.tables.trees import Trees
from deepkernels.tables.views import View


class Member(Protocol):
    """What an ensemble needs of a member."""

    @property
    def name(self) -> str: ...

    def support(self, training_rows: Array) -> Any:
        """Return what `scores` needs of the ensemble's rows. It is worked out once."""

    def scores(self, support: Any, rows: Array) -> Array:
        """Return estimates (rows, outputs) of the targets."""


@dataclass(frozen=True)
class TargetTransform:
    """The map z = asinh((y - centre) / width), and the mean of y given an estimate of z.

    If the estimate's errors e are symmetric, that mean is centre + width sinh(z) `inflation`, which
    is the mean of cosh(e). Estimates are kept between `low` and `high`, since sinh grows so fast.
    """

    centre: float
    width: float
    inflation: float = 1.0
    low: float = 0.0
    high: float = 0.0

    def __call__(self, targets: Array) -> Array:
        return np.arcsinh((targets - self.centre) / self.width)

    def mean(self, estimates: Array) -> Array:
        bounded = np.clip(estimates, self.low, self.high)
        return self.centre + self.width * self.inflation * np.sinh(bounded)


@dataclass(frozen=True)
class Design:
    """A kernel ridge model before it is fitted: a `view` maps rows to the kernel's points."""

    view: Any
    kernel: Any
    alpha: float
    transform: TargetTransform | None = None


@dataclass(frozen=True)
class KernelMember:
    """Kernel ridge, with a coefficient for each of the ensemble's rows at `positions`."""

    name: str
    design: Design
    positions: Array
    solution: Linear

    def support(self, training_rows: Array) -> Machine:
        points = self.design.view(training_rows[self.positions])
        return Machine(self.design.kernel, points, self.solution)

    def scores(self, support: Machine, rows: Array) -> Array:
        scores, transform = support.scores(self.design.view(rows)), self.design.transform
        return scores if transform is None else transform.mean(scores)


@dataclass(frozen=True)
class Bag:
    """The mean of kernel members whose designs were learned from different rows."""

    name: str
    parts: list[KernelMember]

    def support(self, training_rows: Array) -> list[Machine]:
        return [part.support(training_rows) for part in self.parts]

    def scores(self, support: list[Machine], rows: Array) -> Array:
        pairs = zip(self.parts, support, strict=True)
        return np.mean([part.scores(machine, rows) for part, machine in pairs], axis=0)


@dataclass(frozen=True)
class LogisticMember:
    """A logistic model on a view for each label, or for each class against the rest."""

    name: str
    view: View
    solution: Linear

    def support(self, training_rows: Array) -> None:
        return None

    def scores(self, support: None, rows: Array) -> Array:
        return expit(self.solution.scores(self.view(rows)))


@dataclass(frozen=True)
class TreeMember:
    """A sum of trees, which a `head` maps to values, or to the logits of classes or labels."""

    name: str
    fills: Array
    trees: Trees
    head: Linear
    output: str

    def support(self, training_rows: Array) -> None:
        return None

    def scores(self, support: None, rows: Array) -> Array:
        sums = self.head.scores(self.trees.sums(np.where(np.isnan(rows), self.fills, rows)))
        return sums if self.output == "values" else from_logits(sums, self.output == "labels")
