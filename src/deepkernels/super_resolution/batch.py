"""Where the enlargements of many files go, and which of them are there already."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from deepkernels.image_io.decoding import declared_shape
from deepkernels.image_io.folders import image_files
from deepkernels.image_io.photos import FORMATS
from deepkernels.runtime.errors import InputError


def targets_in(folder: Path, given: Sequence[Path], suffix: str | None) -> dict[Path, Path]:
    """Return a file in `folder` for each image, laid out as below the inputs' common folder.

    Without a `suffix`, an image keeps its format, or becomes a PNG if that cannot be written.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Several images need a folder to be written to.")
    places = [Path(os.path.abspath(path)) for path in given]  # noqa: PTH100 (links keep their names)
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in places]))
    names: dict[Path, Path] = {}
    for path, place in zip(given, places, strict=True):
        for source in _images_for(path, folder):
            names.setdefault(place.relative_to(root) / source.relative_to(path), source)
    wanted = {name: name.with_suffix(suffix or _own_suffix(name)) for name in names}
    # Some file systems ignore case. Where a.jpg and a.png would meet, one becomes a.jpg.png.
    uses = Counter(str(name).casefold() for name in wanted.values())
    for name, new in wanted.items():
        if new != name and uses[str(new).casefold()] > 1:
            wanted[name] = name.with_name(name.name + new.suffix)
    return {source: folder / wanted[name] for name, source in names.items()}


def _images_for(path: Path, folder: Path) -> list[Path]:
    """Return a file itself, or a folder's images but for the results of an earlier run."""
    holder = path if path.is_dir() else path.parent
    if folder.exists() and holder.exists() and folder.samefile(holder):
        raise InputError(f"{folder} also holds the input; choose another folder for the output.")
    if not path.is_dir():
        return [path]
    output = folder.resolve()
    if path.resolve().is_relative_to(output):
        return image_files(path)
    return [file for file in image_files(path) if not file.parent.resolve().is_relative_to(output)]


def _own_suffix(path: Path) -> str:
    return path.suffix if path.suffix.lower() in FORMATS else ".png"


def is_done(source: Path, target: Path, scale: int) -> bool:
    """Say whether `target` has the enlarged size, and is no older than `source`."""
    with suppress(InputError, OSError):
        if target.stat().st_mtime_ns >= source.stat().st_mtime_ns:
            height, width, _ = declared_shape(source)
            return declared_shape(target)[:2] == (scale * height, scale * width)
    return False
