"""The convex head of a supervised CKN: one-versus-all squared hinge loss on fixed features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from deepkernels.runtime.arrays import Array

_MOST_STEPS = 200
_STRENGTHS = 2.0 ** np.arange(0, -15, -2)  # Times 1 / n.
_DIRECTIONS, _ROWS_FOR_DIRECTIONS = 512, 4096


def unit_features(maps: Tensor, readout: str) -> Tensor:
    """Return each image's features, centred and at unit length. Maps are (n, channels, h, w)."""
    features = (
        maps.mean(dim=(2, 3)) if readout == "average" else maps.permute(0, 2, 3, 1).flatten(1)
    )
    return functional.normalize(features - features.mean(dim=1, keepdim=True))


def losses(margins: Tensor, signs: Tensor) -> Tensor:
    """Return each sample's loss, for signs of 1 and -1 in each class."""
    return (1 - signs * margins).clamp_min(0).square().sum(dim=1) / 2


@dataclass(frozen=True)
class Head:
    """The minimiser of `mean(weights * losses) + strength / 2 * |matrix|^2`, and that value."""

    matrix: Tensor
    intercept: Tensor
    objective: float

    def margins(self, features: Tensor) -> Tensor:
        return features @ self.matrix + self.intercept


def search(
    solve: Callable[[float], tuple[Head, Tensor]],
    accuracy: Callable[[Tensor], float],
    count: int,
    known: float | None,
) -> tuple[float, Head, Tensor]:
    """Return the best strength for `count` samples, or the one `known`, and what `solve` gave.

    That is a head and its held-out margins. Strengths fall, so each solve can start from the last.
    """
    tried: list[tuple[float, float, Head, Tensor]] = []
    for strength in _STRENGTHS / count if known is None else [known]:
        head, margins = solve(float(strength))
        tried.append((accuracy(margins), float(strength), head, margins))
        best = max(tried, key=lambda found: found[0])
        if tried[-1][0] < best[0] - 0.005:  # Past the peak, and weaker ridges are slow to solve.
            break
    return best[1:]


def solve_head(
    features: Tensor, signs: Tensor, weights: Tensor, strength: float, start: Head | None = None
) -> Head:
    """Solve by L-BFGS, in variables that level the features' mean and largest directions."""
    centre, shares = features.mean(dim=0), (weights / weights.sum())[:, None]
    directions, variances = _largest_directions(features[:_ROWS_FOR_DIRECTIONS] - centre)
    stretches = (variances + strength).rsqrt()[:, None]
    shape = (features.shape[1] + 1, signs.shape[1])

    def level(matrix: Tensor) -> Tensor:
        along = (stretches - stretches[-1]) * (directions.T @ matrix)
        return stretches[-1] * matrix + directions @ along

    def unpack(variables: Array) -> tuple[Tensor, Tensor]:
        stacked = torch.tensor(variables).to(features).view(shape)
        matrix = level(stacked[:-1])
        intercept = stacked[-1] - centre @ matrix
        return (
            (matrix, intercept)
            if start is None
            else (matrix + start.matrix, intercept + start.intercept)
        )

    def objective(variables: Array) -> tuple[float, Array]:
        matrix, intercept = unpack(variables)
        slack = (1 - signs * torch.addmm(intercept, features, matrix)).clamp_min_(0)
        pulls = -signs * slack * shares
        total = pulls.sum(dim=0)
        gradient = (pulls.T @ features).T - centre[:, None] * total + strength * matrix
        value = (slack.square() * shares).double().sum() + strength * matrix.double().square().sum()
        stacked = torch.vstack([level(gradient), total])
        return float(value) / 2, stacked.double().cpu().numpy().ravel()

    options = {"maxiter": _MOST_STEPS, "ftol": 1e-5, "gtol": 1e-7}
    best = minimize(
        objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return Head(*unpack(best.x), float(best.fun))


def _largest_directions(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return principal directions and their variances, from the span of the first rows."""
    basis = torch.linalg.qr(rows.T @ (rows @ rows[:_DIRECTIONS].T)).Q
    projected = (rows @ basis).double()
    variances, rotation = torch.linalg.eigh(projected.T @ projected / len(rows))
    return basis @ rotation.flip(1).to(basis), variances.flip(0).clamp_min(0).to(basis)
