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


class _Moments:
    """Running sums of features (n, cells, filters), about a first batch's mean to spare digits."""

    def __init__(self, first: Tensor) -> None:
        self.count, self._origin = 0, first.mean(dim=0)
        self._sums = torch.zeros_like(self._origin)
        self._products = first.new_zeros(first.shape[2], first.shape[2])

    def add(self, features: Tensor) -> None:
        offsets = features - self._origin
        self.count += len(features)
        self._sums += offsets.sum(dim=0)
        self._products.addmm_(offsets.flatten(0, 1).T, offsets.flatten(0, 1))

    def mean(self) -> Tensor:
        return self._origin + self._sums / self.count

    def scatter(self) -> Tensor:
        """Return the sum of the cells' covariance matrices."""
        return (self._products - self._sums.T @ self._sums / self.count) / self.count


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
        moments: list[_Moments] = []
        for batch in batches:
            moments = moments or list(map(_Moments, batch))
            for sums, features in zip(moments, batch, strict=True):
                sums.add(features)
            _, cells, filters = batch[0].shape
            if moments[0].count >= max(_LEAST_IMAGES, _CELLS_A_FILTER * filters / cells):
                break
        matrices = [_matrix(sums.scatter()) / math.sqrt(len(moments)) for sums in moments]
        return cls([sums.mean() for sums in moments], matrices)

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
