"""A convolutional kernel's matrix on a CUDA device. The CPU still finds each image's deviations."""

import math
import os
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from deepkernels.kernels.cpu import CpuEngine, by_image
from deepkernels.kernels.cuda_kernel import MOST_DEPTHS, MOST_THREADS, STRIP, cuda, stage_function
from deepkernels.kernels.engine import Advance, Block, Request
from deepkernels.kernels.plan import Plan, plan_for
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError

_MOST_PAIRS_A_LAUNCH = 4096  # Short enough for Ctrl-C.
_BYTES_OF_TABLES = 2**29
_MOST_REGISTERS = 128  # All that a block of `MOST_THREADS` can have.


@cache
def _compiled(dtype: str) -> Any:
    is_simulated = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
    options = {} if is_simulated else {"max_registers": _MOST_REGISTERS}
    return cuda.jit(fastmath=True, **options)(stage_function(dtype))


def _threads_a_map(height: int, width: int) -> int:
    return math.ceil(height / STRIP) * int(width)


def _check_supported(plan: Plan, height: int, width: int) -> None:
    layers = plan.layers
    if np.any((layers["patch"] > 3) | (layers["patch"] != 2 * layers["margin"] + 1)):
        fault = "only 1 x 1 patches, and 3 x 3 ones with padding='same'"
    elif _threads_a_map(height, width) > MOST_THREADS:
        fault = f"images of up to about 64 x 64 pixels, not {height} x {width}"
    elif len(plan.readout_scales) > MOST_DEPTHS:
        fault = f"up to {MOST_DEPTHS} depths at once"
    else:
        return
    raise InputError(f"device='cuda' takes {fault}. Use device='cpu'.")


class CudaEngine:
    """An `Engine` whose blocks hold pixels and deviations in the device's memory."""

    def __init__(self, request: Request) -> None:
        self.plan, self.dtype = plan_for(request), np.dtype(request.dtype)
        _check_supported(self.plan, request.shape[0], request.shape[1])
        if not cuda.is_available():
            raise InputError(
                "device='cuda' needs an NVIDIA GPU and its driver, and Numba finds none. "
                "Check that `nvidia-smi` lists one, or use device='cpu'."
            )
        self._request = request
        self._host = CpuEngine(replace(request, needs_diagonal=False))
        self.block_size = self._host.block_size

    @staticmethod
    def seconds_a_pair(request: Request) -> float:
        return CpuEngine.seconds_a_pair(request)

    def prepare(self, samples: Array, advance: Advance) -> Block:
        block = self._host.prepare(samples, advance)
        block = block._replace(data=self._on_device(block))
        if not self._request.needs_diagonal:
            return block
        pairs = np.repeat(np.arange(len(samples)), 2).reshape(-1, 2)
        return block._replace(own=self._totals(block, block, pairs, advance))

    def compare(self, rows: Block, columns: Block, advance: Advance) -> Array:
        wanted = np.ones((len(rows.scales), len(columns.scales)), bool)
        pairs = np.argwhere(np.triu(wanted) if rows is columns else wanted)
        totals = np.zeros((len(self.plan.readout_scales), 2, *wanted.shape))
        totals[:, :, pairs[:, 0], pairs[:, 1]] = self._totals(rows, columns, pairs, advance)
        return totals

    def _on_device(self, block: Block) -> list[Any]:
        """Return the pixels, a channel after another, and the deviations without their inverses."""
        pixels, deviations = by_image(block.data)
        planar = pixels.reshape(len(pixels), -1, self._request.shape[2]).swapaxes(1, 2)
        parts = planar.reshape(len(pixels), -1), deviations[:, ::2].ravel()
        return [cuda.to_device(np.ascontiguousarray(part)) for part in parts]

    def _totals(self, rows: Block, columns: Block, pairs: Array, advance: Advance) -> Array:
        plan, kernel = self.plan, _compiled(self.dtype.name)
        arrays = (plan.stages, plan.layers, plan.pool_weights, plan.pool_spans)
        stages, *layout = (cuda.to_device(array) for array in arrays)
        images = rows.data + columns.data
        table_size = max(1, plan.table_size)
        at_once = min(_MOST_PAIRS_A_LAUNCH, _BYTES_OF_TABLES // (table_size * self.dtype.itemsize))
        found = []
        for part in blocks(len(pairs), at_once):
            count = part.stop - part.start
            chosen = cuda.to_device(np.ascontiguousarray(pairs[part]))
            totals = cuda.to_device(np.zeros((count, 2 * len(plan.readout_scales))))
            source = cuda.device_array((count, 1), self.dtype)
            for index, stage in enumerate(plan.stages):
                pooled = int(stage["pooled_height"] * stage["pooled_width"])
                target = cuda.device_array(
                    (count, max(1, min(table_size, 2 * pooled**2))), self.dtype
                )
                if pooled:
                    target[:] = 0
                height, width = int(stage["height"]), int(stage["width"])
                threads = _threads_a_map(height, width)
                threads *= min(width if stage["reach_across"] else 1, MOST_THREADS // threads)
                launch = kernel[(height if stage["reach_down"] else 1, count), threads]
                launch(
                    stages,
                    index,
                    *layout,
                    plan.flatten,
                    chosen,
                    plan.deviation_count // 2,
                    *images,
                    source,
                    target,
                    totals,
                )
                source = target
            found.append(totals.copy_to_host())
            advance(count)
        return (
            np.concatenate(found).T.reshape(-1, 2, len(pairs)) * plan.readout_scales[:, None, None]
        )
