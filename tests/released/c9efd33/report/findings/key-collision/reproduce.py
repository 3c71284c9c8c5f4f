"""Run `python reproduce.py save DIR` in the saving stack, then `python reproduce.py load DIR` in the loading stack.

It starts its own ranks. The exit status is 1 when a step fails or the state comes back different.
"""

from __future__ import annotations

import fnmatch
import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp


def state():
    jax.config.update("jax_enable_x64", False)
    mesh = jax_mesh({'data': 1, 'model': 1})
    return {
        'head': put(from_hex('float32', (7, 5, 3), '9447ae31000080ff6294e238479229b70100c07f2b2fd9449bf9dc6e010000000fcd9e68b84bf3be0100807f9fb310e47f0baf8500000080da0c7d8fed17052b0000807febdf8425fe409b9fff8fe970a58df54f8b2f99590c1748c40d7547e2f67f15f2c5c29a60b5077d79aa1aabcfbf01be24f3cb80ee45fff5c28176d6123ffbee929ab33b88b6a2150a429f54f885edd824266e567e787b642ae509b873241db2fd8b8bc508fb28515316f547750861d6d132a95010f376f5ca5ccff36f55d75703a3b46911401c34de25cbde6a288412f2716961dbc701d5a76853baef296cef57a5d871793308dcdd33946a332fd468fa2f42bbad148e76fbce005521370a7783ceae87b873d0c163e58e30565bb82a249a05b733f377a2106d718288c853c669622bd71319f815f5714cdbf72284cfad2bc21ca1a42e80453e74654c98ad9b142277bdfbacd268910dafb30c998044804eee6a48756cc3c213fc7e68ccd444c6677b73188df3416bca080bd3d033bb655b37e2ed4d6bf33d4673bab319eb25cfaa6e8e2fd23663bc1241d2a62fc99b4947ea6b318d22e97431adeba4c6aea459'), one_device()),
        'dense': put(from_hex('float32', (2,), '880774213856497f'), over(mesh, 'model')),
        'embed': put(from_hex('int32', (4,), 'f783194a0000008050584a1b8489d795'), over(mesh, ('model', 'data'))),
        'mu': {
            'params': put(from_hex('int32', (7, 7), 'e11058e1ffffff7ff9789b4a1838a1fa0000008064ef7c9273b40b949747c1705ed48a53ad16bb1771f330d55762c086fbf368f2cf0506832d6369f27472d9d75f73c06fe762f8b5c7b4b08ee30e30b83a1c9f215841e6e3ba204e22ee4be50905108d08451bcaf1d694e3e5b3b59902191c9a14db4605022bcb4edad027172627b78f20ff37f8adf7a455f95670c45287b3dc0d32b3eed85161052e1d664b3f563aef869a9dc4434b04a461d4df66d3c847e10efdd18aed191eaeef33c5ad0a16c58e36'), over(mesh, ('model', 'data'), None)),
        },
        'count': {
            'kernel': put(from_hex('float32', (3, 5, 7), '1f44ba7500000080d3e6c7be92dd27d50000807f4607bf84c94e4c2c000080ff582dd40fa14921de0100c07f8d28d278ada53cca01000000c2a3512203cbc95a0100807f7f882c3f1e370e7d30472698311e5219f26be6ed82b5edca985548d351a3e4cfc67e4a212865c4a71855b55e30d649f8079b81457de5dde3ca9674acb9ffde52c117e55a8f7327692886aabab81aae0fb3d773130cef1475862f072462362e9e917c12e5e11fb4e791afa9a8b846b6dd2d9a0f49dcac81b794f1d89574939793c73811f5f2555b9d8d7feaeaa7e4834ffaf3989e05354e20bf4edd03d5218426a7951dd8046c27042b450f4064380278a0b9a12f1a2178bd85091a2fb7d6cf55ac4248e91e91e795ea5a5d069fc6e6c7e1e951f1ba5eb3e6b95c8f81012332d9204a149902da57f5982b0840aab352af88e3da8f208ddc6a6daf69af0c68dc752b433d0f5ee607efe797da7c96f9c4052d38f9b05dc08df018774ddc68b6b9bd651f10ee6b88723d1e8884c2c4e3ff5b3ee724ec83419d01441e6f8f1613ce290ad210d5b2c18c9fe4e2808c77d285f0cae67454386f290f2e62ddee2b06b979'), over(mesh, None, ('model', 'data'), None)),
        },
        'count.kernel': put(from_hex('float32', (3, 5, 7), 'a9b78b290000807fcebb5ff3dc9f1fd8000080ff01474939f8cd55be0100c07fd016d15fe6120b6201000000b0844bc132f0d7a90100807fb5ed65d535a6a7150000008012a50d781a695ddef73c24001d65500124b9c652910fcd2f0d3f9080c37040226b489150688adab9d5c88e68aad404dfd461a68799d1cf3c3b349d7ba56d06c95f51125c6dce7190b616bc64845022082ee60fec7b645bd2679731087a7e9398dd921caa48917c836eafb3753b708f526c464e99b527dd9c413a87d540f4422c9bc199c985d8e111ff7a0cc3689d3ffcec88ad5e193ddd95b30ed0f15f86fee1ff8e98461b95f97bda562b7d9c8ab9b3963627025efbba1901aef112a5f4290bbe97cf344d49096d09e17b6c010727eaffa3f21ea51c3ac76b3d9b897e2de7c9f08834ed77ea501c07b656bedaeab8fc96afc1cd239ca0a30515d8e432d050b241aee8248b591fe0363b86a9b5c0977ba5ed68d0a7f8dc1b15fb25dc2239c3c1a40ad7f29a96628e1bf806fbc4fa574307aaa48f5f1a580aef9dada71d35c77ba43ebc0693774c543aa8ba168420299f271a01b39e84d6ea9f8b65dff8ff0267'), over(mesh, None, ('model', 'data'), None)),
        'count/kernel': put(from_hex('float32', (3, 5, 7), 'e5676372000080ff6b7ffb2062ea1da50100c07f5f9b774ac9cfb85501000000f9c549f0647ee03e0100807fc6b87de02af7950b00000080abe7d288a69e92280000807fd91c5e7cb5a090f5e2cd97ba9c8fdaa1ad55eca0addbcd410ecf19d3dc916958aba286dce4ecc6d82121b6e07724b999ef8d70a2ded5897d7ccaf3acd5d6c413c1b98ad4e5311e617b13d47ce3e22255da2bb0dc8f1183f609817d895335b7ae0486923a158546928c42fea6094eeaaf7364798276869e4af64ebd75f1bec28bfcad1bb91775cfbd1d740b0e3aed49c2f62d4b76051a6a69735d9614b873036661ecfccfd4c7d12d119153a51377f3c821d5b4aaf39adeb532690af682963b38063070cf281b9e60eaaa8e66228783710aa000efd03bb1fd947c0fdc9ce21d335e9452ba97573e1f2420e55b90a6527c00ca6e6421ead8bd861602a25f67422c9a31b105dff0679183590a77ab368bea1d03a9159ea442a4a5947fae04ff0644b71f449f1fc90f0d78f82493fa4db3b2e3dbd56303bf8a6b96e4858cbd65a9b50ffc2cc611db6dc8282b91afb1783186c15e9ab339d7b4b1941c1d72eb52f0b8'), over(mesh, None, ('model', 'data'), None)),
        'count_kernel': put(from_hex('float32', (3, 5, 7), 'b08642ad0100c07f35c58d65ed35d100010000003a5be7f2608a19690100807f34caccacfe6509d500000080425da0065bae8d670000807f134d812917d14a4f000080ff5a38044b8f6d28cd92a010a5b7f9fce9bdf47cb231b1244aaa54a480513f80bf67bc3254fe64c3aaf16d3cddcc21a13f90a0125f4c0298789bf82b06c39be039f6882122fa6c97d9cdc34e73f32cb91999c44d5e87ee44c6029ccfbba928a8c00718aa1929bf9e77b6a264acc1bc92d7d47680095b1922a3c5fa4918406859999f06fa459997165b3a8fa7170f3d155df511eaddcb67f2f9f7715abc4f22c28a426fc0543d053b69f2d665c03ab3275b2e4dd5438efec7c551abdec98d94b3b03c9363c32a0d1b753d68d66270b6d1ff0b2d3514ca68bf54ef9d0f57128d04dc473b8ae95f8443755d72b4f44bdda58f344dfb4e9b0ca9cf591bd033329857cdfd8a81f224f43cb6bcc1f51cc1c05572ee51cd5a656323957885310e41aefe0406df9d0c36da80496b9033528a15c2ff841df1d0b656f1f94b08e4b7cacdf0db1c5dfc4d154d27535125533cd5b3936b9efe57ba4306833340912e2df301894d'), over(mesh, None, ('model', 'data'), None)),
    }


