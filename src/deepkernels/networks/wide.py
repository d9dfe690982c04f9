"""`WideCKNClassifier`: a linear head on an unsupervised CKN of any width, in bounded memory."""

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
from deepkernels.networks.feature_file import ROWS_IN_A_BLOCK, feature_file
from deepkernels.networks.fused import product_type
from deepkernels.networks.network import Filters, Maps, Network, torch_device
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import check_number
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.progress import each, note
from deepkernels.solvers.problem import Problem


class WideCKNClassifier(BaseCKNClassifier):
    """An unsupervised convolutional kernel network of any width, under a squared hinge head.

    The filters come from k-means. Each position of the last map is centred and put at unit length.
    The features go to a file, two bytes each, and the head is solved from there a block at a time,
    so memory does not grow with them. A fifth of the images chooses lambda and calibrates
    probabilities; the head is then solved on all.

    Args:
        architecture: Layers that all have `filters`.
        preprocessing: An `ImagePreprocessor` or its method, as for `CKN`.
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

    def __init__(
        self,
        architecture: Architecture,
        *,
        preprocessing: str | ImagePreprocessor = "whiten_patches",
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

    def _head_input(self, maps: Tensor) -> Tensor:
        # This keeps strong textures from outvoting faint ones.
        levelled = functional.normalize(maps - maps.mean(dim=1, keepdim=True))
        return super()._head_input(levelled)

    def _train(
        self, images: Array, problem: Problem, generator: torch.Generator
    ) -> tuple[Array, Tensor]:
        seed, split = generator.initial_seed(), Split.of(problem)
        checkpoint = self._checkpoint("architecture preprocessing precision", images, problem, seed)
        path = None if checkpoint is None else Path(f"{checkpoint.path}.features")
        layers, maps = self._prepare(images), self._maps(images)
        if saved := checkpoint and checkpoint.read("filters"):
            self.filters_ = Filters(layers, RIDGE, **saved)
        else:
            start = self._start(layers, maps, len(images), generator, RIDGE, dtype=self._dtype)
            self.filters_ = Filters.of(start, layers.readout)
            if checkpoint and path:
                path.unlink(missing_ok=True)  # They would be those of other filters.
                state = {name: getattr(self.filters_, name) for name in ("weights", "log_alphas")}
                checkpoint.write("filters", state)
        network = self.filters_.network(torch_device(self.device))
        # The training samples come first, in random order, as the solver wants them.
        held_out = np.setdiff1d(split.validation, split.train)
        order = np.r_[np.random.default_rng(seed).permutation(split.train), held_out]
        centre = self._encode(network, maps, order[:ROWS_IN_A_BLOCK]).mean(dim=0)
        with feature_file(path, len(order), len(centre)) as features:
            missing = [block for block in features.blocks if block.start >= features.rows_written]
            for block in each(missing, "Computing features"):
                features.append(self._encode(network, maps, order[block]).sub_(centre))
            dtype = product_type(self.precision, torch.device("cpu"))
            head, margins = self._solve(
                DualSolver(features, split.signs(order), dtype, seed), split, order
            )
        self._set_head(head.matrix, head.intercept - centre.cpu() @ head.matrix)
        return split.validation, margins

    @property
    def _dtype(self) -> torch.dtype:
        return product_type(self.precision, torch_device(self.device))

    def _encode(self, network: Network, maps: Maps, samples: Array) -> Tensor:
        batches = network.inputs_of(len(network), maps, samples, self._dtype)
        return torch.cat([self._head_input(last) for last in batches])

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
