"""Flax's msgpack, which can only be read whole."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flax import serialization

from .trees import leaves_of


def read_msgpack(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from leaves_of(serialization.msgpack_restore(path.read_bytes()))
