"""Read-outs at depths that `subsample` gives different lattices, and so one pass cannot serve."""

from dataclasses import replace

import numpy as np

from deepkernels.kernels.engine import Advance, Block, Engine, Request
from deepkernels.kernels.lattices import Lattice, lattices_for
from deepkernels.runtime.arrays import Array


def _groups_of_depths(request: Request) -> list[list[int]]:
    """A network that ends before a pool takes a better lattice than one that goes through it."""

    def lattices(depth: int) -> list[Lattice]:
        layers = request.architecture.layers[:depth]
        return lattices_for([layer.pool for layer in layers if layer.pool], request.subsample)

    groups: list[list[int]] = []
    for depth in sorted(request.depths, reverse=True):
        own = lattices(depth)
        if groups and lattices(groups[-1][0])[: len(own)] == own:
            groups[-1].append(depth)
        else:
            groups.append([depth])
    return groups


class Passes:
    """Several engines that together serve a request, with the interface of one."""

    def __init__(self, kind: type[Engine], request: Request, groups: list[list[int]]) -> None:
        self._engines = [kind(replace(request, depths=tuple(group))) for group in groups]
        computed = [depth for group in groups for depth in group]
        self._order = [computed.index(depth) for depth in request.depths]
        self.block_size = min(engine.block_size for engine in self._engines)

    def prepare(self, samples: Array, advance: Advance) -> Block:
        parts = [engine.prepare(samples, self._share(advance)) for engine in self._engines]
        own = np.concatenate([part.own for part in parts])[self._order]
        return Block(parts[0].scales, own, parts)

    def compare(self, rows: Block, columns: Block, advance: Advance) -> Array:
        parts = [
            engine.compare(first, second, self._share(advance))
            for engine, first, second in zip(self._engines, rows.data, columns.data, strict=True)
        ]
        return np.concatenate(parts)[self._order]

    def _share(self, advance: Advance) -> Advance:
        return lambda pairs: advance(pairs / len(self._engines))


def start_engine(kind: type[Engine], request: Request) -> Engine | Passes:
    groups = _groups_of_depths(request)
    return kind(request) if len(groups) == 1 else Passes(kind, request, groups)
