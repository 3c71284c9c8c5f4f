"""Read an Orbax checkpoint of any age, alone or through a CheckpointManager, and write one."""

from __future__ import annotations

import functools
import inspect
import json
import math
import operator
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from .leaves import Wanted, everything, leaves_of
from .spool import MappedSpools, SpooledLeaf

READ_BATCH_BYTES, WRITE_BATCH_BYTES = 1 << 27, 1 << 26
PYTHON_DTYPES = ("int64", "uint64", "float64", "bool")
OWN_HANDLER = re.compile(r"orbax\.checkpoint\._src\.handlers\..*\.(PyTree|Standard|Json)CheckpointHandler")
STEP_NAME = re.compile(r"(?s)(.*_)?([0-9]+)")


def read_with_no_target(path: Path) -> Iterator[tuple[Any, Any]]:
    jax.config.update("jax_enable_x64", True)  # otherwise 64-bit values would be narrowed
    yield from leaves_of(ocp.PyTreeCheckpointer().restore(path))


def read_metadata(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        metadata = ocp.PyTreeCheckpointHandler().metadata(epath.Path(path))
    except ValueError:  # Orbax 0.4 rebuilds the saved mesh even for this, which takes as many devices as saved
        with tempfile.TemporaryDirectory() as view:
            for child in (child for child in path.resolve().iterdir() if child.name != "_sharding"):
                Path(view, child.name).symlink_to(child)
            metadata = ocp.PyTreeCheckpointHandler().metadata(epath.Path(view))
    yield from leaves_of(getattr(metadata, "tree", metadata))


def read_leaf_by_leaf(path: Path, wanted: Wanted = everything, restore: Any = None) -> Iterator[tuple[Any, Any]]:
    jax.config.update("jax_enable_x64", True)  # otherwise 64-bit values would be narrowed
    leaves = list(read_metadata(path))
    partial = partial_options(has_lists=any(isinstance(key, int) for keys, _ in leaves for key in keys))
    restore = functools.partial(restore or ocp.PyTreeCheckpointer().restore, path, **partial)
    batch, size = [], 0
    for keys, leaf in leaves:
        if leaf is None or isinstance(leaf, (dict, list, tuple)):  # the metadata is all that is stored of these
            yield keys, leaf
            continue
        if not wanted(keys):
            continue
        batch.append((keys, leaf))
        size += math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize if getattr(leaf, "dtype", None) else 0
        if size >= READ_BATCH_BYTES:
            yield from restore_only(batch, restore)
            batch, size = [], 0
    yield from restore_only(batch, restore) if batch else ()


def partial_options(has_lists: bool) -> dict[str, Any]:
    if not has_lists and "partial_restore" in inspect.signature(ocp.args.PyTreeRestore).parameters:
        return {"partial_restore": True}
    return {"transforms": {}}  # this leaves out the rest in an Orbax that has no partial_restore


def restore_only(wanted: list[tuple[Any, Any]], restore: Any) -> Iterator[tuple[Any, Any]]:
    item: dict[str, Any] = {}
    for keys, leaf in wanted:
        node = item
        for key in keys[:-1]:
            node = node.setdefault(str(key), {})
        node[str(keys[-1])] = leaf
    restore_args = jax.tree_util.tree_map(restore_args_for, item)
    item = jax.tree_util.tree_map(lambda _: 0, item)
    restored = restore(item=item, restore_args=restore_args)
    for keys, leaf in wanted:
        value = functools.reduce(operator.getitem, map(str, keys), restored)
        was_python = type(leaf).__name__ == "ScalarMetadata" and str(leaf.dtype) in PYTHON_DTYPES
        yield keys, value.item() if was_python and isinstance(value, np.ndarray) else value


def restore_args_for(leaf: Any) -> Any:
    """Ask for a NumPy array on one device. On several, ask for a split along the first dimension if that divides."""
    if not getattr(leaf, "dtype", None):
        return ocp.RestoreArgs()
    if jax.device_count() == 1:
        return ocp.RestoreArgs(restore_type=np.ndarray)
    divides = leaf.shape and leaf.shape[0] % jax.device_count() == 0
    spec = jax.sharding.PartitionSpec("x") if divides else jax.sharding.PartitionSpec()
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("x",)), spec)
    return ocp.ArrayRestoreArgs(restore_type=jax.Array, sharding=sharding)


