"""Every standalone script ends with this code, which starts the ranks and compares. It shares none with the judge."""

from __future__ import annotations

import atexit
import dataclasses
import fnmatch
import functools
import importlib
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any


@functools.cache
def sibling(name: str) -> Any:
    return importlib.import_module(Path(name).stem)


def flatten_state(node: Any, path: str, compare: str, seen: dict[int, str]) -> Iterator[tuple[str, Any]]:
    """Flatten a state into its types, or into the single values that this rank holds."""
    if hasattr(node, "shape") and hasattr(node, "dtype"):
        where = getattr(node, "sharding", getattr(node, "placements", "")) if compare == "target" else ""
        kind = "Array" if hasattr(node, "sharding") else type(node).__name__
        if compare == "types" and hasattr(node, "requires_grad"):
            local = node.to_local() if hasattr(node, "to_local") else node
            address = "sparse" not in str(node.layout) and local.data_ptr()
            owner = seen.setdefault(address, path) if address else path
            where = f"{node.layout}, requires_grad={node.requires_grad}, the memory of {owner}"
        yield (
            path,
            f"{kind} {node.dtype} {tuple(node.shape)} {where}" if compare != "values" else (*node.shape,) or "scalar",
        )
        if compare == "values":
            yield from ((f"{path}{list(index)}", value) for index, value in elements(node))
        return
    children = children_in(node)
    if compare != "values":
        yield path, f"{type(node).__name__} {sorted(map(repr, children or ()))}"
    elif isinstance(node, (set, frozenset)):
        yield path, sorted(repr(member.tolist() if hasattr(member, "tolist") else member) for member in node)
    elif children is None and not callable(node):
        yield from ((path, "scalar"), (f"{path}[]", node))
    for key, child in (children or {}).items():
        yield from flatten_state(
            child, f"{path}/{key!r}" if has_twin(key, children) else f"{path}/{key}", compare, seen
        )


def has_twin(key: Any, siblings: Any) -> bool:
    """Return whether another path would be spelt the same: "0" beside 0, or "a/b" beside "a"."""
    if not isinstance(key, str):
        return False
    return int(key) in siblings if key.isdecimal() else "/" in key and key.partition("/")[0] in siblings


def children_in(node: Any) -> Any:
    jax = sys.modules.get("jax")
    if isinstance(node, (list, tuple)):
        return node._asdict() if hasattr(node, "_asdict") else dict(enumerate(node))
    if dataclasses.is_dataclass(node) and not callable(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if jax and node is not None and not isinstance(node, Mapping) and not jax.tree_util.all_leaves([node]):
        pairs = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda other: other is not node)[0]
        return {jax.tree_util.keystr(key).strip(".[]'"): child for key, child in pairs}
    if repr(node) == object.__repr__(node):
        return {} if callable(node) else getattr(node, "__dict__", {})
    return node if isinstance(node, Mapping) else None


def elements(array: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    import numpy as np

    if str(array.dtype).startswith("key<"):
        array = sys.modules["jax"].random.key_data(array)
    if "sparse" in str(getattr(array, "layout", "")):
        entries = array.to_sparse().coalesce()
        yield from zip(map(tuple, entries.indices().T.tolist()), entries.values().tolist())
        return
    array = array.dequantize() if getattr(array, "is_quantized", False) else array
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


def start_ranks(processes: int, directory: Path, arguments: Sequence[str] = (), inputs: Any = None) -> list[Any]:
    """Start this script once for each rank. With `inputs`, each gets one as its stdin and leads a process group."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        shared = {"MASTER_PORT": str(one.getsockname()[1]), "JAX_PORT": str(other.getsockname()[1])}
    shared.update(MASTER_ADDR="127.0.0.1", WORLD_SIZE=str(processes), OMP_NUM_THREADS="1")
    shared.update(GLOO_SOCKET_IFNAME=socket.if_nameindex()[0][1], RENDEZVOUS_FILE=f"{directory}/ranks-{time.time_ns()}")
    own = [{**os.environ, **shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(processes)]
    command = [sys.executable, *sys.argv, "rank", *arguments]
    return [
        subprocess.Popen(command, env=own[rank], stdin=inputs and inputs[rank], start_new_session=bool(inputs))
        for rank in range(processes)
    ]


def await_ranks(ranks: list[Any]) -> list[int | None]:
    deadline = time.monotonic() + 120 + 15 * len(ranks)
    while None in (codes := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        deadline = min(deadline, time.monotonic() + 3) if any(codes) else deadline
        time.sleep(0.1)
    for rank in ranks:
        rank.kill()
    return codes


def end_rank() -> None:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    os._exit(0)  # gloo can abort while Python tears down its modules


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
        found = dict(flatten_state(function(directory / step), "", compare, {}))
        asked = dict(flatten_state(target(), "", compare, {})) if target and step == "load" else None
        (directory / f"{step}-{os.environ['RANK']}.pickle").write_bytes(pickle.dumps((found, asked, rules())))
        end_rank()
    if step != "load":
        (directory / step).mkdir(parents=True)
    elif not (directory / "load").exists():  # it is loaded from another place, as on another machine
        (directory / "save").rename(directory / "load")
    if set(codes := await_ranks(start_ranks(processes, directory))) != {0}:
        sys.exit(f"{step} did not finish: the ranks ended with {codes}")
    if step == "load":
        saved, loaded = (
            [pickle.loads((directory / f"{s}-{r}.pickle").read_bytes()) for r in range(steps[s][1])]
            for s in ("save", "load")
        )
        wanted = [rank[1] for rank in loaded] if target else [rank[0] for rank in saved]
        lines = [f"differs at {line}" for line in differences(wanted, [rank[0] for rank in loaded], loaded[0][2])]
        print("\n".join(lines[:40]) or "The state came back as it was saved.")
        sys.exit(bool(lines))
