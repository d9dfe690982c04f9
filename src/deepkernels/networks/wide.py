"""`WideCKNClassifier`: a linear head on an unsupervised CKN of any width, in bounded memory."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepkernels.architectures import Architecture
from deepkernels.networks import hinge
from deepkernels.networks.classifier import RIDGE, BaseCKNClassifier, Split
from deepkernels.networks.dual import DualSolver
from deepkernels.networks.estimator import COLOUR_PATCHES, CKNMixin, input_maps, new_stage
from deepkernels.networks.feature_file import ROWS_IN_A_BLOCK, feature_file
from deepkernels.networks.fused import product_type
from deepkernels.networks.network import torch_device
from deepkernels.networks.training import Checkpoint
from deepkernels.networks.unsupervised import CKN
from deepkernels.networks.whitening import Whitening
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError, check_number
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.progress import each, note
from deepkernels.solvers.problem import Problem

_COLOUR_AND_SHAPE = COLOUR_PATCHES, "shape_patches"
_POWER = 0.5
_BATCH = ROWS_IN_A_BLOCK // 8


class WideCKNClassifier(BaseCKNClassifier):
    """Unsupervised convolutional kernel networks of any width, under a squared hinge head.

    The filters come from k-means. The signed roots of the last map are centred, put at unit length
    at each position, and partly whitened. The features go to a file, two bytes each, and the head
    is solved from there a block at a time, so memory does not grow with them. A fifth of the images
    chooses lambda and calibrates probabilities; the head is then solved on all.

    Args:
        architecture: Layers that all have `filters`.
        preprocessing: An `ImagePreprocessor` or its method, as for `CKN`, or a list of them for
            several networks side by side. None gives two: on whitened patches with a little of
            their mean colour, and on `"shape_patches"`.
        regularization: The head's lambda; None chooses it among powers of four over n.
        precision: That of the matrix products in `fit`: `"float32"`, `"bfloat16"`, or `"auto"` for
            the latter on a CPU that has instructions for it. Predictions use float32.
        class_weight: None, `"balanced"`, or a dict from class to weight.
        checkpoint: A file for the filters, from which `fit` resumes. Until `fit` ends, the features
            lie beside it, with `.features` added to the name. With None, they go to the system's
            temporary folder.
        device: `"cpu"` or `"cuda"`, for the filters and features. The head is solved on the CPU.
        random_state: The seed. Resuming needs a fixed one.
        progress: Show progress on standard error.

    Attributes:
        regularization_: The lambda used.
        held_out_score_: The validation accuracy at that lambda.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> network = dk.architectures.ckn(filters=[32], patches=[3], pools=[2])
        >>> dk.WideCKNClassifier(network).fit(digits.images, digits.target).held_out_score_ > 0.95
        True
    """

    # The networks after the first, and the power of the last maps. Files may lack both.
    others_: Sequence[CKN] = ()
    power_: float = 1.0

    def __init__(
        self,
        architecture: Architecture,
        *,
        preprocessing: str | ImagePreprocessor | Sequence[str | ImagePreprocessor] | None = None,
        regularization: float | None = None,
        precision: str = "auto",
        class_weight: Any = None,
        checkpoint: PathLike | None = None,
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.architecture = architecture
        self.preprocessing = preprocessing
        self.regularization = regularization
        self.precision = precision
        self.class_weight = class_weight
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self) -> None:
        product_type(self.precision, torch_device(self.device))
        if self.regularization is not None:
            check_number("regularization", self.regularization, strict=True)
        if not self._stages():
            raise InputError("preprocessing needs at least one input stage.")

    def _stages(self) -> list[ImagePreprocessor]:
        given: Any = _COLOUR_AND_SHAPE if self.preprocessing is None else self.preprocessing
        return [
            new_stage(stage) for stage in (given if isinstance(given, list | tuple) else [given])
        ]

    @property
    def _dtype(self) -> torch.dtype:
        return product_type(self.precision, torch_device(self.device))

    def _cells(self, images: Array, dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """Return each network's features (n, cells, filters), of unit length for each image."""
        device, found = torch_device(self.device), []
        models: list[CKNMixin] = [self, *self.others_]
        for model in models:
            network, maps = model.filters_.network(device), input_maps(model, images, device)
            last = torch.cat(
                [*network.inputs_of(len(network), maps, np.arange(len(images)), dtype)]
            )
            # The root and the unit length keep strong textures from outvoting faint ones.
            last = last.abs().pow_(self.power_).copysign_(last)
            levelled = functional.normalize(last - last.mean(dim=1, keepdim=True))
            features = hinge.unit_features(levelled, model.filters_.architecture.readout)
            found.append(features.view(len(images), -1, last.shape[1]))
        return found

    def _head_input(self, images: Array) -> Tensor:
        return torch.cat([cells.flatten(1) for cells in self._cells(images)], dim=1)

    def _train(
        self, images: Array, problem: Problem, generator: torch.Generator
    ) -> tuple[Array, Tensor]:
        seed, split = generator.initial_seed(), Split.of(problem)
        checkpoint = self._checkpoint("architecture preprocessing precision", images, problem, seed)
        self._learn_networks(images, checkpoint, seed)
        # The training samples come first, in random order, as the solver wants them.
        held_out = np.setdiff1d(split.validation, split.train)
        order = np.r_[np.random.default_rng(seed).permutation(split.train), held_out]
        cells = (self._cells(images[order[b]], self._dtype) for b in blocks(len(order), _BATCH))
        whitening = Whitening.learn(cells)
        path = None if checkpoint is None else _features_beside(checkpoint)
        with feature_file(path, len(order), whitening.width) as features:
            missing = blocks(len(order), _BATCH)[math.ceil(features.rows_written / _BATCH) :]
            for block in each(missing, "Computing features"):
                features.append(whitening(self._cells(images[order[block]], self._dtype)))
            dtype = product_type(self.precision, torch.device("cpu"))
            head, margins = self._solve(
                DualSolver(features, split.signs(order), dtype, seed), split, order
            )
        self._set_head(*whitening.folded_into(head))
        return split.validation, margins

    def _learn_networks(self, images: Array, checkpoint: Checkpoint | None, seed: int) -> None:
        if saved := checkpoint and checkpoint.read("networks"):
            networks = saved["fitted"]
        else:
            ckn = partial(CKN, ridge=RIDGE, device=self.device, random_state=seed)
            networks = [ckn(self.architecture, preprocessing=s).fit(images) for s in self._stages()]
            if checkpoint:
                _features_beside(checkpoint).unlink(missing_ok=True)  # They are of other filters.
                checkpoint.write("networks", {"fitted": networks})
        first, *self.others_ = networks
        self.preprocessor_, self.input_scale_ = first.preprocessor_, first.input_scale_
        self.filters_, self.power_ = first.filters_, _POWER

    def _solve(self, solver: DualSolver, split: Split, order: Array) -> tuple[hinge.Head, Tensor]:
        """Return the head of all samples, and the validation margins of the head without them."""
        weights, count = split.weights(order), len(split.train)
        first_run = weights * (torch.arange(len(order)) < count)

        def solve(strength: float) -> tuple[hinge.Head, Tensor]:
            head = solver.solve(first_run, strength)
            margins = solver.margins(len(order) - len(split.validation))
            note(f"Lambda = {strength:.2g}: {split.accuracy(margins):.2%} held out.")
            return head, margins

        self.regularization_, _, margins = hinge.search(
            solve, split.accuracy, count, self.regularization
        )
        return solver.solve(weights, self.regularization_), margins


def _features_beside(checkpoint: Checkpoint) -> Path:
    return Path(f"{checkpoint.path}.features")