def save(directory):
    save_standard(directory, state())
    return state()


def target():
    jax.config.update("jax_enable_x64", False)
    mesh = jax_mesh({'x': 1})
    return {
        'head': jax.ShapeDtypeStruct((7, 5, 3), 'float32', sharding=over(mesh, None, None, None)),
        'dense': jax.ShapeDtypeStruct((2,), 'float32', sharding=over(mesh, 'x')),
        'embed': jax.ShapeDtypeStruct((4,), 'int32', sharding=over(mesh, 'x')),
        'mu': {
            'params': jax.ShapeDtypeStruct((7, 7), 'int32', sharding=over(mesh, None, None)),
        },
        'count': {
            'kernel': jax.ShapeDtypeStruct((3, 5, 7), 'float32', sharding=one_device()),
        },
        'count.kernel': jax.ShapeDtypeStruct((3, 5, 7), 'float32', sharding=one_device()),
        'count/kernel': jax.ShapeDtypeStruct((3, 5, 7), 'float32', sharding=one_device()),
        'count_kernel': jax.ShapeDtypeStruct((3, 5, 7), 'float32', sharding=one_device()),
    }


def load(directory):
    return load_standard(directory, target())


def save_standard(directory: Path, tree: Any) -> None:
    checkpointer = ocp.StandardCheckpointer()
    checkpointer.save(directory / "1/state", tree)
    if isinstance(checkpointer, ocp.AsyncCheckpointer):  # as it is from Orbax 0.6
        checkpointer.wait_until_finished()


