"""How the training loop turns gradients to steps: Mairal's descent on the sphere, Adam or Muon."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from deepkernels.networks.muon import Muon
from deepkernels.networks.network import Network

_MOMENTUM = 0.9
_WARM_UP = 0.1  # The share of a cycle in which its rate rises.
_SCALES = {"weight": 1.0, "log_alpha": 0.6, "matrix": 0.7, "intercept": 0.1}  # Of a cycle's rate.
_PRECONDITIONER_RIDGE = 0.1  # Of the mean eigenvalue; centred patches have a singular covariance.


def preconditioner(patches: Tensor) -> Tensor:
    """Return the inverse covariance of a layer's unit patches, scaled to a mean diagonal of one."""
    covariance = torch.cov(patches.double().T).view(patches.shape[1], -1).nan_to_num()
    ridge = _PRECONDITIONER_RIDGE * (float(covariance.diagonal().mean()) or 1.0)
    inverse = torch.linalg.inv(covariance + ridge * torch.eye(len(covariance)).to(covariance))
    return (inverse / inverse.diagonal().mean()).to(patches)


def along_sphere(filters: Tensor, gradients: Tensor, metric: Tensor) -> Tensor:
    """Return `Qg - (z'Qg / z'Qz) Qz` for each row: a descent direction at right angles to z."""
    moved, normals = gradients @ metric, filters @ metric
    return moved - normals * ((filters * moved).sum(1) / (filters * normals).sum(1))[:, None]


@dataclass(frozen=True)
class SphereDescent:
    """Preconditioned momentum SGD, whose rate starts high and halves at every setback."""

    rate: float
    metrics: list[Tensor]
    # The shares of the objective by which a pass's running loss, and then an epoch, may rise.
    most_rise_in_a_pass: ClassVar[float] = 0.1
    most_rise: ClassVar[float] = 0.0

    def optimiser(self, network: Network) -> torch.optim.Optimizer:
        return torch.optim.SGD(network.parameters(), self.rate, momentum=_MOMENTUM)

    def shares_of_rate(self, epoch: int, epochs: int) -> Iterable[float]:
        """Return what multiplies the rate in each step of an epoch. The first epoch is 1."""
        return repeat(1.0)

    def direct(self, network: Network) -> None:
        for layer, metric in zip(network.layers, self.metrics, strict=True):
            filters, gradients = layer.weight, layer.weight.grad
            assert gradients is not None
            step = along_sphere(filters.flatten(1), gradients.flatten(1), metric)
            gradients.copy_(step.view_as(gradients))
            if layer.log_alpha is not None and layer.log_alpha.grad is not None:
                layer.log_alpha.grad /= len(filters)  # It moves all filters at once.


@dataclass(frozen=True)
class Adam:
    """Adam, whose rate falls along half a cosine. Its noise is no setback; only divergence is."""

    rate: float
    most_rise_in_a_pass: ClassVar[float] = 2.0
    most_rise: ClassVar[float] = 0.5

    def optimiser(self, network: Network) -> torch.optim.Optimizer:
        return torch.optim.Adam(network.parameters(), self.rate, betas=(_MOMENTUM, 0.99))

    def shares_of_rate(self, epoch: int, epochs: int) -> Iterable[float]:
        return repeat((1 + math.cos(math.pi * (epoch - 0.5) / epochs)) / 2)

    def direct(self, network: Network) -> None:
        """Leave the gradients as they are: normalising the filters already makes them tangent."""


@dataclass(frozen=True)
class OneCycle:
    """Muon, whose rate rises and then falls in straight lines, over epochs of so many `steps`."""

    rate: float
    steps: int
    most_rise_in_a_pass: ClassVar[float] = 2.0
    most_rise: ClassVar[float] = 2.0

    def optimiser(self, network: Network) -> torch.optim.Optimizer:
        groups = [
            {"params": [parameter], "scale": _SCALES[name.rpartition(".")[2]]}
            for name, parameter in network.named_parameters()
        ]
        return Muon(groups, self.rate)

    def shares_of_rate(self, epoch: int, epochs: int) -> Iterable[float]:
        done = (epoch - 1 + (np.arange(self.steps) + 0.5) / self.steps) / epochs
        return np.interp(done, [0, _WARM_UP, 1], [0, 1, 0]).tolist()

    def direct(self, network: Network) -> None:
        """Leave the gradients to the optimiser."""


Rule = SphereDescent | Adam | OneCycle
