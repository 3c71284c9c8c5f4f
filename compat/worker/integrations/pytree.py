"""Orbax's PyTreeCheckpointer, with its storage options."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from ..failures import UnsupportedError


def probe(action: str, **options: bool) -> None:
    for option in options:
        if option not in inspect.signature(ocp.PyTreeCheckpointHandler).parameters:
            raise UnsupportedError(f"PyTreeCheckpointHandler has no {option}")


def save_pytree(directory: Path, tree: Any, **options: bool) -> None:
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(directory / "1/state", tree)


def load_pytree(directory: Path, target: Any, **options: bool) -> Any:
    checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options))
    return checkpointer.restore(directory / "1/state", item=target, **restore_arguments(target))


def restore_arguments(target: Any) -> dict[str, Any]:
    return {} if target is None else {"restore_args": ocp.checkpoint_utils.construct_restore_args(target)}