def load_standard(directory: Path, target: Any) -> Any:
    return ocp.StandardCheckpointer().restore(directory / "1/state", target)


# All that follows only builds arrays, starts the ranks and compares.


def jax_mesh(axes: dict[str, int], order: list[int] | None = None) -> Any:
    devices = np.array(jax.devices())[order or slice(None)]
    return jax.sharding.Mesh(devices.reshape(*axes.values()), tuple(axes))


def put(values: Any, sharding: Any) -> Any:
    return jax.make_array_from_callback(values.shape, sharding, lambda index: values[(*index, ...)])


def from_hex(dtype: Any, shape: tuple[int, ...], digits: str) -> Any:
    return np.frombuffer(bytes.fromhex(digits), dtype).reshape(shape).copy()


def one_device() -> Any:
    return jax.sharding.SingleDeviceSharding(jax.local_devices()[0])


def over(mesh: Any, *spec: Any) -> Any:
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))


def use_cpu_devices(count: int) -> None:
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={count}"
    jax.config.update("jax_platforms", "cpu")


def join_jax_processes() -> None:
    """`jax.distributed` on gloo. Both would listen beyond loopback by default, and JAX has no option for gloo's."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import xla_client

    address = f"127.0.0.1:{os.environ['JAX_PORT']}"
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address, int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"]), coordinator_bind_address=address
    )
    native = getattr(xla_bridge, "_jax", None) or xla_client._xla
    gloo = native.make_gloo_tcp_collectives(distributed.global_state.client, hostname="127.0.0.1")
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo), fail_quietly=False)


def connect_one_by_one() -> None:
    """This jaxlib deadlocks when two devices of a process open their gloo connections at once."""
    for column in np.array(jax.devices()).reshape(jax.process_count(), -1).T:
        mesh, spec = jax.sharding.Mesh(column, ("hosts",)), jax.sharding.PartitionSpec
        ones = jax.make_array_from_callback(
            column.shape, jax.sharding.NamedSharding(mesh, spec("hosts")), lambda _: np.ones(1)
        )
        jax.jit(jax.numpy.sum, out_shardings=jax.sharding.NamedSharding(mesh, spec()))(ones).block_until_ready()


def start_jax(devices: int) -> None:
    use_cpu_devices(devices)
    processes = int(os.environ["WORLD_SIZE"])
    if processes > 1:
        join_jax_processes()
        if jax.__version_info__ < (0, 4, 33):
            connect_one_by_one()
    if (jax.process_count(), jax.device_count()) != (processes, processes * devices):
        raise RuntimeError(f"JAX came up with {jax.process_count()} processes and {jax.device_count()} devices")


def run_ranks(processes: int, directory: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        shared = {"MASTER_PORT": str(one.getsockname()[1]), "JAX_PORT": str(other.getsockname()[1])}
    shared.update(MASTER_ADDR="127.0.0.1", WORLD_SIZE=str(processes), OMP_NUM_THREADS="1")
    shared.update(GLOO_SOCKET_IFNAME=socket.if_nameindex()[0][1], RENDEZVOUS_FILE=f"{directory}/ranks-{os.getpid()}")
    own = [{**os.environ, **shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(processes)]
    ranks = [subprocess.Popen([sys.executable, *sys.argv, "rank"], env=variables) for variables in own]
    deadline = time.monotonic() + 120 + 15 * processes
    while None in (codes := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        deadline = min(deadline, time.monotonic() + 3) if any(codes) else deadline
        time.sleep(0.1)
    for rank in ranks:
        rank.kill()
    if set(codes) != {0}:
        sys.exit(f"{sys.argv[1]} did not finish: the ranks ended with {codes}")


def elements(array: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    import numpy as np

    if str(array.dtype).startswith("key<"):
        array = sys.modules["jax"].random.key_data(array)
    try:
        array = array.full_tensor() if hasattr(array, "full_tensor") else array
    except Exception as error:
        yield (), f"shards that make up no tensor ({error})"
        return
    parts = [((slice(0, 0),) * array.ndim, array)]
    if not getattr(array, "is_fully_addressable", True):
        parts = [(shard.index, shard.data) for shard in array.addressable_shards]
    for origin, part in parts:
        part = part.detach() if hasattr(part, "detach") else np.asarray(part)
        for index, value in zip(np.ndindex(*part.shape), part.reshape(-1).tolist()):
            if value != value and isinstance(part, np.ndarray):
                value = f"nan (0x{part[index].tobytes()[::-1].hex()})"
            yield tuple(n + (start.start or 0) for n, start in zip(index, origin)), value


def facts(node: Any, path: str, compare: str) -> Iterator[tuple[str, Any]]:
    """Flatten a state into its types, or into the single values that this rank holds."""
    jax = sys.modules.get("jax")
    if hasattr(node, "shape") and hasattr(node, "dtype"):
        where = getattr(node, "sharding", getattr(node, "placements", "")) if compare == "target" else ""
        kind = "Array" if hasattr(node, "sharding") else type(node).__name__
        yield (
            path,
            f"{kind} {node.dtype} {tuple(node.shape)} {where}" if compare != "values" else (*node.shape,) or "scalar",
        )
        if compare == "values":
            yield from ((f"{path}{list(index)}", value) for index, value in elements(node))
        return
    children = node if isinstance(node, Mapping) else getattr(node, "_asdict", lambda: None)()
    if children is None and isinstance(node, (list, tuple)):
        children = dict(enumerate(node))
    elif children is None and jax and node is not None and not jax.tree_util.all_leaves([node]):
        pairs = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda other: other is not node)[0]
        children = {jax.tree_util.keystr(key).strip(".[]'"): child for key, child in pairs}
    if compare != "values":
        yield path, f"{type(node).__name__} {sorted(map(repr, children or ()))}"
    elif children is None:
        yield from ((path, "scalar"), (f"{path}[]", node))
    for key, child in (children or {}).items():
        has_twin = isinstance(key, str) and key.isdigit() and int(key) in (children or {})
        yield from facts(child, f"{path}/{key!r}" if has_twin else f"{path}/{key}", compare)


def differences(saved: list[dict[str, Any]], loaded: list[dict[str, Any]], rules: Any) -> Iterator[str]:
    all_saved, all_loaded = ({key: value for rank in side for key, value in rank.items()} for side in (saved, loaded))
    yield from (f"{key}: missing, expected {value!r}" for key, value in all_saved.items() if key not in all_loaded)
    for rank, found in enumerate(loaded):
        for key, got in found.items():
            wanted = saved[rank % len(saved)].get(key, all_saved.get(key, "nothing"))
            near = (bound for glob, bound in rules.items() if fnmatch.fnmatchcase(key[1:].rpartition("[")[0], glob))
            rtol, atol = next(near, (0, 0))
            numbers = isinstance(got, float) and isinstance(wanted, float) and rtol + atol > 0
            if repr(got) != repr(wanted) and not (numbers and abs(got - wanted) <= atol + rtol * abs(wanted)):
                yield f"{key}: {got!r} on rank {rank}, expected {wanted!r}"


def main(steps: dict[str, Any], compare: str, target: Any = None, rules: Any = dict) -> None:
    step, directory = sys.argv[1], Path(sys.argv[2]).resolve()
    function, processes, devices, starters = steps[step]
    if sys.argv[3:] == ["rank"]:
        for start in starters:
            start(devices)
        found = dict(facts(function(directory / "data"), "", compare))
        asked = dict(facts(target(), "", compare)) if target and step == "load" else None
        (directory / f"{step}-{os.environ['RANK']}.pickle").write_bytes(pickle.dumps((found, asked, rules())))
        os._exit(0)
    (directory / "data").mkdir(parents=True, exist_ok=step == "load")
    run_ranks(processes, directory)
    if step == "load":
        saved, loaded = (
            [pickle.loads((directory / f"{s}-{r}.pickle").read_bytes()) for r in range(steps[s][1])] for s in steps
        )
        wanted = [rank[1] for rank in loaded] if target else [rank[0] for rank in saved]
        lines = [f"differs at {line}" for line in differences(wanted, [rank[0] for rank in loaded], loaded[0][2])]
        print("\n".join(lines[:40]) or "The state came back as it was saved.")
        sys.exit(bool(lines))


if __name__ == "__main__":
    steps = {  # function, processes, devices each, setup
        "save": (save, 1, 1, [start_jax]),
        "load": (load, 1, 1, [start_jax]),
    }
    main(steps, 'values')
