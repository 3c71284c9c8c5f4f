"""Judge what all the loading ranks returned against what all the saving ranks returned."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from compat.errors import UsageError
from compat.judge import arrays
from compat.judge.trees import Rules, compare, nodes, show_path
from compat.verdicts import FAILURES, Outcome, Symptom
from compat.worker.wire import Message

SHOWN_SYMPTOMS = 4


def join_shards(ranks: Sequence[Message]) -> None:
    """Make each array that is spread over the ranks whole, in every rank's record."""
    alike: dict[tuple[object, ...], list[tuple[int, Message]]] = defaultdict(list)
    for rank, state in enumerate(ranks):
        for path, node in nodes(state):
            if node["kind"] == "array":
                alike[path, node["dtype"], tuple(node["shape"])].append((rank, node))
    for found in alike.values():
        spread = [(rank, node) for rank, node in found if node["spread"]]
        # A JAX array may lie wholly on one process's devices. To that process it does not look spread.
        elsewhere = [(rank, node) for rank, node in found if node["type"].startswith("jax")]
        holders = spread if any(node["shards"] for _, node in spread) else elsewhere
        whole = [{**shard, "rank": rank} for rank, node in holders for shard in node["shards"]]
        for _, node in spread:
            node["shards"] = whole


def check_saved(ranks: Sequence[Message]) -> None:
    """Refuse a saved state that nothing could be held to. Its shards must be joined."""
    found = [pair for state in ranks for pair in nodes(state)]
    if all(node["kind"] == "container" or node["type"] == "NoneType" for _, node in found):
        raise UsageError("save returned no value to compare; return the state that must come back")
    for path, node in found:
        if node["kind"] == "opaque":
            raise UsageError(
                f"save returned a {node['type']} at {show_path(path)}, which cannot be compared; "
                "return a tree of arrays, tensors and plain values, such as a state_dict()"
            )
        if node["kind"] == "array" and (not arrays.is_covered(node) or arrays.first_difference(node, node)):
            raise UsageError(f"save returned shards at {show_path(path)} that do not make up one array")


def judge(
    saved: Sequence[Message], loaded: Sequence[Message], asked: Sequence[Message | None], rules: Rules
) -> Outcome:
    """Both sides' shards must be joined. `asked` holds each loading rank's target, if it had one."""
    if len(saved) != len(loaded):
        _check_uniform(saved, len(loaded))
        saved = [saved[0]] * len(loaded)
    found: dict[tuple[str, tuple[str, ...]], tuple[Symptom, list[int]]] = {}
    for rank, sides in enumerate(zip(saved, loaded, asked, strict=True)):
        for symptom in compare(*sides, rules):
            found.setdefault((symptom.signature, symptom.path), (symptom, []))[1].append(rank)
    symptoms = [
        symptom if len(ranks) >= len(loaded) else replace(symptom, text=f"{symptom.text} (rank {_listed(ranks)})")
        for symptom, ranks in found.values()
    ]
    if not symptoms:
        return Outcome("pass")
    symptoms.sort(key=lambda symptom: FAILURES.index(symptom.verdict))
    more = [f"and {len(symptoms) - SHOWN_SYMPTOMS} more"] if len(symptoms) > SHOWN_SYMPTOMS else []
    detail = "; ".join([symptom.text for symptom in symptoms[:SHOWN_SYMPTOMS]] + more)
    if all(symptom.path and symptom.path[0].startswith("next_") for symptom in symptoms):
        detail = f"the state came back, but the run goes on differently: {detail}"
    return Outcome(symptoms[0].verdict, detail, tuple(symptoms))


def _listed(ranks: list[int]) -> str:
    return ", ".join(map(str, ranks))


def _check_uniform(saved: Sequence[Message], loaders: int) -> None:
    for rank, state in enumerate(saved[1:], 1):
        if symptom := next(compare(saved[0], state, None, Rules()), None):
            raise UsageError(
                f"the process count changes from {len(saved)} to {loaders}, so save must return the same on every "
                f"rank, but rank {rank} differs from rank 0 ({symptom.text}); gather the state before returning it"
            )
