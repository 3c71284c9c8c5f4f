"""Find the leaves of a checkpoint: in a loaded tree, in the shards of a model, and behind a pointer."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

Wanted = Callable[[Any], bool]
# Flax stores a large array beside its file, and this text in its place.
PLACEHOLDER = "//GDAPlaceholder:"
SHARD = re.compile(r"(?P<stem>.*)-(?P<number>\d+)-of-(?P<of>\d+)(?P<suffix>\.\w+)")


class InList(int):
    """This key is a position in a list."""


class InTuple(int):
    """This key is a position in a tuple."""


class Keys(tuple):  # type: ignore[type-arg]
    """These keys lead to a leaf. `containers` has the container of each of the last ones."""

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


def shard_files(path: Path) -> list[Path]:
    """Return the files that an index lists, or all the shards with this file's name, or else the file itself."""
    if path.suffix == ".json":
        return sorted({path.parent / name for name in json.loads(path.read_bytes())["weight_map"].values()})
    if not (own := SHARD.fullmatch(path.name)):
        return [path]
    others = filter(None, (SHARD.fullmatch(file.name) for file in path.parent.iterdir()))
    family = own.group("stem", "of", "suffix")
    return sorted(path.parent / match[0] for match in others if match.group("stem", "of", "suffix") == family)


def is_pointer(node: Any) -> bool:
    """Return whether a leaf only says where an array lies, as T5X's TensorStore specs and Flax's placeholders do."""
    is_spec = isinstance(node, dict) and "kvstore" in node and isinstance(node.get("driver"), str)
    return is_spec or (isinstance(node, str) and node.startswith(PLACEHOLDER))


def pointers_in(node: Any, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if is_pointer(node):
        yield keys, node
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from pointers_in(child, (*keys, key))


def pointer_target(pointer: Any, file: Path) -> Path:
    """Return the array's folder, which is always beside the file, even if a spec names the writer's disk or bucket."""
    if isinstance(pointer, str):
        folder, place = file.with_name(f"{file.name}_gda"), PurePosixPath(pointer[len(PLACEHOLDER) :])
    else:
        store = pointer["kvstore"]
        parts = [store.get("path", "") if isinstance(store, dict) else store, pointer.get("path", "")]
        folder, place = file.parent, PurePosixPath("/".join(str(part) for part in parts if part))
    is_inside = not place.is_absolute() and ".." not in place.parts and (folder / place).exists()
    return folder / (place if is_inside else place.name)
