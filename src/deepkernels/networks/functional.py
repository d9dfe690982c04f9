"""The differentiable pieces of a CKN layer. Maps are (n, height, width, channels) here."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from deepkernels.architectures.layers import Layer
from deepkernels.architectures.pools import Pool

_MOST_ROWS_FOR_CPU = 96


class _ArcCosine(torch.autograd.Function):
    """ReLU's k. Its slope is finite at r = 1, where those of its two terms are not."""

    @staticmethod
    def forward(context: Any, cosines: Tensor) -> Tensor:
        cosines = cosines.clamp(-1, 1)
        slopes = torch.acos(-cosines).div_(math.pi)
        context.save_for_backward(slopes)
        sines = (1 - cosines * cosines).sqrt_()
        return sines.div_(math.pi).addcmul_(cosines, slopes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient * context.saved_tensors[0]


class _InverseRoot(torch.autograd.Function):
    """(M + ridge)^(-1/2) of a symmetric matrix.

    With M + ridge = U diag(s^2) U', the gradient is -U [F * (U' G U)] U' for
    F_ij = 1 / (s_i s_j (s_i + s_j)). Autograd would divide by gaps between eigenvalues instead.
    """

    @staticmethod
    def forward(context: Any, matrix: Tensor, ridge: float) -> Tensor:
        # A small matrix is not worth the many launches of a GPU's solver.
        place = matrix.cpu() if len(matrix) <= _MOST_ROWS_FOR_CPU else matrix
        values, vectors = (part.to(matrix.device) for part in torch.linalg.eigh(place))
        roots = (values.clamp_min(0) + ridge).sqrt()
        context.save_for_backward(roots, vectors)
        return (vectors / roots) @ vectors.T

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        roots, vectors = context.saved_tensors
        divisors = roots * roots[:, None] * (roots + roots[:, None])
        return -vectors @ (vectors.T @ gradient @ vectors / divisors) @ vectors.T, None


arc_cosine: Callable[[Tensor], Tensor] = _ArcCosine.apply
inverse_root: Callable[[Tensor, float], Tensor] = _InverseRoot.apply


def convolve(maps: Tensor, filters: Tensor, layer: Layer) -> Tensor:
    """Return each patch's inner products with the filters, without forming the patches."""
    if layer.patch == 1:
        return maps @ filters.flatten(1).T
    products = functional.conv2d(maps.permute(0, 3, 1, 2), filters, padding=layer.margin)
    return products.permute(0, 2, 3, 1)


def patch_norms(maps: Tensor, layer: Layer) -> Tensor:
    """Return the patches' lengths (n, height, width, 1), floored so that zero has a gradient."""
    squares = torch.linalg.vector_norm(maps, dim=-1).square()[:, None]
    if layer.patch > 1:
        squares = functional.avg_pool2d(squares, layer.patch, 1, layer.margin, divisor_override=1)
    return squares.clamp_min(torch.finfo(maps.dtype).tiny ** 0.5).sqrt()[:, 0, :, :, None]


@lru_cache(maxsize=256)
def _pool_weights(pool: Pool, side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(pool.weights(side), dtype=dtype, device=device)


def pooled(maps: Tensor, pool: Pool | None) -> Tensor:
    if pool is None:
        return maps
    count, height, width, channels = maps.shape
    down, across = (_pool_weights(pool, side, maps.dtype, maps.device) for side in (height, width))
    rows = torch.bmm(down.expand(count, -1, -1), maps.reshape(count, height, -1))
    rows = rows.view(-1, width, channels)
    return torch.bmm(across.expand(len(rows), -1, -1), rows).view(count, len(down), -1, channels)


def read_out(maps: Tensor, readout: str) -> Tensor:
    """Return vectors whose inner products are the read-out of the maps."""
    if readout == "average":
        return maps.mean(dim=(1, 2))
    return maps.flatten(1) / math.sqrt(maps.shape[1] * maps.shape[2])
