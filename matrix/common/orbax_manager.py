"""Save and restore several items through Orbax's CheckpointManager, with the calls that each version documents."""

import inspect
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

TAKES_ARGS = "item_names" in inspect.signature(ocp.CheckpointManager).parameters


def _manager(directory: Path, items: dict[str, Any]) -> Any:
    if TAKES_ARGS:
        return ocp.CheckpointManager(directory, item_names=tuple(items))
    return ocp.CheckpointManager(directory, {name: ocp.PyTreeCheckpointer() for name in items})


def write_items(directory: Path, step: int, items: dict[str, Any]) -> None:
    manager = _manager(directory, items)
    if TAKES_ARGS:
        manager.save(step, args=ocp.args.Composite(**{name: ocp.args.StandardSave(items[name]) for name in items}))
    else:
        manager.save(step, items)
    manager.wait_until_finished()
    manager.close()


def read_items(directory: Path, targets: dict[str, Any]) -> dict[str, Any]:
    manager = _manager(directory, targets)
    if TAKES_ARGS:
        args = ocp.args.Composite(**{name: ocp.args.StandardRestore(targets[name]) for name in targets})
        restored = manager.restore(manager.latest_step(), args=args)
    else:
        how = {name: {"restore_args": ocp.checkpoint_utils.construct_restore_args(targets[name])} for name in targets}
        restored = manager.restore(manager.latest_step(), items=targets, restore_kwargs=how)
    manager.close()
    return {name: restored[name] for name in targets}
