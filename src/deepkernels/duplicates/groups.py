"""`find_duplicates`: from files to groups of copies."""

import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from deepkernels.duplicates.candidates import Candidate, SignatureIndex, Window, oriented
from deepkernels.duplicates.files import Summary, distinct_files, same_bytes, summarise
from deepkernels.duplicates.matching import coarse_window, differences
from deepkernels.image_io.sizing import Failures, none_readable, read_each, warn_of_skipped
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, warn
from deepkernels.runtime.progress import showing, tracking
from deepkernels.runtime.threads import run_tasks, serial_blas, thread_count

_PAIRS_AT_ONCE = 16
_IMAGES_KEPT = 16
_MOST_REDUCTION = 2
_WORTH_OF_GREY = 0.5


def find_duplicates(
    paths: Any, *, across: Any = None, n_jobs: int | None = None, progress: bool = False
) -> list[list[Path]]:
    """Return the groups of images that are copies of each other, with the best of each first.

    A copy may be resized, recompressed, cropped by up to a fifth of each side, mirrored, turned by
    quarter turns, made grey or brightened. Another shot of the same scene is not a copy. The best
    is the one with the most pixels, where cropping and lost colour count against it; among equals,
    the least compressed, the least burnt out and then the oldest. No file is changed, and
    unreadable ones are skipped with a warning.

    Args:
        paths: A folder, or a list of files and folders. Several names of one file count as one.
        across: A second such set. Only the groups with a member in each set are then returned.
        n_jobs: The number of threads; None uses every core.
        progress: Show progress on standard error.

    Examples:
        >>> import pathlib, tempfile, deepkernels as dk
        >>> from PIL import Image
        >>> from sklearn.datasets import load_sample_images
        >>> photos = load_sample_images().filenames
        >>> with tempfile.TemporaryDirectory() as folder, Image.open(photos[0]) as china:
        ...     china.convert("L").crop((90, 0, 640, 400)).save(pathlib.Path(folder, "copy.png"))
        ...     [[path.name for path in group] for group in dk.find_duplicates([folder, *photos])]
        [['china.jpg', 'copy.png']]
    """
    threads, first = thread_count(n_jobs), distinct_files(paths)
    sides = [first] if across is None else _apart(first, distinct_files(across))
    with showing(progress), serial_blas():
        equal_files = same_bytes([path for side in sides for path in side])
        summaries = _summaries([names[0] for names in equal_files], threads)
        linker = _Linker([s for s in summaries if s.thumbnail is not None], threads)
        groups = linker.groups() + [[(s, 1.0)] for s in summaries if s.thumbnail is None]
    names = {names[0]: names for names in equal_files}
    ranked = [_best_first(group, names) for group in groups]
    wanted = [set(side) for side in sides]
    return sorted(g for g in ranked if len(g) > 1 and not any(s.isdisjoint(g) for s in wanted))


def _apart(first: list[Path], second: list[Path]) -> list[list[Path]]:
    """Give a file that both sets name to the smaller, such as a subfolder. Equal sets are one."""
    smaller, larger = sorted((first, second), key=len)
    if not smaller:
        return [[], []]

    def place(path: Path) -> Path:  # A link is kept apart from its target: it is a leak too.
        return Path(os.path.realpath(path.parent), path.name)

    taken = set(map(place, smaller))
    rest = [path for path in larger if place(path) not in taken]
    return [smaller, rest] if rest else [first]


def _summaries(paths: Sequence[Path], threads: int) -> list[Summary]:
    found: dict[int, Summary] = {}
    failures = Failures()
    with tracking("Reading images", len(paths)) as advance:

        def read(index: int) -> None:
            found.update(read_each(paths, summarise, failures, [index]))
            advance(1)

        run_tasks(read, range(len(paths)), threads)
    failures = dict(sorted(failures.items()))
    if failures and not found:
        raise none_readable(failures)
    warn_of_skipped(failures)
    return [found[index] for index in sorted(found)]


