"""The engine that runs any architecture on the CPU, tiled over threads."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepkernels.architectures import Activation, Layer
from deepkernels.kernels.engine import Advance, Block, Request
from deepkernels.kernels.general.factors import check_range, factors_of, own_moments
from deepkernels.kernels.general.layout import Stage, entry_count, make_stages
from deepkernels.kernels.general.sweeps import run_stage
from deepkernels.kernels.simd import LANES, empty_lanes
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.threads import run_tasks, stop_flag

_SECONDS_AN_ENTRY = 1e-9
_ENTRIES_IN_A_TASK = 2 * 10**6  # Long enough to hide Python, short enough to share evenly.
_BLOCK_SHARE_OF_BUDGET = 1 / 16
# A series is as long as the data's scale needs, so this only sizes the work.
_USUAL_FACTORS_OF_A_SERIES = 200
_SMALLER = "Use smaller samples, a stride in the first layers, or readout='flatten'."


class _Pack(NamedTuple):
    """`LANES` samples: their pixels by channel, and for each stage their factors with places."""

    pixels: Array
    factors: list[tuple[Array, Array]]


def _stages(request: Request, readout: str) -> list[Stage]:
    layers = request.architecture.layers[: max(request.depths)]
    used = replace(request.architecture, layers=layers, readout=readout)
    return make_stages(used, request.shape[:-1], request.depths, request.frozen)


def _factors_a_position(request: Request) -> int:
    has_series = any(isinstance(x.activation, Activation) for x in request.architecture.layers)
    return _USUAL_FACTORS_OF_A_SERIES if has_series else 3


class GeneralEngine:
    """An `Engine` for any activation, biases, strides and residuals, along one to three axes."""

    def __init__(self, request: Request) -> None:
        self.request = request
        architecture, size = request.architecture, request.shape[:-1]
        self.stages = _stages(request, architecture.readout)
        # Variances need only the tables' diagonals, which is all that `flatten` computes.
        self.own_stages = self.stages if request.needs_diagonal else _stages(request, "flatten")
        used = replace(architecture, layers=architecture.layers[: max(request.depths)])
        maps = [size, *(pooled for _, pooled in used.map_sizes(size))]
        positions = np.array([math.prod(maps[depth]) for depth in request.depths], float)
        self.entries_read = positions if architecture.readout == "flatten" else positions**2
        self.stop = stop_flag()

        vector = LANES * np.dtype(request.dtype).itemsize
        tables = sorted(int(stage.sums_at[-1]) for stage in self.stages)
        scratch = vector * (sum(tables[-2:]) + 5 * math.prod(size))
        factors = _factors_a_position(request) * sum(map(math.prod, maps[:-1]))
        pack = vector * (math.prod(request.shape) + factors)
        self.threads = max(1, min(request.threads, memory.budget() // scratch))
        packs = int(memory.budget() * _BLOCK_SHARE_OF_BUDGET / pack)
        self.block_size = LANES * max(1, min(packs, 64))
        self.job = f"Comparing samples of {' x '.join(map(str, size))}"
        memory.require(self.threads * scratch + 3 * pack, self.job, _SMALLER)

    @staticmethod
    def seconds_a_pair(request: Request) -> float:
        entries = sum(map(entry_count, _stages(request, request.architecture.readout)))
        return _SECONDS_AN_ENTRY * entries * max(1, _factors_a_position(request) / 20)

    def prepare(self, samples: Array, advance: Advance) -> Block:
        parts = blocks(len(samples), LANES)
        packs: dict[int, _Pack] = {}
        totals = np.zeros((len(parts), 2 * len(self.entries_read), LANES))

        def work(index: int) -> None:
            packs[index] = self._pack(samples[parts[index]], totals[index : index + 1])
            advance(len(samples[parts[index]]) * self.request.needs_diagonal)

        run_tasks(work, range(len(parts)), self.threads, self.stop)
        own = np.hstack(list(totals))[:, : len(samples)].reshape(-1, 2, len(samples))
        return Block(np.ones(len(samples)), own / self.entries_read[:, None, None], packs)

    def compare(self, rows: Block, columns: Block, advance: Advance) -> Array:
        height, width = len(rows.scales), len(columns.scales)
        if width < min(height, LANES):  # Few columns would leave lanes empty.
            return self.compare(columns, rows, advance).swapaxes(2, 3)
        totals = np.zeros((2 * len(self.entries_read), height, width))

        def work(task: tuple[slice, slice]) -> None:
            down, across = task
            lanes = slice(down.start % LANES, (down.stop - 1) % LANES + 1)
            first, second = rows.data[down.start // LANES], columns.data[across.start // LANES]
            found = self._compare_packs(first, lanes, second)
            totals[:, down, across] = found.swapaxes(0, 1)[..., : across.stop - across.start]
            pairs = np.ones(totals[0, down, across].shape)
            advance((np.triu(pairs, down.start - across.start) if rows is columns else pairs).sum())

        # A power of two, so that a task's rows come from one pack.
        affordable = _ENTRIES_IN_A_TASK / sum(map(entry_count, self.stages))
        step = min(LANES, 2 ** int(math.log2(max(1, affordable))))
        tasks = [
            (down, across)
            for across in blocks(width, LANES)
            for down in blocks(across.stop if rows is columns else height, step)
        ]
        run_tasks(work, tasks, self.threads, self.stop)
        return totals.reshape(-1, 2, height, width) / self.entries_read[:, None, None, None]

    def _compare_packs(self, first: _Pack, lanes: slice, second: _Pack) -> Array:
        """Return the sums of some lanes of a pack with all of another: (lanes, 2 slots, LANES)."""
        pixels = first.pixels[:, lanes].T.copy()
        totals = np.zeros((len(pixels), 2 * len(self.entries_read), LANES))
        tables = np.empty((len(pixels), 0, LANES), pixels.dtype)
        for stage, (factors, places), theirs in zip(
            self.stages, first.factors, second.factors, strict=True
        ):
            x = (pixels, factors[:, lanes].T.copy(), places)
            tables = run_stage(stage, x, (second.pixels, *theirs), tables, totals, self.stop)
        return totals

    def _pack(self, samples: Array, totals: Array) -> _Pack:
        """Take samples through the stages with themselves, and add their sums to `totals`."""
        dtype = self.request.dtype
        padded = np.zeros((*samples.shape[1:], LANES))
        padded[..., : len(samples)] = np.moveaxis(samples, 0, -1)
        with np.errstate(over="ignore"):
            variances = np.square(padded).sum(axis=-2)
        check_range(variances.reshape(-1, LANES).max(axis=0), dtype)
        pack = _Pack(self._in_lanes([np.moveaxis(padded, -2, 0)]), [])
        layers = iter(self.request.architecture.layers)
        tables, itself = np.empty((1, 0, LANES), dtype), np.empty((1, 0), dtype)
        for stage in self.own_stages:
            if tables.size:
                variances = self._table_diagonal(stage, tables[0])
            by_layer = []
            for _ in stage.layers:
                factors, variances = self._through_layer(next(layers), variances, len(samples))
                by_layer.append(factors)
            starts = np.cumsum([0] + [factors.size // LANES for factors in by_layer])
            places = np.c_[starts[:-1], [factors.shape[-2] for factors in by_layer]].astype(int)
            pack.factors.append((self._in_lanes(by_layer), places))
            if self.request.needs_diagonal or stage is not self.own_stages[-1]:
                y = (pack.pixels, *pack.factors[-1])
                tables = run_stage(stage, (itself, itself, places), y, tables, totals, self.stop)
        return pack

    def _through_layer(self, layer: Layer, variances: Array, count: int) -> tuple[Array, Array]:
        """Return a layer's factors, (*sides, factors, LANES), and the variances after it."""
        axes = range(variances.ndim - 1)
        means = np.pad(variances, [(layer.margin, layer.margin)] * len(axes) + [(0, 0)])
        for axis in axes:
            windows = sliding_window_view(means, layer.patch, axis)
            means = windows[(slice(None),) * axis + (slice(None, None, layer.stride),)].mean(-1)
        before = layer.weight_std**2 * means + layer.bias_std**2
        check_range(before.reshape(-1, LANES).max(axis=0)[:count], self.request.dtype)
        factors = factors_of(layer.activation, before, self.request.dtype)
        after, _ = own_moments(layer.activation, before, self.request.dtype)
        after = after + variances if layer.residual else after
        return factors.swapaxes(-1, -2).astype(self.request.dtype), after

    def _table_diagonal(self, stage: Stage, table: Array) -> Array:
        """Return the variances in the table that enters a stage. Displacement 0 is listed first."""
        lengths, (depths, rows, columns) = stage.entering.lengths, stage.entering.size
        diagonal = table[: lengths.prod()].reshape(*lengths, LANES)[:depths, :rows, :columns]
        sides = stage.entering.size[4 - len(self.request.shape) :]
        return diagonal.reshape(*sides, LANES).astype(float)

    def _in_lanes(self, parts: list[Array]) -> Array:
        """Join arrays whose last axis is the lanes, in memory that is aligned for vectors."""
        like = np.empty(0, self.request.dtype)
        count = sum(part.size for part in parts) // LANES
        memory.require(count * LANES * like.itemsize, self.job, _SMALLER)
        joined = empty_lanes(count, like)
        if parts:
            np.concatenate([part.reshape(-1, LANES) for part in parts], out=joined)
        return joined
