"""Read a msgpack file of Flax or T5X, which can only be read whole, and the arrays that it points at."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flax import serialization

from .leaves import is_pointer, leaves_of, pointer_target


def read_msgpack(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from follow_pointers(serialization.msgpack_restore(path.read_bytes()), (), path)


def follow_pointers(node: Any, keys: tuple[Any, ...], file: Path) -> Iterator[tuple[Any, Any]]:
    if is_pointer(node):
        import tensorstore

        folder = pointer_target(node, file).absolute()
        driver = "zarr3" if (folder / "zarr.json").exists() else "zarr"
        spec = {"driver": driver, "kvstore": {"driver": "file", "path": str(folder)}}
        yield keys, tensorstore.open(spec, open=True, read=True).result().read().result()
    elif isinstance(node, dict) and node:
        for key, child in node.items():
            yield from follow_pointers(child, (*keys, key), file)
    else:
        yield from leaves_of(node, keys)
