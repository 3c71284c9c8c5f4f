"""Compare checkpoints of which nobody recorded what was saved: several loads of one, or the leaves of two."""

import difflib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from compat.judge.arrays import Tolerance, array_difference, difference
from compat.judge.records import as_pieces, nodes, pieces_of, shards_of, show
from compat.judge.trees import ComparisonRules, compare
from compat.model.verdicts import FAILURES, Symptom
from compat.worker.records import ArrayRecord, Record

# Which types of array and container come back is the recipe's choice.
RULES = ComparisonRules(across_frameworks=True)
ORDERS_TRIED = 24
# Among more leaves of one kind than this, names are paired in their order and not by their similarity.
MAX_NAMES_COMPARED = 100
MIN_SIMILARITY = 0.6
# Integers of one dtype are compared with numbers of another one by one, which is slow.
MAX_MIXED_ELEMENTS = 1 << 22


def disagreements(states: Mapping[str, Record]) -> dict[str, Symptom]:
    """Return the worst difference of each load that may be wrong. Only a majority counts as right."""
    groups: list[list[str]] = []
    for name, state in states.items():
        group = next((group for group in groups if not worst_difference(states[group[0]], state)), None)
        if group is None:
            groups.append([name])
        else:
            group.append(name)
    found = {}
    for group in groups:
        if len(group) <= len(states) / 2:
            witness = max((other for other in groups if other is not group), key=len)[0]
            for name in group:
                if symptom := worst_difference(states[witness], states[name]):
                    found[name] = replace(symptom, text=f"differs from {witness} at {symptom.text}")
    return found


def worst_difference(one: Record, other: Record) -> Symptom | None:
    return min(compare(one, other, None, RULES), key=lambda symptom: FAILURES.index(symptom.verdict), default=None)


def content_key(record: Record) -> Hashable:
    """Return a key that is equal only for leaves with the same dtype, shape and values, in any framework."""
    if record["kind"] == "array":
        contents = tuple(shard.get("sha256") or shard.get("hex") for shard in shards_of(record))
        return record["dtype"], tuple(record["shape"]), "sparse" in record, contents
    if record["kind"] == "container":
        return tuple(sorted(((key, content_key(child)) for _, key, child in record["items"]), key=repr))
    return record["text"] if record["kind"] == "value" else object()  # what cannot be compared is like nothing


def needs_values(one: Record, other: Record) -> bool:
    """Return whether the values of two unlike leaves would say more than their hashes do."""
    if one["kind"] == "array" and other["kind"] == "array":
        return sorted(one["shape"]) == sorted(other["shape"]) or math.prod(one["shape"]) == math.prod(other["shape"])
    return one["kind"] == other["kind"] == "container"


def describe_difference(one: Record, other: Record, tolerance: Tolerance | None) -> str:
    """Say how two leaves differ, or nothing if they count as the same.

    Where `needs_values` is true, the records must hold their values.
    """
    for record in (one, other):
        if unread := next((node for _, node in nodes(record) if node["kind"] in ("unread", "opaque")), None):
            return f"{'' if unread is record else 'it holds '}{show(unread)}, which cannot be compared"
    if one["kind"] == "array" and other["kind"] == "array":
        return _describe_arrays(one, other, tolerance)
    if not needs_values(one, other):
        return f"{show(one)} in A, {show(other)} in B"
    rules = ComparisonRules({"*": tolerance}, across_frameworks=True) if tolerance else RULES
    return next((symptom.text for symptom in compare(one, other, None, rules)), "")


