"""Take a real model through a sharded save and load, and compare every tensor's bytes with the original's.

`original` is a .safetensors file. `save` starts from `source`, which is the original or what an earlier `load` wrote to
`hand_on`, so that runs can be chained. Only hashes leave the worker.
"""

import hashlib
import importlib.util
import os
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

NOTE = ""
IS_JAX = importlib.util.find_spec("jax") is not None
if IS_JAX:
    import jax
    import orbax.checkpoint as ocp
    from jax.experimental import multihost_utils
else:
    import torch
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Shard, distribute_tensor
IDLE_KB, STARTED = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.monotonic()


def tensors_in(path: str) -> Iterator[tuple[str, Any]]:
    for file in sorted(Path(path).iterdir()) if Path(path).is_dir() else [path]:
        with safetensors.safe_open(file, "np") as opened:
            names = opened.keys()
        for name in names:
            with safetensors.safe_open(file, "np") as opened:  # anew, so that what was read is unmapped
                yield name, opened.get_tensor(name)


def fingerprint(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)} {hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()}"


def sharded(array: Any) -> Any:
    """Split the last dimension in JAX, where it divides evenly, and the first in torch, where it does not."""
    if not IS_JAX:
        mesh = torch.distributed.init_device_mesh("cpu", (torch.distributed.get_world_size(),))
        return distribute_tensor(torch.from_numpy(array), mesh, [Shard(0)], src_data_rank=None).clone()
    spec = jax.sharding.PartitionSpec(*[None] * (array.ndim - 1), "x")
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("x",)), spec)
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def whole(array: Any) -> Any:
    return multihost_utils.process_allgather(array, tiled=True) if IS_JAX else array.full_tensor().numpy()


def note_cost(step: str, original: str) -> None:
    global NOTE
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - IDLE_KB) * 1024
    share = peak / Path(original).stat().st_size
    seconds = time.monotonic() - STARTED
    NOTE = f"{step} {seconds:.1f} s, {peak / 1e6:.0f} MB above idle on rank 0 ({share:.1f} times the model)"


def save(directory: Path, original: str, source: str) -> Any:
    state = {name: sharded(array) for name, array in tensors_in(source)}
    if IS_JAX:
        ocp.PyTreeCheckpointer().save(directory / "model", state)
    else:
        dcp.save(state, checkpoint_id=directory / "model")
    note_cost("save", original)
    return {name: fingerprint(array) for name, array in tensors_in(original)}


def load(directory: Path, original: str, hand_on: str = "") -> Any:
    if IS_JAX:
        zeros = ((name, sharded(np.zeros_like(array))) for name, array in tensors_in(original))
        target = {name: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding) for name, x in zeros}
        restore_args = ocp.checkpoint_utils.construct_restore_args(target)
        state = ocp.PyTreeCheckpointer().restore(directory / "model", item=target, restore_args=restore_args)
    else:
        state = {name: sharded(np.zeros_like(array)) for name, array in tensors_in(original)}
        dcp.load(state, checkpoint_id=directory / "model")
    fingerprints = {}
    for name in sorted(state):
        array = whole(state.pop(name))
        fingerprints[name] = fingerprint(array)
        if hand_on and os.environ["RANK"] == "0":
            Path(hand_on).mkdir(exist_ok=True)
            safetensors.numpy.save_file({name: array}, f"{hand_on}/{name}.safetensors")
    note_cost("load", original)
    return fingerprints
