"""The tangent kernel of any PyTorch module, at its present parameters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepkernels.networks.jacobians import Jacobians, Tensors
from deepkernels.networks.precision import without_tf32
from deepkernels.runtime import memory
from deepkernels.runtime import progress as meters
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError, check_choice

_JACOBIAN_SHARE_OF_BUDGET = 0.4
_BYTES_IN_A_CPU_BATCH = 2**25  # Larger temporaries are mapped afresh each time, which is slow.
_ROWS_IN_A_PRODUCT = 128
_ENTRIES_IN_A_SUM = 2**16  # Sums over more entries are taken in float64.

# Which entries of each flattened parameter a pass differentiates by.
Slab = dict[str, slice]


def empirical_kernel(
    module: nn.Module, X: Any, Y: Any = None, *, outputs: str = "trace", progress: bool = False
) -> Array:
    """Return the inner products of a module's gradients: `sum_p df(x)/dp df(z)/dp`.

    The sum is over the parameters that require a gradient. Each sample passes alone, in evaluation
    mode, and its output is flattened. The Jacobians are never held whole: the parameters are taken
    a slab at a time within `DEEPKERNELS_MEMORY`, and a linear layer needs no Jacobian at all.

    Args:
        module: Any module that maps a batch to one tensor. It is left as it was.
        X: A tensor or array of n samples, laid out as the module takes them.
        Y: The m samples of the columns; None means `X`.
        outputs: `"trace"` sums over equal outputs, and gives (n, m). `"full"` pairs every output
            with every other, and gives (n, m, outputs, outputs).
        progress: Show the progress of long runs on standard error.

    Returns:
        A float64 NumPy array, computed in the module's own precision.

    Examples:
        >>> import torch, deepkernels as dk
        >>> dk.empirical_kernel(torch.nn.Linear(2, 1), [[1.0, 0.0], [1.0, 2.0]])
        array([[2., 2.],
               [2., 6.]])
    """
    check_choice("outputs", outputs, ("trace", "full"))
    if not isinstance(module, nn.Module) or (like := next(module.parameters(), None)) is None:
        raise InputError(f"module must be a torch.nn.Module with parameters, not {module!r}.")
    rows = _samples(X, "X", like)
    sides = [rows] if Y is None or Y is X else [rows, _samples(Y, "Y", like)]
    with _evaluating(module), without_tf32(like.device), meters.showing(progress), torch.no_grad():
        jacobians = Jacobians(module, rows[0])
        every = list(range(jacobians.output_count))
        groups = [every] if outputs == "full" else [[output] for output in every]
        n, m, k = len(rows), len(sides[-1]), len(groups[0])
        way_out = "Use fewer samples, or outputs='trace'."
        memory.require(16 * n * m * k * k, f"A kernel of {n:,} x {m:,} x {k} x {k}", way_out)
        total = torch.zeros((n * k, m * k), dtype=torch.float64)
        slabs = _slabs(jacobians, k * sum(map(len, sides)) * like.element_size())
        widest = max(sum(part.stop - part.start for part in slab.values()) for slab in slabs)
        buffers = [like.new_empty((len(side), k, widest)) for side in sides]
        passes = [(group, slab) for group in groups for slab in slabs]
        for group, slab in meters.each(passes, "Computing the kernel"):
            found = [
                _differentiate(jacobians, side, group, slab, slab is slabs[0], buffer)
                for side, buffer in zip(sides, buffers, strict=True)
            ]
            _add_products(total, found[0], found[-1])
    if not total.isfinite().all():
        raise InputError("The module's gradients are not finite on these samples.")
    if len(sides) == 1:
        total.triu_().add_(total.triu(1).T)
    by_pair = total.reshape(n, k, m, k).permute(0, 2, 1, 3)
    return (by_pair if outputs == "full" else total).contiguous().numpy()


def _samples(values: Any, name: str, like: Tensor) -> Tensor:
    """Return samples on the module's device. Integers stay so, since they may be indices."""
    try:
        samples = values.detach() if isinstance(values, Tensor) else torch.tensor(np.array(values))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in samples of one shape: {error}") from error
    if not samples.ndim or not samples.numel():
        raise InputError(f"{name} holds no samples: its shape is {tuple(samples.shape)}.")
    if not samples.isfinite().all():
        raise InputError(f"{name} contains NaN or infinity.")
    return samples.to(like) if samples.is_floating_point() else samples.to(like.device)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def _slabs(jacobians: Jacobians, bytes_an_entry: int) -> list[Slab]:
    """Cut the parameters that are not factored into slabs whose Jacobians fit the budget."""
    width = max(1, int(memory.budget() * _JACOBIAN_SHARE_OF_BUDGET / bytes_an_entry))
    slabs: list[Slab] = [{}]
    room = width
    for name, parameter in jacobians.parameters.items():
        # A parameter is cut only if it must be, since each piece costs its whole gradient.
        for part in blocks(parameter.numel() * (name not in jacobians.factored), width):
            if part.stop - part.start > room:
                slabs.append({})
                room = width
            slabs[-1][name] = part
            room -= part.stop - part.start
    return slabs


def _differentiate(
    jacobians: Jacobians,
    samples: Tensor,
    outputs: Sequence[int],
    slab: Slab,
    with_factored: bool,
    buffer: Tensor,
) -> tuple[Tensor, Tensors, Tensors]:
    """Return a slab's Jacobian, which is a part of `buffer`, and the inputs and signals."""
    a_sample = jacobians.saved_bytes + sum(jacobians.parameters[name].nbytes for name in slab)
    allowed = memory.budget() // 16
    allowed = min(allowed, _BYTES_IN_A_CPU_BATCH) if buffer.is_cpu else allowed
    inputs, signals, at = [], [], 0
    for batch in blocks(len(samples), allowed // (a_sample * len(outputs))):
        found, at = jacobians.of(samples[batch], outputs, list(slab), with_factored), 0
        for name, part in slab.items():
            buffer[batch, :, at : at + part.stop - part.start] = found.whole[name][..., part]
            at += part.stop - part.start
        inputs.append(found.inputs)
        signals.append(found.signals)
    return buffer.flatten(0, 1)[:, :at], _joined(inputs), _joined(signals)


def _joined(batches: list[Tensors]) -> Tensors:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def _add_products(
    total: Tensor, left: tuple[Tensor, Tensors, Tensors], right: tuple[Tensor, Tensors, Tensors]
) -> None:
    """Add a pass to the kernel, by sample and output. If both sides are one, add a triangle."""
    for down in blocks(len(total), _ROWS_IN_A_PRODUCT if left is right else len(total)):
        across = slice(down.start if left is right else 0, None)
        for part in blocks(left[0].shape[1], _ENTRIES_IN_A_SUM):
            total[down, across] += (left[0][down, part] @ right[0][across, part].T).cpu()
    for name, inputs in left[1].items():
        signals = left[2][name].flatten(0, 1) @ right[2][name].flatten(0, 1).T
        by_sample = signals.view(len(inputs), -1, *right[2][name].shape[:2])
        by_sample *= (inputs @ right[1][name].T)[:, None, :, None]
        total += signals.cpu()
