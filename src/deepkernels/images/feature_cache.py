"""A backbone's features on disk, keyed by the image's content and the backbone's weights."""

import hashlib
import io
import os
from pathlib import Path

import numpy as np
import platformdirs

from deepkernels.image_io.decoding import Source, is_path
from deepkernels.image_io.images import read_image
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, warn
from deepkernels.runtime.files import replacing

_VERSION = "features-2"  # Changes whenever the same image and weights would give other features.
_CHECKSUM_BYTES = 32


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
    """Return cached maps, or None if they are missing or damaged."""
    try:
        content = (place / f"{name}.npy").read_bytes()
    except OSError:
        return None
    body, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    return np.load(io.BytesIO(body)) if hashlib.sha256(body).digest() == checksum else None


def write(place: Path, name: str, maps: Array) -> None:
    """Write maps in NumPy's format, followed by their checksum."""
    np.save(body := io.BytesIO(), maps)
    try:
        place.mkdir(parents=True, exist_ok=True)
        with replacing(place / f"{name}.npy") as draft:
            draft.write_bytes(body.getvalue() + hashlib.sha256(body.getvalue()).digest())
    except (OSError, InputError):
        warn(f"Features cannot be cached in {place}. Set DEEPKERNELS_CACHE to a writable folder.")
