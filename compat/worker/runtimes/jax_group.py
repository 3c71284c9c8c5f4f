"""Give a process its CPU devices, and join it to the other JAX processes."""

from __future__ import annotations

import os

import jax
import numpy as np

from ..failures import UnsupportedError


def probe(processes: int, devices: int) -> None:
    if processes > 1 and "jax_cpu_collectives_implementation" not in jax.config.values:
        raise UnsupportedError("this JAX has no multi-process support on CPU")


def start_jax(devices: int) -> None:
    use_cpu_devices(devices)
    processes = int(os.environ["WORLD_SIZE"])
    if processes > 1:
        join_jax_processes()
        if jax.__version_info__ < (0, 4, 33):
            connect_one_by_one()
    if (jax.process_count(), jax.device_count()) != (processes, processes * devices):
        raise RuntimeError(f"JAX came up with {jax.process_count()} processes and {jax.device_count()} devices")


def use_cpu_devices(count: int) -> None:
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={count}"
    jax.config.update("jax_platforms", "cpu")


def join_jax_processes() -> None:
    """Start `jax.distributed` on gloo, both on loopback only. JAX has no option for gloo's address."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import xla_client

    address = f"127.0.0.1:{os.environ['JAX_PORT']}"
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address, int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"]), coordinator_bind_address=address
    )
    native = getattr(xla_bridge, "_jax", None) or xla_client._xla
    state = distributed.global_state
    gloo = native.make_gloo_tcp_collectives(state.client, hostname="127.0.0.1")

    def make_client() -> object:
        if jax.__version_info__ >= (0, 4, 31):
            return xla_bridge.make_cpu_client(gloo)
        return xla_client.make_cpu_client(
            distributed_client=state.client, node_id=state.process_id, num_nodes=state.num_processes, collectives=gloo
        )

    xla_bridge.register_backend_factory("cpu", make_client, fail_quietly=False)


def connect_one_by_one() -> None:
    """Open the gloo connections in turn. This jaxlib deadlocks when two devices of a process do so at once."""
    for column in np.array(jax.devices()).reshape(jax.process_count(), -1).T:
        mesh, spec = jax.sharding.Mesh(column, ("hosts",)), jax.sharding.PartitionSpec
        ones = jax.make_array_from_callback(
            column.shape, jax.sharding.NamedSharding(mesh, spec("hosts")), lambda _: np.ones(1)
        )
        jax.jit(jax.numpy.sum, out_shardings=jax.sharding.NamedSharding(mesh, spec()))(ones).block_until_ready()
