"""Which searches for faults a run holds."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from compat.model.errors import UsageError
from compat.model.faults import FAULTS, POINTS, Fault
from compat.model.results import Cell
from compat.planning.selection import Selection
from compat.stacks.catalog import pinned_stacks
from compat.subjects.faults.subject import Search
from compat.subjects.faults.ways import Way, ways


def usual_stacks(selection: Selection) -> tuple[str, ...]:
    """For a run that names none: the oldest and the newest of each workload, and those that restart each other."""
    used = {label for way in _chosen(selection).values() for cell in way.cells for label in cell}
    return tuple(stack.label for stack in pinned_stacks() if stack.label in used)


def select_searches(
    cells: Sequence[Cell], frameworks: Mapping[str, tuple[str, ...]], selection: Selection
) -> Iterator[Search]:
    asked = set(selection.faults) | ({"kill"} if "next-save" in selection.faults else set())
    most = selection.points or POINTS
    for run, (save, load) in itertools.product(selection.scenarios, cells):
        yield Search(run=run, save=save, load=load, faults=_in_order(asked), stops=most, damages=most)
    if selection.scenarios:
        return
    asked |= {"next-save", "full-disk"} if "kill" in selection.faults else set()
    for (save, load), (name, way) in itertools.product(cells, _chosen(selection).items()):
        is_due = (save, load) in way.cells or not selection.usual_cells
        faults = _in_order(asked.intersection(way.faults))
        # Between two stacks the question is whether one knows what the other left unfinished.
        if selection.usual_cells and save != load:
            faults = tuple(fault for fault in faults if fault in ("kill", "next-save"))
        if is_due and faults and set(way.frameworks).intersection(frameworks[save], frameworks[load]):
            for on in itertools.product(selection.save_on or [way.on], selection.load_on or [way.on]):
                limits = {"stops": selection.points or way.stops, "damages": selection.points or way.damages}
                yield Search(run=way.run(name, *on), save=save, load=load, faults=faults, **limits)


def _chosen(selection: Selection) -> dict[str, Way]:
    there = {way.workload for way in ways().values()}
    if unknown := [name for name in selection.workloads if name not in there]:
        raise UsageError(f"there is no workload {unknown[0]!r}; there are {', '.join(sorted(there))}")
    return {name: way for name, way in ways().items() if way.workload in (selection.workloads or there)}


def _in_order(faults: set[str]) -> tuple[Fault, ...]:
    return tuple(fault for fault in FAULTS if fault in faults)
