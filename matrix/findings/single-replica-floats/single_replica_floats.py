"""Orbax's SingleReplicaArrayHandler restores -0.0 and subnormals as 0.0."""

import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from orbax.checkpoint import type_handlers

jax.config.update("jax_num_cpu_devices", 2)
step, path = sys.argv[1], Path(sys.argv[2]).resolve()
saved = np.array([1.0, -0.0, 1e-45], "float32")

if step == "save":
    ocp.PyTreeCheckpointer().save(path, {"x": jax.numpy.asarray(saved)})
else:
    replicated = NamedSharding(Mesh(np.reshape(jax.devices("cpu"), (2, 1)), ("replica", "x")), PartitionSpec())
    args = type_handlers.SingleReplicaArrayRestoreArgs(sharding=replicated, global_shape=saved.shape, dtype=saved.dtype)
    handler = type_handlers.SingleReplicaArrayHandler(broadcast_memory_limit_bytes=1 << 30)
    type_handlers.register_type_handler(jax.Array, handler, override=True)
    state = ocp.PyTreeCheckpointer().restore(path, item={"x": saved}, restore_args={"x": args})
    loaded = np.asarray(state["x"])
    assert loaded.tobytes() == saved.tobytes(), f"differs: loaded {loaded}, saved {saved}"
