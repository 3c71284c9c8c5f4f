"""On 2 processes with 2 devices each, Orbax's safetensors reader refuses 3 elements for a replicated target."""

import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
step, path = sys.argv[1], Path(sys.argv[2]).resolve() / "model.safetensors"


def load(address: str, rank: int) -> None:
    import jax
    from jax._src.lib import _jax  # only to keep Gloo on the loopback
    from orbax.checkpoint import v1 as ocp

    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)

    replicated = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.sharding.PartitionSpec())
    target = {"bias": jax.ShapeDtypeStruct((3,), "float32", sharding=replicated)}
    with ocp.Context(checkpoint_layout=ocp.options.CheckpointLayout.SAFETENSORS):
        print(ocp.load_pytree(path, target))


if step == "save":
    path.parent.mkdir()
    save_file({"bias": np.ones(3, "float32")}, path)
elif len(sys.argv) > 3:
    load(address=sys.argv[3], rank=int(sys.argv[4]))
else:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    ranks = [subprocess.Popen([sys.executable, *sys.argv, address, str(rank)]) for rank in range(2)]
    sys.exit(max(abs(rank.wait()) for rank in ranks))
