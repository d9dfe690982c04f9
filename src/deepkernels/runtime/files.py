"""Atomic writes, and errors that name their file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepkernels.runtime.drafts import draft_folder
from deepkernels.runtime.errors import InputError

PathLike = str | os.PathLike[str]

# HEIC cannot be read, but it is listed so that such photos are named and not silently passed over.
_IMAGE_SUFFIXES = re.compile(
    r"\.(jpe?g|jfif|jp2|png|bmp|gif|tiff?|webp|p[bgpn]m|avif|hei[cf])$", re.IGNORECASE
)


def is_image_name(name: object) -> bool:
    return isinstance(name, str) and _IMAGE_SUFFIXES.search(name.strip()) is not None


@contextmanager
def about(path: PathLike) -> Iterator[None]:
    """Put the file's name in front of any `InputError` from the block."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error.__cause__


def existing_file(path: PathLike) -> Path:
    found = Path(path)
    if not found.is_file():
        raise InputError(
            f"{path} is a folder, not a file." if found.is_dir() else f"{path} does not exist."
        )
    return found


def check_writable(path: PathLike, *inputs: PathLike) -> None:
    """Refuse an output path before the work starts. A folder of `inputs` stands for its images."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"{path} cannot be written: the folder {target.parent} does not exist.")
    if target.exists() and any(_is_read_from(target, Path(each)) for each in inputs):
        raise InputError(f"{path} is also an input; choose another name for the output.")
    if not os.access(target if _is_stream(target) else target.parent, os.W_OK):
        raise InputError(f"{path} cannot be written: permission denied.")


def _is_read_from(file: Path, source: Path) -> bool:
    if not source.is_dir():
        return source.exists() and file.samefile(source)
    return any(
        is_image_name(spelling.name) and any(folder.samefile(source) for folder in spelling.parents)
        for spelling in (file.absolute(), file.resolve())  # The folder may hold links, or be one.
    )


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


@contextmanager
def writing_to(path: PathLike) -> Iterator[None]:
    """Name `path` in a system error such as a full disk, which would name a draft or nothing."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only once the block has succeeded."""
    check_writable(path)
    with writing_to(path):
        if _is_stream(Path(path)):  # A device or a pipe must not be replaced.
            yield Path(path)
            return
        target = Path(path).resolve()
        with draft_folder(target.parent) as folder:
            draft = folder / target.name
            draft.touch()
            mode = (target if target.exists() else draft).stat().st_mode
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(target)
