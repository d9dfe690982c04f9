"""The exact kernels of convolutional networks."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from deepkernels.architectures.layers import Architecture, check_architecture
from deepkernels.kernels.base import DeepKernel, check_no_overflow, mirror_upper_triangle
from deepkernels.kernels.cpu import CpuEngine
from deepkernels.kernels.engine import Block, Engine, Request
from deepkernels.kernels.lattices import MOST_SUBSAMPLE
from deepkernels.kernels.passes import Passes, start_engine
from deepkernels.runtime.arrays import Array, as_images, blocks, reciprocal
from deepkernels.runtime.errors import InputError, check_choice, check_integer
from deepkernels.runtime.progress import tracking
from deepkernels.runtime.threads import thread_count


class ConvKernel(DeepKernel):
    """The tangent kernel (CNTK) or NNGP kernel of an infinitely wide convolutional network.

    For pixels p and q of two images, start from `S = <x_p, z_q>` and `T = 0`. Each layer averages
    both over its patches and adds S to T. With n the product of the images' own deviations and
    `r = S / n`, it sets `S = n k(r)` and `T = T k'(r)`, then pools. After the read-out, the NNGP is
    S and the tangent kernel is `T + S`.

    Images have shape (n, height, width, channels), or (n, height, width) if grey.

    Args:
        architecture: The layers and the read-out.
        kind: `"ntk"` or `"nngp"`.
        frozen: How many of the first layers are not trained, and so add nothing to T.
        frozen_readout: Leave the read-out untrained, so that the tangent kernel is T alone.
        normalize: Scale to a unit diagonal. An image of zeros keeps a row of zeros.
        subsample: With s above 1, compare only one pair of pixels in s^2, those whose displacement
            q - p lies on a lattice. The result is still a kernel, and about s^2 times cheaper.
        dtype: The working precision, `"float32"` or `"float64"`. Matrices are always float64.
        device: `"cpu"` or `"cuda"`.
        n_jobs: The number of threads; None uses every core.
        progress: Show the progress of long runs on standard error.

    Examples:
        >>> import numpy as np, deepkernels as dk
        >>> images = np.random.default_rng(0).random((3, 8, 8, 3))
        >>> dk.ConvKernel(dk.architectures.cntk(5), normalize=True)(images).diagonal().round(9)
        array([1., 1., 1.])
    """

    def __init__(
        self,
        architecture: Architecture,
        *,
        kind: str = "ntk",
        frozen: int = 0,
        frozen_readout: bool = False,
        normalize: bool = False,
        subsample: int = 1,
        dtype: str = "float32",
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.architecture = architecture
        self.kind = kind
        self.frozen = frozen
        self.frozen_readout = frozen_readout
        self.normalize = normalize
        self.subsample = subsample
        self.dtype = dtype
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    @property
    def requires_vector_input(self) -> bool:
        return False

    def _checked_depth(self) -> int:
        self._check_shared_arguments()
        check_architecture(self.architecture)
        check_integer("subsample", self.subsample, 1)
        if self.subsample > MOST_SUBSAMPLE:
            raise InputError(f"subsample can be up to {MOST_SUBSAMPLE}, not {self.subsample}.")
        check_choice("dtype", self._precision(), ("float32", "float64"))
        check_choice("device", self.device, ("cpu", "cuda"))
        return len(self.architecture.layers)

    def _precision(self) -> str:
        return self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name

    def _samples(self, values: Any, name: str) -> Array:
        return as_images(values, name)

    def _request(self, depths: list[int], shape: tuple[int, ...], needs_diagonal: bool) -> Request:
        frozen = self.frozen if self.kind == "ntk" else len(self.architecture.layers)
        return Request(
            self.architecture,
            tuple(depths),
            shape,
            frozen,
            self._precision(),
            needs_diagonal,
            thread_count(self.n_jobs),
            int(self.subsample),
        )

    def _engine_type(self, request: Request) -> type[Engine]:
        if self.device == "cuda":
            from deepkernels.kernels.cuda import CudaEngine

            return CudaEngine
        return CpuEngine

    def _engine(self, depths: list[int], samples: Array, needs_diagonal: bool) -> Engine | Passes:
        request = self._request(depths, samples.shape[1:], needs_diagonal)
        return start_engine(self._engine_type(request), request)

    def _seconds_a_pair(self, shape: tuple[int, ...]) -> float:
        request = self._request([self._checked_depth()], shape, needs_diagonal=False)
        return self._engine_type(request).seconds_a_pair(request)

    def _values(self, read_outs: Array, depths: list[int]) -> Array:
        """Return the kernel of the scaled samples from the read-outs of both streams."""
        check_no_overflow(read_outs)
        nngp, ntk = read_outs[:, 0], read_outs[:, 1]
        if not (self.frozen_readout and self.kind == "ntk"):
            return ntk
        # With nothing trained, the streams are equal, but a GPU adds each up in its own order.
        return ((ntk - nngp).T * (np.array(depths) > self.frozen)).T

    def _matrices(self, depths: list[int], X: Array, Y: Array) -> Array:
        engine = self._engine(depths, X, self.normalize)
        matrices = np.empty((len(depths), len(X), len(Y)))
        tiles = [
            (down, across)
            for down in blocks(len(X), engine.block_size)
            for across in blocks(len(Y), engine.block_size)
            if Y is not X or across.start >= down.start
        ]

        def prepare(samples: Array) -> tuple[Block, Array]:
            block = engine.prepare(samples, advance)
            if not self.normalize:
                return block, np.tile(block.scales, (len(depths), 1))
            return block, reciprocal(np.sqrt(np.maximum(self._values(block.own, depths), 0)))

        pairs = len(X) * (len(X) + 1) / 2 if Y is X else len(X) * len(Y)
        if self.normalize:
            pairs += len(X) * (Y is not X) + sum(len(Y[across]) for _, across in tiles)
        with tracking("Computing the kernel", pairs) as advance:
            for down, row_of_tiles in groupby(tiles, itemgetter(0)):
                rows, row_scales = prepared = prepare(X[down])
                for _, across in row_of_tiles:
                    on_diagonal = Y is X and across == down
                    columns, column_scales = prepared if on_diagonal else prepare(Y[across])
                    tile = self._values(engine.compare(rows, columns, advance), depths)
                    with np.errstate(over="ignore", invalid="ignore"):
                        tile = tile * row_scales[:, :, None] * column_scales[:, None, :]
                    check_no_overflow(tile)
                    if on_diagonal:
                        mirror_upper_triangle(tile)
                    matrices[:, down, across] = tile
                    if Y is X:
                        matrices[:, across, down] = tile.swapaxes(1, 2)
        return matrices

    def _diagonal(self, depth: int, X: Array) -> Array:
        engine = self._engine([depth], X, needs_diagonal=True)
        diagonal = np.empty(len(X))
        with tracking("Computing the diagonal", len(X)) as advance:
            for part in blocks(len(X), engine.block_size):
                scales, read_outs, _ = engine.prepare(X[part], advance)
                own = np.maximum(self._values(read_outs, [depth])[0], 0)
                with np.errstate(over="ignore"):
                    diagonal[part] = own > 0 if self.normalize else own * scales * scales
        check_no_overflow(diagonal)
        return diagonal
