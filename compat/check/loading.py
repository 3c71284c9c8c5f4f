"""Load a checkpoint in a stack by one recipe after another, and see whether the stacks agree on it."""

import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from compat.check.found import Checkpoint
from compat.explain.excerpt import Excerpt
from compat.judge.errors import failed
from compat.running.pool import GroupKey, Pool
from compat.running.scrub import scrub
from compat.stacks.environments import Environment
from compat.topology import Topology, devices
from compat.verdicts import Outcome, Verdict
from compat.worker.wire import Message

# Above this, a recipe that reads everything at once is tried only if the others fail.
WHOLE_BYTES = 1 << 28
FRAMEWORK = {"orbax": "jax", "msgpack": "jax", "dcp": "torch", "torch-file": "torch", "safetensors": None}
READERS = {
    "orbax": ("orbax_folder", "orbax.checkpoint"),
    "msgpack": ("flax_file", "flax.serialization"),
    "dcp": ("torch_files", "torch"),
    "torch-file": ("torch_files", "torch"),
    "safetensors": ("safetensors_files", "safetensors"),
}


@dataclass(frozen=True)
class Loaded:
    outcome: Outcome
    recipe: str = ""
    leaves: list[Message] = field(default_factory=list)
    memory: int = 0  # the worker's peak, above its idle size


def recipes(checkpoint: Checkpoint, topology: Topology, trust: bool) -> list[str]:
    if checkpoint.kind == "orbax":
        size = sum(file.stat().st_size for file in checkpoint.path.rglob("*") if file.is_file())
        order = ["read_with_no_target", "read_leaf_by_leaf"]
        return order if size < WHOLE_BYTES and devices(topology) == 1 else order[::-1]
    if checkpoint.kind == "torch-file":
        return ["read_weights_only", "read_trusted" if trust else "read_through_allow_list"]
    return [{"msgpack": "read_msgpack", "dcp": "read_key_by_key"}.get(checkpoint.kind, "read_tensor_by_tensor")]


def load_in(pool: Pool, checkpoint: Checkpoint, environment: Environment, topology: Topology, trust: bool) -> Loaded:
    failures: list[Outcome] = []
    for recipe in recipes(checkpoint, topology, trust):
        loaded = read(pool, checkpoint, environment, topology, recipe)
        if loaded.outcome.verdict == "pass":
            unread = ", ".join([leaf["name"] for leaf in loaded.leaves if not leaf["hash"]][:8])
            remarks = [f"only the types were compared of {unread}"] if unread else []
            detail = "; ".join([f"by {recipe}", *remarks, *(failure.detail[:200] for failure in failures)])
            return Loaded(Outcome("pass", detail), recipe, loaded.leaves, loaded.memory)
        if loaded.outcome.verdict not in ("load-error", "crash"):
            return loaded
        failures.append(Outcome(loaded.outcome.verdict, f"{recipe} fails: {loaded.outcome.detail}"))
    return Loaded(Outcome(failures[0].verdict, "; ".join(failure.detail[:400] for failure in failures)))


def read(pool: Pool, checkpoint: Checkpoint, environment: Environment, topology: Topology, recipe: str) -> Loaded:
    module, needed = READERS[checkpoint.kind]
    framework = FRAMEWORK[checkpoint.kind]
    key = GroupKey(environment, (framework,) if framework else environment.frameworks, topology, "load")
    job = {
        "do": "read",
        "module": module,
        "recipe": recipe,
        "requires": [needed],
        "path": str(checkpoint.path.resolve()),
    }
    reply = pool.run(key, job | {"directory": str(pool.scratch / uuid.uuid4().hex)})
    if reply.status != "ok":
        verdict: Verdict = "load-error" if reply.status == "error" else reply.status  # type: ignore[assignment]
        return Loaded(failed(verdict, scrub(reply.error, pool.scratch, checkpoint.path.resolve().parent)))
    if any(rank["leaves"] != reply.ranks[0]["leaves"] for rank in reply.ranks):
        return Loaded(Outcome("corrupt", f"{recipe} gives the ranks different values"))
    if not reply.ranks[0]["leaves"]:
        return Loaded(Outcome("load-error", "it loads as an empty tree"))
    return Loaded(Outcome("pass"), recipe, reply.ranks[0]["leaves"], max(rank["memory"] for rank in reply.ranks))


def disagreements(loads: Mapping[str, Loaded]) -> dict[str, str]:
    """For each load that may be wrong, a leaf at which it differs from another. Only a majority counts as right."""
    trees = {
        label: frozenset((leaf["name"], leaf["dtype"], tuple(leaf["shape"]), leaf["hash"]) for leaf in loaded.leaves)
        for label, loaded in loads.items()
        if loaded.leaves
    }
    counts, found = Counter(trees.values()), {}
    for label, tree in trees.items():
        if counts[tree] <= len(trees) / 2:
            witness = max((other for other in trees if trees[other] != tree), key=lambda other: counts[trees[other]])
            found[label] = f"differs from {witness} at {min(tree ^ trees[witness])[0]}"
    return found


def snippet(checkpoint: Checkpoint, recipe: str) -> str:
    excerpt = Excerpt()
    excerpt.add(f"readers/{READERS[checkpoint.kind][0]}", recipe)
    imports = "\n".join(["from __future__ import annotations", *sorted(excerpt.imports)])
    call = f"for keys, leaf in {recipe}(Path({str(checkpoint.path)!r}).resolve()):\n"
    call += "    print(keys, getattr(leaf, 'shape', leaf))"
    return "\n\n".join([imports, *excerpt.definitions.values(), call]) + "\n"
