"""The CKN method: maps at several scales, pooled in several ways."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import Size, shape_of
from deepkernels.image_io.sizing import Shape
from deepkernels.images import gaussian, streams
from deepkernels.images.banks import Bank, mixed
from deepkernels.images.members import Features, Member, Placement, Proposer, Term, orders_of
from deepkernels.images.pooling import Pooling
from deepkernels.images.scales import Scale, read_scales
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks, reciprocal
from deepkernels.runtime.progress import tracking
from deepkernels.runtime.threads import run_tasks, thread_count

_PIXELS_IN_A_BATCH = 2**14
_BYTES_A_FILE_PIXEL = 12  # For each channel, while an image is decoded and converted.
_BYTES_A_TASK = 10**8


@dataclass(frozen=True)
class Block:
    """One of a bank's maps, pooled, and averaged over some scales."""

    bank: str
    output: int
    pooling: Pooling
    scales: tuple[Scale, ...]
    width: int


@dataclass(frozen=True)
class Descriptor:
    """Blocks side by side, under a Gaussian kernel whose exponent is `-sharpness` on average."""

    blocks: list[Block]
    sharpness: float

    @property
    def parts(self) -> list[tuple[Block, slice]]:
        ends = np.cumsum([block.width for block in self.blocks])
        return [(b, slice(end - b.width, end)) for b, end in zip(self.blocks, ends, strict=True)]

    def order(self, pose: int) -> Array | None:
        orders = []
        for block, part in self.parts:
            if (order := block.pooling.order(block.width, pose)) is None:
                return None
            orders.append(part.start + order)
        return np.concatenate(orders)


@dataclass(frozen=True)
class MultiScale(Proposer):
    """CKN features of images that are read at `shape`, with their channels times `mixing`."""

    shape: Shape
    mixing: Array
    banks: dict[str, Bank]
    descriptors: dict[str, Descriptor]
    defaults: list[str]

    @property
    def names(self) -> list[str]:
        return list(self.descriptors)

    @property
    def favoured(self) -> list[str]:
        return self.defaults

    def limited_to(self, names: Sequence[str]) -> Self:
        kept = {name: found for name, found in self.descriptors.items() if name in names}
        used = {block.bank for descriptor in kept.values() for block in descriptor.blocks}
        banks = {name: bank for name, bank in self.banks.items() if name in used}
        return replace(self, banks=banks, descriptors=kept, defaults=[])

    def _maps(
        self, sources: Sequence[Source], wanted: list[Block], device: str
    ) -> Iterator[tuple[Block, Scale, Array]]:
        """Yield each block's maps at each of its scales, holding one bank's at a time."""
        passes = dict.fromkeys((scale, block.bank) for block in wanted for scale in block.scales)
        scales = {scale for scale, _ in passes}
        pyramids = [read_scales(source, self.shape, scales) for source in sources]
        for scale, bank in passes:
            tiles = np.concatenate([pyramid[scale] for pyramid in pyramids])
            outputs = self.banks[bank].maps(mixed(tiles, self.mixing), device)
            for block in wanted:
                if block.bank == bank and scale in block.scales:
                    maps = outputs[block.output]
                    yield block, scale, maps.reshape(len(sources), -1, *maps.shape[1:])

    def features(
        self, sources: Sequence[Source], names: Sequence[str], placement: Placement
    ) -> Features:
        found, columns = Features(), dict[Block, list[Array]]()
        for name in names:
            parts = self.descriptors[name].parts
            found[name] = np.zeros((len(sources), parts[-1][1].stop), np.float32)
            for block, part in parts:
                columns.setdefault(block, []).append(found[name][:, part])

        def fill(batch: slice) -> None:
            pooled: dict[Any, Array] = {}
            for block, scale, maps in self._maps(sources[batch], list(columns), placement.device):
                if (key := (block.bank, block.output, block.pooling, scale)) not in pooled:
                    pooled[key] = block.pooling(maps)
                for view in columns[block]:
                    view[batch] += pooled[key] / len(block.scales)
            advance(batch.stop - batch.start)

        pixels = max(scale.pixels for block in columns for scale in block.scales)
        batches = blocks(len(sources), _PIXELS_IN_A_BATCH // pixels)
        # The first batch runs alone, since it builds the networks that the threads then share.
        with tracking("Computing features", len(sources)) as advance, streams.one_thread_a_task():
            fill(batches[0])
            run_tasks(fill, batches[1:], _affordable_threads(sources[0]))
        return found

    def member(self, name: str, features: Array) -> Member:
        descriptor = self.descriptors[name]
        orders, mean = orders_of(descriptor.order), features.mean(axis=0, dtype=float)
        centre = np.mean([mean, *(mean[order] for order in orders.values())], axis=0)
        scale = np.empty(len(mean), np.float32)
        for _, part in descriptor.parts:
            # A block that varies by rounding alone is left out, and not blown up.
            variance = features[:, part].var(axis=0, dtype=float).sum()
            variance *= variance > 1e-10 * np.sum(mean[part] ** 2)
            distance = 2 * variance * len(descriptor.blocks) / descriptor.sharpness
            scale[part] = np.sqrt(reciprocal(np.array(distance)))
        # The gain gives sharp and broad kernels the same variance about their mean.
        kernel = gaussian.GaussianKernel(1 / -math.expm1(-descriptor.sharpness))
        shape = features.shape[1:]
        return Member(name, kernel, shape, orders, centre.astype(np.float32), scale, "float16")

    def shares(
        self, source: Source, terms: list[Term], size: Size, placement: Placement
    ) -> tuple[Array, float]:
        """Return exact shares: for one image, a score is a linear read-out of its features."""
        read_outs, gain = dict[Block, list[tuple[Array, Array]]](), 0.0
        for term in terms:
            member = term.member
            typical = member.averaged(term.support.mean(axis=0, dtype=float)[None])[0]
            gain += float(np.diff(term.values(np.stack([typical, term.row])))[0])
            direction = gaussian.read_out(term, typical) * member.scale
            reference = member.centre + typical * reciprocal(np.asarray(member.scale))
            for block, part in self.descriptors[member.name].parts:
                read_outs.setdefault(block, []).append((direction[part], reference[part]))
        shares, (height, width, _) = np.zeros(size), shape_of(source)
        for block, scale, (maps,) in self._maps([source], list(read_outs), placement.device):
            for direction, reference in read_outs[block]:
                found = block.pooling.shares(maps, direction, reference) / len(block.scales)
                shares += scale.painted(found, (height, width), size)
        return shares, gain


def _affordable_threads(source: Source) -> int:
    each_task = _BYTES_A_TASK + _BYTES_A_FILE_PIXEL * math.prod(shape_of(source))
    return max(1, min(thread_count(None), memory.budget() // each_task))
