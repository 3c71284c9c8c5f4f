"""Leaves that only say where an array lies: the TensorStore specs of T5X, and Flax's placeholders for large arrays."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

PLACEHOLDER = "//GDAPlaceholder:"


def is_pointer(node: Any) -> bool:
    is_spec = isinstance(node, dict) and "kvstore" in node and isinstance(node.get("driver"), str)
    return is_spec or (isinstance(node, str) and node.startswith(PLACEHOLDER))


def pointers_in(node: Any, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if is_pointer(node):
        yield keys, node
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from pointers_in(child, (*keys, key))


def pointed_at(pointer: Any, file: Path) -> Path:
    """Always beside the file. A spec may name the writer's disk or bucket, but its arrays move with it."""
    if isinstance(pointer, str):
        folder, place = file.with_name(f"{file.name}_gda"), PurePosixPath(pointer[len(PLACEHOLDER) :])
    else:
        store = pointer["kvstore"]
        parts = [store.get("path", "") if isinstance(store, dict) else store, pointer.get("path", "")]
        folder, place = file.parent, PurePosixPath("/".join(str(part) for part in parts if part))
    is_inside = not place.is_absolute() and ".." not in place.parts and (folder / place).exists()
    return folder / (place if is_inside else place.name)
