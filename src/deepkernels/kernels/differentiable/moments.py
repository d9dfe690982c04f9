"""Every activation's next covariance and slope, as tensors.

Wherever a formula is singular, its argument is replaced before the formula sees it. Masking only
the result would leave a NaN in the gradient.
"""

import math

import torch
from torch import Tensor

from deepkernels.architectures.activations import (
    Activation,
    AnyActivation,
    Erf,
    Exponential,
    Homogeneous,
)
from deepkernels.architectures.piecewise import PiecewisePolynomial
from deepkernels.kernels.general.hermite import octave_table


def _is_parallel(correlations: Tensor) -> Tensor:
    """Say where a correlation differs from 1 or -1 by no more than rounding."""
    return 1 - correlations.abs() <= (2e-14 if correlations.dtype == torch.float64 else 2e-6)


def arc_cosine(correlations: Tensor) -> tuple[Tensor, Tensor]:
    """Return ReLU's k and k'. At 1 and -1, where k' has a cusp, its derivative counts as zero."""
    is_parallel = _is_parallel(correlations)
    safe = torch.where(is_parallel, 0, correlations)
    slopes = torch.where(is_parallel, correlations > 0, torch.acos(-safe) / math.pi)
    sines = torch.where(is_parallel, 0, torch.sqrt(1 - safe * safe))
    return correlations * slopes + sines / math.pi, slopes


def moments(
    activation: AnyActivation, covariances: Tensor, left: Tensor, right: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `E[f(u) f(v)]` and `E[f'(u) f'(v)]`, given the variances `left` and `right`."""
    least = 1e-100 if covariances.dtype == torch.float64 else 1e-19  # Its powers stay in range.
    floored = left.clamp_min(least), right.clamp_min(least)
    norms = floored[0].sqrt() * floored[1].sqrt()
    correlations = covariances / norms
    # The rounding error of equal inputs is removed, since a deep network would magnify it.
    rounding = torch.where(_is_parallel(correlations), correlations.sign() - correlations, 0)
    correlations = correlations + rounding.detach()
    if isinstance(activation, Homogeneous):
        values, slopes = _on_the_sphere(activation, correlations)
        is_black = (left == 0) | (right == 0)
        return torch.where(is_black, 0, norms * values * activation.gain), slopes * activation.gain
    if isinstance(activation, Activation):
        return _series(activation.table, correlations, *floored)

    factor = 2 if isinstance(activation, Erf) else 1
    own, other = 1 / (1 + factor * left), 1 / (1 + factor * right)
    shrink = own.sqrt() * other.sqrt()
    rho = factor * shrink * (covariances + (rounding * norms).detach())
    # The value of 1 - rho^2 comes from terms that cannot cancel, and its derivatives from itself.
    floor = own + other * (1 - own)
    plain = 1 - rho * rho
    square = (floor + (1 - floor) * (1 - correlations**2)).detach() + (plain - plain.detach())
    cosine = square.sqrt()
    angle = torch.atan2(rho, cosine)
    if isinstance(activation, Erf):
        return angle * (2 / math.pi), shrink / cosine * (4 / math.pi)
    step = 0.25 + angle / (2 * math.pi)
    bend = shrink * (rho * rho / cosine + left * right * cosine) / (2 * math.pi)
    tilt = rho / cosine * (own + other + own * other / square) / (2 * math.pi)
    return covariances * step + bend, step + tilt


def _on_the_sphere(activation: Homogeneous, correlations: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(activation, Exponential):
        values = torch.exp(activation.alpha * (correlations - 1))
        return values, activation.alpha * values
    (values, slopes), share = arc_cosine(correlations), activation.linear_share
    if not share:
        return values, slopes
    return (1 - share) * values + share * correlations, (1 - share) * slopes + share


def _series(
    function: PiecewisePolynomial, correlations: Tensor, left: Tensor, right: Tensor
) -> tuple[Tensor, Tensor]:
    sides = (_coefficients(function, variances).unbind(-2) for variances in (left, right))
    terms = list(zip(*sides, strict=False))  # The longer series' further terms meet zeros.
    total, powers = torch.zeros(()), correlations[..., None]
    for one, other in reversed(terms):
        total = torch.addcmul(total * powers, one, other)
    return total[..., 0], total[..., 1]


def _coefficients(function: PiecewisePolynomial, variances: Tensor) -> Tensor:
    """Return what `hermite.coefficients` does, as a differentiable function of the variances."""
    logarithms = variances.log2()
    octaves = logarithms.detach().floor()
    local = 2 * (logarithms - octaves) - 1
    precision = str(variances.dtype).removeprefix("torch.")
    tables = {int(o): octave_table(function, int(o), precision) for o in octaves.unique()}
    basis = [torch.ones_like(local), local]
    while len(basis) < len(next(iter(tables.values()))):
        basis.append(2 * local * basis[-1] - basis[-2])
    polynomials, terms = torch.stack(basis, dim=-1), max(t.shape[1] for t in tables.values())
    found = torch.zeros(())
    for octave, table in tables.items():
        padded = torch.nn.functional.pad(torch.tensor(table), (0, 0, 0, terms - table.shape[1]))
        inside = (octaves == octave)[..., None]
        found = found + torch.tensordot(polynomials * inside, padded.to(polynomials), 1)
    return found
