"""A backbone's features on disk, keyed by the image's content and the backbone's weights."""

import hashlib
import os
from pathlib import Path

import numpy as np
import platformdirs

from deepkernels.image_io.images import Source, is_path, read_image
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, warn
from deepkernels.runtime.files import replacing

_VERSION = "features-1"  # Changes whenever the same image and weights would give other features.


def folder(digest: str, variant: str) -> Path:
    root = os.environ.get("DEEPKERNELS_CACHE") or platformdirs.user_cache_dir("deepkernels")
    return Path(root, _VERSION, digest[:16], variant)


def key(source: Source) -> str:
    """Return a hash of an image's content. What cannot be read gets a key that is never stored."""
    try:
        if is_path(source):
            with Path(source).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        pixels = read_image(source)
    except (OSError, InputError):
        return "unreadable"
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()


def read(place: Path, name: str) -> Array | None:
    try:
        return np.load(place / f"{name}.npy")
    except (OSError, ValueError, EOFError):
        return None


def write(place: Path, name: str, maps: Array) -> None:
    try:
        place.mkdir(parents=True, exist_ok=True)
        with replacing(place / f"{name}.npy") as draft:
            np.save(draft, maps)
    except (OSError, InputError):
        warn(f"Features cannot be cached in {place}. Set DEEPKERNELS_CACHE to a writable folder.")
