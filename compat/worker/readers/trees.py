"""Name the leaves of a loaded tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Wanted = Callable[[Any], bool]


class InList(int):
    """A position in a list, as a key."""


class InTuple(int):
    """A position in a tuple, as a key."""


def leaves_of(node: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """None and an empty container are leaves too."""
    if isinstance(node, Mapping) and node:
        for key, child in node.items():
            yield from leaves_of(child, (*path, key))
    elif isinstance(node, (list, tuple)) and node:
        position = InList if isinstance(node, list) else InTuple
        for key, child in zip(getattr(node, "_fields", map(position, range(len(node)))), node):
            yield from leaves_of(child, (*path, key))
    else:
        yield path, node


def path_text(keys: Any) -> str:
    return "/".join(map(str, keys))


def everything(keys: Any) -> bool:
    return True
