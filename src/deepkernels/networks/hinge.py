"""The convex head of a supervised CKN: one-versus-all squared hinge loss on fixed features."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from deepkernels.runtime.arrays import Array

_MOST_STEPS = 200
_STRETCH = 4.0  # The largest direction of the features holds a small part of their spread.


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


def solve_head(
    features: Tensor, signs: Tensor, weights: Tensor, strength: float, start: Head | None = None
) -> Head:
    """Solve by L-BFGS, in variables that undo the features' common offset and small spread."""
    centre = features.mean(dim=0)
    spread = float((features[:4096] - centre).square().sum(dim=1).mean().sqrt()) or 1.0
    shares = (weights / weights.sum())[:, None]

    def unpack(variables: Array) -> tuple[Tensor, Tensor]:
        stacked = torch.tensor(variables).to(features).view(-1, signs.shape[1])
        matrix = stacked[:-1] * (_STRETCH / spread)
        return matrix, stacked[-1] - centre @ matrix

    def objective(variables: Array) -> tuple[float, Array]:
        matrix, intercept = unpack(variables)
        slack = (1 - signs * torch.addmm(intercept, features, matrix)).clamp_min_(0)
        pulls = -signs * slack * shares
        total = pulls.sum(dim=0)
        gradient = (pulls.T @ features).T - centre[:, None] * total + strength * matrix
        value = (slack.square() * shares).double().sum() + strength * matrix.double().square().sum()
        stacked = torch.vstack([gradient * (_STRETCH / spread), total])
        return float(value) / 2, stacked.double().cpu().numpy().ravel()

    first = np.zeros((features.shape[1] + 1) * signs.shape[1])
    if start is not None:
        parts = [start.matrix * (spread / _STRETCH), start.intercept + centre @ start.matrix]
        first = torch.vstack(parts).double().cpu().numpy().ravel()
    options = {"maxiter": _MOST_STEPS, "ftol": 1e-5, "gtol": 1e-7}
    best = minimize(objective, first, jac=True, method="L-BFGS-B", options=options)
    return Head(*unpack(best.x), float(best.fun))
