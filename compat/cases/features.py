"""Name what a case exercises. Findings, expectations and the report all speak in these names."""

import functools
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator

from compat.cases.formats import DEFAULT_FORMATS
from compat.cases.layout import parts
from compat.cases.model import CONTAINERS, ON_DEVICES, STEPS, Case, Key, Node, Side, child_items
from compat.topology import Topology, devices, processes

Features = frozenset[str]
TextPath = tuple[str, ...]
JOINERS = {".": "dot", "/": "slash", "_": "underscore"}


@functools.lru_cache(maxsize=4096)
def case_features(case: Case, path: TextPath = ()) -> Features:
    """The features of both sides, and of the nodes at or under `path`."""
    by_path = _tree_features(case)
    # A loader can invent a path, or rename the end of one.
    while path not in by_path:
        path = path[:-1]
    below = (features for other, features in by_path.items() if other[: len(path)] == path)
    return frozenset(_side_features(case)).union(*below)


def triggers(case: Case, path: TextPath = ()) -> Features:
    """The features that the simplest case lacks. In a shrunk case, they are what it takes to fail."""
    formats = DEFAULT_FORMATS[case.save.framework, case.load.framework]
    simplest = {
        "mode:abstract",
        "leaf:array",
        "dtype:float32",
        f"save-format:{formats[0]}",
        f"load-format:{formats[1]}",
    }
    simplest |= {"mode:concrete"} if case.load.framework == "torch" else set()
    simplest |= {f"{step}:{placement}" for step in STEPS for placement in ("one-device", "replicated")}
    return case_features(case, path) - simplest


def topology_features(save_on: Topology, load_on: Topology) -> Iterator[str]:
    for name, count in (("processes", processes), ("devices", devices)):
        before, after = count(save_on), count(load_on)
        yield from (f"{step}:many-{name}" for step, n in zip(STEPS, (before, after), strict=True) if n > 1)
        if before != after:
            yield from ("topology:changed", f"{name}:changed", f"{name}:{'fewer' if after < before else 'more'}")


def _side_features(case: Case) -> Iterator[str]:
    yield from topology_features(case.save.topology, case.load.topology)
    yield f"mode:{case.mode}"
    if case.guard:
        yield f"guard:{case.guard}"
    if case.save.axes != case.load.axes:
        yield "mesh:renamed"
    for step in STEPS:
        side = case.side(step)
        yield f"{step}-format:{side.format}"
        yield from (f"{step}-option:{name}={str(value).lower()}" for name, value in side.options)
        if len(side.mesh) > 1:
            yield f"{step}:{len(side.mesh)}-d-mesh"
        if not side.x64:
            yield f"{step}:x64-off"
        if side.order:
            yield f"{step}:permuted"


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
        yield from (feature for feature, holds in tests.items() if holds)
    if node.kind in ON_DEVICES:
        for step in STEPS:
            yield from (f"{step}:{name}" for name in _placement_features(node, step, case.side(step)))


def _placement_features(leaf: Node, step: str, side: Side) -> Iterator[str]:
    placement = getattr(leaf, step)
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
