"""The file that holds a tree: safetensors arrays, with the JSON of their meaning in the header.

Reading runs no code from the file. A checksum covers the JSON and every array.
"""

import json
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from deepkernels.runtime import limits, memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.files import PathLike, about, existing_file, replacing
from deepkernels.storage import migrations
from deepkernels.storage.encoding import checksum, decode, encode
from deepkernels.storage.objects import build, describe

_FORMAT = "deepkernels"


def write(path: PathLike, value: Any) -> None:
    """Write plain values, arrays, and objects of the stored types, atomically."""
    arrays: dict[str, Array] = {}
    text = json.dumps(encode(describe(value), arrays))
    header = {"format": _FORMAT, "version": str(migrations.FORMAT_VERSION), "tree": text}
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, {**header, "sha256": checksum(_signed(header), arrays)})
        except SafetensorError as error:
            raise OSError(f"{path} cannot be written: {error}") from error


def read(path: PathLike) -> Any:
    """Return what `write` was given, in this release or an earlier one."""
    with about(path):
        header, arrays = _checked_content(path)
        try:
            tree = decode(json.loads(header["tree"]), arrays)
            return build(migrations.upgraded(tree, int(header["version"])))
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"Its content is not valid ({error!r}).") from error


def _checked_content(path: PathLike) -> tuple[dict[str, str], dict[str, Array]]:
    file = existing_file(path)
    size = file.stat().st_size
    limits.check(size, limits.MODEL_BYTES, "Bytes in a model file")
    memory.require(2 * size, "Loading it", "Use a machine with more memory.")
    try:
        with safe_open(file, "np") as content:  # type: ignore[no-untyped-call, unused-ignore]
            header = content.metadata() or {}
            version = header.get("version", "")
            if header.get("format") != _FORMAT or not version.isdecimal() or int(version) < 1:
                raise InputError("It is a safetensors file, but deepkernels did not write it.")
            migrations.check_version(int(version))
            arrays = {name: content.get_tensor(name) for name in content.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError, AttributeError) as error:
        raise InputError(f"It is not a deepkernels file, or it is cut short ({error}).") from error
    if header.get("sha256") != checksum(_signed(header), arrays):
        raise InputError("It is damaged: its checksum does not match its content.")
    return header, arrays


def _signed(header: dict[str, str]) -> str:
    """Return the text under the checksum. The version decides the upgrades, so it counts too."""
    return header.get("tree", "") + ("" if header["version"] == "1" else header["version"])
