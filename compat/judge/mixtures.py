"""Say how a state that is neither of two steps is made up of them."""

from collections import defaultdict
from collections.abc import Sequence

from compat.judge.arrays import array_difference
from compat.judge.describing import nodes, show_path
from compat.judge.trees import Rules, compare
from compat.model.verdicts import TextPath
from compat.worker.records import Record

Leaves = dict[TextPath, Record]


def mixture(first: Sequence[Record], second: Sequence[Record], loaded: Sequence[Record]) -> str:
    """Each is a state by rank. Nothing if a leaf is missing, or holds a value of neither step."""
    shares: dict[TextPath, list[float]] = defaultdict(list)
    for rank, state in enumerate(loaded):
        one, two, got = _leaves(first[rank % len(first)]), _leaves(second[rank % len(second)]), _leaves(state)
        if not one.keys() & two.keys() <= got.keys() <= one.keys() | two.keys():
            return ""
        for path in (path for path in got if path in one and path in two):
            apart = _differing(one[path], two[path])
            from_one, from_two = _differing(one[path], got[path]), _differing(two[path], got[path])
            if from_one + from_two != apart:
                return ""
            shares[path] += [from_one / apart] if apart else []
    newer = {f"`{show_path(path)}`": sum(found) / len(found) for path, found in shares.items() if found}
    if mixed := [name for name, share in newer.items() if 0 < share < 1]:
        return f"{mixed[0]} is {_in_parts(newer[mixed[0]])}{_more(mixed)}"
    old, new = ([name for name, share in newer.items() if share == step] for step in (0, 1))
    return f"{old[0]} is step 1{_more(old)}, but {new[0]} is step 2{_more(new)}" if old and new else ""


def _leaves(state: Record) -> Leaves:
    return {path: node for path, node in nodes(state) if node["kind"] in ("array", "value")}


def _differing(one: Record, other: Record) -> int:
    """How many elements."""
    if one["kind"] == "array" and other["kind"] == "array" and one["shape"] == other["shape"]:
        found = array_difference(one, other)
        return found.count if found else 0
    return int(any(symptom.verdict == "corrupt" for symptom in compare(one, other, None, Rules())))


def _in_parts(newer: float) -> str:
    percent = min(max(round(100 * newer), 1), 99)
    return "half step 1 and half step 2" if percent == 50 else f"{100 - percent}% step 1 and {percent}% step 2"


def _more(names: Sequence[str]) -> str:
    return f" (with {len(names) - 1} more)" if names[1:] else ""
