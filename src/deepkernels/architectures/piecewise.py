"""A function of one number as polynomial pieces: plain data that can be stored and differentiated.

Pieces are halved until each matches the function, so they crowd around kinks and jumps.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.polynomial import polynomial

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError

_TERMS = 10
_NODES = (1 - np.cos(np.linspace(0, np.pi, _TERMS))) / 2
# Irregular, so that no period of the function can hide between them.
_PROBES = np.sort(np.arange(1, 24) * (5**0.5 - 1) / 2 % 1)
_SHELLS = np.r_[0, 2.0 ** np.arange(8), 4.0 ** np.arange(4, 15)]
_MOST_PIECES = 2000
_NARROWEST = 2.0**-40


@dataclass(frozen=True)
class PiecewisePolynomial:
    """A polynomial on each interval between `edges`, which rise and include zero.

    A piece's variable runs from 0 at its edge nearer to zero to 1 at the other, so that tiny
    arguments keep their relative precision. `coefficients` has a row a piece, constant term first.
    """

    edges: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]
    name: str = field(default="function", compare=False)

    @property
    def reach(self) -> float:
        """The largest magnitude that the pieces cover."""
        return self.edges[-1]

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """The inner edges, and each piece's origin, signed width and coefficients."""
        edges = np.array(self.edges)
        is_positive = edges[:-1] >= 0
        origins = np.where(is_positive, edges[:-1], edges[1:])
        widths = np.where(is_positive, 1, -1) * np.diff(edges)
        return edges[1:-1], origins, widths, np.array(self.coefficients)

    def __call__(self, points: Array) -> Array:
        return self.with_derivative(points)[0]

    def with_derivative(self, points: Array) -> tuple[Array, Array]:
        """Return the values and the derivatives at points within reach."""
        edges, origins, widths, coefficients = self.arrays
        piece = np.searchsorted(edges, points)
        local = (points - origins[piece]) / widths[piece]
        values = derivatives = np.zeros(np.shape(points))
        for column in coefficients.T[::-1]:
            derivatives = derivatives * local + values
            values = values * local + column[piece]
        return values, derivatives / widths[piece]


def tabulate(function: Callable[[Array], Array]) -> PiecewisePolynomial:
    """Fit pieces outwards from zero, as far as the function stays finite and they stay few."""
    name = getattr(function, "__name__", type(function).__name__)
    sample = _sample(function, name)
    tolerance = max(1e-13, 100 * float(np.finfo(np.result_type(sample, np.float32)).eps))
    scale = float(np.abs(sample).max())
    pieces: dict[tuple[float, float], Array] = {}
    for inner, outer in pairwise(_SHELLS):
        bounds = np.array([[inner, outer], [-inner, -outer]])
        shell = _fit_pieces(function, bounds, tolerance, scale, _MOST_PIECES - len(pieces))
        if shell is None:
            break
        pieces |= shell
    if not pieces:
        raise InputError(
            f"Activation({name}) needs a function that is smooth between a few kinks or jumps."
        )
    order = sorted(pieces, key=sum)
    edges = sorted({edge for pair in order for edge in pair})
    return PiecewisePolynomial(tuple(edges), tuple(tuple(pieces[p].tolist()) for p in order), name)


def _sample(function: Callable[[Array], Array], name: str) -> Array:
    """Return the function's values between -1 and 1, after checking that they make sense."""
    points = np.r_[-_PROBES, _PROBES]
    wanted = "needs a function from a NumPy array to finite real numbers of the same shape"
    try:
        with np.errstate(all="ignore"):
            values = np.asarray(function(points.copy()))
            among_others = np.asarray(function(np.r_[points, 2.0]))
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"Activation({name}) {wanted}, such as np.tanh: {error}") from error
    if values.shape != points.shape or values.dtype.kind not in "biuf":
        raise InputError(f"Activation({name}) {wanted}, not {values.dtype} of {values.shape}.")
    if not np.isfinite(values).all():
        raise InputError(f"Activation({name}) {wanted}, but gives NaN or infinity near zero.")
    values = values if values.dtype.kind == "f" else values.astype(float)
    if np.abs(among_others[:-1] - values).max() > 1e-4 * np.abs(values).max():
        raise InputError(
            f"Activation({name}) needs a function that gives each number the same value whatever "
            "else is in the array."
        )
    return values


def _fit_pieces(
    function: Callable[[Array], Array], bounds: Array, tolerance: float, scale: float, most: int
) -> dict[tuple[float, float], Array] | None:
    """Return coefficients by (origin, end) that cover `bounds`, or None if `most` do not do."""
    pieces: dict[tuple[float, float], Array] = {}
    while len(bounds):
        origins, ends = bounds.T
        points = origins + np.r_[_NODES, _PROBES][:, None] * (ends - origins)
        # A jump on an edge belongs to neither piece.
        points[0], points[_TERMS - 1] = np.nextafter(origins, ends), np.nextafter(ends, origins)
        with np.errstate(all="ignore"):
            values = np.asarray(function(points.flatten()), float).reshape(points.shape)
        if len(pieces) + len(bounds) > most or not np.abs(values).max() < 1e100:
            return None
        rises = values - values[0]
        fitted = np.linalg.solve(polynomial.polyvander(_NODES, _TERMS - 1), rises[:_TERMS])
        errors = np.abs(polynomial.polyval(_PROBES, fitted).T - rises[_TERMS:]).max(axis=0)
        sizes = np.maximum(np.abs(values).max(axis=0), np.maximum(scale, np.abs(ends) * 1e-2))
        is_narrowest = np.abs(ends - origins) <= _NARROWEST * np.maximum(1, np.abs(ends))
        fitted[:, is_narrowest] = 0  # It holds a jump, which adds nothing to the derivative.
        fitted[0] = values[0]
        is_done = is_narrowest | (errors <= tolerance * sizes)
        pieces.update(zip(map(tuple, bounds[is_done].tolist()), fitted.T[is_done], strict=True))
        origins, ends = bounds[~is_done].T
        middles = (origins + ends) / 2
        bounds = np.c_[np.r_[origins, middles], np.r_[middles, ends]]
    return pieces
