"""Mairal's task for the training loop: the head is solved exactly between the filters' passes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepkernels.networks import hinge
from deepkernels.networks.classifier import Split
from deepkernels.networks.network import Maps, Network
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array

_BATCH = 128
_SHARE_BROUGHT_BACK = 0.1


def _encode(network: Network, readout: str, maps: Maps, samples: Array) -> Tensor:
    features, done = torch.empty(0), 0
    for last in network.inputs_of(len(network), maps, samples):
        found = hinge.unit_features(last, readout)
        if not done:
            memory.require(
                len(samples) * found[0].nbytes,
                f"Features for {len(samples):,} images",
                "Use fewer filters, larger pools, or WideCKNClassifier, which keeps them on disk.",
            )
            features = found.new_empty(len(samples), found.shape[1])
        features[done : done + len(found)] = found
        done += len(found)
    return features


class Solved(NamedTuple):
    """What a solve leaves. The order is part of the checkpoint format."""

    matrix: Tensor
    intercept: Tensor
    validation_margins: Tensor
    losses: Tensor
    strength: Tensor
    margins: Tensor


@dataclass
class Alternation:
    """Classification by the squared hinge. Without a `strength`, the first solve chooses lambda."""

    network: Network
    readout: str
    maps: Maps
    split: Split
    strength: float | None
    head: list[Tensor] = field(default_factory=list)

    def _tensors(self, samples: Array) -> tuple[Tensor, Tensor]:
        weight = self.network.layers[0].weight
        return self.split.signs(samples).to(weight), self.split.weights(samples).to(weight)

    def solve_head(self) -> tuple[float, float]:
        train = self.split.train
        samples = np.concatenate([train, self.split.validation])
        encoded = _encode(self.network, self.readout, self.maps, samples)
        features, held_out = encoded.tensor_split([len(train)])
        signs, weights = self._tensors(train)
        last = Solved(*self.head) if self.head else None
        start = hinge.Head(last.matrix, last.intercept, 0.0) if last else None

        def solve(strength: float) -> tuple[hinge.Head, Tensor]:
            nonlocal start
            start = hinge.solve_head(features, signs, weights, strength, start)
            return start, start.margins(held_out)

        known = float(last.strength) if last else self.strength
        strength, head, validated = hinge.search(solve, self.split.accuracy, len(train), known)
        margins, kept = head.margins(features), torch.tensor(strength, dtype=torch.float64)
        losses = hinge.losses(margins, signs)
        self.head = list(Solved(head.matrix, head.intercept, validated, losses, kept, margins))
        return head.objective, self.split.accuracy(validated)

    def losses(self, generator: torch.Generator) -> Iterator[Tensor]:
        matrix, intercept, _, losses, _, before = self.head
        # Samples beyond the margin have no gradient; a few come back in case they have drifted.
        is_back = torch.rand(len(losses), generator=generator) < _SHARE_BROUGHT_BACK
        active = torch.nonzero((losses > 0).cpu() | is_back)[:, 0]
        order = active[torch.randperm(len(active), generator=generator)]
        for batch in order.tensor_split(math.ceil(len(order) / _BATCH)) if len(order) else ():
            samples = self.split.train[batch.numpy()]
            signs, weights = self._tensors(samples)
            features = hinge.unit_features(self.network(self.maps(samples)), self.readout)
            margins = features @ matrix + intercept
            # The next solve's intercept absorbs any common shift. Paying for it here would only
            # force a smaller rate.
            margins = margins - (margins - before[batch]).mean(dim=0)
            yield ((hinge.losses(margins, signs) - losses[batch]) * weights).mean()
