"""How the training loop turns gradients into steps: Mairal's descent on the sphere, or Adam."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from deepkernels.networks.network import Network

_MOMENTUM = 0.9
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

    def share_of_rate(self, epoch: int, epochs: int) -> float:
        return 1.0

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

    def share_of_rate(self, epoch: int, epochs: int) -> float:
        return (1 + math.cos(math.pi * (epoch - 0.5) / epochs)) / 2

    def direct(self, network: Network) -> None:
        """Leave the gradients as they are: normalising the filters already makes them tangent."""


Rule = SphereDescent | Adam
