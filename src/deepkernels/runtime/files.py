"""Atomic writes, and errors that name their file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepkernels.runtime.errors import InputError

PathLike = str | os.PathLike[str]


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
    """Refuse an output path before the work starts, not after."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"{path} cannot be written: the folder {target.parent} does not exist.")
    if target.exists() and any(Path(p).exists() and target.samefile(p) for p in inputs):
        raise InputError(f"{path} is also an input; choose another name for the output.")
    if not os.access(target if _is_stream(target) else target.parent, os.W_OK):
        raise InputError(f"{path} cannot be written: permission denied.")


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only once the block has succeeded."""
    check_writable(path)
    if _is_stream(Path(path)):  # A device or a pipe must not be replaced.
        yield Path(path)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.partial{target.suffix}")
    try:
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
