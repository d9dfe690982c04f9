"""Trees as JSON: the one encoding of model files, Gram stores and fingerprints."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.storage.objects import describe
from deepkernels.storage.schema import Node


def encode(tree: Any, arrays: dict[str, Array]) -> Any:
    """Return a tree as JSON values. Its numeric arrays are added to `arrays`, and referred to."""
    if isinstance(tree, np.generic):
        tree = tree.item()
    match tree:
        case Node(name, fields):
            return {"type": name, "fields": {k: encode(v, arrays) for k, v in fields.items()}}
        case list():
            return [encode(item, arrays) for item in tree]
        case tuple():
            return {"tuple": encode(list(tree), arrays)}
        case dict():
            return {"dict": [encode(list(pair), arrays) for pair in tree.items()]}
        case np.ndarray() if tree.dtype.kind in "biuf":
            arrays[str(len(arrays))] = np.asarray(tree, order="C")
            return {"array": str(len(arrays) - 1)}
        case np.ndarray():
            items = tree if tree.dtype == object else tree.astype(str)
            return {"items": encode(describe(items.tolist()), arrays), "dtype": tree.dtype.str}
    return tree


def decode(value: Any, arrays: dict[str, Array]) -> Any:
    match value:
        case list():
            return [decode(item, arrays) for item in value]
        case {"tuple": items}:
            return tuple(decode(items, arrays))
        case {"dict": pairs}:
            return dict(decode(pairs, arrays))
        case {"array": name}:
            return arrays[name]
        case {"items": items, "dtype": dtype}:
            return np.array(decode(items, arrays), dtype)
        case dict():
            return Node(value["type"], {k: decode(v, arrays) for k, v in value["fields"].items()})
    return value


def checksum(text: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def fingerprint(settings: Any, data: Iterable[Array] = ()) -> str:
    """Hash settings and data. How a number is spelled, as 2 or as 2.0, does not count."""
    arrays: dict[str, Array] = {}
    values = encode(describe([settings, list(data)]), arrays)
    respelled = json.loads(json.dumps(values), parse_float=_shortest)
    return checksum(json.dumps(respelled, sort_keys=True), arrays)


def _shortest(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number
