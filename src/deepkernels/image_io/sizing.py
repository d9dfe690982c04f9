"""The size and channels at which a set of images is read."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from deepkernels.image_io.images import Source, read_image, shape_of
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, counted, warn
from deepkernels.runtime.progress import each

Shape = tuple[int, int, int]
Failures = dict[int, str]
Result = TypeVar("Result")

USUAL_SIDE = 32
_SIDE_STEP = 8  # The pools divide such sides evenly.
_MOST_STRETCH = 4


def read_each(
    sources: Sequence[Source],
    read: Callable[[Source], Result],
    failures: Failures,
    order: Iterable[int] | None = None,
) -> Iterator[tuple[int, Result]]:
    """Yield each readable source's position and result, and note in `failures` why others are not.

    `order` gives the positions to read, perhaps through `progress.each`; by default, all.
    """
    for index in range(len(sources)) if order is None else order:
        try:
            result = read(sources[index])
        except InputError as error:
            failures[index] = str(error)
        else:
            yield index, result


def find_shapes(sources: Sequence[Source]) -> tuple[Array, Failures]:
    """Return the shapes of the images whose headers can be read, and why the others cannot."""
    if isinstance(sources, np.ndarray):
        return np.array([sources.shape[1:]]), {}
    failures = Failures()
    shapes = [shape for _, shape in read_each(sources, shape_of, failures)]
    if not shapes:
        raise none_readable(failures)
    return np.array(shapes), failures


def working_shape(shapes: Array, side: int | None) -> Shape:
    """Return the median proportions at an area of `side` squared; by default, of 32 at most."""
    height, width = np.median(shapes[:, :2], axis=0)
    side_used = side or min(USUAL_SIDE, math.sqrt(height * width))
    stretch = math.sqrt(np.clip(height / width, 1 / _MOST_STRETCH, _MOST_STRETCH))
    rows, columns = (
        _SIDE_STEP * max(1, math.floor(length / _SIDE_STEP + 0.5))
        for length in (side_used * stretch, side_used / stretch)
    )
    return rows, columns, working_channels(shapes)


def working_channels(shapes: Array) -> int:
    """Return the commonest number of channels. Grey among colour images becomes colour."""
    counts = np.where(shapes[:, 2] == 1, 3, shapes[:, 2])
    commonest = int(np.bincount(counts).argmax())
    return int(shapes[counts == commonest, 2].max())


def read_all(
    sources: Sequence[Source], shape: Shape, *, guess_depth: bool = False
) -> tuple[Array, Failures]:
    """Return the readable images at a shape, one at a time so that none is held at full size."""
    memory.require(
        12 * len(sources) * math.prod(shape),
        f"Reading {len(sources):,} images",
        "Use a smaller size.",
    )
    images, failures = np.empty((len(sources), *shape), np.float32), Failures()
    read = partial(read_image, size=shape[:2], channels=shape[2], guess_depth=guess_depth)
    order = each(range(len(sources)), "Reading images")
    for index, image in read_each(sources, read, failures, order):
        images[index - len(failures)] = image
    return images[: len(sources) - len(failures)], failures


def none_readable(failures: Failures) -> InputError:
    first = next(iter(failures.values()))
    return InputError(f"None of the images can be read. The first: {first}")


def warn_of_skipped(failures: Failures) -> None:
    if failures:
        shown = " ".join(list(failures.values())[:10]) + " ..." * (len(failures) > 10)
        warn(f"{counted(len(failures), 'unreadable image')} skipped: {shown}")
