"""Progress and notes on standard error, shown only inside `showing(True)`."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LOG_LINES = 10.0
_shown = ContextVar("progress_shown", default=False)
_tracking = ContextVar("progress_tracking", default=False)


@contextmanager
def showing(wanted: bool) -> Iterator[None]:
    """Show the progress of everything in the block, if wanted here or by a caller."""
    token = _shown.set(bool(wanted) or _shown.get())
    try:
        yield
    finally:
        _shown.reset(token)


def note(text: str) -> None:
    """Say something to a user who asked for progress, unless it is a detail of a larger job."""
    if _shown.get() and not _tracking.get():
        sys.stderr.write(text + "\n")


@contextmanager
def tracking(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe function that adds to the work done. Only the outermost job is shown."""
    if not _shown.get() or _tracking.get():
        yield lambda amount: None
        return
    meter = _Meter(description, total)
    token = _tracking.set(True)
    try:
        yield meter.advance
    finally:
        _tracking.reset(token)
        meter.close()


def each(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Iterate with progress. A single item leaves the display to the work inside it."""
    if len(items) == 1:
        yield items[0]
        return
    with tracking(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class _Meter:
    """A bar on a terminal and an occasional line in a log. Short jobs show nothing."""

    def __init__(self, description: str, total: float) -> None:
        self._description, self._total, self._done = description, total, 0.0
        self._next_report = time.monotonic() + _QUIET_SECONDS
        self._first: tuple[float, float] | None = None
        self._lock = threading.Lock()
        self._bar: Progress | None = None

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            # The rate counts from the first step, which may include compiling or loading.
            start, done_at_start = self._first = self._first or (now, self._done)
            if now < max(self._next_report, start + _QUIET_SECONDS / 2):
                return
            if not done_at_start < self._done < self._total:
                return
            share = self._done / self._total
            seconds = (now - start) * (self._total - self._done) / (self._done - done_at_start)
            left = f"{format_duration(seconds)} left"
            if sys.stderr.isatty():
                self._draw(share, left)
            else:
                sys.stderr.write(f"{self._description}: {share:.0%}, {left}\n")
                self._next_report = now + _SECONDS_BETWEEN_LOG_LINES

    def _draw(self, share: float, left: str) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn

            columns = (
                "{task.description}",
                BarColumn(),
                TaskProgressColumn(),
                "{task.fields[left]}",
            )
            self._bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bar.add_task(self._description, total=1, left=left)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=share, left=left)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
