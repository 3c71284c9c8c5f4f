"""Orbax's StandardCheckpointer."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp


def save_standard(directory: Path, tree: Any) -> None:
    checkpointer = ocp.StandardCheckpointer()
    checkpointer.save(directory / "1/state", tree)
    if isinstance(checkpointer, ocp.AsyncCheckpointer):  # as it is from Orbax 0.6
        checkpointer.wait_until_finished()


def load_standard(directory: Path, target: Any) -> Any:
    return ocp.StandardCheckpointer().restore(directory / "1/state", target)
