"""`CKNClassifier`: a CKN whose filters are trained with labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from deepkernels.architectures import Architecture
from deepkernels.estimators.classifier import ScoringClassifier
from deepkernels.estimators.targets import sample_weights, weigh_classes
from deepkernels.networks import anchors, hinge
from deepkernels.networks.estimator import CKNMixin, seeded
from deepkernels.networks.network import Filters, Maps, Network, torch_device
from deepkernels.networks.rules import SphereDescent, preconditioner
from deepkernels.networks.training import Checkpoint, State, Trainer
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, as_images
from deepkernels.runtime.errors import check_integer, check_number
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import note, showing
from deepkernels.runtime.threads import serial_blas
from deepkernels.solvers.losses import hits
from deepkernels.solvers.merging import merge_identical
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.solutions import Linear

_RIDGE = 1e-3
_BATCH = 128
_STRENGTHS = 2.0 ** np.arange(0, -15, -2)  # Times 1 / n.
_SHARE_BROUGHT_BACK = 0.1
_PATCHES_FOR_PRECONDITIONER = 20_000


def _encode(network: Network, readout: str, maps: Maps, samples: Array) -> Tensor:
    features, done = torch.empty(0), 0
    for last in network.inputs_of(len(network), maps, samples):
        found = hinge.unit_features(last, readout)
        if not done:
            job = f"Features for {len(samples):,} images"
            memory.require(
                len(samples) * found[0].nbytes, job, "Use fewer filters or larger pools."
            )
            features = found.new_empty(len(samples), found.shape[1])
        features[done : done + len(found)] = found
        done += len(found)
    return features


class _Solved(NamedTuple):
    """What a solve leaves. The order is part of the checkpoint format."""

    matrix: Tensor
    intercept: Tensor
    validation_margins: Tensor
    losses: Tensor
    strength: Tensor
    margins: Tensor


@dataclass
class _Classification:
    """The task for the training loop. Without a `strength`, the first solve chooses lambda."""

    network: Network
    readout: str
    maps: Maps
    problem: Problem
    train: Array
    validation: Array
    strength: float | None
    head: list[Tensor] = field(default_factory=list)

    def _tensors(self, samples: Array) -> tuple[Tensor, Tensor]:
        weight = self.network.layers[0].weight
        weights = self.problem.weights[samples] / self.problem.weights.mean()
        signs = np.where(self.problem.targets[samples] >= 0.5, 1.0, -1.0)
        return torch.tensor(signs).to(weight), torch.tensor(weights).to(weight)

    def _accuracy(self, margins: Tensor) -> float:
        if not len(margins):
            return 0.0
        held_out = self.problem.subset(self.validation)
        return float(np.average(hits(margins.cpu().numpy(), held_out), weights=held_out.weights))

    def solve_head(self) -> tuple[float, float]:
        samples = np.concatenate([self.train, self.validation])
        features, held_out = _encode(self.network, self.readout, self.maps, samples).tensor_split(
            [len(self.train)]
        )
        signs, weights = self._tensors(self.train)
        last = _Solved(*self.head) if self.head else None
        head = hinge.Head(last.matrix, last.intercept, 0.0) if last else None
        known = float(last.strength) if last else self.strength
        strengths = _STRENGTHS / len(features) if known is None else [known]
        best: tuple[float, float, hinge.Head] | None = None
        for strength in strengths:
            head = hinge.solve_head(features, signs, weights, strength, head)
            score = self._accuracy(head.margins(held_out))
            if best is None or score > best[0]:
                best = score, float(strength), head
            elif score < best[0] - 0.005:  # Past the peak, and weaker ridges are slow to solve.
                break
        assert best is not None
        score, chosen, head = best
        margins = head.margins(features)
        losses, kept = hinge.losses(margins, signs), torch.tensor(chosen, dtype=torch.float64)
        solved = _Solved(head.matrix, head.intercept, head.margins(held_out), losses, kept, margins)
        self.head = list(solved)
        return head.objective, score

    def losses(self, generator: torch.Generator) -> Iterator[Tensor]:
        matrix, intercept, _, losses, _, before = self.head
        # Samples beyond the margin have no gradient; a few come back in case they have drifted.
        is_back = torch.rand(len(losses), generator=generator) < _SHARE_BROUGHT_BACK
        active = torch.nonzero((losses > 0).cpu() | is_back)[:, 0]
        order = active[torch.randperm(len(active), generator=generator)]
        for batch in order.tensor_split(math.ceil(len(order) / _BATCH)) if len(order) else ():
            samples = self.train[batch.numpy()]
            signs, weights = self._tensors(samples)
            features = hinge.unit_features(self.network(self.maps(samples)), self.readout)
            margins = features @ matrix + intercept
            # The next solve's intercept absorbs any common shift. Paying for it here would only
            # force a smaller rate.
            margins = margins - (margins - before[batch]).mean(dim=0)
            yield ((hinge.losses(margins, signs) - losses[batch]) * weights).mean()


class CKNClassifier(CKNMixin, ScoringClassifier):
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

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit on images (n, height, width, channels) and classes, or a 0/1 matrix of labels.

        Images with the same value in `groups`, such as a slide or a patient, are held out together.
        """
        check_integer("max_epochs", self.max_epochs, 0)
        check_number("learning_rate", self.learning_rate, strict=True)
        if self.regularization is not None:
            check_number("regularization", self.regularization, strict=True)
        images = as_images(X)
        problem = self._problem(y, sample_weights(sample_weight, len(images)), groups)
        merged = merge_identical(images, weigh_classes(problem, self.classes_, self.class_weight))
        with showing(self.progress), serial_blas():
            validation, held_out = self._train(images[merged.first], merged.problem)
        self._finish(problem, merged, validation, held_out)
        return self

    def _train(self, images: Array, problem: Problem) -> tuple[Array, Array]:
        """Make both runs, and return the validation samples with their scores."""
        generator = seeded(self.random_state)
        seed, checkpoint = generator.initial_seed(), self._checkpoint(images, problem, generator)
        layers, maps, everything = (
            self._prepare(images),
            self._kept_maps(images),
            np.arange(len(images)),
        )
        network = self._start(
            layers, maps, len(images), generator, _RIDGE, learn_alpha=self.learn_alpha
        )
        start = [parameter.detach().clone() for parameter in network.parameters()]
        metrics = [
            preconditioner(anchors.directions(patches))
            for depth in range(len(network) if self.max_epochs else 0)
            for patches in [
                network.sample_patches(
                    depth, maps, len(images), _PATCHES_FOR_PRECONDITIONER, generator
                )
            ]
        ]

        def run(name: str, train: Array, strength: float | None, epochs: int) -> State:
            validation = np.setdiff1d(everything, train)
            task = _Classification(
                network, layers.readout, maps, problem, train, validation, strength
            )
            trainer = Trainer(network, task, SphereDescent(self.learning_rate, metrics), seed)
            return trainer.run(start, epochs, checkpoint, name)

        _, fold = problem.splits(5)[-1]
        is_scored = problem.scoring_weights[fold] > 0
        validation = fold[is_scored] if is_scored.any() else fold
        train = np.setdiff1d(everything, validation) if len(images) > 1 else everything
        state = run("selection", train, self.regularization, self.max_epochs)
        self.history_, self.epochs_ = np.array(state.history), state.best_epoch
        parameters, head = state.best_parameters, _Solved(*state.best_head)
        self.regularization_, margins = float(head.strength), head.validation_margins
        note(f"Chose lambda = {self.regularization_:.2g} and {self.epochs_} epochs.")
        if self.refit:
            state = run("final", everything, self.regularization_, self.epochs_)
            parameters, head = state.parameters, _Solved(*state.head)
        network.assign(parameters)
        self.filters_ = Filters.of(network, layers.readout)
        # Margins of -1 and 1 become scores of 0 and 1.
        self.solution_ = Linear(
            head.matrix.cpu().numpy() / 2, (head.intercept.cpu().numpy() + 1) / 2
        )
        scores = (margins.cpu().numpy().astype(float) + 1) / 2
        return validation, scores if len(scores) else problem.targets[validation]

    def _checkpoint(
        self, images: Array, problem: Problem, generator: torch.Generator
    ) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        settings = {
            "architecture": self.architecture,
            "preprocessing": self.preprocessing,
            "regularization": self.regularization,
            "learning_rate": self.learning_rate,
            "learn_alpha": self.learn_alpha,
            "seed": generator.initial_seed(),
        }
        if problem.holdout.units is not None:
            settings["groups"] = problem.holdout.units
        return Checkpoint.of(self.checkpoint, settings, [images, problem.targets, problem.weights])

    def _feature_batches(self, images: Array) -> Iterator[Array]:
        network, maps = self.filters_.network(torch_device(self.device)), self._maps(images)
        with serial_blas():
            for last in network.inputs_of(len(network), maps, np.arange(len(images))):
                yield hinge.unit_features(last, self.architecture.readout).cpu().numpy()

    def _scores(self, samples: Array) -> Array:
        batches = self._feature_batches(samples)
        return np.concatenate([self.solution_.scores(batch.astype(float)) for batch in batches])


def head_features(model: CKNClassifier, images: Array) -> Array:
    """Return the features (n, d) in which a fitted model's scores are linear."""
    return np.concatenate(list(model._feature_batches(images)))
