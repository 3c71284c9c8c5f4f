"""Orbax's SingleReplicaArrayHandler restores -0.0 and subnormals as 0.0."""

import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax._src import xla_bridge
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from orbax.checkpoint import type_handlers

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
saved = np.array([1.0, -0.0, 1e-45], "float32")


def load(address: str, rank: int) -> None:
    xla = getattr(xla_bridge, "_jax", None) or xla_bridge.xla_client._xla  # only to keep Gloo on the loopback
    xla.make_gloo_tcp_collectives = partial(xla.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)

    everywhere = NamedSharding(Mesh(np.reshape(jax.devices(), (2, 1)), ("replica", "x")), PartitionSpec())
    here = NamedSharding(Mesh(np.array([jax.local_devices()]), ("replica", "x")), PartitionSpec())
    args = type_handlers.SingleReplicaArrayRestoreArgs(
        sharding=everywhere, single_replica_sharding=here, global_shape=saved.shape, dtype=saved.dtype
    )
    handler = type_handlers.SingleReplicaArrayHandler(broadcast_memory_limit_bytes=1 << 30)
    type_handlers.register_type_handler(jax.Array, handler, override=True)
    state = ocp.PyTreeCheckpointer().restore(path, item={"x": saved}, restore_args={"x": args})
    loaded = np.asarray(state["x"])
    assert loaded.tobytes() == saved.tobytes(), f"differs: loaded {loaded}, saved {saved}"


if step == "save":
    ocp.PyTreeCheckpointer().save(path, {"x": jax.numpy.asarray(saved)})
elif len(sys.argv) > 3:
    load(address=sys.argv[3], rank=int(sys.argv[4]))
else:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    ranks = [subprocess.Popen([sys.executable, *sys.argv, address, str(rank)]) for rank in range(2)]
    sys.exit(max(abs(rank.wait()) for rank in ranks))
