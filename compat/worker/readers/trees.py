"""Name the leaves of a loaded tree."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def leaves_of(node: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """None and an empty container are leaves too."""
    if isinstance(node, (dict, list, tuple)) and node:
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves_of(child, (*path, key))
    else:
        yield path, node
