"""What `ConvKernel` asks of the code that computes it, on whatever device.

An engine returns *read-outs*: float64 arrays of shape (depths, 2, ...) that hold two streams, the
NNGP S and the tangent kernel T + S. `ConvKernel` chooses a stream, normalises and tiles.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from deepkernels.architectures.layers import Architecture
from deepkernels.runtime.arrays import Array

# Adds to the pairs of samples compared so far. It takes fractions, and any thread may call it.
Advance = Callable[[float], None]


@dataclass(frozen=True)
class Request:
    """The read-outs that are wanted, for samples of one shape.

    Attributes:
        architecture: The layers and the read-out.
        depths: The distinct numbers of layers after which to read out.
        shape: A sample's sides, then its channels.
        frozen: How many of the first layers add nothing to T; all of them for an NNGP.
        dtype: The working precision.
        subsample: Keep one displacement in `subsample**2`.
        needs_diagonal: Whether each sample's read-outs with itself are wanted.
        threads: The most CPU threads to use.
    """

    architecture: Architecture
    depths: tuple[int, ...]
    shape: tuple[int, ...]
    frozen: int
    dtype: str
    needs_diagonal: bool
    threads: int
    subsample: int = 1


class Block(NamedTuple):
    """Samples that are ready to be compared.

    Attributes:
        scales: What each sample was divided by to stay in range. The kernel is a read-out times
            the scales of both samples, so they are ones unless the network is homogeneous.
        own: Each sample's read-outs with itself, (depths, 2, samples), if the request needs them.
        data: Whatever the engine keeps for `compare`.
    """

    scales: Array
    own: Array
    data: Any


class Engine(Protocol):
    """Computes one request. The constructor refuses what the engine cannot run or fit in memory."""

    block_size: int  # The most samples to prepare at once.

    def __init__(self, request: Request) -> None: ...

    @staticmethod
    def seconds_a_pair(request: Request) -> float:
        """Return a rough cost on one core, the same on every machine."""

    def prepare(self, samples: Array, advance: Advance) -> Block:
        """Return the samples' block, and advance by their number if the diagonal is needed."""

    def compare(self, rows: Block, columns: Block, advance: Advance) -> Array:
        """Return the read-outs of all pairs, (depths, 2, rows, columns), and advance by as many.

        If `rows is columns`, only the upper triangle with its diagonal is needed and counted.
        """
