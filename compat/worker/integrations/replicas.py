"""Orbax's handlers for replicated arrays: all replicas share the writing, and one reads for all."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import type_handlers

from ..failures import UnsupportedError, require


def probe(action: str) -> None:
    require(["orbax.checkpoint.type_handlers.create_type_handler_registry"])
    if action == "save" and "use_replica_parallel" not in inspect.signature(type_handlers.ArrayHandler).parameters:
        raise UnsupportedError("ArrayHandler has no use_replica_parallel")
    multislice = getattr(inspect.getmodule(type_handlers.SingleReplicaArrayHandler), "multislice", None)
    if action == "load" and hasattr(multislice, "slice_devices"):
        mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(jax.process_count(), -1), ("x", "y"))
        if multislice.slice_devices(mesh).size == jax.device_count():  # type: ignore[union-attr]
            raise UnsupportedError("this Orbax takes replicas from the hardware's slices, and CPUs are all one slice")


def checkpointer_with(handler: Any) -> Any:
    registry = type_handlers.create_type_handler_registry((jax.Array, handler))
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(type_handler_registry=registry))


def save_replicas(directory: Path, tree: Any) -> None:
    checkpointer_with(type_handlers.ArrayHandler(use_replica_parallel=True)).save(directory / "1/state", tree)


def load_replicas(directory: Path, target: Any) -> Any:
    def arguments(leaf: Any) -> Any:
        own = jax.sharding.Mesh(np.array([jax.local_devices()]), leaf.sharding.mesh.axis_names)
        return type_handlers.SingleReplicaArrayRestoreArgs(
            sharding=leaf.sharding,
            single_replica_sharding=jax.sharding.NamedSharding(own, leaf.sharding.spec),
            global_shape=leaf.shape,
            dtype=leaf.dtype,
        )

    # The default limit comes from an accelerator's memory, which a CPU does not report.
    options = {"replica_axis_index": 0, "broadcast_memory_limit_bytes": 1 << 30}
    known = inspect.signature(type_handlers.SingleReplicaArrayHandler).parameters
    handler = type_handlers.SingleReplicaArrayHandler(**{name: options[name] for name in options if name in known})
    restore_args = jax.tree_util.tree_map(arguments, target)
    return checkpointer_with(handler).restore(directory / "1/state", item=target, restore_args=restore_args)
