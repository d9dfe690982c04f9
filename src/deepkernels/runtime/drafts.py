"""Hidden folders in which a result is written before it takes its place.

A draft's name says which process made it, so that a later run can clear those of a killed one.
"""

import functools
import platform
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_NAME = re.compile(r"\.deepkernels-(?P<host>\d+)-(?P<pid>\d+)-\w+\.partial")
_SECONDS_UNTIL_ABANDONED = 24 * 3600  # Another machine's processes cannot be asked.
_CLOCK_TOLERANCE = 2  # Seconds. Some file systems round their times that far.


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty folder in `parent`, which is removed afterwards."""
    _remove_abandoned(parent, int(time.monotonic()))
    prefix = f".deepkernels-{_host()}-{psutil.Process().pid}-"
    with tempfile.TemporaryDirectory(".partial", prefix, parent) as folder:
        yield Path(folder)


def _host() -> int:
    return zlib.crc32(platform.node().encode())


@functools.lru_cache(maxsize=16)  # At most once a second, since a folder may hold many files.
def _remove_abandoned(parent: Path, _second: int) -> None:
    for folder in parent.glob(".deepkernels-*.partial"):
        with suppress(OSError):  # Its maker, or another run, may be removing it too.
            if (name := _NAME.fullmatch(folder.name)) and _is_abandoned(name, folder):
                shutil.rmtree(folder)


def _is_abandoned(name: re.Match[str], folder: Path) -> bool:
    written = folder.stat().st_mtime
    if int(name["host"]) != _host():
        return time.time() - written > _SECONDS_UNTIL_ABANDONED
    try:  # A process that is younger than the draft has only inherited its maker's number.
        return psutil.Process(int(name["pid"])).create_time() > written + _CLOCK_TOLERANCE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
