"""The file that holds a model: safetensors arrays, with a JSON tree of their meaning in the header.

Reading runs no code from the file. A checksum covers the tree and every array.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from deepkernels.io.files import PathLike, about, existing_file, replacing
from deepkernels.runtime import limits, memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError

FORMAT_VERSION = 1
_FORMAT = "deepkernels"

# An object to its stable type name and fields, and back.
Describe = Callable[[Any], tuple[str, dict[str, Any]]]
Build = Callable[[str, dict[str, Any]], Any]


def _refuse(value: Any, *_: Any) -> Any:
    raise InputError(f"{value!r} cannot be stored in this file.")


def write(path: PathLike, value: Any, describe: Describe = _refuse) -> None:
    """Write plain values, arrays, and the objects that `describe` knows, atomically."""
    arrays: dict[str, Array] = {}
    tree = json.dumps(_encode(value, arrays, describe))
    header = {"format": _FORMAT, "version": str(FORMAT_VERSION), "tree": tree}
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, {**header, "sha256": _checksum(tree, arrays)})
        except SafetensorError as error:
            raise OSError(f"{path} cannot be written: {error}") from error


def read(path: PathLike, build: Build = _refuse) -> Any:
    file = existing_file(path)
    with about(path):
        size = file.stat().st_size
        limits.check(size, limits.MODEL_BYTES, "Bytes in a model file")
        memory.require(2 * size, "Loading it", "Use a machine with more memory.")
        try:
            with safe_open(file, "np") as content:  # type: ignore[no-untyped-call, unused-ignore]
                header = content.metadata() or {}
                _check_header(header)
                arrays = {name: content.get_tensor(name) for name in content.keys()}  # noqa: SIM118
        except (SafetensorError, TypeError, AttributeError) as error:
            raise InputError(
                f"It is not a deepkernels file, or it is cut short ({error})."
            ) from error
        if header.get("sha256") != _checksum(header.get("tree", ""), arrays):
            raise InputError("It is damaged: its checksum does not match its content.")
        try:
            return _decode(json.loads(header["tree"]), arrays, build)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"Its content is not valid ({error!r}).") from error


def _check_header(header: dict[str, str]) -> None:
    version = header.get("version", "")
    if header.get("format") != _FORMAT or not version.isdecimal() or int(version) < 1:
        raise InputError("It is a safetensors file, but deepkernels did not write it.")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"It has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade deepkernels."
        )


def _checksum(tree: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(tree.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _encode(value: Any, arrays: dict[str, Array], describe: Describe) -> Any:
    def encode(item: Any) -> Any:
        return _encode(item, arrays, describe)

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [encode(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[str(len(arrays))] = np.asarray(value, order="C")
        return {"array": str(len(arrays) - 1)}
    if isinstance(value, np.ndarray):
        items = value if value.dtype == object else value.astype(str)
        return {"items": encode(items.tolist()), "dtype": value.dtype.str}
    name, fields = describe(value)
    return {"type": name, "fields": {key: encode(item) for key, item in fields.items()}}


def _decode(tree: Any, arrays: dict[str, Array], build: Build) -> Any:
    def decode(item: Any) -> Any:
        return _decode(item, arrays, build)

    match tree:
        case list():
            return [decode(item) for item in tree]
        case {"tuple": items}:
            return tuple(decode(item) for item in items)
        case {"dict": pairs}:
            return {decode(key): decode(item) for key, item in pairs}
        case {"array": name}:
            return arrays[name]
        case {"items": items, "dtype": dtype}:
            return np.array(decode(items), dtype)
        case dict():
            return build(tree["type"], {key: decode(item) for key, item in tree["fields"].items()})
    return tree
