"""Compare one rank's loaded tree with the saved one, and with the types and placement that its target asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from compat.judge.describing import is_hollow, nodes, show, show_path, symptom_at
from compat.judge.elements import Tolerance
from compat.judge.leaves import TARGET_IGNORED, Leaf, changes, wrong_value
from compat.model.verdicts import Symptom, TextPath
from compat.worker.records import ContainerRecord, Record


@dataclass(frozen=True)
class Rules:
    tolerance: Mapping[str, Tolerance] = field(default_factory=dict)
    # Across frameworks "the same" means the same key paths as text, and for each leaf the same dtype, shape and bytes.
    across_frameworks: bool = False

    def tolerance_at(self, path: TextPath) -> Tolerance | None:
        return next((rule for glob, rule in self.tolerance.items() if fnmatchcase("/".join(path), glob)), None)


def compare(saved: Record, got: Record, asked: Record | None, rules: Rules) -> Iterator[Symptom]:
    return _Comparison(rules).compare(saved, got, asked, ())


@dataclass(frozen=True)
class _Comparison:
    rules: Rules
    # For each side and each piece of its memory, the first leaf that lies there.
    first_in: dict[tuple[str, int], TextPath] = field(default_factory=dict)

    def compare(self, saved: Record, got: Record, asked: Record | None, path: TextPath) -> Iterator[Symptom]:
        one, other = _as_leaf(saved), _as_leaf(got)
        if saved["kind"] == "container" and got["kind"] == "container":
            yield from self._containers(saved, got, asked if asked and asked["kind"] == "container" else None, path)
        elif "unread" in (saved["kind"], got["kind"]) and (
            saved["kind"] == got["kind"] or saved["type"] == got["type"]
        ):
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
        if wrong := wrong_value(saved, got, tolerance, path):
            yield wrong
            return
        for change in (*changes(saved, got, asked, self.rules.across_frameworks, path), *ties):
            drifted = tolerance and wrong_value(saved, got, None, path)
            yield replace(change, text=f"{change.text} (its values are within the tolerance)") if drifted else change

    def _ties(self, saved: Leaf, got: Leaf, asked: Leaf | None, path: TextPath) -> Iterator[Symptom]:
        """Tensors that shared their memory must still, and no others may, unless the target asked for that."""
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
                yield from _absent(child, "missing", (*path, key))
                continue
            if match[0] != kind and saved["type"] == got["type"] and types_count:
                yield symptom_at((*path, key), "changed", f"{kind} key became {match[0]}")
            yield from self.compare(child, left.pop(match), targets.get((kind, key)), (*path, key))
        for (_, key), child in left.items():
            yield from _absent(child, "extra", (*path, key))
        if asked and _texts(asked) != _texts(got) == _texts(saved):
            yield symptom_at(path, "changed", TARGET_IGNORED, "has the saved keys, not those of the target")


def _as_leaf(node: Record | None) -> Leaf | None:
    return node if node and (node["kind"] == "array" or node["kind"] == "value") else None


def _children(node: ContainerRecord) -> dict[tuple[str, str], Record]:
    return {(kind, key): child for kind, key, child in node["items"]}


def _texts(node: ContainerRecord) -> set[str]:
    return {key for _, key, _ in node["items"]}


def _fields_became_positions(saved: ContainerRecord, got: ContainerRecord) -> bool:
    """A named tuple that comes back as a list keeps its values, in order."""
    was_named = saved["ordered"] and all(kind == "str" for kind, _, _ in saved["items"])
    return was_named and got["type"] in ("list", "tuple") and len(saved["items"]) == len(got["items"])


def _absent(node: Record, how: str, path: TextPath) -> Iterator[Symptom]:
    if node["kind"] == "unread":
        return
    if all(inner["kind"] in ("container", "unread") for _, inner in nodes(node)):
        yield symptom_at(path, "changed", f"{how} empty container")
    else:
        yield symptom_at(path, "corrupt", f"{how} value", f"{how} {show(node)}")
