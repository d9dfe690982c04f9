"""The differentiable pieces of a CKN layer. Maps are (n, height, width, channels) here.

Two of them have hand-written first derivatives, for speed. Higher derivatives and `torch.func` go
through a twin of each in plain operations, which autograd differentiates to any order.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from deepkernels.architectures.layers import Layer
from deepkernels.architectures.pools import Pool
from deepkernels.kernels.differentiable import moments
from deepkernels.networks.precision import without_tf32

_MOST_ROWS_FOR_CPU = 96


def is_transformed() -> bool:
    """Say whether a `torch.func` transform is running, whose tensors must not be kept or reused."""
    # PyTorch has no public form of this test, which its own `autograd.Function` makes.
    return bool(torch._C._are_functorch_transforms_active())  # noqa: SLF001


class _ArcCosine(torch.autograd.Function):
    """ReLU's k. Its slope is finite at r = 1, where those of its two terms are not."""

    @staticmethod
    def forward(context: Any, cosines: Tensor) -> Tensor:
        clamped = cosines.clamp(-1, 1)
        slopes = torch.acos(-clamped).div_(math.pi)
        context.save_for_backward(cosines, slopes)
        sines = (1 - clamped * clamped).sqrt_()
        return sines.div_(math.pi).addcmul_(clamped, slopes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        cosines, slopes = context.saved_tensors
        # Autograd records a backward pass only if it is to be differentiated in turn.
        return gradient * (moments.arc_cosine(cosines)[1] if torch.is_grad_enabled() else slopes)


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
        context.save_for_backward(matrix, roots, vectors)
        context.ridge = ridge
        return (vectors / roots) @ vectors.T

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        matrix, roots, vectors = context.saved_tensors
        if torch.is_grad_enabled():
            root = _iterated_inverse_root(matrix, context.ridge)
            return torch.autograd.grad(root, matrix, gradient, create_graph=True)[0], None
        divisors = roots * roots[:, None] * (roots + roots[:, None])
        return -vectors @ (vectors.T @ gradient @ vectors / divisors) @ vectors.T, None


def _iterated_inverse_root(matrix: Tensor, ridge: float) -> Tensor:
    """Return (M + ridge)^(-1/2) by the iteration of Denman and Beavers (1976).

    M is positive semidefinite with no entry above one, which bounds its eigenvalues. Scaled to lie
    evenly about one, they come four times closer with each step, and then converge quadratically.
    """
    largest = len(matrix) + ridge
    middle, identity = math.sqrt(ridge * largest), torch.eye(len(matrix)).to(matrix)
    root, inverse = (matrix + ridge * identity) / middle, identity
    for _ in range(7 + math.ceil(math.log(largest / middle, 4))):
        root, inverse = (root + inverse.inverse()) / 2, (inverse + root.inverse()) / 2
    return inverse / math.sqrt(middle)


def arc_cosine(cosines: Tensor) -> Tensor:
    """Return ReLU's k at the cosines."""
    return moments.arc_cosine(cosines)[0] if is_transformed() else _ArcCosine.apply(cosines)  # type: ignore[no-untyped-call]


def inverse_root(gram: Tensor, ridge: float) -> Tensor:
    """Return (gram + ridge)^(-1/2) of a Gram matrix of unit vectors."""
    if is_transformed():
        return _iterated_inverse_root(gram, ridge)
    return _InverseRoot.apply(gram, ridge)  # type: ignore[no-untyped-call]


def convolve(maps: Tensor, filters: Tensor, layer: Layer) -> Tensor:
    """Return each patch's inner products with the filters, without forming the patches."""
    if layer.patch == 1:
        return maps @ filters.flatten(1).T
    with without_tf32(maps.device):
        products = functional.conv2d(maps.permute(0, 3, 1, 2), filters, padding=layer.margin)
    return products.permute(0, 2, 3, 1)


def patch_norms(maps: Tensor, layer: Layer) -> Tensor:
    """Return the patches' lengths (n, height, width, 1), floored so that zero has a gradient."""
    if maps.requires_grad or is_transformed():  # A norm has no second derivative at a black pixel.
        squares = maps.square().sum(dim=-1)[:, None]
    else:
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
    weights = _pool_weights.__wrapped__ if is_transformed() else _pool_weights
    down, across = (weights(pool, side, maps.dtype, maps.device) for side in (height, width))
    rows = torch.bmm(down.expand(count, -1, -1), maps.reshape(count, height, -1))
    rows = rows.view(-1, width, channels)
    return torch.bmm(across.expand(len(rows), -1, -1), rows).view(count, len(down), -1, channels)


def read_out(maps: Tensor, readout: str) -> Tensor:
    """Return vectors whose inner products are the read-out of the maps."""
    if readout == "average":
        return maps.mean(dim=(1, 2))
    return maps.flatten(1) / math.sqrt(maps.shape[1] * maps.shape[2])
