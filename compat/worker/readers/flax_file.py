"""Flax's msgpack, which can only be read whole."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flax import serialization

from .pointers import is_pointer, pointed_at
from .trees import leaves_of


def read_msgpack(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from followed(serialization.msgpack_restore(path.read_bytes()), (), path)


def followed(node: Any, keys: tuple[Any, ...], file: Path) -> Iterator[tuple[Any, Any]]:
    if is_pointer(node):
        import tensorstore

        folder = pointed_at(node, file).absolute()
        driver = "zarr3" if (folder / "zarr.json").exists() else "zarr"
        spec = {"driver": driver, "kvstore": {"driver": "file", "path": str(folder)}}
        yield keys, tensorstore.open(spec, open=True, read=True).result().read().result()
    elif isinstance(node, dict) and node:
        for key, child in node.items():
            yield from followed(child, (*keys, key), file)
    else:
        yield from leaves_of(node, keys)
