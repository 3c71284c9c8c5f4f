"""State as pmap holds it, with a leading device axis, and the recipes by which people save it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import jax_utils
from jax.tree_util import tree_map

from . import manager
from .manager import load_manager, save_manager


def probe(action: str, recipe: str = "unreplicate", items: bool = False) -> None:
    manager.probe(action, items)


def save_pmap(directory: Path, tree: Any, recipe: str = "unreplicate", items: bool = False) -> str:
    state = jax_utils.replicate(tree_map(lambda x: np.asarray(x.addressable_data(0)), tree))
    if recipe == "unreplicate":
        state = jax_utils.unreplicate(state)
    elif recipe == "global":
        state = tree_map(ocp.utils.fully_replicated_host_local_array_to_global_array, state)
    save_manager(directory, state, items)
    return writers(directory / "1/state") if jax.process_count() > 1 else ""


def writers(folder: Path) -> str:
    holds_data = [path for path in sorted(folder.glob("ocdbt.process_*")) if any(path.glob("d/*"))]
    return f"processes that wrote data: {', '.join(path.name.rpartition('_')[2] for path in holds_data)}"


def load_pmap(directory: Path, target: Any, recipe: str = "unreplicate", items: bool = False) -> Any:
    leading = (jax.local_device_count(),) if recipe == "as-is" else ()
    restored = load_manager(directory, tree_map(lambda x: np.zeros((*leading, *x.shape), x.dtype), target), items)
    state = jax.pmap(lambda x: x)(restored) if recipe == "as-is" else jax_utils.replicate(restored)
    return tree_map(replicas_as_one_array, state)


def replicas_as_one_array(array: Any) -> Any:
    """Each device keeps its own buffer, so that every replica gets compared."""
    shards, shape = array.addressable_shards, array.shape[1:]
    devices = jax.devices() if len(shards) == jax.local_device_count() else [shard.device for shard in shards]
    mesh = jax.sharding.Mesh(np.array(devices).reshape(jax.process_count(), -1), ("x", "y"))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    buffers = [jax.device_put(np.asarray(shard.data).reshape(shape), shard.device) for shard in shards]
    return jax.make_array_from_single_device_arrays(shape, sharding, buffers)
