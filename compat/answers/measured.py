"""Find the measurements that speak for a workload between two sides: those of a run, or else those of the sweep."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass

from compat.answers.sides import Side, deciding_differences, measured_sides, swept_sides
from compat.model.evidence import Evidence, Measurement
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.sweep import NO_SWEEP, Family, Sweep, Table, span_of
from compat.subjects.training.catalog import catalog


@dataclass(frozen=True)
class Measured:
    measurements: list[Measurement]  # one for each move
    versions: tuple[StackInfo, StackInfo]  # those that saved and loaded
    stand_ins: tuple[str, str] | None = None  # their titles, if they share only the release of the workload's library


class Measurements:
    def __init__(self, evidence: Evidence, sweep: Sweep) -> None:
        self._evidence, self._sweep = evidence, sweep
        self._stacks = measured_sides(evidence, NO_SWEEP)
        self._swept = {side.title: side.versions for side in swept_sides(sweep)}
        self._stack_for = functools.cache(self._find_stack)

    def between(self, workload: str, save: Side, load: Side) -> Measured | None:
        one, other = self._stack_for(workload, save), self._stack_for(workload, load)
        if one and other and (found := self._evidence.in_cell(one.reference, other.reference, workload)):
            titles = one.versions.title, other.versions.title
            is_asked = titles == (save.versions.title, load.versions.title)
            return Measured(found, (one.versions, other.versions), None if is_asked else (one.title, other.title))
        if save.framework != load.framework or not (self._tables(workload, save) and self._tables(workload, load)):
            return None
        found = [_from_table(*each, save, load) for each in self._tables(workload, save)]
        return Measured(found, (self._swept[save.versions.title], self._swept[load.versions.title]))

    def own_stack(self, side: Side) -> Side | None:
        """The run's stack with the very same versions. A run does not record the patch release of its Python."""
        same = [stack for stack in self._stacks if _identity(stack) == _identity(side)]
        return max(same, key=lambda stack: stack.reference == side.reference, default=None)

    def candidates(self, workload: str, side: Side) -> list[StackInfo]:
        """The versions that `between` can give for a side."""
        stack, swept = self._stack_for(workload, side), self._swept.get(side.versions.title)
        return [*([stack.versions] if stack else []), *([swept] if swept else [])]

    def likeness(self, workload: str, side: Side) -> Hashable:
        """All that `between` looks at in a side, its `candidates` apart."""
        stack, release = self._stack_for(workload, side), _release(side)
        tables = [table for _, table in self._tables(workload, side)]
        spans = tuple((span_of(table.rows, release), span_of(table.columns, release)) for table in tables)
        return stack, stack and stack.versions.title == side.versions.title, spans

    def _find_stack(self, workload: str, side: Side) -> Side | None:
        """Formats change in patch releases, so only the very release of the workload's library will do."""
        library = catalog().workloads[workload].libraries[0]
        release = side.version_of(library)
        in_common = {
            stack: len(stack.versions.packages.items() & side.versions.packages.items())
            for stack in self._stacks
            if release and stack.framework == side.framework and stack.version_of(library) == release
        }
        stack = self.own_stack(side) or max(in_common, key=in_common.__getitem__, default=None)
        return None if stack and self._fits_only_the_sweep(workload, side, stack) else stack

    def _fits_only_the_sweep(self, workload: str, side: Side, stack: Side) -> bool:
        """Say whether a finding lies between the side's companions and the stack's, but not the swept release's."""
        if not self._tables(workload, side):
            return False
        from_stack, from_sweep = (
            deciding_differences(side.filled_from(stack.versions), each, self._sweep, workload)
            for each in (stack.versions, self._swept[side.versions.title])
        )
        return bool(from_stack) and not from_sweep

    def _tables(self, workload: str, side: Side) -> list[tuple[Family, Table]]:
        family = self._sweep.families.get(RUNTIMES[side.framework].lead_package)
        if not family or side.versions.title not in self._swept:
            return []
        return [(family, table) for table in family.tables if table.workload == workload]


def _identity(side: Side) -> tuple[object, ...]:
    return side.framework, side.versions.packages, (side.versions.python or "").split(".")[:2]


def _release(side: Side) -> str:
    return side.version_of(RUNTIMES[side.framework].lead_package) or ""


def _from_table(family: Family, table: Table, save: Side, load: Side) -> Measurement:
    answer = family.answer(table, _release(save), _release(load))
    return Measurement(
        workload=table.workload,
        move=table.move,
        save_on=table.save_on,
        load_on=table.load_on,
        parts=answer.parts,
        findings=answer.findings,
        detail=answer.detail,
    )
