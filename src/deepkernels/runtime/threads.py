"""A thread pool for compiled functions that release the GIL.

Numba's own threading layers die after a fork or under Dask's threads; plain threads do not.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError

Task = TypeVar("Task")

_POLL_SECONDS = 0.1


@cache
def _cores() -> int:
    # joblib and Dask set this variable in their workers, to keep them from crowding each other.
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(joblib.cpu_count())
    return min(cores, max(1, int(allowed))) if allowed.isdecimal() else cores


def thread_count(n_jobs: int | None) -> int:
    """Return the threads to use: None and -1 mean every core, -2 all but one."""
    if n_jobs is None:
        return _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


class _SerialBlas:
    """Keeps BLAS on one thread while any pool runs. The setting is global, so users are counted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()
        self._controller: ThreadpoolController | None = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._controller = self._controller or ThreadpoolController()
                self._restore.enter_context(self._controller.limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._restore.close()


serial_blas = _SerialBlas()


def stop_flag() -> Array:
    """Return a flag that compiled loops can poll, for `run_tasks` to raise."""
    return np.zeros(1, np.uint8)


def run_tasks(
    work: Callable[[Task], object], tasks: Sequence[Task], threads: int, stop: Array | None = None
) -> None:
    """Call `work` on every task, and raise `stop` if one fails or the user presses Ctrl-C.

    Work that polls `stop` never runs on the calling thread, which must stay free to see signals.
    """
    if stop is None and len(tasks) == 1:
        work(tasks[0])
        return
    flag = stop_flag() if stop is None else stop
    queue = iter(tasks)

    def drain() -> None:
        for task in queue:
            if flag[0]:
                return
            work(task)

    with serial_blas(), ThreadPoolExecutor(threads) as pool:
        try:
            running = {pool.submit(drain) for _ in range(min(threads, len(tasks)))}
            while running:
                finished, running = wait(running, _POLL_SECONDS)
                for future in finished:
                    future.result()
        except BaseException:
            flag[0] = 1
            raise
