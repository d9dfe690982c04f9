"""The exact kernels of convolutional networks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from deepkernels.architectures.layers import Architecture, check_architecture
from deepkernels.kernels import hyperparameters
from deepkernels.kernels.base import DeepKernel, check_no_overflow, mirror_upper_triangle
from deepkernels.kernels.blueprint import Blueprint, sample_axes
from deepkernels.kernels.cpu import CpuEngine
from deepkernels.kernels.engine import Block, Engine, Request
from deepkernels.kernels.general.conv import GeneralEngine
from deepkernels.kernels.lattices import MOST_SUBSAMPLE
from deepkernels.kernels.passes import Passes, start_engine
from deepkernels.runtime.arrays import Array, as_images, as_numbers, blocks, reciprocal
from deepkernels.runtime.errors import InputError, check_choice, check_integer
from deepkernels.runtime.progress import tracking
from deepkernels.runtime.threads import thread_count


class ConvKernel(DeepKernel):
    """The tangent kernel (CNTK) or NNGP kernel of an infinitely wide convolutional network.

    For pixels p and q of two images, start from `S = <x_p, z_q>` and `T = 0`. Each layer averages
    both over its patches and adds S to T. For a Gaussian pair (u, v) of covariance S and the
    activation f, it sets `S = E[f(u) f(v)]` and `T = T E[f'(u) f'(v)]`, then pools. After the
    read-out, the NNGP is S and the tangent kernel is `T + S`.

    Images have shape (n, height, width, channels), or (n, height, width) if grey. Signals and
    volumes have one axis fewer or more, as the architecture's `dimensions` says.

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
        theta_bounds: As for `DenseKernel`. `"alpha"` names that of every layer, and
            `"layer0__alpha"` that of the first.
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
        theta_bounds: hyperparameters.ThetaBounds = None,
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
        self.theta_bounds = theta_bounds
        self.n_jobs = n_jobs
        self.progress = progress

    @property
    def requires_vector_input(self) -> bool:
        return False

    def blueprint(self) -> Blueprint:
        depth, network = self._checked_depth(), self.architecture
        if self.subsample > 1:
            raise InputError(
                f"No network has the kernel with subsample={self.subsample}, so it has neither a "
                "finite version nor a differentiable one. Use subsample=1."
            )
        if self.kind == "nngp":
            return Blueprint(network.layers, network.dimensions, depth, network.readout)
        shape = (network.layers, network.dimensions)
        return Blueprint(*shape, self.frozen, network.readout, self.frozen_readout)

    def _continuous_arguments(self) -> dict[str, float]:
        layers = self.architecture.layers
        is_scale_free = all(layer.is_homogeneous and not layer.residual for layer in layers)
        return {
            f"layer{number}__{name}": value
            for number, layer in enumerate(layers)
            for name, value in hyperparameters.of_layer(layer, is_scale_free).items()
        }

    def _set_continuous_arguments(self, values: dict[str, float]) -> None:
        layers = list(self.architecture.layers)
        for name, value in values.items():
            number, _, argument = name.removeprefix("layer").partition("__")
            layers[int(number)] = hyperparameters.with_values(
                layers[int(number)], {argument: value}
            )
        self.architecture = replace(self.architecture, layers=layers)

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
        dimensions, samples = self.architecture.dimensions, as_numbers(values, name)
        axes = sample_axes(samples.shape, dimensions, name)
        return as_images(samples, name) if dimensions == 2 else samples.reshape(axes)

    def _request(
        self, kinds: Sequence[str], depths: list[int], shape: tuple[int, ...], needs_diagonal: bool
    ) -> Request:
        frozen = self.frozen if "ntk" in kinds else len(self.architecture.layers)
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
        extensions = request.architecture.extensions()
        if extensions and self.device == "cuda":
            raise InputError(f"device='cuda' cannot run {', '.join(extensions)}. Use device='cpu'.")
        if extensions and self.subsample > 1:
            raise InputError(
                f"subsample={self.subsample} cannot run {', '.join(extensions)}. Use subsample=1; "
                "a stride in the first layer saves time too."
            )
        if extensions:
            return GeneralEngine
        if self.device == "cuda":
            from deepkernels.kernels.cuda import CudaEngine

            return CudaEngine
        return CpuEngine

    def _engine(
        self, kinds: Sequence[str], depths: list[int], samples: Array, needs_diagonal: bool
    ) -> Engine | Passes:
        request = self._request(kinds, depths, samples.shape[1:], needs_diagonal)
        return start_engine(self._engine_type(request), request)

    def seconds_a_pair(self, shape: tuple[int, ...]) -> float:
        request = self._request([self.kind], [self._checked_depth()], shape, needs_diagonal=False)
        return self._engine_type(request).seconds_a_pair(request)

    def _values(self, read_outs: Array, kinds: Sequence[str], depths: list[int]) -> Array:
        """Return the scaled samples' kernel for each depth of each kind, from both streams."""
        check_no_overflow(read_outs)
        nngp, ntk = read_outs[:, 0], read_outs[:, 1]
        if self.frozen_readout:
            # With nothing trained, the streams are equal, but a GPU adds each up in its own order.
            ntk = ((ntk - nngp).T * (np.array(depths) > self.frozen)).T
        return np.concatenate([ntk if kind == "ntk" else nngp for kind in kinds])

    def _matrices(self, kinds: Sequence[str], depths: list[int], X: Array, Y: Array) -> Array:
        engine = self._engine(kinds, depths, X, self.normalize)
        matrices = np.empty((len(kinds) * len(depths), len(X), len(Y)))
        tiles = [
            (down, across)
            for down in blocks(len(X), engine.block_size)
            for across in blocks(len(Y), engine.block_size)
            if Y is not X or across.start >= down.start
        ]

        def prepare(samples: Array) -> tuple[Block, Array]:
            block = engine.prepare(samples, advance)
            if not self.normalize:
                return block, np.tile(block.scales, (len(matrices), 1))
            own = self._values(block.own, kinds, depths)
            return block, reciprocal(np.sqrt(np.maximum(own, 0)))

        pairs = len(X) * (len(X) + 1) / 2 if Y is X else len(X) * len(Y)
        if self.normalize:
            pairs += len(X) * (Y is not X) + sum(len(Y[across]) for _, across in tiles)
        with tracking("Computing the kernel", pairs) as advance:
            for down, row_of_tiles in groupby(tiles, itemgetter(0)):
                rows, row_scales = prepared = prepare(X[down])
                for _, across in row_of_tiles:
                    on_diagonal = Y is X and across == down
                    columns, column_scales = prepared if on_diagonal else prepare(Y[across])
                    tile = self._values(engine.compare(rows, columns, advance), kinds, depths)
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
        engine = self._engine([self.kind], [depth], X, needs_diagonal=True)
        diagonal = np.empty(len(X))
        with tracking("Computing the diagonal", len(X)) as advance:
            for part in blocks(len(X), engine.block_size):
                scales, read_outs, _ = engine.prepare(X[part], advance)
                own = np.maximum(self._values(read_outs, [self.kind], [depth])[0], 0)
                with np.errstate(over="ignore"):
                    diagonal[part] = own > 0 if self.normalize else own * scales * scales
        check_no_overflow(diagonal)
        return diagonal
