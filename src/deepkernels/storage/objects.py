"""From objects to trees of nodes and back, by the declarations in `types/`."""

import inspect
import os
from importlib import import_module
from typing import Any

import numpy as np

from deepkernels.runtime.errors import InputError, listed, warn
from deepkernels.runtime.fitting import fitted_attributes
from deepkernels.storage.schema import Node, map_nodes, map_tree
from deepkernels.storage.types import TYPES


def type_name(value: Any) -> str | None:
    """Return the name under which an object's class is stored, if it is."""
    place = f"{type(value).__module__}:{type(value).__qualname__}"
    return next((n for n, stored in TYPES.items() if f"deepkernels.{stored.place}" == place), None)


def class_of(name: str) -> Any:
    module, class_name = TYPES[name].place.split(":")
    return getattr(import_module(f"deepkernels.{module}"), class_name)


def describe(value: Any) -> Any:
    """Return a tree of nodes, containers, arrays and plain values."""
    return map_tree(value, _described)


def build(tree: Any) -> Any:
    """Return the objects of a tree of the present format version."""
    return map_nodes(tree, _built)


def _described(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str | np.generic | np.ndarray):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.random.RandomState):  # Its draws are already in the fitted state.
        return None
    if isinstance(value, np.dtype) or value is np.float32 or value is np.float64:
        return np.dtype(value).name
    if (name := type_name(value)) is None:
        raise InputError(
            f"A {type(value).__name__} cannot be saved: only deepkernels' own estimators and "
            "kernels, with plain values as arguments, can. Use joblib for others."
        )
    return Node(name, _arguments(value, TYPES[name].is_setting) | _fitted(value, name))


def _arguments(value: Any, omit_defaults: bool) -> dict[str, Any]:
    arguments = {}
    for name, parameter in inspect.signature(type(value)).parameters.items():
        argument = describe(getattr(value, name))
        can_omit = omit_defaults and parameter.default is not parameter.empty
        if not (can_omit and argument == describe(parameter.default)):
            arguments[name] = argument
    return arguments


def _fitted(value: Any, name: str) -> dict[str, Any]:
    present = set(fitted_attributes(value))
    declared = TYPES[name].fitted.split()
    if foreign := sorted(present.difference(declared)):
        warn(f"Not saved, since a {type(value).__name__} does not declare them: {listed(foreign)}.")
    return {key: describe(getattr(value, key)) for key in declared if key in present}


def _built(node: Node) -> Any:
    unknown = InputError(f"It holds a {node.type!r} from a newer release. Upgrade deepkernels.")
    if node.type not in TYPES:
        raise unknown
    kind = class_of(node.type)
    arguments = {key: item for key, item in node.fields.items() if not key.endswith("_")}
    if not set(arguments) <= set(inspect.signature(kind).parameters):
        raise unknown
    value = kind(**arguments)
    vars(value).update(node.without(*arguments).fields)
    return value
