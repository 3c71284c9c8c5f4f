"""An Orbax checkpoint of any age."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from .trees import Wanted, everything, leaves_of

BATCH_BYTES = 1 << 27


def read_with_no_target(path: Path) -> Iterator[tuple[Any, Any]]:
    jax.config.update("jax_enable_x64", True)  # or 64-bit values would be narrowed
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
    jax.config.update("jax_enable_x64", True)  # or 64-bit values would be narrowed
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
        if size >= BATCH_BYTES:
            yield from restore_only(batch, restore)
            batch, size = [], 0
    yield from restore_only(batch, restore) if batch else ()


def partial_options(has_lists: bool) -> dict[str, Any]:
    if not has_lists and "partial_restore" in inspect.signature(ocp.args.PyTreeRestore).parameters:
        return {"partial_restore": True}
    return {"transforms": {}}  # how Orbax was told to leave out the rest, before it had partial_restore


def restore_only(wanted: list[tuple[Any, Any]], restore: Any) -> Iterator[tuple[Any, Any]]:
    item: dict[str, Any] = {}
    for keys, leaf in wanted:
        node = item
        for key in keys[:-1]:
            node = node.setdefault(str(key), {})
        node[str(keys[-1])] = leaf
    restore_args = jax.tree_util.tree_map(placement, item)
    item = jax.tree_util.tree_map(lambda _: 0, item)
    restored = restore(item=item, restore_args=restore_args)
    for keys, leaf in wanted:
        value = functools.reduce(operator.getitem, map(str, keys), restored)
        was_python = type(leaf).__name__ == "ScalarMetadata" and str(leaf.dtype) in (
            "int64",
            "uint64",
            "float64",
            "bool",
        )
        yield keys, value.item() if was_python and isinstance(value, np.ndarray) else value


def placement(leaf: Any) -> Any:
    """As NumPy on one device. On more, split along the first dimension if it divides."""
    if not getattr(leaf, "dtype", None):
        return ocp.RestoreArgs()
    if jax.device_count() == 1:
        return ocp.RestoreArgs(restore_type=np.ndarray)
    divides = leaf.shape and leaf.shape[0] % jax.device_count() == 0
    spec = jax.sharding.PartitionSpec("x") if divides else jax.sharding.PartitionSpec()
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("x",)), spec)
    return ocp.ArrayRestoreArgs(restore_type=jax.Array, sharding=sharding)
