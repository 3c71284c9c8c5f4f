"""How the page describes a case or a scenario: what is special in it, and how a leaf was laid out."""

import itertools
import math
from collections import defaultdict
from typing import Any

from compat.model.case import ON_DEVICES, Case, Node, Side, walk
from compat.model.history import ACTIONS
from compat.model.results import Result
from compat.model.topology import local_devices, processes
from compat.report.words import MOVES
from compat.subjects.training.catalog import catalog
from compat.subjects.trees.features import triggers
from compat.subjects.trees.layout import parts

# The features that tell one case from another, in a reader's words.
TELLING = {
    "dtype": "{}",
    "leaf": "{} leaf",
    "scalar": "Python {}",
    "shape": "{} shape",
    "key": "{} key",
    "in": "inside a {}",
    "mode": "target: {}",
    "guard": "wrong target: {}",
    "empty": "empty {}",
}


def describe(result: Result, case: Case | None) -> dict[str, Any]:
    return {
        "id": result.case,
        "kind": result.kind,
        "saveOn": result.save_on,
        "loadOn": result.load_on,
        "workload": result.workload,
        "about": _about(result, case),
        "layout": case and _layout(case),
    }


def _about(result: Result, case: Case | None) -> str:
    if case:
        features = (each.split(":", 1) for each in sorted(triggers(case) - {"dtype:int32", "in:nested"}))
        return ", ".join([case.route, *(TELLING[kind].format(value) for kind, value in features if kind in TELLING)])
    if result.move and (workload := catalog().workloads.get(result.workload or "")):
        return f"{workload.title}, {MOVES[result.move]}"
    if result.kind == "setup":
        trainer, _, hazards = result.case.partition("@")[0].partition(":")
        return f"{trainer} trainer: {hazards.replace('+', ', ')}"
    return result.case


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
