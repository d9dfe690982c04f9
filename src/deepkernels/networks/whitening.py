"""Partial whitening of a head's features, which makes its problem easier and its solution better.

It is linear, so the solved head takes it in, and predictions do not pay for it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from deepkernels.networks.hinge import Head

_POWER, _RIDGE = 0.3, 0.3  # A variance v, in units of their mean, is scaled by (v + ridge)^-power.
_CELLS_A_FILTER, _LEAST_IMAGES = 8, 256


@dataclass(frozen=True)
class Whitening:
    """For each network, the mean (cells, filters) and a symmetric matrix that all cells share.

    It takes a list of the networks' features (n, cells, filters), and gives rows of about unit
    length, to which each network adds as much.
    """

    centres: list[Tensor]
    matrices: list[Tensor]

    @classmethod
    def learn(cls, batches: Iterable[list[Tensor]]) -> "Whitening":
        """Learn from as many of the batches as it takes. They should be in random order."""
        kept, count = [], 0
        for batch in batches:
            kept.append(batch)
            count, (_, cells, filters) = count + len(batch[0]), batch[0].shape
            if count >= max(_LEAST_IMAGES, _CELLS_A_FILTER * filters / cells):
                break
        centres, matrices = [], []
        for features in map(torch.cat, zip(*kept, strict=True)):
            centres.append(features.mean(dim=0))
            rows = features.sub_(centres[-1]).flatten(0, 1)
            matrices.append(_matrix(rows.T @ rows / count) / math.sqrt(len(kept[0])))
        return cls(centres, matrices)

    @property
    def width(self) -> int:
        return sum(centre.numel() for centre in self.centres)

    def __call__(self, features: list[Tensor]) -> Tensor:
        parts = zip(features, self.centres, self.matrices, strict=True)
        return torch.cat([((f - centre) @ matrix).flatten(1) for f, centre, matrix in parts], dim=1)

    def folded_into(self, head: Head) -> tuple[Tensor, Tensor]:
        """Return the matrix and intercept that give the head's margins from plain features."""
        parts = head.matrix.split([centre.numel() for centre in self.centres])
        folded = [
            (matrix.cpu() @ part.view(-1, len(matrix), part.shape[1])).flatten(0, 1)
            for matrix, part in zip(self.matrices, parts, strict=True)
        ]
        whole, centre = torch.cat(folded), torch.cat([c.flatten().cpu() for c in self.centres])
        return whole, head.intercept - centre @ whole


def _matrix(scatter: Tensor) -> Tensor:
    """Return the matrix that partly whitens, and leaves a total variance of one."""
    variances, directions = torch.linalg.eigh(scatter)
    variances = variances.clamp_min(0)
    if variances.sum() < 1e-10:  # Features of unit length that differ by rounding alone.
        return torch.zeros_like(scatter)
    factors = (variances / variances.mean() + _RIDGE) ** -_POWER
    factors /= (variances * factors.square()).sum().sqrt()
    return (directions * factors) @ directions.T
