"""A convolutional kernel's matrix on a CUDA device. The CPU still finds each image's deviations."""

import math
import os
import warnings
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from deepkernels.architectures import Architecture, AveragePool, Layer
from deepkernels.kernels.cpu import CpuEngine, by_image
from deepkernels.kernels.cuda_kernel import MOST_DEPTHS, MOST_THREADS, STRIP, cuda, segment_function
from deepkernels.kernels.engine import Advance, Block, Engine, Request
from deepkernels.kernels.plan import Plan, lattice_of, make_plan
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError

_MOST_PAIRS_A_LAUNCH = 4096  # Short enough for Ctrl-C.
_BYTES_OF_TABLES = 2**29
_MOST_REGISTERS = 128  # All that a block of `MOST_THREADS` can have.
_TOLERANCES = {"float32": 1e-4, "float64": 1e-7}

# The devices, each with a precision, that have matched the CPU in this process.
_checked: set[tuple[str, str]] = set()


@cache
def _compiled(dtype: str) -> Any:
    is_simulated = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
    options = {} if is_simulated else {"max_registers": _MOST_REGISTERS}
    return cuda.jit(fastmath=True, **options)(segment_function(dtype))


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


def maps_of(segment: Any) -> Array:
    """Return the maps that hold a wanted plane, as (blocks, maps of a block, 3).

    A map is a vertical and a horizontal displacement, modulo the size, and a bit for each of its
    four planes that is wanted. Bit `2 i + j` is for the plane that wraps i times down and j times
    across. A block's maps share their vertical displacement; the unused places have no bit set.
    """
    height, width, lattice = int(segment["height"]), int(segment["width"]), lattice_of(segment)
    wanted = np.zeros((height, width), np.int32)
    for down, across in lattice.rows(segment["reach_down"], segment["reach_across"]):
        for shift in across:
            wanted[down % height, shift % width] |= 1 << (2 * (down < 0) + (shift < 0))
    downs = np.flatnonzero(wanted.any(axis=1))
    most = np.count_nonzero(wanted, axis=1).max()
    acrosses = np.argsort(wanted[downs] == 0, axis=1, kind="stable")[:, :most]
    parts = np.broadcast_arrays(downs[:, None], acrosses, wanted[downs[:, None], acrosses])
    return np.ascontiguousarray(np.stack(parts, axis=-1), np.int32)


class _UncheckedEngine:
    """An `Engine` whose blocks hold pixels and deviations in the device's memory."""

    def __init__(self, request: Request) -> None:
        self.plan, self.dtype = make_plan(request), np.dtype(request.dtype)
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
        return block._replace(own=self._read_outs(block, block, pairs, advance))

    def compare(self, rows: Block, columns: Block, advance: Advance) -> Array:
        wanted = np.ones((len(rows.scales), len(columns.scales)), bool)
        pairs = np.argwhere(np.triu(wanted) if rows is columns else wanted)
        found = np.zeros((len(self.plan.readout_scales), 2, *wanted.shape))
        found[:, :, pairs[:, 0], pairs[:, 1]] = self._read_outs(rows, columns, pairs, advance)
        return found

    def _on_device(self, block: Block) -> list[Any]:
        """Return the pixels, a channel after another, and the deviations without their inverses."""
        pixels, deviations = by_image(block.data)
        planar = pixels.reshape(len(pixels), -1, self._request.shape[2]).swapaxes(1, 2)
        parts = planar.reshape(len(pixels), -1), deviations[:, ::2].ravel()
        return [cuda.to_device(np.ascontiguousarray(part)) for part in parts]

    def _read_outs(self, rows: Block, columns: Block, pairs: Array, advance: Advance) -> Array:
        plan = self.plan
        arrays = (plan.segments, plan.layers, plan.pool_weights, plan.pool_spans)
        segments, *layout = (cuda.to_device(array) for array in arrays)
        all_maps = [cuda.to_device(maps_of(segment)) for segment in plan.segments]
        table_size = max(1, *plan.table_sizes)
        at_once = min(_MOST_PAIRS_A_LAUNCH, _BYTES_OF_TABLES // (table_size * self.dtype.itemsize))
        found = []
        for part in blocks(len(pairs), at_once):
            count = part.stop - part.start
            chosen = cuda.to_device(np.ascontiguousarray(pairs[part]))
            totals = cuda.to_device(np.zeros((count, 2 * len(plan.readout_scales))))
            source = cuda.device_array((count, 1), self.dtype)
            for index, (segment, maps) in enumerate(zip(plan.segments, all_maps, strict=True)):
                pooled = int(segment["pooled_height"] * segment["pooled_width"])
                entries = max(1, min(table_size, 2 * pooled**2))
                target = cuda.device_array((count, entries), self.dtype)
                if pooled:
                    target[:] = 0
                self._launcher(segment, maps, count)(
                    segments,
                    index,
                    maps,
                    *layout,
                    plan.flatten,
                    chosen,
                    plan.deviation_count // 2,
                    *rows.data,
                    *columns.data,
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

    def _launcher(self, segment: Any, maps: Any, pairs: int) -> Any:
        threads = _threads_a_map(segment["height"], segment["width"])
        threads *= min(maps.shape[1], MOST_THREADS // threads)
        with warnings.catch_warnings():
            # A few pairs cannot fill a GPU, and the user can do nothing about it.
            warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")
            return _compiled(self.dtype.name)[(maps.shape[0], pairs), threads]


class CudaEngine(_UncheckedEngine):
    """The engine, on a device that has given the CPU's results."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        _check_device(request.dtype)


def _check_device(dtype: str) -> None:
    """Compare a tiny block with the CPU's, the first time that a process uses a device."""
    device = cuda.get_current_device().uuid, dtype
    if device in _checked:
        return
    # These images need two strips a column, and the layers use both streams and a pool.
    images = np.random.default_rng(0).normal(size=(2, STRIP + 1, 2, 2))
    network = Architecture([Layer(), Layer(pool=AveragePool(2)), Layer()])
    request = Request(network, (1, 3), images.shape[1:], 1, dtype, False, threads=1)

    def read_outs(engine: Engine) -> Array:
        first, second = (engine.prepare(image[None], lambda _: None) for image in images)
        return engine.compare(first, second, lambda _: None)

    error = np.abs(read_outs(_UncheckedEngine(request)) / read_outs(CpuEngine(request)) - 1).max()
    if not error <= _TOLERANCES[dtype]:
        raise InputError(
            f"device='cuda' failed its check: on a small {dtype} example, this GPU is off from the "
            f"CPU by {error:.1e} of the value. Use device='cpu', and please report this with the "
            "output of `numba -s`."
        )
    _checked.add(device)
