"""Save and load a tree with each of Orbax's APIs."""

from __future__ import annotations

import importlib
import inspect
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.tree_util import tree_map

from ..failures import UnsupportedError, require

SMALL_BYTES = 1 << 14


def probe_pytree(action: str, **options: bool) -> None:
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


def save_standard(directory: Path, tree: Any) -> None:
    checkpointer = ocp.StandardCheckpointer()
    checkpointer.save(directory / "1/state", tree)
    if isinstance(checkpointer, ocp.AsyncCheckpointer):  # as it is from Orbax 0.6
        checkpointer.wait_until_finished()


def load_standard(directory: Path, target: Any) -> Any:
    return ocp.StandardCheckpointer().restore(directory / "1/state", target)


def save_asynchronous(directory: Path, tree: Any) -> None:
    checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler())
    checkpointer.save(directory / "1/state", tree)
    checkpointer.wait_until_finished()


def load_asynchronous(directory: Path, target: Any) -> Any:
    checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler())
    return checkpointer.restore(directory / "1/state", item=target, **restore_arguments(target))


def probe_manager(action: str, items: bool = False) -> None:
    if not items and "item_names" not in inspect.signature(ocp.CheckpointManager.__init__).parameters:
        raise UnsupportedError("this Orbax has no args= API")


def open_manager(directory: Path, items: bool) -> Any:
    if not items:
        return ocp.CheckpointManager(directory, item_names=("state", "notes"))
    checkpointers = {"state": ocp.PyTreeCheckpointer(), "notes": ocp.Checkpointer(ocp.JsonCheckpointHandler())}
    return ocp.CheckpointManager(directory, checkpointers)


def save_manager(directory: Path, tree: Any, items: bool = False) -> None:
    """Save two steps of two items with a CheckpointManager, through `items=` or through `args=`."""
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


def probe_v1(action: str) -> None:
    require(["orbax.checkpoint.v1.load_pytree"])
    _, save, load = v1_api()
    if "checkpointable_name" not in inspect.signature(save if action == "save" else load).parameters:
        raise UnsupportedError("this Orbax's v1 API cannot name what it saves and loads")


def v1_api() -> tuple[Any, Any, Any]:
    """Return the v1 module with its save and load, which Orbax 0.12 renamed."""
    v1 = importlib.import_module("orbax.checkpoint").v1
    return (v1, v1.save, v1.load) if hasattr(v1, "save") else (v1, v1.save_pytree, v1.load_pytree)


def save_v1(directory: Path, tree: Any) -> None:
    _, save, _ = v1_api()
    save(directory / "1", tree, checkpointable_name="state")


def load_v1(directory: Path, target: Any) -> Any:
    _, _, load = v1_api()
    if (directory / "1/_CHECKPOINT_METADATA").exists() or (directory / "0").exists():
        return load(directory / "1", target, checkpointable_name="state")
    # A bare Checkpointer writes the tree with no step folder around it.
    return load(directory / "1/state", target, checkpointable_name=None)


def probe_replicas(action: str) -> None:
    require(["orbax.checkpoint.type_handlers.create_type_handler_registry"])
    if action == "save" and "use_replica_parallel" not in inspect.signature(ocp.type_handlers.ArrayHandler).parameters:
        raise UnsupportedError("ArrayHandler has no use_replica_parallel")
    multislice = getattr(inspect.getmodule(ocp.type_handlers.SingleReplicaArrayHandler), "multislice", None)
    if action == "load" and hasattr(multislice, "slice_devices"):
        mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(jax.process_count(), -1), ("x", "y"))
        if multislice.slice_devices(mesh).size == jax.device_count():  # type: ignore[union-attr]
            raise UnsupportedError("this Orbax takes replicas from the hardware's slices, and CPUs are all one slice")


def checkpointer_with(handler: Any) -> Any:
    registry = ocp.type_handlers.create_type_handler_registry((jax.Array, handler))
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(type_handler_registry=registry))


def save_replicas(directory: Path, tree: Any) -> None:
    """Save replicated arrays so that all replicas share the writing."""
    checkpointer_with(ocp.type_handlers.ArrayHandler(use_replica_parallel=True)).save(directory / "1/state", tree)


def load_replicas(directory: Path, target: Any) -> Any:
    """Load replicated arrays so that one replica reads for all."""

    def arguments(leaf: Any) -> Any:
        own = jax.sharding.Mesh(np.array([jax.local_devices()]), leaf.sharding.mesh.axis_names)
        return ocp.type_handlers.SingleReplicaArrayRestoreArgs(
            sharding=leaf.sharding,
            single_replica_sharding=jax.sharding.NamedSharding(own, leaf.sharding.spec),
            global_shape=leaf.shape,
            dtype=leaf.dtype,
        )

    # The default limit comes from an accelerator's memory, which a CPU does not report.
    options = {"replica_axis_index": 0, "broadcast_memory_limit_bytes": 1 << 30}
    known = inspect.signature(ocp.type_handlers.SingleReplicaArrayHandler).parameters
    handler = ocp.type_handlers.SingleReplicaArrayHandler(**{name: options[name] for name in options if name in known})
    restore_args = jax.tree_util.tree_map(arguments, target)
    return checkpointer_with(handler).restore(directory / "1/state", item=target, restore_args=restore_args)


def probe_pmap(action: str, recipe: str = "unreplicate", items: bool = False) -> None:
    probe_manager(action, items)


def save_pmap(directory: Path, tree: Any, recipe: str = "unreplicate", items: bool = False) -> str:
    """Replicate the state as pmap holds it, with a leading device axis, and save it by one of the usual recipes."""
    from flax import jax_utils

    state = jax_utils.replicate(tree_map(lambda x: np.asarray(x.addressable_data(0)), tree))
    if recipe == "unreplicate":
        state = jax_utils.unreplicate(state)
    elif recipe == "global":
        state = tree_map(ocp.utils.fully_replicated_host_local_array_to_global_array, state)
    save_manager(directory, state, items)
    return describe_writers(directory / "1/state") if jax.process_count() > 1 else ""


def describe_writers(folder: Path) -> str:
    holds_data = [path for path in sorted(folder.glob("ocdbt.process_*")) if any(path.glob("d/*"))]
    return f"processes that wrote data: {', '.join(path.name.rpartition('_')[2] for path in holds_data)}"


def load_pmap(directory: Path, target: Any, recipe: str = "unreplicate", items: bool = False) -> Any:
    from flax import jax_utils

    leading = (jax.local_device_count(),) if recipe == "as-is" else ()
    restored = load_manager(directory, tree_map(lambda x: np.zeros((*leading, *x.shape), x.dtype), target), items)
    state = jax.pmap(lambda x: x)(restored) if recipe == "as-is" else jax_utils.replicate(restored)
    return tree_map(replicas_as_one_array, state)


def replicas_as_one_array(array: Any) -> Any:
    """Drop the device axis. Each device keeps its own buffer, so that every replica gets compared."""
    shards, shape = array.addressable_shards, array.shape[1:]
    devices = jax.devices() if len(shards) == jax.local_device_count() else [shard.device for shard in shards]
    mesh = jax.sharding.Mesh(np.array(devices).reshape(jax.process_count(), -1), ("x", "y"))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    buffers = [jax.device_put(np.asarray(shard.data).reshape(shape), shard.device) for shard in shards]
    return jax.make_array_from_single_device_arrays(shape, sharding, buffers)
