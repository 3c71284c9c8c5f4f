"""Orbax's CheckpointManager with two steps and two items, through `items=` or through `args=`."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp

from ..failures import UnsupportedError
from .pytree import restore_arguments


def probe(action: str, items: bool = False) -> None:
    if not items and "item_names" not in inspect.signature(ocp.CheckpointManager.__init__).parameters:
        raise UnsupportedError("this Orbax has no args= API")


def open_manager(directory: Path, items: bool) -> Any:
    if not items:
        return ocp.CheckpointManager(directory, item_names=("state", "notes"))
    checkpointers = {"state": ocp.PyTreeCheckpointer(), "notes": ocp.Checkpointer(ocp.JsonCheckpointHandler())}
    return ocp.CheckpointManager(directory, checkpointers)


def save_manager(directory: Path, tree: Any, items: bool = False) -> None:
    manager = open_manager(directory, items)
    for step, state in enumerate([{"earlier_step": np.zeros(1)}, tree]):
        if items:
            manager.save(step, items={"state": state, "notes": {"step": step}})
        else:
            notes = ocp.args.JsonSave({"step": step})
            manager.save(step, args=ocp.args.Composite(state=ocp.args.PyTreeSave(state), notes=notes))
    manager.wait_until_finished()


def load_manager(directory: Path, target: Any, items: bool = False) -> Any:
    manager, arguments = open_manager(directory, items), restore_arguments(target)
    if items:
        wanted = {"state": target, "notes": None}
        restored = manager.restore(manager.latest_step(), items=wanted, restore_kwargs={"state": arguments})
    else:
        parts = ocp.args.Composite(state=ocp.args.PyTreeRestore(target, **arguments), notes=ocp.args.JsonRestore())
        restored = manager.restore(manager.latest_step(), args=parts)
    if restored["notes"] != {"step": 1}:  # as an extra value, for the judge to report
        return {**restored["state"], "wrong_notes": repr(restored["notes"])}
    return restored["state"]
