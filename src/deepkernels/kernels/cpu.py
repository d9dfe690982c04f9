"""The tiling of a convolutional kernel's matrix over CPU threads, within the memory budget."""

import numpy as np

from deepkernels.kernels.engine import Advance, Block, Request
from deepkernels.kernels.plan import entry_count, plan_for
from deepkernels.kernels.simd import LANES
from deepkernels.kernels.stages import compare_with_pack, compare_with_themselves, empty_lanes
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks, peaks
from deepkernels.runtime.threads import run_tasks, stop_flag

_SECONDS_AN_ENTRY = 8e-10
_CHANNELS_WORTH_BLAS = 24
_ENTRIES_IN_A_TASK = 2 * 10**7  # Long enough to hide Python, short enough to share evenly.
_BYTES_OF_PRODUCTS = 2**24
_BLOCK_SHARE_OF_BUDGET = 1 / 32


def by_image(packs: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Return the packs' pixels and deviations with a row for each image."""
    pixels, deviations = (
        np.concatenate([np.ascontiguousarray(pack[part].T) for pack in packs]) for part in range(2)
    )
    return pixels, deviations


class CpuEngine:
    """An `Engine` whose blocks hold images at a peak of one, and deviations, in packs of lanes."""

    def __init__(self, request: Request) -> None:
        shape, threads = request.shape, request.threads
        self.plan = plan = plan_for(request)
        # Deviations need only the tables' diagonals, which is all that `flatten` computes.
        self.own_plan = plan if request.needs_diagonal else plan_for(request, "flatten")
        self.needs_diagonal = request.needs_diagonal
        self.pixels, self.channels = shape[0] * shape[1], shape[2]
        self.dtype = plan.pool_weights.dtype
        self.stop = stop_flag()
        vector = LANES * self.dtype.itemsize
        self.by_blas = (
            self.channels >= _CHANNELS_WORTH_BLAS
            and not plan.flatten
            and self.pixels**2 * vector <= 4 * _BYTES_OF_PRODUCTS
        )
        scratch = vector * (2 * plan.table_size + 2 * plan.row_sum_size + 3 * plan.plane_size)
        self.threads = max(1, min(threads, memory.budget() // scratch))
        pack = vector * (self.pixels * self.channels + plan.deviation_count)
        packs = max(self.threads, int(memory.budget() * _BLOCK_SHARE_OF_BUDGET / pack))
        self.block_size = LANES * min(packs, 128)
        memory.require(
            self.threads * (scratch + 3 * pack),
            f"Comparing images of {shape[0]} x {shape[1]} pixels",
            "Use smaller images, or a CKN.",
        )

    @staticmethod
    def seconds_a_pair(request: Request) -> float:
        return _SECONDS_AN_ENTRY * entry_count(plan_for(request), request.shape[2])

    def prepare(self, samples: Array, advance: Advance) -> Block:
        images = samples
        parts = blocks(len(images), LANES)
        packs = [self._pack(images[part]) for part in parts]
        totals = np.empty((len(packs), 2 * len(self.plan.readout_scales), LANES))

        def work(index: int) -> None:
            products = self._own_products(packs[index][0])
            totals[index] = compare_with_themselves(
                self.own_plan, packs[index], products, self.stop
            )
            advance(len(images[parts[index]]) * self.needs_diagonal)

        run_tasks(work, range(len(packs)), self.threads, self.stop)
        own = np.hstack(list(totals))[:, : len(images)].reshape(-1, 2, len(images))
        return Block(peaks(images), own * self.plan.readout_scales[:, None, None], packs)

    def compare(self, rows: Block, columns: Block, advance: Advance) -> Array:
        height, width = len(rows.scales), len(columns.scales)
        if height > width and width < 4 * LANES:  # Few columns leave lanes empty.
            return self.compare(columns, rows, advance).swapaxes(2, 3)
        pixels, deviations = by_image(rows.data)
        totals = np.zeros((2 * len(self.plan.readout_scales), height, width))

        def work(task: tuple[slice, slice]) -> None:
            down, across = task
            pack = columns.data[across.start // LANES]
            images = (pixels[down], deviations[down])
            products = self._products(images[0], pack[0])
            found = compare_with_pack(self.plan, images, pack, products, self.stop)
            totals[:, down, across] = found.swapaxes(0, 1)[..., : across.stop - across.start]
            advance(totals[0, down, across].size)

        step = self._rows_in_a_task()
        tasks = [
            (down, across)
            for across in blocks(width, LANES)
            for down in blocks(across.stop if rows is columns else height, step)
        ]
        run_tasks(work, tasks, self.threads, self.stop)
        return totals.reshape(-1, 2, height, width) * self.plan.readout_scales[:, None, None, None]

    def _rows_in_a_task(self) -> int:
        rows = int(_ENTRIES_IN_A_TASK / entry_count(self.plan, self.channels))
        if self.by_blas:
            rows = min(rows, _BYTES_OF_PRODUCTS // (self.pixels**2 * LANES * self.dtype.itemsize))
        return rows

    def _pack(self, images: Array) -> tuple[Array, Array]:
        like = self.plan.pool_weights
        pixels = empty_lanes(self.pixels * self.channels, like)
        pixels[:, len(images) :] = 0
        pixels[:, : len(images)] = images.reshape(len(images), -1).T / peaks(images)
        return pixels, empty_lanes(self.plan.deviation_count, like)

    def _products(self, images: Array, pack: Array) -> Array:
        """Return the pixels' inner products by BLAS, or no rows to leave them to the loops."""
        if not self.by_blas:
            return np.empty((len(images), 0, LANES), self.dtype)
        by_channel = pack.reshape(self.pixels, self.channels, LANES).swapaxes(0, 1)
        products = images.reshape(-1, self.channels) @ by_channel.reshape(self.channels, -1)
        return products.reshape(len(images), -1, LANES)

    def _own_products(self, pack: Array) -> Array:
        if not self.by_blas:
            return np.empty((0, LANES), self.dtype)
        images = np.ascontiguousarray(pack.T).reshape(LANES, self.pixels, self.channels)
        return np.ascontiguousarray((images @ images.swapaxes(1, 2)).reshape(LANES, -1).T)
