"""flax.training.checkpoints."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from flax.training import checkpoints


def save_flax_checkpoints(directory: Path, tree: Any) -> None:
    checkpoints.save_checkpoint(str(directory), tree, step=1)


def load_flax_checkpoints(directory: Path, target: Any) -> Any:
    return checkpoints.restore_checkpoint(str(directory), target)
