"""`FastCKNClassifier`: a supervised CKN that trains in a few epochs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkernels.architectures import Architecture, fast_ckn
from deepkernels.networks import hinge, joint
from deepkernels.networks.augmentation import Augmentation
from deepkernels.networks.classifier import BaseCKNClassifier, Split
from deepkernels.networks.estimator import COLOUR_PATCHES
from deepkernels.networks.fused import product_type
from deepkernels.networks.network import Filters, torch_device
from deepkernels.networks.rules import OneCycle
from deepkernels.networks.training import Trainer
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import check_choice, check_integer, check_number
from deepkernels.runtime.files import PathLike
from deepkernels.solvers.problem import Problem

_RIDGE = 0.1  # A smaller one lets filters that come close magnify their steps.
_IMAGES_TO_HOLD_OUT, _LEAST_FOLDS = 1000, 10
_PATCHES_FOR_ANCHORS = 10_000


class FastCKNClassifier(BaseCKNClassifier):
    """A supervised convolutional kernel network that trains in a few epochs.

    The filters start from k-means. They, each layer's alpha and a linear head then learn together,
    by Muon on the cross-entropy of smoothed labels, in one cycle of the learning rate. A tenth of
    the images, or about 1,000 if that is fewer, is held out to score and calibrate the model.

    Args:
        architecture: Layers that all have `filters`. None is `architectures.fast_ckn()`.
        preprocessing: An `ImagePreprocessor` or its method, as for `CKN`. None gives whitened
            patches with a little of their mean colour.
        epochs: The passes over the images.
        mirror: Train on mirror images too, and average each prediction with its mirror image's.
        shift: Train on images shifted by up to a sixteenth of each side.
        learning_rate: At the cycle's peak, about how far a step moves each unit filter.
        precision: That of the matrix products in training: `"float32"`, `"bfloat16"`, or `"auto"`
            for the latter on a CPU that has instructions for it. Predictions use float32.
        class_weight: None, `"balanced"`, or a dict from class to weight.
        checkpoint: A file that is written after each epoch, and from which `fit` resumes.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed. Resuming needs a fixed one.
        progress: Show progress on standard error.

    Attributes:
        history_: The training loss, the held-out accuracy and the peak rate, from epoch 0 on.
        held_out_score_: The held-out accuracy after the last epoch.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> network = dk.architectures.ckn(filters=[16], patches=[3], pools=[2])
        >>> model = dk.FastCKNClassifier(network, epochs=5).fit(digits.images, digits.target)
        >>> model.held_out_score_ > 0.9
        True
    """

    def __init__(
        self,
        architecture: Architecture | None = None,
        *,
        preprocessing: str | ImagePreprocessor | None = None,
        epochs: int = 10,
        mirror: bool = False,
        shift: bool = False,
        learning_rate: float = 0.05,
        precision: str = "auto",
        class_weight: Any = None,
        checkpoint: PathLike | None = None,
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.architecture = architecture
        self.preprocessing = preprocessing
        self.epochs = epochs
        self.mirror = mirror
        self.shift = shift
        self.learning_rate = learning_rate
        self.precision = precision
        self.class_weight = class_weight
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self) -> None:
        check_integer("epochs", self.epochs, 1)
        check_number("learning_rate", self.learning_rate, strict=True)
        for name in "mirror", "shift":
            check_choice(name, getattr(self, name), (False, True))
        product_type(self.precision, torch_device(self.device))

    def _train(
        self, images: Array, problem: Problem, generator: torch.Generator
    ) -> tuple[Array, Tensor]:
        seed, count = generator.initial_seed(), len(images)
        names = "architecture preprocessing epochs mirror shift learning_rate"
        checkpoint = self._checkpoint(names, images, problem, seed)
        layers = self._prepare(
            images,
            fast_ckn() if self.architecture is None else self.architecture,
            COLOUR_PATCHES if self.preprocessing is None else self.preprocessing,
        )
        maps, dtype = self._maps(images), product_type(self.precision, torch_device(self.device))
        network = self._start(
            layers, maps, count, generator, _RIDGE, _PATCHES_FOR_ANCHORS, learn_alpha=True
        )
        width = hinge.unit_features(network(maps(np.arange(1))), layers.readout).shape[1]
        joint.add_head(network, width, problem.targets.shape[1])
        split = Split.of(problem, max(_LEAST_FOLDS, count // _IMAGES_TO_HOLD_OUT))
        self.mirror_ = bool(self.mirror)
        augmentation = Augmentation(self.mirror_, self.shift)
        task = joint.Joint(network, layers.readout, images, self._maps, split, augmentation, dtype)
        rule = OneCycle(self.learning_rate, joint.steps_in_an_epoch(len(split.train)))
        start = [parameter.detach().clone() for parameter in network.parameters()]
        state = Trainer(network, task, rule, seed).run(start, self.epochs, checkpoint, "cycle")
        network.assign(state.parameters)
        self.filters_, self.history_ = Filters.of(network, layers.readout), np.array(state.history)
        matrix, intercept, logits = state.head
        views = [matrix.T] * (1 + self.mirror_)
        self._set_head(self._side_by_side(views).T / len(views), intercept)
        return split.validation, logits

    def _side_by_side(self, views: list[Tensor]) -> Tensor:
        """Join rows for images and their mirror images, so that each cell keeps to one region."""
        filters = len(self.filters_.weights[-1])
        across = self.grid()[1] if self.filters_.architecture.readout == "flatten" else 1
        upright, *mirrored = (view.reshape(len(view), -1, across, filters) for view in views)
        return torch.cat([upright, *(grid.flip(2) for grid in mirrored)], dim=3).flatten(1)

    def _head_input(self, images: Array) -> Tensor:
        views = Augmentation(self.mirror_, shift=False).views(images)
        return self._side_by_side(list(map(super()._head_input, views)))
