"""The Gaussian kernel on pooled features, and a score of it as a linear read-out."""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from deepkernels.images.members import Term
from deepkernels.runtime.arrays import Array


@dataclass(frozen=True)
class GaussianKernel:
    """`gain exp(-|x - z|^2)`. Products are in float32, since the features are kept in float16."""

    gain: float = 1.0

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        rows = X.astype(np.float32, copy=False)
        columns = rows if Y is None else Y.astype(np.float32, copy=False)
        exponents = (rows @ columns.T).astype(float)
        exponents *= 2
        exponents -= np.einsum("ij,ij->i", rows, rows, dtype=float)[:, None]
        exponents -= np.einsum("ij,ij->i", columns, columns, dtype=float)
        np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)
        exponents *= self.gain
        return exponents


def read_out(term: Term, reference: Array) -> Array:
    """Return the direction d for which the term gains `<d, x - r>` from the row r to its row x.

    It is the mean gradient along a path. For a support row s, the exponent gains
    `<x - r, 2 s - x - r>`, and the kernel that times the logarithmic mean of its two values.
    """
    member, row = term.member, term.row.astype(float)
    direction = np.zeros(len(row))
    for pose in member.poses:
        support = member.in_pose(term.support, pose).astype(np.float32)
        exponents = [
            -np.einsum("ij,ij->i", gaps := support - end.astype(np.float32), gaps, dtype=float)
            for end in (row, reference)
        ]
        slopes = np.exp(np.maximum(*exponents)) * exprel(-np.abs(exponents[0] - exponents[1]))
        pulls = term.coefficients * slopes
        direction += 2 * pulls @ support - pulls.sum() * (row + reference)
    return direction * member.kernel.gain / len(member.poses)
