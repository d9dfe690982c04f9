"""The exact kernels of convolutional networks."""

from typing import Any

import numpy as np

from deepkernels.architectures.layers import Architecture, check_architecture
from deepkernels.kernels.base import DeepKernel, check_no_overflow, mirror_upper_triangle
from deepkernels.kernels.cpu import CpuEngine
from deepkernels.kernels.plan import Plan, entry_count, make_plan
from deepkernels.runtime.arrays import Array, as_images, blocks, peaks, reciprocal
from deepkernels.runtime.errors import check_choice
from deepkernels.runtime.progress import each, tracking
from deepkernels.runtime.threads import thread_count

_SECONDS_AN_ENTRY = 8e-10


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
        check_choice("dtype", self._precision(), ("float32", "float64"))
        check_choice("device", self.device, ("cpu", "cuda"))
        return len(self.architecture.layers)

    def _precision(self) -> str:
        return self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name

    def _samples(self, values: Any, name: str) -> Array:
        return as_images(values, name)

    def _plan(self, depths: list[int], shape: tuple[int, ...], readout: str) -> Plan:
        network = Architecture(self.architecture.layers, readout)
        frozen = self.frozen if self.kind == "ntk" else len(network.layers)
        return make_plan(network, (shape[0], shape[1]), depths, frozen, self._precision())

    def _seconds_a_pair(self, shape: tuple[int, ...]) -> float:
        plan = self._plan([self._checked_depth()], shape, self.architecture.readout)
        return _SECONDS_AN_ENTRY * entry_count(plan, shape[2])

    def _engine(self, depths: list[int], images: Array, needs_diagonal: bool) -> CpuEngine:
        shape, threads = images.shape[1:], thread_count(self.n_jobs)
        plan = self._plan(depths, shape, self.architecture.readout)
        # Deviations need only the tables' diagonals, which is all that `flatten` computes.
        least = plan if plan.flatten else self._plan(depths, shape, "flatten")
        if self.device == "cuda":
            from deepkernels.kernels.cuda import CudaEngine

            return CudaEngine(plan, least, shape, threads, needs_diagonal)
        return CpuEngine(plan, plan if needs_diagonal else least, shape, threads)

    def _values(self, totals: Array, plan: Plan, depths: list[int]) -> Array:
        """Return the kernel, for images with a peak of one, from the sums of both streams."""
        check_no_overflow(totals)
        nngp, ntk = totals[:, 0], totals[:, 1]
        if not (self.frozen_readout and self.kind == "ntk"):
            return (ntk.T * plan.readout_scales).T
        # With nothing trained, the streams are equal, but a GPU adds each up in its own order.
        return ((ntk - nngp).T * plan.readout_scales * (np.array(depths) > self.frozen)).T

    def _matrices(self, depths: list[int], X: Array, Y: Array) -> Array:
        engine = self._engine(depths, X, self.normalize)
        matrices = np.empty((len(depths), len(X), len(Y)))

        def prepare(images: Array) -> tuple[Any, Array]:
            block = engine.prepare(images)
            if not self.normalize:
                return block, np.tile(peaks(images), (len(depths), 1))
            own = self._values(block.own_totals, engine.plan, depths)
            return block, reciprocal(np.sqrt(np.maximum(own, 0)))

        pairs = len(X) * (len(X) + 1) / 2 if Y is X else len(X) * len(Y)
        with tracking("Computing the kernel", pairs) as advance:
            for down in blocks(len(X), engine.block_size):
                rows, row_scales = prepared = prepare(X[down])
                for across in blocks(len(Y), engine.block_size):
                    if Y is X and across.start < down.start:
                        continue
                    on_diagonal = Y is X and across == down
                    columns, column_scales = prepared if on_diagonal else prepare(Y[across])
                    tile = self._values(engine.compare(rows, columns, advance), engine.plan, depths)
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
        parts = each(blocks(len(X), engine.block_size), "Computing the diagonal")
        totals = np.concatenate([engine.prepare(X[part]).own_totals for part in parts], axis=-1)
        own = np.maximum(self._values(totals, engine.plan, [depth])[0], 0)
        with np.errstate(over="ignore"):
            diagonal = (own > 0).astype(float) if self.normalize else own * peaks(X) * peaks(X)
        check_no_overflow(diagonal)
        return diagonal
