"""The squared hinge head of `hinge`, for features on disk: ascent on its dual, block by block.

With signs s, margins m and c = weight / (strength * total weight), the best matrix is the sum of
s b x over the rows x, where b = c max(0, 1 - s m). Each step makes that true of one row:

    b <- max(0, b + (c (1 - s m) - b) / (1 + c |x|^2))

This is the method of Hsieh et al. (2008). The Gram matrix of a block carries a step to its other
margins, so that the features themselves enter only two matrix products a block. Their rounding does
not build up, since margins are computed afresh and the steps shrink. Memory is that of one block,
the matrix, and 256 numbers a row.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from deepkernels.kernels.jit import compiled
from deepkernels.networks.feature_file import FeatureFile
from deepkernels.networks.hinge import Head
from deepkernels.runtime.arrays import Array

_MOST_PASSES, _LEAST_STEPS = 30, 2000  # A small problem may take that many blocks' steps instead.
_GAP = 2e-3  # Between the objective and its dual, as a share of the former.
_COLUMNS_IN_A_PART = 4096
_CONSTANT = 0.25  # The square of the feature whose coefficient is the intercept.


@compiled
def _sweep(gram: Array, margins: Array, signs: Array, costs: Array, duals: Array) -> None:
    """Take a step for each row of a block, in every class. `duals` holds s b."""
    steps = np.empty(margins.shape[1], margins.dtype)
    for row in range(len(gram)):
        for k in range(len(steps)):
            sign, before = signs[row, k], duals[row, k]
            wanted = costs[row] * (sign - margins[row, k])
            after = before + (wanted - before) / (1 + costs[row] * gram[row, row])
            duals[row, k] = after if after * sign > 0 else 0
            steps[k] = duals[row, k] - before
        for later in range(row + 1, len(gram)):
            for k in range(len(steps)):
                margins[later, k] += gram[row, later] * steps[k]


class DualSolver:
    """Solves for one strength or set of weights after another, each from the last one's solution.

    The rows should be in random order, centred, and of about unit length. Products are in `dtype`.
    """

    def __init__(self, features: FeatureFile, signs: Tensor, dtype: torch.dtype, seed: int) -> None:
        self._features, self._signs, self._dtype = features, signs.float(), dtype
        self._generator = np.random.default_rng(seed)
        self._duals = torch.zeros_like(self._signs)
        self._matrix = torch.zeros(signs.shape[1], features.width)
        self._grams = [self._gram(features.read(block)) for block in features.blocks]

    def _parts(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield columns of the rows and of the matrix, few enough to be converted in the cache."""
        parts = (whole.split(_COLUMNS_IN_A_PART, dim=1) for whole in (rows, self._matrix))
        return ((part.to(self._dtype), matrix) for part, matrix in zip(*parts, strict=True))

    def _gram(self, rows: Tensor) -> Tensor:
        products = ((part @ part.T).float() for part, _ in self._parts(rows))
        return sum(products, torch.tensor(_CONSTANT))

    def _margins(self, rows: Tensor) -> Tensor:
        products = (part @ matrix.to(self._dtype).T for part, matrix in self._parts(rows))
        return sum(products, _CONSTANT * self._duals.sum(dim=0))

    def margins(self, start: int) -> Tensor:
        """Return the margins of the rows from `start` on."""
        blocks = [block for block in self._features.blocks if block.stop > start]
        found = [self._margins(self._features.read(b)[max(0, start - b.start) :]) for b in blocks]
        return torch.cat([self._signs[:0], *found])

    def solve(self, weights: Tensor, strength: float) -> Head:
        """Return the head for these weights. A row of weight zero is held out."""
        costs = (weights / (strength * weights.sum())).float()
        blocks = self._features.blocks
        used = [i for i, b in enumerate(blocks) if costs[b].any() or self._duals[b].any()]
        for _ in range(max(_MOST_PASSES, _LEAST_STEPS // len(used))):
            order = self._generator.permutation(used)
            loss, gap = np.sum([self._step(blocks[i], self._grams[i], costs) for i in order], 0)
            objective = loss + float(self._matrix.square().sum()) / 2
            if gap <= _GAP * objective:
                break
        intercept = _CONSTANT * self._duals.sum(dim=0)
        return Head(self._matrix.T.clone(), intercept, strength * objective)

    def _step(self, block: slice, gram: Tensor, costs: Tensor) -> tuple[float, float]:
        """Improve one block. Return its part of the loss and of the gap before, over strength."""
        rows, signs, costs = self._features.read(block), self._signs[block], costs[block]
        margins, before = self._margins(rows), self._duals[block].clone()
        slack = 1 - signs * margins
        loss = (costs @ slack.clamp_min(0).square()).sum() / 2
        conjugate = before.square() / (2 * costs[:, None].clamp_min(1e-20)) - before.abs() * slack
        _sweep(*(part.numpy() for part in (gram, margins, signs, costs, self._duals[block])))
        steps = (self._duals[block] - before).T.to(self._dtype)
        for part, matrix in self._parts(rows):
            matrix += steps @ part
        return float(loss), float(loss + conjugate.sum())
