"""Save and load a tree with Flax's own serialization, or with flax.training.checkpoints."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from flax import serialization


def save_msgpack(directory: Path, tree: Any) -> None:
    """Write the file that flax.training.checkpoints wrote before it used Orbax."""
    (directory / "checkpoint_1").write_bytes(serialization.to_bytes(tree))


def load_msgpack(directory: Path, target: Any) -> Any:
    return serialization.from_bytes(target, (directory / "checkpoint_1").read_bytes())


def save_flax_checkpoints(directory: Path, tree: Any) -> None:
    from flax.training import checkpoints

    checkpoints.save_checkpoint(str(directory), tree, step=1)


def load_flax_checkpoints(directory: Path, target: Any) -> Any:
    from flax.training import checkpoints

    return checkpoints.restore_checkpoint(str(directory), target)
