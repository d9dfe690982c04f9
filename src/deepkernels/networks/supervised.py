"""`CKNClassifier`: a CKN whose filters are trained with labels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkernels.architectures import Architecture
from deepkernels.networks import anchors
from deepkernels.networks.alternation import Alternation, Solved
from deepkernels.networks.classifier import RIDGE, BaseCKNClassifier, Split
from deepkernels.networks.network import Filters
from deepkernels.networks.rules import SphereDescent, preconditioner
from deepkernels.networks.training import State, Trainer
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import check_integer, check_number
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.progress import note
from deepkernels.solvers.problem import Problem

_PATCHES_FOR_PRECONDITIONER = 20_000


class CKNClassifier(BaseCKNClassifier):
    """A supervised convolutional kernel network, trained as in Mairal (2016).

    The filters start from k-means. Each epoch solves a one-versus-all squared hinge problem for the
    head, then makes a pass of preconditioned momentum SGD over the filters, on the sphere. A first
    run on 80% of the images chooses the head's regularisation and the number of epochs by the
    other 20%, and calibrates probabilities; a second run trains on all images.

    Args:
        architecture: Layers that all have `filters`.
        preprocessing: An `ImagePreprocessor` or its method, as for `CKN`.
        max_epochs: The most epochs to try; 0 keeps the unsupervised filters.
        regularization: The head's lambda; None chooses it among powers of four over n.
        learning_rate: The first rate. It halves whenever an epoch raises the objective.
        learn_alpha: Train each exponential activation's alpha too.
        refit: Make the second run. Without it, the best model of the first run is kept.
        class_weight: None, `"balanced"`, or a dict from class to weight.
        checkpoint: A file that is written after each epoch, and from which `fit` resumes.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed. Resuming needs a fixed one.
        progress: Show progress on standard error.

    Attributes:
        epochs_: The number of epochs chosen.
        regularization_: The lambda used.
        history_: The first run's objective, validation accuracy and rate, from epoch 0 on.
        held_out_score_: The validation accuracy at the chosen epoch.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> network = dk.architectures.ckn(filters=[16], patches=[3], pools=[2])
        >>> model = dk.CKNClassifier(network, max_epochs=2).fit(digits.images, digits.target)
        >>> model.held_out_score_ > 0.9
        True
    """

    def __init__(
        self,
        architecture: Architecture,
        *,
        preprocessing: str | ImagePreprocessor = "whiten_patches",
        max_epochs: int = 100,
        regularization: float | None = None,
        learning_rate: float = 10.0,
        learn_alpha: bool = False,
        refit: bool = True,
        class_weight: Any = None,
        checkpoint: PathLike | None = None,
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.architecture = architecture
        self.preprocessing = preprocessing
        self.max_epochs = max_epochs
        self.regularization = regularization
        self.learning_rate = learning_rate
        self.learn_alpha = learn_alpha
        self.refit = refit
        self.class_weight = class_weight
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self) -> None:
        check_integer("max_epochs", self.max_epochs, 0)
        check_number("learning_rate", self.learning_rate, strict=True)
        if self.regularization is not None:
            check_number("regularization", self.regularization, strict=True)

    def _train(
        self, images: Array, problem: Problem, generator: torch.Generator
    ) -> tuple[Array, Tensor]:
        seed, count = generator.initial_seed(), len(images)
        names = "architecture preprocessing regularization learning_rate learn_alpha"
        checkpoint = self._checkpoint(names, images, problem, seed)
        layers = self._prepare(images, self.architecture, self.preprocessing)
        maps = self._kept_maps(images)
        network = self._start(layers, maps, count, generator, RIDGE, learn_alpha=self.learn_alpha)
        start = [parameter.detach().clone() for parameter in network.parameters()]
        patches = (
            network.sample_patches(depth, maps, count, _PATCHES_FOR_PRECONDITIONER, generator)
            for depth in range(len(network) if self.max_epochs else 0)
        )
        metrics = [preconditioner(anchors.directions(sampled)) for sampled in patches]

        def run(name: str, split: Split, strength: float | None, epochs: int) -> State:
            task = Alternation(network, layers.readout, maps, split, strength)
            trainer = Trainer(network, task, SphereDescent(self.learning_rate, metrics), seed)
            return trainer.run(start, epochs, checkpoint, name)

        split = Split.of(problem)
        state = run("selection", split, self.regularization, self.max_epochs)
        self.history_, self.epochs_ = np.array(state.history), state.best_epoch
        parameters, head = state.best_parameters, Solved(*state.best_head)
        self.regularization_, margins = float(head.strength), head.validation_margins
        note(f"Chose lambda = {self.regularization_:.2g} and {self.epochs_} epochs.")
        if self.refit:
            state = run("final", Split.whole(problem), self.regularization_, self.epochs_)
            parameters, head = state.parameters, Solved(*state.head)
        network.assign(parameters)
        self.filters_ = Filters.of(network, layers.readout)
        self._set_head(head.matrix, head.intercept)
        return split.validation, margins