def _describe_arrays(one: ArrayRecord, other: ArrayRecord, tolerance: Tolerance | None) -> str:
    both = {"dtype": (one["dtype"], other["dtype"]), "shape": (one["shape"], other["shape"])}
    facts = [f"{name} {ours} in A, {theirs} in B" for name, (ours, theirs) in both.items() if ours != theirs]
    if not needs_values(one, other):
        return "; ".join(facts)
    if not all(map(shards_of, (one, other))):
        return "; ".join([*facts, "one is a meta tensor, which holds no values"])
    if one["shape"] != other["shape"]:
        is_reordered = sorted(one["shape"]) == sorted(other["shape"])
        guess = "likely transposed, though its values differ too" if is_reordered else ""
        return "; ".join(filter(None, [*facts, _describe_rearrangement(one, other, tolerance) or guess]))
    are_floats = all("float" in each["dtype"] for each in (one, other))
    if facts and not are_floats and math.prod(one["shape"]) > MAX_MIXED_ELEMENTS:
        return facts[0]
    if not (found := array_difference(one, other, tolerance)):
        return f"{facts[0]}; the values are the same" if facts else ""
    place = f"first at {list(found.index)}: " if found.index else ""
    facts += [found.extent(one["shape"]), f"{place}{found.expected} in A, {found.got} in B"]
    return "; ".join(filter(None, [*facts, _describe_rearrangement(one, other, tolerance)]))


def _describe_rearrangement(one: ArrayRecord, other: ArrayRecord, tolerance: Tolerance | None) -> str:
    if not (one["shards"] and other["shards"] and all(one["shape"])):
        return ""
    ours, theirs = (pieces_of(each)[0].values for each in (one, other))
    corner = (slice(0, 4),) * theirs.ndim
    for order in _axis_orders(ours.shape, theirs.shape):
        turned = ours.transpose(order)
        if not any(difference(as_pieces(turned[part]), as_pieces(theirs[part]), tolerance) for part in (corner, ...)):
            return "B is A transposed" + (f" to the axes {list(order)}" if ours.ndim > 2 else "")
    if ours.shape == theirs.shape or difference(as_pieces(ours.reshape(theirs.shape)), as_pieces(theirs), tolerance):
        return ""
    return "B is A reshaped"


def _axis_orders(shape: Sequence[int], wanted: Sequence[int]) -> Iterator[tuple[int, ...]]:
    axes = tuple(range(len(shape)))
    orders = itertools.permutations(axes) if len(shape) <= 6 else [axes[::-1]]
    fitting = (order for order in orders if order != axes and [shape[axis] for axis in order] == list(wanted))
    return itertools.islice(fitting, ORDERS_TRIED)


def likely_renames(ours: Mapping[str, Record], theirs: Mapping[str, Record]) -> dict[str, str]:
    """Pair the paths that only one side has: first by their spelling, then by values, then by shape."""

    def spelling(path: str, record: Record) -> Hashable:
        return re.sub(r"[\W_]", "", path.lower())

    def values(path: str, record: Record) -> Hashable:
        return content_key(record)

    def layout(path: str, record: Record) -> Hashable:
        return tuple(sorted(record["shape"])) if record["kind"] == "array" else record["type"]

    pairs: dict[str, str] = {}
    for group_key, least in ((spelling, 0), (values, 0), (layout, MIN_SIMILARITY)):
        groups: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, (leaves, taken) in enumerate(((ours, set(pairs)), (theirs, set(pairs.values())))):
            for path in sorted(leaves.keys() - taken):
                groups[group_key(path, leaves[path])][side].append(path)
        for one, other in groups.values():
            pairs |= _pair_by_name(one, other, least)
    return pairs


def _pair_by_name(ours: Sequence[str], theirs: Sequence[str], least: float) -> dict[str, str]:
    is_few = max(len(ours), len(theirs)) <= MAX_NAMES_COMPARED
    candidates = itertools.product(ours, theirs) if is_few else zip(ours, theirs, strict=False)
    weighed = sorted((-difflib.SequenceMatcher(None, a, b).ratio(), a, b) for a, b in candidates)
    pairs: dict[str, str] = {}
    taken = set()
    for distance, one, other in weighed:
        if -distance >= least and one not in pairs and other not in taken:
            pairs[one] = other
            taken.add(other)
    return pairs
