"""The fast recipe's task for the training loop: the head takes steps along with the filters."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepkernels.networks import hinge
from deepkernels.networks.augmentation import Augmentation
from deepkernels.networks.classifier import Split
from deepkernels.networks.network import Maps, Network
from deepkernels.runtime.arrays import Array

_SMALLEST_BATCH, _USUAL_BATCH, _LARGEST_BATCH = 16, 64, 256
_FEW_STEPS, _MANY_STEPS = 16, 160
_SMOOTHING = 0.1
_LEAST_VARIANCE = 1e-5  # Of a feature, over its mean square.
_IMAGES_TO_MEASURE = 512


def steps_in_an_epoch(count: int) -> int:
    """Batches shrink where an epoch would have few steps, and grow where it would have many."""
    steps = min(max(count / _USUAL_BATCH, _FEW_STEPS), _MANY_STEPS)
    return max(1, round(min(max(steps, count / _LARGEST_BATCH), count / _SMALLEST_BATCH)))


def add_head(network: Network, width: int, outputs: int) -> None:
    """Give a network the head's parameters, so that the loop trains, saves and restores them."""
    zeros = network.layers[0].weight.new_zeros
    network.matrix = nn.Parameter(zeros(width, outputs))
    network.intercept = nn.Parameter(zeros(outputs))


@dataclass
class Joint:
    """Classification by cross-entropy with smoothed labels (Szegedy et al. 2016).

    The head sees features that are standardised within each batch (Ioffe and Szegedy 2015). After
    each epoch, the statistics of a fixed sample are folded into it, which leaves a linear head on
    the plain features. `head` is its matrix, its intercept and the validation samples' logits.
    """

    network: Network
    readout: str
    images: Array
    maps_of: Callable[[Array], Maps]
    split: Split
    augmentation: Augmentation
    dtype: torch.dtype
    head: list[Tensor] = field(default_factory=list)

    def _features(self, images: Array) -> Tensor:
        maps = self.maps_of(images)(np.arange(len(images)))
        return hinge.unit_features(self.network(maps, self.dtype), self.readout)

    def _encoded(self, images: Array) -> Tensor:
        maps, samples = self.maps_of(images), np.arange(len(images))
        batches = self.network.inputs_of(len(self.network), maps, samples)
        return torch.cat([hinge.unit_features(last, self.readout) for last in batches])

    def _head_for(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the matrix and intercept that act on features with these ones' statistics."""
        learned, intercept = map(self.network.get_parameter, ("matrix", "intercept"))
        variances, centre = torch.var_mean(features, dim=0, correction=0)
        # The deviations are scaled to make standardised features of unit length.
        matrix = learned * (len(centre) * variances + _LEAST_VARIANCE).rsqrt()[:, None]
        return matrix, intercept - centre @ matrix

    def _loss(self, logits: Tensor, samples: Array) -> Tensor:
        problem = self.split.problem
        targets = torch.tensor(problem.targets[samples]).to(logits)
        if problem.task == "labels":
            smoothed = torch.lerp(targets, torch.full_like(targets, 0.5), _SMOOTHING)
            losses = functional.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")
            losses = losses.mean(dim=1)
        else:
            losses = functional.cross_entropy(
                logits, targets, reduction="none", label_smoothing=_SMOOTHING
            )
        return (losses * self.split.weights(samples).to(logits)).mean()

    @torch.no_grad()
    def solve_head(self) -> tuple[float, float]:
        measured = self.split.train[:: math.ceil(len(self.split.train) / _IMAGES_TO_MEASURE)]
        features = self._encoded(self.images[measured])
        matrix, intercept = self._head_for(features)
        views = self.augmentation.views(self.images[self.split.validation])
        logits = torch.stack([self._encoded(view) @ matrix + intercept for view in views]).mean(0)
        self.head = [matrix, intercept, logits]
        return float(self._loss(features @ matrix + intercept, measured)), self.split.accuracy(
            logits
        )

    def losses(self, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield each batch's loss less that of a head which knows nothing."""
        train = self.split.train
        order = torch.randperm(len(train), generator=generator).numpy()
        for samples in np.array_split(train[order], steps_in_an_epoch(len(train))):
            features = self._features(self.augmentation(self.images[samples], samples, generator))
            matrix, intercept = self._head_for(features)
            logits = features @ matrix + intercept
            yield self._loss(logits, samples) - self._loss(torch.zeros_like(logits), samples)
