"""How the page describes a case or a scenario: its paths, what is special in it, and how a leaf was laid out."""

import itertools
import math
from collections import defaultdict
from typing import Any

from compat.model.case import ON_DEVICES, Case, Node, Side, walk
from compat.model.history import ACTIONS
from compat.model.results import Result
from compat.model.topology import local_devices, processes
from compat.subjects.scenarios.built_in import built_in
from compat.subjects.trees.features import triggers
from compat.subjects.trees.layout import parts

# Each chip's letter and meaning. A cell within one framework has the first five, and a cell across has the others.
PATHS = {
    "same": ("S", "same topology"),
    "reshard": ("R", "resharding"),
    "replication": ("M", "replication and pmap"),
    "processes": ("P", "another process count"),
    "training": ("T", "training state"),
    "safetensors": ("F", "safetensors files"),
    "own-reader": ("O", "DCP's or Orbax's own safetensors support"),
    "npz": ("N", "NumPy .npz"),
    "model": ("W", "a model's weights"),
}
TELLING = ("dtype", "leaf", "scalar", "shape", "key", "in", "mode", "guard", "empty")


def describe(result: Result, case: Case | None, across: bool) -> dict[str, Any]:
    described = {"id": result.case, "kind": result.kind, "saveOn": result.save_on, "loadOn": result.load_on}
    counted = result.is_counted
    described_case = {}
    if case:
        telling = sorted(t for t in triggers(case) - {"dtype:int32", "in:nested"} if t.partition(":")[0] in TELLING)
        described_case = {"about": ", ".join([case.route, *telling]), "layout": _layout(case)}
    return {**described, **described_case, "counted": counted, "paths": _paths(result, case, across) if counted else []}


def _paths(result: Result, case: Case | None, across: bool) -> list[str]:
    if across and case:
        return [case.save.integration.chip or case.load.integration.chip or "safetensors"]
    if across:
        return ["model"]
    entry = built_in().scenarios.get(result.case)
    if case and any(side.integration.replicated for side in (case.save, case.load)):
        return ["replication"]
    if not case:
        return [entry.path if entry else "training"]
    if processes(case.save.topology) != processes(case.load.topology):
        return ["reshard", "processes"]
    return ["same"] if result.save_on == result.load_on else ["reshard"]


def _layout(case: Case) -> dict[str, Any] | None:
    """The leaf that is split the most, seen along its two most split dimensions."""

    def splits(leaf: Node, dimension: int) -> int:
        return math.prod(parts(getattr(leaf, action), case.side(action), dimension) for action in ACTIONS)

    arrays = [(path, node) for path, node in walk(case.tree) if node.kind in ON_DEVICES and node.shape]
    if not arrays:
        return None
    path, leaf = max(arrays, key=lambda pair: math.prod(splits(pair[1], d) for d in range(len(pair[1].shape))))
    shown = sorted(sorted(range(len(leaf.shape)), key=lambda dimension: -splits(leaf, dimension))[:2])
    sides = [_blocks(leaf, action, case.side(action), shown) for action in ACTIONS]
    return {"leaf": f"{'/'.join(map(str, path))}: {leaf.dtype}{list(leaf.shape)}", "sides": sides}


def _blocks(leaf: Node, action: str, side: Side, shown: list[int]) -> list[list[Any]]:
    """Each block's row and column, the devices that hold it, and the process of the first of them."""
    placement = getattr(leaf, action)
    if placement is None:
        return [[0, 0, [0] if side.runtime.several_devices else list(range(processes(side.topology))), 0]]
    holders: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for number, coordinate in enumerate(itertools.product(*map(range, side.mesh))):
        position = [0, 0]
        for place, dimension in enumerate(shown):
            for axis in placement[dimension]:
                position[place] = position[place] * side.mesh[axis] + coordinate[axis]
        holders[tuple(position)].append(side.order[number] if side.order else number)
    return [[*block, sorted(held), min(held) // local_devices(side.topology)] for block, held in holders.items()]
