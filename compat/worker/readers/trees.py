"""Name the leaves of a loaded tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

Wanted = Callable[[Any], bool]


class InList(int):
    """A position in a list, as a key."""


class InTuple(int):
    """A position in a tuple, as a key."""


class Keys(tuple):  # type: ignore[type-arg]
    """The keys that lead to a leaf. The last of them lie in `containers`, one in each."""

    containers: tuple[Any, ...] = ()


def leaves_of(node: Any, path: tuple[Any, ...] = (), above: tuple[Any, ...] = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield each leaf with its keys. None and an empty container are leaves too."""
    if (isinstance(node, dict) or type(node).__name__ == "FrozenDict") and node:
        for key, child in node.items():
            yield from leaves_of(child, (*path, key), (*above, node))
    elif isinstance(node, (list, tuple)) and node:
        position = InList if isinstance(node, list) else InTuple
        for key, child in zip(getattr(node, "_fields", map(position, range(len(node)))), node):
            yield from leaves_of(child, (*path, key), (*above, node))
    else:
        keys = Keys(path)
        keys.containers = above
        yield keys, node


def path_text(keys: Any) -> str:
    return "/".join(map(str, keys))


def everything(keys: Any) -> bool:
    return True
