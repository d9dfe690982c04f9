"""The table estimators' fitted model: members, and the blend of their scores."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from deepkernels.estimators.machine import PredictiveDeviation
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.progress import each
from deepkernels.solvers.calibration import Calibration
from deepkernels.solvers.posterior import Posterior
from deepkernels.solvers.stacking import Blend
from deepkernels.tables.members import KernelMember, Member
from deepkernels.tables.repeats import keys_of

_LEAST_ROWS_IN_A_BLOCK, _MOST_CELLS_IN_A_BLOCK = 512, 2**21
_ENTRIES_IN_A_BLOCK = 2**20  # Larger kernel matrices leave the cache, and are mapped afresh.


@dataclass(frozen=True)
class Ensemble:
    """Scores encoded rows: values, or the probabilities of classes or labels.

    Attributes:
        rows: The distinct training rows or, of a large table, those that the members need.
        leader: The heaviest member whose kernel falls with distance. It says which rows are near.
        row_numbers: The places of `rows` among all distinct rows, if they are only some.
        repeats: The scores of a new row that is identical to each of `rows`, if copies agree.
    """

    rows: Array
    members: list[Member]
    blend: Blend
    leader: KernelMember
    row_numbers: Array | None = None
    repeats: Array | None = None

    @property
    def shares(self) -> dict[str, float]:
        """Each member's share of the weight."""
        shares = self.blend.weights / self.blend.weights.sum()
        return {m.name: float(share) for m, share in zip(self.members, shares, strict=True)}

    def scores(self, rows: Array) -> Array:
        size = max(_LEAST_ROWS_IN_A_BLOCK, _ENTRIES_IN_A_BLOCK // len(self.rows))
        size = min(size, _MOST_CELLS_IN_A_BLOCK // rows.shape[1])
        parts = each(blocks(len(rows), size), "Predicting")
        return np.concatenate([self._block_scores(rows[part]) for part in parts])

    def _block_scores(self, rows: Array) -> Array:
        pairs = zip(self.members, self._supports, strict=True)
        scores = self.blend(np.array([member.scores(support, rows) for member, support in pairs]))
        if self.repeats is not None:
            found = np.array([self._positions.get(key, -1) for key in keys_of(rows)])
            scores[found >= 0] = self.repeats[found[found >= 0]]
        return scores

    def influence(self, rows: Array) -> Array:
        """Return k(x, X) (K + alpha)^-1: the weight of each of `self.rows` in the leader."""
        design, (points, posterior) = self.leader.design, self._smoother
        weights = np.zeros((len(rows), len(self.rows)))
        cross = design.kernel(points, design.view(rows))
        weights[:, self.leader.positions] = posterior.solve(cross).coefficients.T
        return weights

    @cached_property
    def _supports(self) -> list[Any]:
        return [member.support(self.rows) for member in self.members]

    @cached_property
    def _positions(self) -> dict[bytes, int]:
        return {key: position for position, key in enumerate(keys_of(self.rows))}

    @cached_property
    def _smoother(self) -> tuple[Any, Posterior]:
        design, points = self.leader.design, self.leader.support(self.rows).samples
        return points, Posterior(design.kernel(points), np.ones(len(points)), design.alpha)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached values out of a pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True)
class Trained:
    """An ensemble, with the held-out scores of some distinct `rows`.

    Classes and labels have a `calibration`. For values, `spread` takes rows in the view `leader`,
    and `deviations` are its held-out values.
    """

    ensemble: Ensemble
    solver: str
    rows: Array
    held_out: Array
    calibration: Calibration | None = None
    leader: Any = None
    spread: PredictiveDeviation | None = None
    deviations: Array | None = None
