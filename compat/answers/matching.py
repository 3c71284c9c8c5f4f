"""Decide which stack of the run stands for a side of a question."""

import functools
from dataclasses import dataclass

from compat.answers.question import StackSide, sides_of
from compat.model.measurements import Batch, Heading, Verdicts
from compat.model.results import StackInfo
from compat.subjects.workloads import catalog


@dataclass(frozen=True)
class MeasuredStack:
    side: StackSide
    position: int  # in the run


@dataclass(frozen=True)
class Match:
    """These measurements of the run speak for a workload between the two sides of a question."""

    verdicts: dict[Heading, Verdicts]  # one for each move
    versions: tuple[StackInfo, StackInfo]  # of the stacks that saved and loaded
    stand_ins: tuple[str, str] | None  # their titles, if they share only the release of the workload's library
    is_exact: bool  # they have each release that the sides give of the libraries that the workload rests on


class Matcher:
    """A stack of the run can stand in for a side if it has the same release of the workload's library."""

    def __init__(self, run: Batch) -> None:
        sides = ((at, side) for at, stack in enumerate(run.stacks.items()) for side in sides_of(*stack))
        self._stacks = [MeasuredStack(side, at) for at, side in sides]
        self.sides = [stack.side for stack in self._stacks]
        workloads = (catalog().workloads.get(table.workload) for table in run.tables)
        self.libraries = {name for each in workloads if each for name in (*each.libraries, *each.helpers)}
        self._tables = functools.cache(run.tables_of)
        self._model_tables = functools.cache(lambda name: [t for t in run.tables if t.model and t.workload == name])
        self._stand_in = functools.cache(self._find_stand_in)

    def match(self, workload: str, save: StackSide, load: StackSide) -> Match | None:
        one, other = self._stand_in(workload, save), self._stand_in(workload, load)
        if not (one and other):
            return None
        found = {
            t.heading: verdicts for t in self._tables(workload) if (verdicts := t.at(one.position, other.position))
        }
        is_named_alike = (one.side.versions.title, other.side.versions.title) == (
            save.versions.title,
            load.versions.title,
        )
        titles = None if is_named_alike else (one.side.title, other.side.title)
        is_exact = _agrees(workload, one.side, save) and _agrees(workload, other.side, load)
        return Match(found, (one.side.versions, other.side.versions), titles, is_exact) if found else None

    def match_models(self, workload: str, save: StackSide, load: StackSide) -> dict[str, Verdicts]:
        """Return what the run measured for each model of the workload's registry."""
        one, other = self._stand_in(workload, save), self._stand_in(workload, load)
        if not (one and other):
            return {}
        return {t.model: found for t in self._model_tables(workload) if (found := t.at(one.position, other.position))}

    def stack_of_run(self, side: StackSide) -> StackSide | None:
        """Return the run's stack that has the very same versions."""
        return stack.side if (stack := self._identical_stack(side)) else None

    def _find_stand_in(self, workload: str, side: StackSide) -> MeasuredStack | None:
        # Formats change in patch releases, so only the very release of the workload's library will do.
        library = catalog().workloads[workload].libraries[0]
        closeness = {
            stack: (
                _agrees(workload, stack.side, side),
                len(stack.side.versions.packages.items() & side.versions.packages.items()),
            )
            for stack in self._stacks
            if stack.side.framework == side.framework
            and stack.side.version_of(library) == (side.version_of(library) or "")
        }
        return self._identical_stack(side) or max(closeness, key=closeness.__getitem__, default=None)

    def _identical_stack(self, side: StackSide) -> MeasuredStack | None:
        def identity(each: StackSide) -> tuple[object, ...]:
            # A run does not record the patch release of its Python.
            return each.framework, each.versions.packages, (each.versions.python or "").split(".")[:2]

        same = [stack for stack in self._stacks if identity(stack.side) == identity(side)]
        return max(same, key=lambda stack: stack.side.reference == side.reference, default=None)


def _agrees(workload: str, stack: StackSide, side: StackSide) -> bool:
    names = catalog().workloads[workload].rests_on(side.framework)
    return all(side.version_of(name) in (None, stack.version_of(name)) for name in names)
