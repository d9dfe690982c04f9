"""Progress and notes on standard error, shown only inside `showing(True)`."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from deepkernels.runtime.text import printable

Item = TypeVar("Item")

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LOG_LINES = 10.0


@dataclass
class _Display:
    meter: "_Meter | None" = None


_display: ContextVar[_Display | None] = ContextVar("progress_display", default=None)


@contextmanager
def showing(wanted: bool) -> Iterator[None]:
    """Show the progress of everything in the block, if wanted here or by a caller."""
    if not wanted or _display.get():
        yield
        return
    display = _Display()
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
        if display.meter:  # An interrupted loop may leave its generator suspended.
            display.meter.close()


def note(text: str) -> None:
    """Say something to a user who asked for progress, unless it is a detail of a larger job."""
    if (display := _display.get()) and not display.meter:
        sys.stderr.write(printable(text) + "\n")


@contextmanager
def tracking(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe function that adds to the work done. Only the outermost job is shown."""
    display = _display.get()
    if not display or display.meter:
        yield lambda amount: None
        return
    meter = display.meter = _Meter(description, total)
    try:
        yield meter.advance
    finally:
        display.meter = None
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
        from rich.console import Console
        from rich.progress import Progress

        self._bar = Progress(
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            get_time=time.monotonic,
            speed_estimate_period=math.inf,  # One step can take minutes.
        )
        self._bar.add_task(description, total=total)
        self._task = self._bar.tasks[0]
        self._next_report = time.monotonic() + _QUIET_SECONDS
        self._lock = threading.Lock()

    def advance(self, amount: float) -> None:
        with self._lock:
            task = self._task
            self._bar.advance(task.id, amount)
            if (now := time.monotonic()) < self._next_report or not task.time_remaining:
                return
            if sys.stderr.isatty():
                self._bar.start()
            else:
                left = format_duration(task.time_remaining)
                sys.stderr.write(f"{task.description}: {task.percentage:.0f}%, {left} left\n")
                self._next_report = now + _SECONDS_BETWEEN_LOG_LINES

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
