"""A convolutional kernel's matrix on a CUDA device. The CPU still finds each image's deviations."""

import math
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from deepkernels.kernels.cpu import Block, CpuEngine
from deepkernels.kernels.cuda_kernel import MOST_DEPTHS, MOST_THREADS, STRIP, cuda, stage_function
from deepkernels.kernels.plan import Plan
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


class CudaEngine(CpuEngine):
    def __init__(
        self, plan: Plan, own_plan: Plan, shape: tuple[int, ...], threads: int, needs_diagonal: bool
    ) -> None:
        _check_supported(plan, shape[0], shape[1])
        if not cuda.is_available():
            raise InputError(
                "device='cuda' needs an NVIDIA GPU and its driver, and Numba finds none. "
                "Check that `nvidia-smi` lists one, or use device='cpu'."
            )
        super().__init__(plan, own_plan, shape, threads)
        self._needs_diagonal = needs_diagonal

    def prepare(self, images: Array) -> Block:
        block = super().prepare(images)
        if not self._needs_diagonal:
            return block
        pairs = np.repeat(np.arange(block.size), 2).reshape(-1, 2)
        return block._replace(own_totals=self._totals(block, block, pairs, lambda _: None))

    def compare(self, rows: Block, columns: Block, advance: Callable[[float], None]) -> Array:
        wanted = np.ones((rows.size, columns.size), bool)
        pairs = np.argwhere(np.triu(wanted) if rows is columns else wanted)
        totals = np.zeros((len(self.plan.readout_scales), 2, *wanted.shape))
        totals[:, :, pairs[:, 0], pairs[:, 1]] = self._totals(rows, columns, pairs, advance)
        return totals

    def _on_device(self, block: Block) -> list[Any]:
        """Return the pixels, a channel after another, and the deviations without their inverses."""
        pixels, deviations = block.by_image()
        planar = pixels.reshape(len(pixels), -1, self.channels).swapaxes(1, 2)
        parts = planar.reshape(len(pixels), -1), deviations[:, ::2].ravel()
        return [cuda.to_device(np.ascontiguousarray(part)) for part in parts]

    def _totals(
        self, rows: Block, columns: Block, pairs: Array, advance: Callable[[float], None]
    ) -> Array:
        plan, kernel = self.plan, _compiled(self.dtype.name)
        arrays = (plan.stages, plan.layers, plan.pool_weights, plan.pool_spans)
        stages, *layout = (cuda.to_device(array) for array in arrays)
        images = self._on_device(rows)
        images += images if columns is rows else self._on_device(columns)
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
        return np.concatenate(found).T.reshape(-1, 2, len(pairs))
