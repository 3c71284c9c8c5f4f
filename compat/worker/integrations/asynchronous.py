"""Orbax's AsyncCheckpointer."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from .pytree import restore_arguments


def save_asynchronous(directory: Path, tree: Any) -> None:
    checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler())
    checkpointer.save(directory / "1/state", tree)
    checkpointer.wait_until_finished()


def load_asynchronous(directory: Path, target: Any) -> Any:
    checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler())
    return checkpointer.restore(directory / "1/state", item=target, **restore_arguments(target))
