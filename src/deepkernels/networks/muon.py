"""Muon (Jordan et al. 2024): momentum whose step has all its singular values made alike.

A CKN's maps share one large direction, which takes over a plain gradient. Levelling the step lets
the faint directions learn as fast, at the cost of a few small matrix products.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.8
_DECAY_OF_SQUARES = 0.99
# Four rounds of this odd quintic take singular values from 0.005 to 1 to between 0.6 and 1.2.
_ROUNDS, _QUINTIC = 4, (3.4445, -4.775, 2.0315)


def levelled(matrix: Tensor) -> Tensor:
    """Return roughly U V' for a matrix U S V', by a Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return levelled(matrix.T).T
    matrix, (linear, cubic, quintic) = _unit(matrix), _QUINTIC
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, factor, matrix, beta=linear)
    return matrix


def _unit(matrix: Tensor) -> Tensor:
    return matrix / matrix.norm().clamp_min(1e-20)


class Muon(torch.optim.Optimizer):
    """Moves each unit filter by about the rate, and other parameters as Adam does.

    A group's `scale` multiplies the rate.
    """

    def __init__(self, groups: list[dict[str, Any]], rate: float) -> None:
        super().__init__(groups, {"lr": rate, "scale": 1.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    direction = self._direction(parameter.grad, self.state[parameter])
                    parameter.sub_(direction, alpha=group["lr"] * group["scale"])

    def _direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        mean = state.setdefault("mean", torch.zeros_like(gradient))
        mean.lerp_(gradient, 1 - _MOMENTUM)
        if gradient.ndim == 4:
            ahead = torch.lerp(gradient, mean, _MOMENTUM).flatten(1)  # Nesterov's look ahead.
            return (_unit(levelled(ahead)) * len(ahead) ** 0.5).view(gradient.shape)
        squares = state.setdefault("squares", torch.zeros_like(gradient))
        squares.lerp_(gradient.square(), 1 - _DECAY_OF_SQUARES)
        steps = state["steps"] = state.get("steps", 0) + 1
        deviation = (squares / (1 - _DECAY_OF_SQUARES**steps)).sqrt_().add_(1e-10)
        return mean / (1 - _MOMENTUM**steps) / deviation