def read_one_array(path: Path) -> Iterator[tuple[Any, Any]]:
    """Read an item that ArraySave or JaxRandomKeySave wrote, which no handler of trees can do."""
    jax.config.update("jax_enable_x64", True)  # otherwise 64-bit values would be narrowed
    as_numpy = ocp.RestoreArgs(restore_type=np.ndarray)
    yield ("checkpoint",), ocp.ArrayCheckpointHandler().restore(epath.Path(path), restore_args=as_numpy)


def open_with_manager(step: Path) -> Iterator[tuple[Any, Any]]:
    manager = ocp.CheckpointManager(step.parent, ocp.PyTreeCheckpointer(), options=options_for(step))
    yield ("latest_step",), latest_step_of(manager, step)


def read_through_manager(step: Path) -> Iterator[tuple[Any, Any]]:
    """Restore a step with no target, and with no arguments at all if the manager can know what its items are."""
    jax.config.update("jax_enable_x64", True)  # otherwise 64-bit values would be narrowed
    names, described = trees_in(step), step / "_CHECKPOINT_METADATA"
    handlers = json.loads(described.read_bytes()).get("item_handlers", {}) if described.exists() else {}
    knows_items = handlers and all(map(OWN_HANDLER.fullmatch, handlers.values()))
    if knows_items and "custom_metadata" in inspect.signature(ocp.CheckpointManager.save).parameters:
        restored = restore_latest(ocp.CheckpointManager(step.parent, options=options_for(step)), step)
        restored = {"default": restored} if set(handlers) - {"metrics"} == {"default"} else restored
    else:
        restored = restore_with_manager(step, {name: {} for name in names})
    for name in names:
        yield from leaves_of(restored[name], (name,))


def read_some_through_manager(step: Path, wanted: Wanted = everything) -> Iterator[tuple[Any, Any]]:
    """Restore the wanted leaves of a step as NumPy arrays, which takes little memory and no devices."""
    for name in trees_in(step):

        def restore(path: Path, **options: Any) -> Any:
            return restore_with_manager(step, {path.name: options})[path.name]

        found = read_leaf_by_leaf(step / name, lambda keys: wanted((name, *keys)), restore)  # noqa: B023
        yield from (((name, *keys), leaf) for keys, leaf in found)


def trees_in(step: Path) -> list[str]:
    return sorted(file.parent.name for file in step.glob("*/_METADATA") if not file.with_name("checkpoint").is_dir())


def restore_with_manager(step: Path, options: dict[str, dict[str, Any]]) -> Any:
    """Restore a step. `options` holds the arguments of PyTreeRestore for each item."""
    if "item_names" in inspect.signature(ocp.CheckpointManager).parameters:
        manager = ocp.CheckpointManager(step.parent, options=options_for(step), item_names=tuple(options))
        items = {name: ocp.args.PyTreeRestore(**own) for name, own in options.items()}
        return restore_latest(manager, step, args=ocp.args.Composite(**items))
    checkpointers = {name: ocp.PyTreeCheckpointer() for name in options}
    manager = ocp.CheckpointManager(step.parent, checkpointers, options_for(step))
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


def write_tree(spools: MappedSpools, target: Path) -> None:
    """Write the arrays through NumPy, so that they need no devices."""

    class InBatches(ocp.type_handlers.NumpyHandler):
        """This handler writes a few arrays at a time. Orbax's own copies every array before it writes the first."""

        async def serialize(self, values: Sequence[Any], infos: Sequence[Any], args: Sequence[Any]) -> list[Any]:
            start = size = 0
            for stop, value in enumerate(values, 1):
                size += value.nbytes
                if size >= WRITE_BATCH_BYTES or stop == len(values):
                    for commit in await super().serialize(values[start:stop], infos[start:stop], args[start:stop]):
                        commit.result()
                    start, size = stop, 0
            return []

        def typestr(self) -> str:
            return "np.ndarray"

    ocp.type_handlers.register_type_handler(np.ndarray, InBatches(), override=True)
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler()).save(target, tree_for_orbax(spools))


def write_one_array(spools: MappedSpools, target: Path) -> None:
    ocp.Checkpointer(ocp.ArrayCheckpointHandler()).save(target, tree_for_orbax(spools)["checkpoint"])


def tree_for_orbax(spools: MappedSpools) -> Any:
    def make(source: SpooledLeaf) -> Any:
        if source["form"] != "random key":
            return spools.value(source)
        data = spools.value({**source, "form": "numpy", "dtype": "uint32"})
        return jax.random.wrap_key_data(jax.numpy.asarray(data), impl=source["dtype"])

    return spools.tree(make)
