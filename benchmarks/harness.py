"""What every benchmark shares: its arguments, a resumable record of results, and tables."""

import argparse
import hashlib
import importlib.util
import json
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def parser(description):
    """Return a parser that already has `--data`, `--quick` and `--results`."""
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    arguments.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("DEEPKERNELS_DATA", "data"),
        help="folder of data sets (default: $DEEPKERNELS_DATA, or ./data)",
    )
    arguments.add_argument("--quick", action="store_true", help="a small run, to check the script")
    arguments.add_argument(
        "--results",
        type=Path,
        default=Path(__file__).parent / "results",
        help="folder of finished results, which are kept for each version of the code",
    )
    return arguments


def code_digest():
    """Return a digest of the benchmarks, and of the package that would be imported."""
    package = Path(importlib.util.find_spec("deepkernels").origin).parent
    paths = [*Path(__file__).parent.glob("*.py"), *package.rglob("*.py"), *package.rglob("*.dk")]
    return hashlib.sha256(b"".join(sorted(path.read_bytes() for path in paths))).hexdigest()[:12]


class Record:
    """Finished results, one JSON line each, so that a stopped benchmark goes on where it was.

    Each version of the code has a `folder` of its own, so an old result is never shown as new.
    """

    def __init__(self, options, name):
        self.folder = options.results / code_digest()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = self.folder / f"{name}{'-quick' if options.quick else ''}.jsonl"
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.done = dict(json.loads(line) for line in lines)

    def get(self, key, measure, *arguments):
        """Return the result stored under `key`, calling `measure(*arguments)` if there is none."""
        if key not in self.done:
            self.done[key] = measure(*arguments)
            with self.path.open("a") as file:
                file.write(json.dumps([key, self.done[key]]) + "\n")
        return self.done[key]

    def array(self, key, compute, *arguments):
        """Like `get`, for an array, which goes in a file of its own."""
        path = self.path.with_name(f"{self.path.stem}-{key}.npy")
        if not path.exists():
            partial = path.with_suffix(".partial.npy")
            np.save(partial, compute(*arguments))
            partial.replace(path)
        return np.load(path)


def timed(function, *arguments, **keywords):
    """Return the function's result and the seconds that it took."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start


def best_time(function, repeats):
    """Return the least time of several calls: the one that other processes disturbed least."""
    return min(timed(function)[1] for _ in range(repeats))


def show(title, header, rows):
    """Print a Markdown table."""
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(str(cell) for cell in row) + " |", flush=True)


def mean_and_spread(values, digits=1):
    """Return "mean ± standard deviation", or the value itself if there is only one."""
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def peak_megabytes():
    """Return this process's peak resident memory."""
    if (status := Path("/proc/self/status")).exists():  # Unlike `getrusage`, it starts afresh.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Bytes on macOS.


def _with_peak(function, arguments):
    return function(*arguments), peak_megabytes()


def in_new_process(function, *arguments):
    """Return the function's result in a fresh process, and that process's peak megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, arguments).result()
