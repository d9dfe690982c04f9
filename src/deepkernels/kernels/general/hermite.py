"""The kernel of any activation, from its Hermite series (Daniely, Frostig and Singer, 2016).

Write `f(s z) = sum_k a_k(s) h_k(z)` in orthonormal Hermite polynomials. For a Gaussian pair with
deviations s and t and correlation r, Mehler's formula gives

    E[f(u) f(v)] = sum_k a_k(s) a_k(t) r^k,

and the same holds for f'. The coefficients are smooth in the logarithm of the variance, whatever f
is. So they are found by quadrature at a few variances in each octave, and interpolated between.

A series that has not converged after `MOST_TERMS` gets one more even and one more odd term, which
hold all that is left. The kernel then stays positive semidefinite, with an exact diagonal.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev, legendre

from deepkernels.architectures.piecewise import PiecewisePolynomial
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, warn

MOST_TERMS = 1024
# By working precision: the norm of the terms that are dropped, relative to that of all terms.
_TOLERANCES = {"float32": 1e-5, "float64": 1e-8}
_VARIANCES_AN_OCTAVE = 16
_DEVIATIONS_COVERED = 12
_PANELS, _NODES_A_PANEL = 68, 12  # On each side of zero; enough for the last polynomial's waves.
_TERMS_BETWEEN_CHECKS = 8
_REMAINDER_WORTH_A_WARNING = 1e-4


def coefficients(function: PiecewisePolynomial, variances: Array, dtype: str) -> Array:
    """Return the series of f and of f' at each variance: (*variances.shape, terms, 2)."""
    flat = variances.ravel()
    positive = np.flatnonzero(flat > 0)
    logarithms = np.log2(flat[positive])
    octaves = np.floor(logarithms)
    tables = {octave: octave_table(function, int(octave), dtype) for octave in np.unique(octaves)}
    found = np.zeros((len(flat), max((t.shape[1] for t in tables.values()), default=1), 2))
    found[:, 0, 0] = function(np.nextafter(0, [-1, 1])).mean()
    for octave, table in tables.items():
        inside = octaves == octave
        basis = chebyshev.chebvander(2 * (logarithms[inside] - octave) - 1, len(table) - 1)
        found[positive[inside], : table.shape[1]] = np.tensordot(basis, table, 1)
    return found.reshape(variances.shape + found.shape[1:])


@lru_cache(maxsize=256)
def octave_table(function: PiecewisePolynomial, octave: int, dtype: str) -> Array:
    """Return the series for variances from 2^octave to twice that: (Chebyshev degree, terms, 2).

    The Chebyshev polynomials' variable is `2 (log2(variance) - octave) - 1`.
    """
    nodes = chebyshev.chebpts1(_VARIANCES_AN_OCTAVE)
    series = _series(function, np.sqrt(2.0**octave * 2 ** ((nodes + 1) / 2)))
    beyond = np.cumsum(series[:, ::-1] ** 2, axis=1)[:, ::-1]
    matters = (beyond > _TOLERANCES[dtype] ** 2 * beyond[:, :1]).any(axis=(0, 2))
    series = series[:, : max(2, int(matters.sum()))]
    interpolation = np.linalg.inv(chebyshev.chebvander(nodes, len(nodes) - 1))
    return np.tensordot(interpolation, series, 1)


def _series(function: PiecewisePolynomial, deviations: Array) -> Array:
    """Return the coefficients by quadrature, with the remainder if any: (deviations, terms, 2)."""
    points, weights = _quadrature(function, deviations.max())
    values = np.stack(function.with_derivative(points), axis=1)
    standard = points / deviations[:, None]
    density = np.exp(-(standard**2) / 2) * weights / (deviations[:, None] * math.sqrt(2 * math.pi))
    totals = density @ values**2
    outermost = np.abs(points) > 0.95 * points.max()
    is_cut_short = density[:, outermost] @ values[outermost] ** 2 > 1e-10 * totals
    if is_cut_short.any() or density.sum(axis=1).min() < 1 - 1e-9:
        raise InputError(
            f"Activation({function.name}) meets inputs with a deviation of {deviations.min():.3g}, "
            "at which it grows or oscillates too fast to be integrated. Scale the data down, or "
            "lower weight_std."
        )
    terms = []
    previous, current = np.zeros_like(density), density  # Each polynomial times the density.
    for degree in range(MOST_TERMS):
        terms.append(current @ values)
        following = (standard * current - math.sqrt(degree) * previous) / math.sqrt(degree + 1)
        previous, current = current, following
        if len(terms) % _TERMS_BETWEEN_CHECKS == 0 and _has_converged(np.square(terms), totals):
            return np.stack(terms, axis=1)
    # The points are symmetric, so reversing the values mirrors the function.
    parts = [density @ ((values + sign * values[::-1]) / 2) ** 2 for sign in (1, -1)]
    left = [part - np.sum(np.square(terms[odd::2]), axis=0) for odd, part in enumerate(parts)]
    if np.any(sum(left) > _REMAINDER_WORTH_A_WARNING * totals):
        warn(
            f"Activation({function.name}) has a kink or a jump, or is sharp at the scale of its "
            "inputs. Between distinct inputs whose correlation is above 0.99, its kernel may be "
            "accurate to only two or three digits."
        )
    return np.stack([*terms, *np.sqrt(np.maximum(left, 0))], axis=1)


def _has_converged(squares: Array, totals: Array) -> bool:
    # The first test is the finer one, and the second notices terms that come after a lull.
    has_faded = np.all(squares[-_TERMS_BETWEEN_CHECKS:] <= 1e-18 * totals)
    return bool(has_faded and np.all(totals - squares.sum(axis=0) <= 1e-10 * totals))


def _quadrature(function: PiecewisePolynomial, deviation: float) -> tuple[Array, Array]:
    """Return symmetric Gauss-Legendre points and weights, on panels that no kink falls inside."""
    end = min(_DEVIATIONS_COVERED * deviation, function.reach)
    kinks = np.abs(function.edges)
    edges = np.union1d(np.linspace(0, end, _PANELS + 1), kinks[kinks < end])
    nodes, weights = legendre.leggauss(_NODES_A_PANEL)
    halves = np.diff(edges)[:, None] / 2
    points, weights = (edges[:-1, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()
    return np.r_[-points[::-1], points], np.r_[weights[::-1], weights]
