"""Save a few sharded arrays through Orbax, with the options that change what it does on disk."""

import inspect
import unittest
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import stepping
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from resuming import start_values

REQUIRES = ["orbax.checkpoint"]
SHARES_RANKS = True
OPTIONS = inspect.signature(ocp.CheckpointManagerOptions).parameters


def state_at(step: int) -> Any:
    rows = NamedSharding(Mesh(np.array(jax.devices()), ("devices",)), PartitionSpec("devices"))
    values = {"w": start_values((96, 96), step), "b": start_values((96,), step)}
    return {name: jax.make_array_from_callback(v.shape, rows, v.__getitem__) for name, v in values.items()}


def make_manager(directory: Path, sync: bool = False, keep: int = 0, commit_file: bool = False, store: str = "") -> Any:
    options: dict[str, Any] = {"max_to_keep": keep or None}
    if sync and "enable_async_checkpointing" in OPTIONS:  # before that option, a manager is synchronous
        options["enable_async_checkpointing"] = False
    if commit_file:
        if "temporary_path_class" not in OPTIONS:
            raise unittest.SkipTest("this Orbax writes a commit file only on GCS")
        options["temporary_path_class"] = ocp.path.atomicity.CommitFileTemporaryPath
    handler = ocp.PyTreeCheckpointHandler(
        **{"plain": {"use_ocdbt": False}, "zarr3": {"use_zarr3": True}}.get(store, {})
    )
    if "item_handlers" in inspect.signature(ocp.CheckpointManager).parameters:
        return ocp.CheckpointManager(directory, options=ocp.CheckpointManagerOptions(**options), item_handlers=handler)
    return ocp.CheckpointManager(directory, ocp.Checkpointer(handler), ocp.CheckpointManagerOptions(**options))


def save(directory: Path, step: int, sealed: bool = False, in_place: bool = False, **how: Any) -> Any:
    state = state_at(step)
    with stepping.saving_into(directory, step, sealed) as folder:
        if in_place:
            ocp.PyTreeCheckpointer().save(folder / "latest", state, force=True)
            return state
        manager = make_manager(folder, **how)
        if hasattr(ocp, "args") and "args" in inspect.signature(manager.save).parameters:
            manager.save(step, args=ocp.args.PyTreeSave(state))
        else:
            manager.save(step, state)
        manager.wait_until_finished()
        manager.close()
    return state


def load(directory: Path, sealed: bool = False, in_place: bool = False, **how: Any) -> Any:
    folder, target = stepping.loading_from(directory, sealed), state_at(0)
    placing = ocp.checkpoint_utils.construct_restore_args(target)
    if in_place:
        return ocp.PyTreeCheckpointer().restore(folder / "latest", target, restore_args=placing)
    manager = make_manager(folder, **how)
    if "args" in inspect.signature(manager.restore).parameters:
        state = manager.restore(manager.latest_step(), args=ocp.args.PyTreeRestore(target, placing))
    else:
        state = manager.restore(manager.latest_step(), target, {"restore_args": placing})
    manager.close()
    return state
