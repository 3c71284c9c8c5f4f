"""Find an object's children, and its static fields, which JAX keeps in the tree's structure."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections import deque
from collections.abc import Mapping
from typing import Any

Pairs = list[tuple[Any, Any]]
# Static data that has no name of its own gets this key.
STATIC = "(static)"


class LibraryData:
    """This stands for the static data of a library's own class, which changes from one version to the next."""


def children_of(node: Any) -> Pairs | None:
    if isinstance(node, Mapping):
        return list(node.items())
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return list(zip(node._fields, node))
    if isinstance(node, (list, tuple, deque)):
        return list(enumerate(node))
    if (registered := _one_level(node)) is not None:
        names = ("key", "name", "idx")
        return [(next(getattr(key, n) for n in names if hasattr(key, n)), child) for (key,), child in registered[0]]
    return _fields(node) if _is_dataclass(node) else None


def static_fields_of(node: Any, children: Pairs) -> Pairs:
    """Return the static fields that are not None. A newer library's classes gain fields that are."""
    if isinstance(node, (Mapping, list, tuple, deque)) or (registered := _one_level(node)) is None:
        return []
    if _is_dataclass(node):
        fields = _fields(node)
    elif _is_library(type(node)):
        fields = [(STATIC, LibraryData())] if registered[1].node_data()[1] else []
    elif not is_own_object(node):
        fields = [(name, value) for name, value in attributes_of(node) if not name.startswith("_")]
    else:
        fields = [(STATIC, registered[1].node_data()[1])]
    dynamic = {name for name, _ in children}
    return [(name, value) for name, value in fields if name not in dynamic and value is not None]


def attributes_of(node: Any) -> Pairs:
    slots = [name for name, _ in inspect.getmembers(type(node), inspect.ismemberdescriptor) if name != "__dict__"]
    return [*getattr(node, "__dict__", {}).items(), *((name, getattr(node, name, None)) for name in slots)]


def is_own_object(node: Any) -> bool:
    """Return whether its attributes are all the user's values, and none the workings of a library."""
    plain = ("object", "ABC", "Generic", "SimpleNamespace", "Namespace", "_AttributeHolder")
    return type(node) is not object and all(c.__name__ in plain or not _is_library(c) for c in type(node).__mro__)


def _is_library(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return file is None or "-packages/" in file or file.startswith(f"{sys.base_prefix}/lib")


def _one_level(node: Any) -> tuple[Any, Any] | None:
    """Return the keyed children and the structure of a node that is registered with JAX."""
    if jax := sys.modules.get("jax"):
        pairs, structure = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda other: other is not node)
        if not (pairs and pairs[0][1] is node):
            return pairs, structure
    return None


def _is_dataclass(node: Any) -> bool:
    return dataclasses.is_dataclass(node) and not isinstance(node, type)


def _fields(node: Any) -> Pairs:
    return [(field.name, getattr(node, field.name, None)) for field in dataclasses.fields(node)]
