"""A CKN layer for a CPU, in float32 or bfloat16: PyTorch's products, with compiled loops between.

It computes what `CKNLayer` does, with one pass over the wide maps each way where autograd makes
about ten, and has first derivatives only. Maps are (n, height, width, channels) here.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor
from torch.nn import functional

from deepkernels.architectures import Layer
from deepkernels.networks import loops
from deepkernels.networks.functional import pooled
from deepkernels.networks.layer import CKNLayer
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import check_choice
from deepkernels.runtime.threads import run_tasks

_VALUES_A_THREAD = 2**21  # A part's widest map stays in the cache.
_LEAST_PATCHES = 2048  # In a part, to repay the packing of many filters.
_LEAST_SQUARE = torch.finfo(torch.float32).tiny ** 0.5


def _pixels(maps: Tensor) -> Array:
    rows = maps.detach().view(-1, *maps.shape[3:])
    return (rows.view(torch.uint16) if rows.dtype == torch.bfloat16 else rows).numpy()


def _run(loop: Callable[..., None], tensors: list[Tensor], *numbers: float) -> None:
    """Run a loop over the pixels of contiguous tensors, on as many threads as they repay."""
    arrays, constants = list(map(_pixels, tensors)), list(map(np.float32, numbers))
    threads = min(torch.get_num_threads(), 1 + 2 * arrays[0].size // _VALUES_A_THREAD)
    parts = blocks(len(arrays[0]), -(-len(arrays[0]) // threads))
    run_tasks(lambda part: loop(*(array[part] for array in arrays), *constants), parts, threads)


@lru_cache(maxsize=256)
def _windows(layer: Layer, side: int) -> Tensor:
    """Return the matrix that sums over each patch along one axis."""
    starts = np.arange(layer.patch_count(side)) - layer.margin
    offsets = np.arange(side) - starts[:, None]
    with torch.inference_mode(False):
        return torch.tensor((offsets >= 0) & (offsets < layer.patch), dtype=torch.float32)


def _channels_first(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous()


class _Encode(torch.autograd.Function):
    """From patches x to `|x| exp(alpha (z'x / |x| - 1))` for each filter z.

    `rounded` is `filters` in the maps' type. Gradients go to `filters`, to be summed in float32.
    """

    @staticmethod
    def forward(
        context: Any, maps: Tensor, filters: Tensor, alpha: Tensor, rounded: Tensor, layer: Layer
    ) -> Tensor:
        squares = torch.empty(maps.shape[:3])
        _run(loops.square_lengths, [maps, squares])
        down, across = (_windows(layer, side) for side in maps.shape[1:3])
        if layer.patch > 1:
            squares = down @ squares @ across.T
        norms = squares.clamp_min_(_LEAST_SQUARE).sqrt_()
        products = _channels_last(
            functional.conv2d(_channels_first(maps), rounded, padding=layer.margin)
        )
        encoded = torch.empty_like(products)
        _run(loops.activate, [products, norms, encoded], float(alpha))
        context.save_for_backward(maps, rounded, products, norms)
        context.layer, context.alpha = layer, float(alpha)
        return encoded

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        (maps, rounded, products, norms), layer = context.saved_tensors, context.layer
        at_products, sums = torch.empty_like(products), torch.empty(*norms.shape, 2)
        tensors = [products, norms, gradients.contiguous(), at_products, sums]
        _run(loops.activate_backward, tensors, context.alpha)
        at_maps, at_filters, _ = torch.ops.aten.convolution_backward(
            *(_channels_first(at_products), _channels_first(maps), rounded, None),
            *([1, 1], [layer.margin] * 2, [1, 1], False, [0, 0], 1),
            [context.needs_input_grad[0], True, False],
        )
        if context.needs_input_grad[0]:
            at_maps = _channels_last(at_maps)
            down, across = (_windows(layer, side) for side in maps.shape[1:3])
            factors = down.T @ (sums[..., 0] / norms * (norms > _LEAST_SQUARE**0.5)) @ across
            _run(loops.add_scaled, [maps, factors, at_maps])
        return at_maps, at_filters.float(), sums[..., 1].sum(), None, None


def product_type(precision: str, device: torch.device) -> torch.dtype:
    """Return the type for matrix products. Without instructions for it, bfloat16 is the slower."""
    check_choice("precision", precision, ("auto", "float32", "bfloat16"))
    if precision == "auto":
        is_native = device.type == "cpu" and get_host_cpu_features().get("avx512bf16", False)
        return torch.bfloat16 if is_native else torch.float32
    return torch.bfloat16 if precision == "bfloat16" else torch.float32


def can_run(module: CKNLayer) -> bool:
    """Say whether this is an exponential layer with unit filters, in float32 on the CPU."""
    is_plain = type(module) is CKNLayer and module.log_alpha is not None
    return is_plain and module.weight.is_cpu and module.weight.dtype == torch.float32


def run(module: CKNLayer, maps: Tensor) -> Tensor:
    """Return `module(maps)` in the type of the maps, which have PyTorch's shape."""
    assert module.log_alpha is not None
    layer, (filters, projection) = module.layer, module.operators()
    operators = filters, module.log_alpha.exp(), filters.detach().to(maps.dtype)
    patches = max(_VALUES_A_THREAD * torch.get_num_threads() // len(filters), _LEAST_PATCHES)
    parts = _channels_last(maps).split(max(1, patches // (maps.shape[2] * maps.shape[3])))
    encode: Callable[..., Tensor] = _Encode.apply
    found = [pooled(encode(part, *operators, layer), layer.pool) for part in parts]
    joined = torch.cat(found) if len(found) > 1 else found[0]
    # The projection magnifies its own rounding. A gradient bears that, but features would shift.
    dtype = maps.dtype if torch.is_grad_enabled() else torch.float32
    return _channels_first((joined.to(dtype) @ projection.to(dtype)).to(maps.dtype))
