"""Fitting a layer as in Mairal et al. (2014): least squares on the kernel of pairs of patches."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from deepkernels.architectures import Architecture
from deepkernels.networks.layer import CKNLayer, GaussianLayer
from deepkernels.networks.network import Network, build
from deepkernels.networks.rules import Adam
from deepkernels.networks.training import Trainer

_EPOCHS, _STEPS_AN_EPOCH, _RATE = 10, 50, 0.03
_POINTS = 512  # All their pairs make a batch.


@dataclass
class _Approximation:
    """The task for the training loop: the features' inner products should be the kernel."""

    network: Network
    points: Tensor
    alpha: float
    head: list[Tensor] = field(default_factory=list)

    def kernels(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        points = self.points[torch.randint(len(self.points), (_POINTS,), generator=generator)]
        features = self.network(points[:, :, None, None]).flatten(1)
        return features @ features.T, torch.exp(self.alpha * (points @ points.T - 1))

    def _error(self, generator: torch.Generator) -> Tensor:
        found, wanted = self.kernels(generator)
        return (found - wanted).square().sum() / wanted.square().sum()

    def solve_head(self) -> tuple[float, float]:
        with torch.no_grad():
            self.head = [self._error(torch.Generator().manual_seed(0))]
        return float(self.head[0]), -float(self.head[0])

    def losses(self, generator: torch.Generator) -> Iterator[Tensor]:
        for _ in range(_STEPS_AN_EPOCH):
            yield self._error(generator) - self.head[0]


def fit_to_pairs(layer: CKNLayer, points: Tensor, generator: torch.Generator) -> None:
    """Move a `GaussianLayer`'s filters from k-means, and set its gains, for unit patches."""
    assert isinstance(layer, GaussianLayer)
    assert layer.log_alpha is not None
    if not len(points):
        return
    single = Architecture([replace(layer.layer, patch=1, pool=None)])
    network = build(single, points.shape[1], layer.ridge, kind=GaussianLayer).to(points.device)
    task = _Approximation(network, points, float(layer.log_alpha.exp()))
    start = [
        layer.weight.data.flatten(1)[..., None, None],
        layer.log_alpha.data,
        layer.log_gains.data,
    ]
    network.assign(start)
    with torch.no_grad():
        found, wanted = task.kernels(generator)
        start[2] = start[2] + torch.log((found * wanted).sum() / found.square().sum()) / 2
    # Adam moves every coordinate by about the rate, so longer filters need a lower one.
    rule = Adam(_RATE * min(1, 5 / points.shape[1] ** 0.5))
    with torch.enable_grad():
        state = Trainer(network, task, rule, generator.initial_seed()).run(start, _EPOCHS)
    weight, log_alpha, log_gains = state.best_parameters
    Network(layer).assign([weight.view_as(layer.weight), log_alpha, log_gains])
