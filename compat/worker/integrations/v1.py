"""Orbax's v1 API."""

from __future__ import annotations

import importlib
import inspect
from pathlib import Path
from typing import Any

from ..failures import UnsupportedError, require


def probe(action: str) -> None:
    require(["orbax.checkpoint.v1.load_pytree"])
    _, save, load = v1_api()
    if "checkpointable_name" not in inspect.signature(save if action == "save" else load).parameters:
        raise UnsupportedError("this Orbax's v1 API cannot name what it saves and loads")


def v1_api() -> tuple[Any, Any, Any]:
    """Orbax 0.12 renamed save_pytree and load_pytree."""
    v1 = importlib.import_module("orbax.checkpoint").v1
    return (v1, v1.save, v1.load) if hasattr(v1, "save") else (v1, v1.save_pytree, v1.load_pytree)


def save_v1(directory: Path, tree: Any) -> None:
    _, save, _ = v1_api()
    save(directory / "1", tree, checkpointable_name="state")


def load_v1(directory: Path, target: Any) -> Any:
    _, _, load = v1_api()
    if (directory / "1/_CHECKPOINT_METADATA").exists() or (directory / "0").exists():
        return load(directory / "1", target, checkpointable_name="state")
    # A bare Checkpointer writes the tree with no step folder around it.
    return load(directory / "1/state", target, checkpointable_name=None)
