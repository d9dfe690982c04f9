"""The tiling of a convolutional kernel's matrix over CPU threads, within the memory budget."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from deepkernels.kernels.engine import Advance, Block, Request
from deepkernels.kernels.pairs import (
    Workspace,
    find_deviations,
    new_workspace,
    run_bands,
    workspace_vectors,
)
from deepkernels.kernels.plan import Plan, make_plan
from deepkernels.kernels.simd import LANES, empty_lanes
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks, peaks
from deepkernels.runtime.threads import run_tasks, stop_flag

Pack = tuple[Array, Array]  # The pixels and the deviations of `LANES` images.

_SECONDS_AN_ENTRY = 6e-10
_CHANNELS_WORTH_BLAS = 24
_ENTRIES_IN_A_CALL = 2 * 10**7  # Long enough to hide Python, short enough to share and to report.
_BYTES_OF_PRODUCTS = 2**24
_MOST_BYTES_OF_A_TABLE_BY_BLAS = 2**23
_BLOCK_SHARE_OF_BUDGET = 1 / 32
_MOST_IMAGES_IN_A_BLOCK = 1024


def by_image(packs: list[Pack]) -> tuple[Array, Array]:
    """Return the packs' pixels and deviations with a row for each image."""
    pixels, deviations = (
        np.concatenate([np.ascontiguousarray(pack[part].T) for pack in packs]) for part in range(2)
    )
    return pixels, deviations


class CpuEngine:
    """An `Engine` whose blocks are packs of images, each scaled to a peak of one."""

    def __init__(self, request: Request) -> None:
        height, width, self.channels = request.shape
        self.pixels, self.dtype = height * width, np.dtype(request.dtype)
        self.needs_diagonal = request.needs_diagonal
        self.plan = plan = make_plan(request)
        # Deviations need only the tables' diagonals, which is all that `flatten` computes.
        self.own_plan = plan if self.needs_diagonal else make_plan(request, "flatten")
        self.stop = stop_flag()
        self.idle_workspaces: list[Workspace] = []
        # BLAS computes every entry of the first table, even those that a lattice leaves out.
        kept = 1 / int(plan.segments[0]["down_step"] * plan.segments[0]["across_step"])
        self.by_blas = (
            self.channels * kept >= _CHANNELS_WORTH_BLAS
            and not plan.flatten
            and self.pixels**2 * self.dtype.itemsize <= _MOST_BYTES_OF_A_TABLE_BY_BLAS
        )
        vector = LANES * self.dtype.itemsize
        scratch = vector * workspace_vectors(plan)
        self.threads = max(1, min(request.threads, memory.budget() // scratch))
        pack = vector * (self.pixels * self.channels + plan.deviation_count)
        packs = max(self.threads, int(memory.budget() * _BLOCK_SHARE_OF_BUDGET / pack))
        self.block_size = min(LANES * packs, _MOST_IMAGES_IN_A_BLOCK)
        memory.require(
            self.threads * (scratch + 3 * pack),
            f"Comparing images of {height} x {width} pixels",
            "Use smaller images, or a CKN.",
        )

    @staticmethod
    def seconds_a_pair(request: Request) -> float:
        return _SECONDS_AN_ENTRY * float(make_plan(request).bands["cost"].sum())

    def prepare(self, samples: Array, advance: Advance) -> Block:
        plan, parts = self.own_plan, blocks(len(samples), LANES)
        packs = [self._pack(samples[part]) for part in parts]
        totals = np.zeros((len(packs), 1, 2 * len(plan.readout_scales), LANES))

        def work(index: int) -> None:
            pixels, deviations = pack = packs[index]
            products = self._own_products(pixels)
            pairs = len(samples[parts[index]]) * self.needs_diagonal
            with self._workspace() as workspace:
                arguments = pixels[None], deviations[None], pack, products[None], workspace
                for number, segment in enumerate(plan.segments):
                    find_deviations(plan, number, pack, products, workspace)
                    if self.needs_diagonal or segment["pooled_width"]:
                        bands = plan.bands[plan.bands["segment"] == number]
                        for share in self._run(plan, bands, arguments, totals[index]):
                            advance(share * pairs)

        run_tasks(work, range(len(packs)), self.threads, self.stop)
        own = np.hstack(list(totals[:, 0]))[:, : len(samples)].reshape(-1, 2, len(samples))
        return Block(peaks(samples), own * plan.readout_scales[:, None, None], packs)

    def compare(self, rows: Block, columns: Block, advance: Advance) -> Array:
        plan, height, width = self.plan, len(rows.scales), len(columns.scales)
        if height * math.ceil(width / LANES) > width * math.ceil(height / LANES):
            return self.compare(columns, rows, advance).swapaxes(2, 3)  # Fewer lanes stay empty.
        pixels, deviations = by_image(rows.data)
        totals = np.zeros((2 * len(plan.readout_scales), height, width))

        def work(task: tuple[slice, slice]) -> None:
            down, across = task
            pack = columns.data[across.start // LANES]
            products = self._products(pixels[down], pack[0])
            found = np.zeros((len(products), len(totals), LANES))
            first_columns = np.arange(down.start, down.stop) * (rows is columns)
            pairs = int(np.sum(across.stop - np.maximum(first_columns, across.start)))
            with self._workspace() as workspace:
                arguments = pixels[down], deviations[down], pack, products, workspace
                for share in self._run(plan, plan.bands, arguments, found):
                    advance(share * pairs)
            totals[:, down, across] = found.swapaxes(0, 1)[..., : across.stop - across.start]

        step = self._rows_in_a_task()
        tasks = [
            (down, across)
            for across in blocks(width, LANES)
            for down in blocks(across.stop if rows is columns else height, step)
        ]
        run_tasks(work, tasks, self.threads, self.stop)
        return totals.reshape(-1, 2, height, width) * plan.readout_scales[:, None, None, None]

    def _run(
        self,
        plan: Plan,
        bands: Array,
        arguments: tuple[Array, Array, Any, Array, Any],
        totals: Array,
    ) -> Iterator[float]:
        """Run bands in calls of bounded cost, and yield each call's share of the whole plan."""
        calls = (np.cumsum(bands["cost"]) - bands["cost"]) // _ENTRIES_IN_A_CALL
        for part in np.split(bands, np.flatnonzero(np.diff(calls)) + 1):
            run_bands(plan, part, *arguments, totals, self.stop)
            yield float(part["cost"].sum() / plan.bands["cost"].sum())

    @contextmanager
    def _workspace(self) -> Iterator[Workspace]:
        """Lend a workspace to one thread. A fresh one would cost a page fault for each page."""
        try:
            workspace = self.idle_workspaces.pop()
        except IndexError:
            workspace = new_workspace(self.plan)
        yield workspace
        self.idle_workspaces.append(workspace)

    def _rows_in_a_task(self) -> int:
        """Return as many images as fit in one call; a pair that needs several calls goes alone."""
        rows = int(_ENTRIES_IN_A_CALL / self.plan.bands["cost"].sum())
        if self.by_blas:
            rows = min(rows, _BYTES_OF_PRODUCTS // (self.pixels**2 * LANES * self.dtype.itemsize))
        return rows

    def _pack(self, images: Array) -> Pack:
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
