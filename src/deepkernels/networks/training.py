"""The one training loop: a convex solve for the head, then a pass of gradient steps, in turn."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from deepkernels.networks.network import Network
from deepkernels.networks.rules import Rule
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.files import PathLike, check_writable
from deepkernels.runtime.progress import each
from deepkernels.storage import container, version1
from deepkernels.storage.encoding import fingerprint

_MOST_ATTEMPTS = 12
_STEPS_TO_AVERAGE = 10


class Task(Protocol):
    """What is being learned. `head` is all of the task's state, and is replaced, never changed."""

    head: list[Tensor]

    def solve_head(self) -> tuple[float, float]:
        """Fit the head to the network as it is. Return the objective and a validation score."""

    def losses(self, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield each batch's loss in one pass, less what it was at the last solve."""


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
    version1_fingerprint: str

    @classmethod
    def of(cls, path: PathLike, settings: dict[str, Any], data: list[Array]) -> "Checkpoint":
        """A setting that is new since a release must be left out while it has its old meaning."""
        check_writable(path)
        return cls(path, fingerprint(settings, data), version1.fingerprint(settings.values(), data))

    def _runs(self) -> dict[str, Any]:
        if not Path(self.path).exists():
            return {}
        content = container.read(self.path)
        found = content.get("fingerprint") if isinstance(content, dict) else None
        if found not in (self.fingerprint, self.version1_fingerprint):
            raise InputError(
                f"{self.path} is the checkpoint of other data or settings. Delete it, or name "
                "another."
            )
        return content["runs"]

    def read(self, run: str) -> dict[str, Any] | None:
        return self._runs().get(run)

    def write(self, run: str, fields: dict[str, Any]) -> None:
        runs = self._runs() | {run: fields}
        container.write(self.path, {"fingerprint": self.fingerprint, "runs": runs})

    def load(self, run: str, device: torch.device) -> State | None:
        if (fields := self.read(run)) is None:
            return None
        return State(**_converted(fields, np.ndarray, lambda a: torch.tensor(a).to(device)))

    def save(self, run: str, state: State) -> None:
        self.write(run, _converted(vars(state), Tensor, lambda t: t.detach().cpu().numpy()))


def _converted(tree: Any, kind: type, convert: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _converted(value, kind, convert) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_converted(value, kind, convert) for value in tree]
    return convert(tree) if isinstance(tree, kind) else tree


@dataclass
class Trainer:
    """Runs a rule with the safeguard of Mairal (2016).

    Whenever an epoch raises the objective by more than the rule allows, it is undone, the momentum
    is cleared and the rate is halved. A pass whose loss clearly rises is given up at once.
    """

    network: Network
    task: Task
    rule: Rule
    seed: int

    def run(
        self, start: list[Tensor], epochs: int, checkpoint: Checkpoint | None = None, name: str = ""
    ) -> State:
        """Train from the parameters `start`, or from the checkpoint, up to `epochs` in all."""
        optimiser = self.rule.optimiser(self.network)
        state = checkpoint.load(name, start[0].device) if checkpoint else None
        if state is None or len(state.history) > epochs + 1:
            self.network.assign(start)
            objective, score = self.task.solve_head()
            history, head = [(objective, score, self.rule.rate)], self.task.head
            state = State(start, head, {}, history, 0, start, head)
        for epoch in each(range(len(state.history), epochs + 1), "Training"):
            before, score_before, rate = state.history[-1]
            objective, score = math.inf, 0.0
            for _ in range(_MOST_ATTEMPTS):
                self._restore(state, optimiser)
                generator = torch.Generator().manual_seed(self.seed + epoch)
                if self._pass(
                    optimiser, generator, before, rate, self.rule.shares_of_rate(epoch, epochs)
                ):
                    objective, score = self.task.solve_head()
                    break
                rate, state.moments = rate / 2, {}
            if objective <= before * (1 + self.rule.most_rise):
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
        self,
        optimiser: torch.optim.Optimizer,
        generator: torch.Generator,
        objective: float,
        rate: float,
        shares: Iterable[float],
    ) -> bool:
        """Make one pass, unless the loss soon shows that the rate is too high."""
        rise = 0.0
        for loss, share in zip(self.task.losses(generator), shares, strict=False):
            for group in optimiser.param_groups:
                group["lr"] = rate * share
            optimiser.zero_grad()
            loss.backward()
            rise += (loss.item() - rise) / _STEPS_TO_AVERAGE
            gradients = [p.grad.flatten() for p in self.network.parameters() if p.grad is not None]
            is_finite = torch.cat(gradients).isfinite().all()
            if not (is_finite and rise <= self.rule.most_rise_in_a_pass * objective):
                return False
            with torch.no_grad():
                self.rule.direct(self.network)
                optimiser.step()
                for layer in self.network.layers:
                    layer.constrain()
        return True

    def _restore(self, state: State, optimiser: torch.optim.Optimizer) -> None:
        self.network.assign(state.parameters)
        self.task.head = state.head
        groups = optimiser.state_dict()["param_groups"]
        optimiser.load_state_dict({"state": copy.deepcopy(state.moments), "param_groups": groups})
