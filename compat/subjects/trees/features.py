"""Name what a case exercises. Findings, expectations and the report all speak in these names."""

import functools
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator

from compat.model.case import CONTAINERS, ON_DEVICES, Case, Key, Node, Side, child_items
from compat.model.history import ACTIONS
from compat.model.runtimes import usual_formats
from compat.model.topology import devices
from compat.model.verdicts import TextPath
from compat.subjects.subject import Features, topology_features
from compat.subjects.trees.variants import parts

HUGE_ELEMENTS = 1 << 29  # 2 GiB of four bytes each
JOINERS = {".": "dot", "/": "slash", "_": "underscore"}


@functools.lru_cache(maxsize=4096)
def case_features(case: Case, path: TextPath = ()) -> Features:
    """Return the features of both sides, and of the nodes at or under `path`."""
    by_path = _tree_features(case)
    # A loader can invent a path, or rename the end of one.
    while path not in by_path:
        path = path[:-1]
    below = (features for other, features in by_path.items() if other[: len(path)] == path)
    return frozenset(_side_features(case)).union(*below)


def triggers(case: Case, path: TextPath = ()) -> Features:
    """Return the features that the simplest case lacks. In a shrunk case, they are what it takes to fail."""
    formats = usual_formats(case.save.framework, case.load.framework)
    simplest = {"mode:abstract", f"mode:{case.load.runtime.usual_mode}", "leaf:array", "dtype:float32"}
    simplest |= {f"save-format:{formats[0]}", f"load-format:{formats[1]}"}
    simplest |= {f"{action}:{placement}" for action in ACTIONS for placement in ("one-device", "replicated")}
    return case_features(case, path) - simplest


def _side_features(case: Case) -> Iterator[str]:
    yield from topology_features(case.save.topology, case.load.topology)
    yield f"mode:{case.mode}"
    if case.guard:
        yield f"guard:{case.guard}"
    if case.save.axes != case.load.axes:
        yield "mesh:renamed"
    for action in ACTIONS:
        side = case.side(action)
        yield f"{action}-format:{side.format}"
        yield from (f"{action}-option:{name}={str(value).lower()}" for name, value in side.options)
        if len(side.mesh) > 1:
            yield f"{action}:{len(side.mesh)}-d-mesh"
        if not side.x64:
            yield f"{action}:x64-off"
        if side.order:
            yield f"{action}:permuted"


def _tree_features(case: Case) -> dict[TextPath, set[str]]:
    found: dict[TextPath, set[str]] = {}

    def visit(node: Node, path: TextPath, inherited: set[str]) -> None:
        found[path] = inherited | set(_node_features(node, case))
        for key, child in child_items(node):
            own = set(_key_features(key)) if node.kind == "dict" else {f"in:{node.kind}"}
            visit(child, (*path, str(key)), inherited | own | ({"in:nested"} if path else set()))

    visit(case.tree, (), set())
    spellings = {f"key:{name}-twin": {p: joiner.join(p) for p in found} for joiner, name in JOINERS.items()}
    spellings["key:spelling-twin"] = {p: repr([unicodedata.normalize("NFC", k).casefold() for k in p]) for p in found}
    for feature, spelt in spellings.items():
        counts = Counter(spelt.values())
        for path, features in found.items():
            if path and counts[spelt[path]] > 1:
                features.add(feature)
    return found


def _key_features(key: Key) -> Iterator[str]:
    if isinstance(key, int):
        yield "key:integer"
        return
    tests = {"dot": "." in key, "slash": "/" in key, "digits": key.isdigit(), "non-ascii": not key.isascii()}
    yield from (f"key:{name}" for name, holds in tests.items() if holds)


def _node_features(node: Node, case: Case) -> Iterator[str]:
    if node.kind in CONTAINERS:
        if not node.children:
            yield from ("leaf:empty", f"empty:{node.kind}")
        return
    yield f"leaf:{node.kind}"
    if node.kind == "scalar":
        yield f"scalar:{node.dtype}"
        if node.dtype == "int" and not -(2**63) <= int(node.text) < 2**63:
            yield "scalar:huge-int"
    elif node.kind != "none":
        yield f"dtype:{node.dtype}"
        tests = {"shape:0-d": not node.shape, "shape:zero-size": 0 in node.shape, "leaf:tied": node.tied}
        tests |= {"leaf:non-contiguous": node.order != "C", "values:edge": node.fill == "bits"}
        tests |= {"shape:large": node.is_seeded, "shape:huge": math.prod(node.shape) >= HUGE_ELEMENTS}
        yield from (feature for feature, holds in tests.items() if holds)
    if node.kind in ON_DEVICES:
        for action in ACTIONS:
            yield from (f"{action}:{name}" for name in _placement_features(node, action, case.side(action)))


def _placement_features(leaf: Node, action: str, side: Side) -> Iterator[str]:
    placement = getattr(leaf, action)
    if placement is None:
        yield "one-device"
        return
    splits = [parts(placement, side, dimension) for dimension in range(len(placement))]
    pieces = math.prod(splits)
    tests = {
        "on-mesh": True,
        "replicated": pieces == 1,
        "sharded": pieces > 1,
        "partly-replicated": 1 < pieces < devices(side.topology),
        "multi-axis": sum(side.mesh[axis] > 1 for axes in placement for axis in axes) > 1,
        "uneven": any(size % split for size, split in zip(leaf.shape, splits, strict=True)),
        "empty-shards": any(0 < size < split for size, split in zip(leaf.shape, splits, strict=True)),
    }
    yield from (name for name, holds in tests.items() if holds)
