"""Describe each single result of a run, with the layout of one of its arrays."""

import itertools
import math
from collections import defaultdict
from typing import Any

from compat.model.case import ON_DEVICES, Case, Node, Side, walk
from compat.model.history import ACTIONS
from compat.model.numbering import Numbering
from compat.model.results import Cell, Result
from compat.model.topology import local_devices, processes
from compat.report.contents import Report
from compat.report.words import MOVES, state_of_result
from compat.subjects.trees.features import triggers
from compat.subjects.trees.variants import parts
from compat.subjects.workloads import catalog

# These features tell one case from another.
FEATURE_WORDS = {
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


def single_results(report: Report) -> dict[str, Any]:
    """Each cell lists pairs of numbers: a position in `subjects`, and one in `outcomes`."""
    numbers, outcomes = Numbering(), Numbering()
    subjects: list[dict[str, Any]] = []
    rows: dict[Cell, list[int]] = {cell: [] for cell in report.summaries}
    for result in (each for each in report.results.results if each.save is not None):
        number = numbers[result.case, result.save_on, result.load_on]
        if number == len(subjects):
            subjects.append(_subject(result, report.results.cases.get(result.case)))
        state = "refused" if result.is_refusal else state_of_result(result.verdict, result.detail)
        rows[str(result.save), result.load] += [number, outcomes[state, result.detail, result.findings]]
    return {"subjects": subjects, "outcomes": list(outcomes), "rows": list(rows.values())}


def _subject(result: Result, case: Case | None) -> dict[str, Any]:
    return {
        "id": result.case,
        "saveOn": result.save_on,
        "loadOn": result.load_on,
        "workload": result.workload,
        "about": _subject_in_words(result, case),
        "layout": case and _layout(case),
    }


def _subject_in_words(result: Result, case: Case | None) -> str:
    if case:
        features = (each.split(":", 1) for each in sorted(triggers(case) - {"dtype:int32", "in:nested"}))
        words = (FEATURE_WORDS[kind].format(value) for kind, value in features if kind in FEATURE_WORDS)
        return ", ".join([case.route, *words])
    if result.move and (workload := catalog().workloads.get(result.workload or "")):
        return f"{workload.title}, {result.model.partition('.')[2] or MOVES[result.move]}"
    if result.kind == "setup":
        trainer, _, hazards = result.case.partition("@")[0].partition(":")
        return f"{trainer} trainer: {hazards.replace('+', ', ')}"
    return result.case


def _layout(case: Case) -> dict[str, Any] | None:
    """Describe how the most split leaf lies on each side, along its two most split dimensions."""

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
    """Return each block's row and column, the devices that hold it, and the process of the first device."""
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
