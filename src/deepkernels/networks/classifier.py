"""What the CKN classifiers share: the samples' preparation, the holdout, and a linear head."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from deepkernels.estimators.classifier import ScoringClassifier
from deepkernels.estimators.targets import sample_weights, weigh_classes
from deepkernels.networks import hinge
from deepkernels.networks.estimator import CKNMixin, seeded
from deepkernels.networks.network import torch_device
from deepkernels.networks.training import Checkpoint
from deepkernels.runtime.arrays import Array, as_images
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import each, showing
from deepkernels.runtime.threads import serial_blas
from deepkernels.solvers.losses import hits
from deepkernels.solvers.merging import merge_identical
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.solutions import Linear

RIDGE = 1e-3


@dataclass(frozen=True)
class Split:
    """A problem, with the samples to train on and those to validate on."""

    problem: Problem
    train: Array
    validation: Array

    @classmethod
    def of(cls, problem: Problem, folds: int = 5) -> "Split":
        """Hold out one of so many folds. A lone sample is on both sides."""
        everything, (_, fold) = np.arange(len(problem.weights)), problem.splits(folds)[-1]
        is_scored = problem.scoring_weights[fold] > 0
        validation = fold[is_scored] if is_scored.any() else fold
        train = np.setdiff1d(everything, validation) if len(everything) > 1 else everything
        return cls(problem, train, validation)

    @classmethod
    def whole(cls, problem: Problem) -> "Split":
        return cls(problem, np.arange(len(problem.weights)), np.arange(0))

    def signs(self, samples: Array) -> Tensor:
        return torch.tensor(np.where(self.problem.targets[samples] >= 0.5, 1.0, -1.0))

    def weights(self, samples: Array) -> Tensor:
        return torch.tensor(self.problem.weights[samples] / self.problem.weights.mean())

    def accuracy(self, margins: Tensor) -> float:
        """Return the accuracy of the validation samples' margins."""
        if not len(margins):
            return 0.0
        held_out = self.problem.subset(self.validation)
        return float(np.average(hits(margins.cpu().numpy(), held_out), weights=held_out.weights))


class BaseCKNClassifier(CKNMixin, ScoringClassifier):
    """A CKN under a linear head. Subclasses differ in how they find the filters and the head."""

    class_weight: Any
    checkpoint: PathLike | None
    random_state: Any
    solution_: Linear

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit on images (n, height, width, channels) and classes, or a 0/1 matrix of labels.

        Images with the same value in `groups`, such as a slide or a patient, are held out together.
        """
        self._check_arguments()
        images = as_images(X)
        problem = self._problem(y, sample_weights(sample_weight, len(images)), groups)
        merged = merge_identical(images, weigh_classes(problem, self.classes_, self.class_weight))
        with showing(self.progress), serial_blas():
            validation, margins = self._train(
                images[merged.first], merged.problem, seeded(self.random_state)
            )
        self._finish(problem, merged, validation, (margins.cpu().numpy().astype(float) + 1) / 2)
        return self

    @abstractmethod
    def _check_arguments(self) -> None: ...

    @abstractmethod
    def _train(
        self, images: Array, problem: Problem, generator: torch.Generator
    ) -> tuple[Array, Tensor]:
        """Set the filters and the head. Return the validation samples and their margins."""

    def _set_head(self, matrix: Tensor, intercept: Tensor) -> None:
        """Keep a head, whose margins of -1 and 1 become scores of 0 and 1."""
        self.solution_ = Linear(matrix.cpu().numpy() / 2, (intercept.cpu().numpy() + 1) / 2)

    def _checkpoint(
        self, names: str, images: Array, problem: Problem, seed: int
    ) -> Checkpoint | None:
        """Return the checkpoint, tied to the data and to the arguments of these names."""
        if self.checkpoint is None:
            return None
        settings = {name: getattr(self, name) for name in names.split()} | {"seed": seed}
        if problem.holdout.units is not None:
            settings["groups"] = problem.holdout.units
        return Checkpoint.of(self.checkpoint, settings, [images, problem.targets, problem.weights])

    def _head_input(self, images: Array) -> Tensor:
        """Return the features that the head sees, for a batch of images."""
        network = self.filters_.network(torch_device(self.device))
        maps = network(self._maps(images)(np.arange(len(images))))
        return hinge.unit_features(maps, self.filters_.architecture.readout)

    def grid(self) -> tuple[int, ...]:
        """Return the size of the last map for the images of `fit`. This serves the package."""
        size = self.preprocessor_.transform(np.zeros((1, *self.preprocessor_.shape_))).shape[1:3]
        return self.filters_.architecture.map_sizes((size[0], size[1]))[-1][1]

    def feature_batches(self, images: Array) -> Iterator[Array]:
        """Yield the features in which the scores are linear. This serves the package itself."""
        network, maps = self.filters_.network(torch_device(self.device)), self._maps(images)
        batches = network.batches(np.arange(len(images)), maps(np.arange(1)).shape[2:])
        with serial_blas():
            for batch in each(batches, "Computing features"):
                yield self._head_input(images[batch]).cpu().numpy()

    def _scores(self, samples: Array) -> Array:
        batches = self.feature_batches(samples)
        return np.concatenate([self.solution_.scores(batch.astype(float)) for batch in batches])
