"""Open the run that a step lies in with a CheckpointManager, and restore the step, as a trainer does."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from .orbax_folder import read_leaf_by_leaf
from .trees import Wanted, everything, leaves_of

OWN_HANDLER = re.compile(r"orbax\.checkpoint\._src\.handlers\..*\.(PyTree|Standard|Json)CheckpointHandler")
STEP_NAME = re.compile(r"(?s)(.*_)?([0-9]+)")


def open_with_manager(step: Path) -> Iterator[tuple[Any, Any]]:
    manager = ocp.CheckpointManager(step.parent, ocp.PyTreeCheckpointer(), options=options_for(step))
    yield ("latest_step",), latest_step_of(manager, step)


def read_through_manager(step: Path) -> Iterator[tuple[Any, Any]]:
    """Restore a step with no target, and with no arguments at all if the manager can know what its items are."""
    jax.config.update("jax_enable_x64", True)  # or 64-bit values would be narrowed
    names, described = trees_in(step), step / "_CHECKPOINT_METADATA"
    handlers = json.loads(described.read_bytes()).get("item_handlers", {}) if described.exists() else {}
    knows_items = handlers and all(map(OWN_HANDLER.fullmatch, handlers.values()))
    if knows_items and "custom_metadata" in inspect.signature(ocp.CheckpointManager.save).parameters:
        restored = restore_latest(ocp.CheckpointManager(step.parent, options=options_for(step)), step)
        restored = {"default": restored} if set(handlers) - {"metrics"} == {"default"} else restored
    else:
        restored = restored_by_manager(step, {name: {} for name in names})
    for name in names:
        yield from leaves_of(restored[name], (name,))


def read_some_through_manager(step: Path, wanted: Wanted = everything) -> Iterator[tuple[Any, Any]]:
    """Restore the wanted leaves of a step as NumPy arrays, which takes little memory and no devices."""
    for name in trees_in(step):

        def restore(path: Path, **options: Any) -> Any:
            return restored_by_manager(step, {path.name: options})[path.name]

        found = read_leaf_by_leaf(step / name, lambda keys: wanted((name, *keys)), restore)  # noqa: B023
        yield from (((name, *keys), leaf) for keys, leaf in found)


def trees_in(step: Path) -> list[str]:
    return sorted(file.parent.name for file in step.glob("*/_METADATA") if not file.with_name("checkpoint").is_dir())


def restored_by_manager(step: Path, options: dict[str, dict[str, Any]]) -> Any:
    """`options` holds the arguments of PyTreeRestore for each item."""
    if "item_names" in inspect.signature(ocp.CheckpointManager).parameters:
        manager = ocp.CheckpointManager(step.parent, options=options_for(step), item_names=tuple(options))
        items = {name: ocp.args.PyTreeRestore(**own) for name, own in options.items()}
        return restore_latest(manager, step, args=ocp.args.Composite(**items))
    manager = ocp.CheckpointManager(
        step.parent, {name: ocp.PyTreeCheckpointer() for name in options}, options_for(step)
    )
    items = {name: own.pop("item", None) for name, own in options.items()}
    return restore_latest(manager, step, items=items, restore_kwargs=options)


def restore_latest(manager: Any, step: Path, **options: Any) -> Any:
    if (step.parent / "metadata").is_dir():
        manager.metadata()
    return manager.restore(latest_step_of(manager, step), **options)


def options_for(step: Path) -> Any:
    prefix = STEP_NAME.findall(step.name)[0][0]
    # The last step may have outgrown the zeros in front, so the shortest name gives their number.
    names = (re.fullmatch(re.escape(prefix) + "([0-9]+)", each.name) for each in step.parent.iterdir() if each.is_dir())
    length = min(len(name[1]) for name in names if name)
    naming = {"step_prefix": prefix[:-1] if prefix else None, "step_format_fixed_length": length}
    return ocp.CheckpointManagerOptions(**naming, create=False, read_only=True, save_interval_steps=0)


def latest_step_of(manager: Any, step: Path) -> int:
    number = int(STEP_NAME.findall(step.name)[0][1])
    if (latest := manager.latest_step()) != number:
        raise ValueError(f"its latest step is {latest}, and not {number}")
    return number
