"""Compare one rank's loaded tree with the saved one, and with the types and placement that its target asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np

from compat.judge.arrays import Difference, Tolerance, array_difference, difference, same_number
from compat.judge.records import (
    Piece,
    as_pieces,
    is_covered,
    is_hashed,
    is_hollow,
    nodes,
    pieces_of,
    scalar_value,
    shards_of,
    show,
    show_path,
    symptom_at,
)
from compat.model.verdicts import Symptom, TextPath
from compat.worker.records import ArrayRecord, ContainerRecord, Record, ValueRecord

Leaf = ArrayRecord | ValueRecord
SPECIAL_FLOAT = "NaN, -0.0 or subnormal changed"
LOSSY_CAST, TARGET_IGNORED, WRONG_PLACEMENT = "lossy cast", "target ignored", "wrong placement"


@dataclass(frozen=True)
class ComparisonRules:
    tolerance: Mapping[str, Tolerance] = field(default_factory=dict)
    # Across frameworks "the same" means the same key paths as text, and for each leaf the same dtype, shape and bytes.
    across_frameworks: bool = False

    def tolerance_at(self, path: TextPath) -> Tolerance | None:
        return next((rule for glob, rule in self.tolerance.items() if fnmatchcase("/".join(path), glob)), None)


def compare(saved: Record, got: Record, asked: Record | None, rules: ComparisonRules) -> Iterator[Symptom]:
    return _Comparison(rules).compare(saved, got, asked, ())


@dataclass(frozen=True)
class _Comparison:
    rules: ComparisonRules
    # This holds the first leaf in each piece of each side's memory.
    first_in: dict[tuple[str, int], TextPath] = field(default_factory=dict)

    def compare(self, saved: Record, got: Record, asked: Record | None, path: TextPath) -> Iterator[Symptom]:
        one, other, kinds = _as_leaf(saved), _as_leaf(got), {saved["kind"], got["kind"]}
        if saved["kind"] == "container" and got["kind"] == "container":
            yield from self._containers(saved, got, asked if asked and asked["kind"] == "container" else None, path)
        elif "unread" in kinds and (len(kinds) == 1 or saved["type"] == got["type"]):
            pass  # the result names it
        elif is_hollow(saved) and is_hollow(got):
            if saved["type"] != got["type"]:
                yield symptom_at(path, "changed", f"{saved['type']} became {got['type']}")
        elif one and other:
            yield from self._leaves(one, other, _as_leaf(asked), path)
        else:
            yield symptom_at(path, "corrupt", "wrong structure", f"{show(got)}, expected {show(saved)}")

    def _leaves(self, saved: Leaf, got: Leaf, asked: Leaf | None, path: TextPath) -> Iterator[Symptom]:
        tolerance, ties = self.rules.tolerance_at(path), list(self._ties(saved, got, asked, path))
        if wrong := _wrong_value(saved, got, tolerance, path):
            yield wrong
            return
        for change in (*_leaf_changes(saved, got, asked, self.rules.across_frameworks, path), *ties):
            drifted = tolerance and _wrong_value(saved, got, None, path)
            yield replace(change, text=f"{change.text} (its values are within the tolerance)") if drifted else change

    def _ties(self, saved: Leaf, got: Leaf, asked: Leaf | None, path: TextPath) -> Iterator[Symptom]:
        """Report tensors that no longer share their memory, or newly do, unless the target asked for that."""
        sides = {"saved": saved, "got": got, "asked": asked}
        memories = {side: a["memory"] for side, a in sides.items() if a and a["kind"] == "array" and "memory" in a}
        if "saved" not in memories or "got" not in memories:
            return
        first = {side: self.first_in.setdefault((side, memory), path) for side, memory in memories.items()}
        if first["got"] in (first["saved"], first.get("asked")):
            return
        if first["saved"] != path:
            yield symptom_at(path, "changed", "weight tying lost", f"no longer tied to {show_path(first['saved'])}")
        else:
            yield symptom_at(path, "changed", "weights became tied", f"is now tied to {show_path(first['got'])}")

    def _containers(
        self, saved: ContainerRecord, got: ContainerRecord, asked: ContainerRecord | None, path: TextPath
    ) -> Iterator[Symptom]:
        types_count = not self.rules.across_frameworks
        if saved["type"] != got["type"] and types_count:
            yield symptom_at(path, "changed", f"{saved['type']} became {got['type']}")
        left, keys = _children(got), list(_children(saved))
        if saved["keeps_order"] and got["keeps_order"] and keys != list(left) and sorted(keys) == sorted(left):
            yield symptom_at(path, "changed", f"{got['type']} in another order")
        if _fields_became_positions(saved, got):
            left = dict(zip(keys, left.values(), strict=True))
        targets, exact = _children(asked) if asked else {}, set(keys)
        loose = {key: (kind, key) for kind, key in left if (kind, key) not in exact}
        for kind, key, child in saved["items"]:
            match = (kind, key) if (kind, key) in left else loose.pop(key, None)
            if match is None:
                yield from _unmatched_child(child, "missing", (*path, key))
                continue
            if match[0] != kind and saved["type"] == got["type"] and types_count:
                yield symptom_at((*path, key), "changed", f"{kind} key became {match[0]}")
            yield from self.compare(child, left.pop(match), targets.get((kind, key)), (*path, key))
        for (_, key), child in left.items():
            yield from _unmatched_child(child, "extra", (*path, key))
        if asked and _texts(asked) != _texts(got) == _texts(saved):
            yield symptom_at(path, "changed", TARGET_IGNORED, "has the saved keys, not those of the target")


def _as_leaf(node: Record | None) -> Leaf | None:
    return node if node and (node["kind"] == "array" or node["kind"] == "value") else None


def _children(node: ContainerRecord) -> dict[tuple[str, str], Record]:
    return {(kind, key): child for kind, key, child in node["items"]}


def _texts(node: ContainerRecord) -> set[str]:
    return {key for _, key, _ in node["items"]}


def _fields_became_positions(saved: ContainerRecord, got: ContainerRecord) -> bool:
    """Return whether a named tuple came back as a list or a tuple, which keeps its values in order."""
    was_named = saved["ordered"] and all(kind == "str" for kind, _, _ in saved["items"])
    return was_named and got["type"] in ("list", "tuple") and len(saved["items"]) == len(got["items"])


def _unmatched_child(node: Record, how: str, path: TextPath) -> Iterator[Symptom]:
    if node["kind"] == "unread":
        return
    if all(inner["kind"] in ("container", "unread") for _, inner in nodes(node)):
        yield symptom_at(path, "changed", f"{how} empty container")
    else:
        yield symptom_at(path, "corrupt", f"{how} value", f"{how} {show(node)}")


def _wrong_value(saved: Leaf, got: Leaf, tolerance: Tolerance | None, path: TextPath) -> Symptom | None:
    if _shape(saved) != _shape(got):
        return symptom_at(path, "corrupt", "wrong shape", f"{show(got)}, expected {show(saved)}")
    if got["kind"] == "array" and not is_covered(got):
        return symptom_at(path, "corrupt", "missing shard", "the shards on all ranks do not make up the array")
    if any(leaf["kind"] == "array" and is_hashed(leaf) for leaf in (saved, got)):
        return _wrong_hash(saved, got, path)
    if saved["kind"] == "array" and got["kind"] == "array":
        found = array_difference(saved, got, tolerance)
        return _wrong_array(saved, got, found, tolerance, path) if found else None
    if saved == got:
        return None
    one, other, extent = scalar_value(saved), scalar_value(got), ""
    if isinstance(one, (float, complex)) and isinstance(other, (float, complex)):
        if not (found := difference(_pieces(saved), _pieces(got), tolerance)):
            return None
        extent = f" ({found.extent([])})"
    elif one == other if isinstance(one, str) or isinstance(other, str) else same_number(one, other):
        return None
    return symptom_at(path, "corrupt", "wrong value", f"{show(got)}, expected {show(saved)}{extent}")


def _leaf_changes(
    saved: Leaf, got: Leaf, asked: Leaf | None, across_frameworks: bool, path: TextPath
) -> Iterator[Symptom]:
    """Yield what differs although the values are right. A target, if given, sets the type and the placement."""
    wanted = asked or saved
    both_arrays = wanted["kind"] == got["kind"] == "array"
    portable = across_frameworks or {wanted["type"], got["type"]} == {"jax.Array", "torch.Tensor"}
    if wanted["type"] != got["type"] and not (both_arrays and portable and not asked):
        yield symptom_at(path, "changed", f"{wanted['type']} became {got['type']}")
    elif wanted["kind"] == "array" and got["kind"] == "array":
        if saved["kind"] == "array" and saved["dtype"] != got["dtype"]:
            yield symptom_at(path, "changed", "exact cast", f"dtype {got['dtype']}, expected {saved['dtype']}")
        elif asked:
            yield from _target_mismatch(got, wanted, path)
        if "trainable" in wanted and wanted["trainable"] != got.get("trainable", wanted["trainable"]):
            change = "frozen became trainable" if got["trainable"] else "trainable became frozen"
            yield symptom_at(path, "changed", change, f"{change} (requires_grad)")


def _wrong_hash(saved: Leaf, got: Leaf, path: TextPath) -> Symptom | None:
    if saved["kind"] != "array" or got["kind"] != "array" or saved["dtype"] != got["dtype"]:
        return symptom_at(path, "corrupt", "wrong value", f"{show(got)}, expected {show(saved)}")
    if shards_of(saved) != shards_of(got):
        return symptom_at(path, "corrupt", "wrong value", f"{show(got)} holds other bytes")
    return None


def _wrong_array(
    saved: ArrayRecord, got: ArrayRecord, found: Difference, tolerance: Tolerance | None, path: TextPath
) -> Symptom:
    text = f"{list(found.index) or 'value'} is {found.got}, expected {found.expected}"
    if got["spread"]:
        text += f" on rank {found.rank}"
    signature, facts = SPECIAL_FLOAT if found.only_special else "wrong value", [found.extent(saved["shape"])]
    if saved["dtype"] != got["dtype"]:
        signature = LOSSY_CAST
        facts.insert(0, f"dtype {got['dtype']}, expected {saved['dtype']}")
        if _is_rounded(saved, got):
            text = f"values were rounded: {text}"
        if tolerance:
            facts.append("a tolerance holds for floats of one dtype only")
    said = "; ".join(filter(None, facts))
    return symptom_at(path, "corrupt", signature, f"{text} ({said})" if said else text)


def _is_rounded(saved: ArrayRecord, got: ArrayRecord) -> bool:
    """Return whether the cast alone accounts for the difference."""
    if "sparse" in saved or "sparse" in got or "float" not in got["dtype"] or got["dtype"] not in np.sctypeDict:
        return False
    try:
        with np.errstate(all="ignore"):
            casts = (Piece(piece.start, piece.values.real.astype(got["dtype"])) for piece in pieces_of(saved))
            return not any(difference([cast], pieces_of(got), (0, 0)) for cast in casts)
    except (TypeError, ValueError):  # what was saved is no number
        return False


def _target_mismatch(got: ArrayRecord, asked: ArrayRecord, path: TextPath) -> Iterator[Symptom]:
    # The target of PRNG keys has the shape of the keys, while their record has the shape of their data.
    if (asked["dtype"], asked["shape"]) != (got["dtype"], got["shape"]) and "key<" not in got["type"]:
        yield symptom_at(path, "changed", TARGET_IGNORED, f"{show(got)}, but the target is {show(asked)}")
    elif asked["placement"] != got["placement"]:
        text = f"placed as {_show_placement(got)}, but the target is placed as {_show_placement(asked)}"
        yield symptom_at(path, "changed", WRONG_PLACEMENT, text)


def _show_placement(array: ArrayRecord) -> str:
    if not (placement := array["placement"]):
        return "None"
    parts = [f"{device}:{start}+{shape}" for device, start, shape in placement["parts"]]
    return " ".join([str(placement["axes"]), *(parts if len(parts) <= 4 else [*parts[:4], "..."])])


def _shape(leaf: Leaf) -> list[int]:
    return leaf["shape"] if leaf["kind"] == "array" else []


def _pieces(leaf: Leaf) -> list[Piece]:
    return pieces_of(leaf) if leaf["kind"] == "array" else as_pieces(np.array(scalar_value(leaf)))
