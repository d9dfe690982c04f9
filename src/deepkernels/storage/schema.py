"""The terms in which `types/` declares what each class stores, and how it was stored before."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Node:
    """An object as a file holds it: a stable type name and fields, tied to no class."""

    type: str
    fields: dict[str, Any]

    def with_fields(self, **values: Any) -> "Node":
        return replace(self, fields=self.fields | values)

    def renamed(self, **new_names: str) -> "Node":
        fields = {new_names.get(name, name): value for name, value in self.fields.items()}
        return replace(self, fields=fields)

    def without(self, *names: str) -> "Node":
        return replace(self, fields={k: v for k, v in self.fields.items() if k not in names})


@dataclass(frozen=True)
class Stored:
    """What a class stores: its constructor's arguments, and the attributes that `fit` sets.

    Attributes:
        place: `"module:Class"` below the package. It is imported only when a file needs it.
        fitted: The fitted attributes, separated by spaces.
        is_setting: Whether this is an architecture, a part of one, or a kernel. Arguments at their
            defaults are then left out, so that a new argument changes no file and no fingerprint.
        upgrades: By format version, a function from this type's node in the version before to
            its node in that one. The node's fields have been upgraded already, and the result may
            be of another type.
    """

    place: str
    fitted: str = ""
    is_setting: bool = False
    upgrades: dict[int, Callable[[Node], Node]] = field(default_factory=dict)


def map_tree(tree: Any, on_leaf: Callable[[Any], Any]) -> Any:
    """Rebuild lists, tuples and dictionaries, with a function applied to everything else."""
    if isinstance(tree, list):
        return [map_tree(item, on_leaf) for item in tree]
    if isinstance(tree, tuple):
        return tuple(map_tree(item, on_leaf) for item in tree)
    if isinstance(tree, dict):
        return {key: map_tree(item, on_leaf) for key, item in tree.items()}
    return on_leaf(tree)


def map_nodes(tree: Any, on_node: Callable[[Node], Any]) -> Any:
    """Apply a function to every node of a tree, the innermost first."""

    def visit(leaf: Any) -> Any:
        if not isinstance(leaf, Node):
            return leaf
        return on_node(Node(leaf.type, map_tree(leaf.fields, visit)))

    return map_tree(tree, visit)
