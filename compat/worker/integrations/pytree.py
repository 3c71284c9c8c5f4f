"""Orbax's PyTreeCheckpointer, with its storage options."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from ..failures import UnsupportedError, require

SMALL_BYTES = 1 << 14


def probe(action: str, **options: bool) -> None:
    for option in options:
        if option == "small_chunks":
            require(["orbax.checkpoint.SaveArgs.chunk_byte_size"])
        elif option == "small_files":
            require(["orbax.checkpoint.args.PyTreeSave.ocdbt_target_data_file_size"])
        elif option not in inspect.signature(ocp.PyTreeCheckpointHandler).parameters:
            raise UnsupportedError(f"PyTreeCheckpointHandler has no {option}")


def save_pytree(
    directory: Path, tree: Any, small_chunks: bool = False, small_files: bool = False, **options: bool
) -> None:
    checkpointer, limits = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)), {}
    if small_chunks:
        limits["save_args"] = jax.tree_util.tree_map(lambda _: ocp.SaveArgs(chunk_byte_size=SMALL_BYTES), tree)
    if small_files:
        checkpointer.save(
            directory / "1/state", args=ocp.args.PyTreeSave(tree, ocdbt_target_data_file_size=SMALL_BYTES)
        )
    else:
        checkpointer.save(directory / "1/state", tree, **limits)


def load_pytree(directory: Path, target: Any, **options: bool) -> Any:
    checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options))
    return checkpointer.restore(directory / "1/state", item=target, **restore_arguments(target))


def restore_arguments(target: Any) -> dict[str, Any]:
    return {} if target is None else {"restore_args": ocp.checkpoint_utils.construct_restore_args(target)}
