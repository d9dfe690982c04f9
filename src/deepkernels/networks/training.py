"""The one training loop: a convex solve for the head, then a pass of gradient steps, in turn."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from deepkernels.io import container
from deepkernels.io.files import PathLike
from deepkernels.networks.network import Network
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import each

_MOMENTUM = 0.9
_MOST_ATTEMPTS = 12
_STEPS_TO_AVERAGE = 10
_MOST_RISE = 0.1  # Of the objective.
_PRECONDITIONER_RIDGE = 0.1  # Of the mean eigenvalue; centred patches have a singular covariance.


class Task(Protocol):
    """What is being learned. `head` is all of the task's state, and is replaced, never changed."""

    head: list[Tensor]

    def solve_head(self) -> tuple[float, float]:
        """Fit the head to the network as it is. Return the objective and a validation score."""

    def losses(self, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield each batch's loss in one pass, less what it was at the last solve."""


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


@dataclass
class State:
    """Everything needed to go on after an epoch."""

    parameters: list[Tensor]
    head: list[Tensor]
    moments: dict[int, dict[str, Any]]
    # After each epoch, the start included: the objective, the validation score and the rate.
    history: list[tuple[float, float, float]]
    best_epoch: int
    best_parameters: list[Tensor]
    best_head: list[Tensor]


@dataclass(frozen=True)
class Checkpoint:
    """A file for the states of named runs, tied to the data and settings by a fingerprint."""

    path: PathLike
    fingerprint: str

    def _runs(self) -> dict[str, Any]:
        if not Path(self.path).exists():
            return {}
        content = container.read(self.path)
        if not isinstance(content, dict) or content.get("fingerprint") != self.fingerprint:
            raise InputError(
                f"{self.path} is the checkpoint of other data or settings. Delete it, or name "
                "another."
            )
        return content["runs"]

    def load(self, run: str, device: torch.device) -> State | None:
        fields = self._runs().get(run)
        return fields and State(
            **_converted(fields, np.ndarray, lambda a: torch.tensor(a).to(device))
        )

    def save(self, run: str, state: State) -> None:
        fields = _converted(vars(state), Tensor, lambda tensor: tensor.detach().cpu().numpy())
        runs = self._runs() | {run: fields}
        container.write(self.path, {"fingerprint": self.fingerprint, "runs": runs})


def _converted(tree: Any, kind: type, convert: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _converted(value, kind, convert) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_converted(value, kind, convert) for value in tree]
    return convert(tree) if isinstance(tree, kind) else tree


@dataclass
class Trainer:
    """Momentum SGD on the sphere with the automatic rate of Mairal (2016).

    The rate starts high. Whenever an epoch raises the objective, it is undone, the momentum is
    cleared and the rate is halved. A pass whose loss clearly rises is given up at once.
    """

    network: Network
    task: Task
    metrics: list[Tensor]
    rate: float
    seed: int

    def run(
        self, start: list[Tensor], epochs: int, checkpoint: Checkpoint | None = None, name: str = ""
    ) -> State:
        """Train from the parameters `start`, or from the checkpoint, up to `epochs` in all."""
        optimiser = torch.optim.SGD(self.network.parameters(), self.rate, momentum=_MOMENTUM)
        state = checkpoint.load(name, start[0].device) if checkpoint else None
        if state is None or len(state.history) > epochs + 1:
            self.network.assign(start)
            objective, score = self.task.solve_head()
            history, head = [(objective, score, self.rate)], self.task.head
            state = State(start, head, {}, history, 0, start, head)
        for epoch in each(range(len(state.history), epochs + 1), "Training"):
            before, score_before, rate = state.history[-1]
            objective, score = math.inf, 0.0
            for _ in range(_MOST_ATTEMPTS):
                self._restore(state, optimiser, rate)
                if self._pass(optimiser, torch.Generator().manual_seed(self.seed + epoch), before):
                    objective, score = self.task.solve_head()
                    break
                rate, state.moments = rate / 2, {}
            if objective <= before:
                state.parameters = [value.detach().clone() for value in self.network.parameters()]
                state.head, state.moments = self.task.head, optimiser.state_dict()["state"]
                state.history.append((objective, score, rate))
            else:
                state.moments = {}
                state.history.append((before, score_before, rate / 2))
            if state.history[-1][1] > state.history[state.best_epoch][1]:
                state.best_epoch = epoch
                state.best_parameters, state.best_head = state.parameters, state.head
            if checkpoint:
                checkpoint.save(name, state)
        return state

    def _pass(
        self, optimiser: torch.optim.Optimizer, generator: torch.Generator, objective: float
    ) -> bool:
        """Make one pass, unless the loss soon shows that the rate is too high."""
        rise = 0.0
        for loss in self.task.losses(generator):
            rise += (loss.item() - rise) / _STEPS_TO_AVERAGE
            if not rise <= _MOST_RISE * objective:
                return False
            optimiser.zero_grad()
            loss.backward()
            if not all(
                p.grad is None or p.grad.isfinite().all() for p in self.network.parameters()
            ):
                return False
            with torch.no_grad():
                for layer, metric in zip(self.network.layers, self.metrics, strict=True):
                    filters, gradients = layer.weight, layer.weight.grad
                    assert gradients is not None
                    step = along_sphere(filters.flatten(1), gradients.flatten(1), metric)
                    gradients.copy_(step.view_as(gradients))
                    if layer.log_alpha is not None and layer.log_alpha.grad is not None:
                        layer.log_alpha.grad /= len(filters)  # It moves all filters at once.
                optimiser.step()
                for layer in self.network.layers:
                    layer._constrain()
        return True

    def _restore(self, state: State, optimiser: torch.optim.Optimizer, rate: float) -> None:
        self.network.assign(state.parameters)
        self.task.head = state.head
        groups = [g | {"lr": rate} for g in optimiser.state_dict()["param_groups"]]
        optimiser.load_state_dict({"state": copy.deepcopy(state.moments), "param_groups": groups})
