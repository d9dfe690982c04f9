"""Tiles computed on a Dask cluster. Workers only compute, so they need no shared disk."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, needs_extra
from deepkernels.stores.tiles import Job, Tile

with needs_extra("cluster", "A Dask cluster"):
    from distributed import Client, WorkerPlugin, as_completed, get_worker

_LEAST_TILES_IN_FLIGHT = 64  # Not all at once: finished tiles wait in the workers' memory.
_TILES_A_THREAD = 4
_SECONDS_TO_CONNECT = 10


class _Delivery(WorkerPlugin):
    """Carries the job to each worker once. Unlike scattered data, it outlives any worker."""

    def __init__(self, job: Job) -> None:
        self.job = job


def _compute(name: str, tile: Tile) -> tuple[Tile, Array]:
    delivery: Any = get_worker().plugins[name]
    return tile, delivery.job.compute(tile)


@contextmanager
def _connected(client: Any) -> Iterator[Client]:
    if isinstance(client, Client):
        yield client
        return
    if not isinstance(client, str):
        raise InputError(f"client must be a Dask Client or a scheduler's address, not {client!r}.")
    try:
        connection = Client(client, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {client}: {error}") from error
    with connection:
        yield connection


def compute_tiles(job: Job, tiles: Sequence[Tile], client: Any) -> Iterator[tuple[Tile, Array]]:
    """Yield tiles as they finish. Dask gives those of a lost worker to the others."""
    name, waiting = f"deepkernels-{secrets.token_hex(8)}", iter(tiles)
    with _connected(client) as cluster:
        cluster.register_plugin(_Delivery(job), name=name)
        running = as_completed(loop=cluster.loop)

        def top_up() -> None:
            threads = sum(cluster.nthreads().values())  # Asked each time: clusters grow and shrink.
            window = max(_LEAST_TILES_IN_FLIGHT, _TILES_A_THREAD * threads)
            for tile in islice(waiting, max(0, window - running.count())):
                running.add(cluster.submit(_compute, name, tile, pure=False))

        try:
            top_up()
            for future in running:
                top_up()
                yield future.result()
        finally:
            with suppress(OSError, RuntimeError):  # The scheduler may be what failed.
                cluster.cancel(list(running.futures))
                cluster.unregister_worker_plugin(name)
