"""How much memory a job may plan for, and the refusal of one that cannot fit."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from deepkernels.runtime.errors import InputError

# Fixed, not a share of the machine, so that the same data gives the same model everywhere.
_DEFAULT_BUDGET = 2 * 10**9
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_NOT_WORTH_CHECKING = 10**7


def budget() -> int:
    """Return the bytes of working memory to plan for: `DEEPKERNELS_MEMORY`, or 2 GB."""
    text = os.environ.get("DEEPKERNELS_MEMORY")
    if not text:
        return _DEFAULT_BUDGET
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", text.strip().upper())
    if match is None:
        raise InputError(f"DEEPKERNELS_MEMORY must be a size such as 500MB or 8GB, not {text!r}.")
    return int(float(match[1]) * _UNITS[match[2]])


def available() -> int:
    """Return the bytes that this process can still allocate."""
    process = psutil.Process()
    used = process.memory_info()
    limits = [psutil.virtual_memory().available]
    limits += [limit - used.rss for limit in _cgroup_limits()]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - used.vms)
    return max(0, min(limits))


def _cgroup_limits() -> list[int]:
    """Return the limits of this process's control group and of those above it; see cgroups(7)."""
    limits = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # Versions 1 and 2.
        own = Path(group.lstrip("/"))
        for level in own, *own.parents:
            with suppress(OSError, ValueError):  # A container hides some levels; "max" is no limit.
                limits.append(int((_CGROUPS / controllers / level / name).read_text()))
    return limits


def require(size: float, job: str, way_out: str) -> None:
    """Refuse a job of `size` bytes before it starts, if it cannot fit."""
    if size > _NOT_WORTH_CHECKING and size > (free := available()):
        raise InputError(
            f"{job} needs {format_size(size)} of memory, and {format_size(free)} is free. {way_out}"
        )


def format_size(size: float) -> str:
    unit = max((unit for unit in _UNITS if _UNITS[unit] <= max(size, 1)), key=_UNITS.__getitem__)
    return f"{size / _UNITS[unit]:,.1f} {unit}B"
