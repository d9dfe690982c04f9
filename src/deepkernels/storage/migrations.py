"""The format version, and the steps by which a tree of any earlier one reaches it."""

from functools import partial
from typing import Any

from deepkernels.runtime.errors import InputError
from deepkernels.storage.schema import Node, map_nodes
from deepkernels.storage.types import TYPES

FORMAT_VERSION = 2


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"It is from a newer release: it has format version {version}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade deepkernels."
        )


def upgraded(tree: Any, version: int) -> Any:
    """Return a tree of this format version as the present one would have it."""
    for following in range(version + 1, FORMAT_VERSION + 1):
        tree = map_nodes(tree, partial(_upgraded_node, following))
    return tree


def _upgraded_node(version: int, node: Node) -> Node:
    upgrade = TYPES[node.type].upgrades.get(version) if node.type in TYPES else None
    return node if upgrade is None else upgrade(node)
