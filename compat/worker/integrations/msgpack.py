"""Flax's own serialization, in the file that flax.training.checkpoints wrote before it used Orbax."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from flax import serialization


def save_msgpack(directory: Path, tree: Any) -> None:
    (directory / "checkpoint_1").write_bytes(serialization.to_bytes(tree))


def load_msgpack(directory: Path, target: Any) -> Any:
    return serialization.from_bytes(target, (directory / "checkpoint_1").read_bytes())