class _Linker:
    """Joins images into groups, trying the likeliest pairs first."""

    def __init__(self, images: list[Summary], threads: int) -> None:
        self._images, self._threads = images, threads
        self._thumbnails = np.array([image.thumbnail for image in images])
        self._sets = DisjointSet(range(len(images)))
        self._finest = [image.side for image in images]  # Of each group, at its root.
        self._shown = [1.0] * len(images)  # The least share of another image that each one shows.
        self._tried: set[tuple[int, int, int]] = set()
        self._read: Callable[[Summary], Array] = lru_cache(_IMAGES_KEPT)(Summary.read_closely)

    def groups(self) -> list[list[tuple[Summary, float]]]:
        """Return each group's images, with the share of the whole picture that they show."""
        if self._images:
            index, asking = SignatureIndex(self._thumbnails), np.arange(len(self._images))
            # An image's nearest copies hide its others, so a group that has grown asks again.
            while len(asking):
                roots = np.array([self._sets[image] for image in self._sets])
                asking = self._link(index.search(asking, roots))
        return [[(self._images[i], self._shown[i]) for i in s] for s in self._sets.subsets()]

    def _link(self, candidates: list[Candidate]) -> Array:
        """Join the true pairs, and return the members of the groups that have grown."""
        joined, waiting = [], deque(candidates)
        with ThreadPoolExecutor(self._threads) as pool, tracking("Comparing", len(waiting)) as done:
            while before := len(waiting):
                pairs = self._next_pairs(waiting)
                for pair, window in zip(pairs, pool.map(self._verified, pairs), strict=True):
                    if window is not None and self._may_join(pair):
                        self._join(pair, window)
                        joined.append(pair.whole)
                done(before - len(waiting))
        grown = {self._sets[image] for image in joined}
        return np.array([image for image in self._sets if self._sets[image] in grown], int)

    def _next_pairs(self, waiting: deque[Candidate]) -> list[Candidate]:
        """Take a few untried pairs. One that the others may make needless waits for them."""
        pairs: list[Candidate] = []
        hoped_for, postponed = DisjointSet(), list[Any]()
        while waiting and max(len(pairs), len(postponed) / 4) < _PAIRS_AT_ONCE:
            pair = waiting.popleft()
            key, roots = (pair.whole, pair.part, pair.orientation), self._roots(pair)
            if key in self._tried or not self._may_join(pair):
                continue
            for root in roots:
                hoped_for.add(root)
            if hoped_for.merge(*roots):
                pairs.append(pair)
                self._tried.add(key)
            else:
                postponed.append(pair)
        waiting.extendleft(reversed(postponed))
        return pairs

    def _roots(self, pair: Candidate) -> tuple[int, int]:
        return self._sets[pair.whole], self._sets[pair.part]

    def _may_join(self, pair: Candidate) -> bool:
        """A small copy may fit two pages that differ in their words. It must not unite them."""
        one, other = self._roots(pair)
        evidence = min(self._images[pair.whole].side, self._images[pair.part].side)
        finest = min(self._finest[one], self._finest[other])
        return bool(one != other and finest <= _MOST_REDUCTION * evidence)

    def _verified(self, pair: Candidate) -> Window | None:
        thumbnail = oriented(self._thumbnails[pair.part], pair.orientation)
        window = coarse_window(self._thumbnails[pair.whole], thumbnail, pair.window)
        if window is None:
            return None
        try:
            whole, part = (self._read(self._images[image]) for image in (pair.whole, pair.part))
        except InputError as error:
            warn(f"A file changed during the search: {error}")
            return None
        found = differences(whole, oriented(part, pair.orientation), window)
        return window if any(difference.is_damage for difference in found) else None

    def _join(self, pair: Candidate, window: Window) -> None:
        finest = max(self._finest[root] for root in self._roots(pair))
        self._sets.merge(pair.whole, pair.part)
        self._finest[self._sets[pair.whole]] = finest
        top, bottom, left, right = window
        share = round((bottom - top) * (right - left) * 20) / 20  # Alignment is not exact.
        self._shown[pair.part] = min(self._shown[pair.part], share * self._shown[pair.whole])


def _best_first(group: list[tuple[Summary, float]], names: dict[Path, list[Path]]) -> list[Path]:
    ranks = {}
    for image, shown in group:
        worth = math.prod(image.size) * shown**2 * (1 if image.is_colour else _WORTH_OF_GREY)
        for path in names[image.path]:
            age = path.is_symlink(), path.lstat().st_mtime_ns if path.exists() else math.inf
            ranks[path] = -worth, image.step, round(image.burnt, 2), *age, len(path.name), path
    return sorted(ranks, key=ranks.__getitem__)
