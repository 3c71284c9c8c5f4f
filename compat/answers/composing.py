"""Compose the verdicts for two whole stacks from the axes of their libraries, and from the known findings.

Each axis says what happens between its library's two releases. A failure there counts unless a known finding puts
it down to other versions than those asked about. A part holds if no failure counts and some axis saw it hold.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from compat.answers.axes import Axes, Stop
from compat.answers.question import release_in
from compat.answers.rules import FINDING_BETWEEN, FindingRules, Situation
from compat.findings.known import known_findings
from compat.model.libraries import libraries
from compat.model.measurements import Heading, Table, Verdicts
from compat.model.results import StackInfo
from compat.model.setup import Move, Part
from compat.model.verdicts import NOT_MEASURED, Verdict
from compat.subjects.workloads import catalog
from compat.worker.failures import NOT_AVAILABLE

HOLDS: tuple[Verdict, ...] = ("pass", "changed")


@dataclass(frozen=True)
class Composition:
    by_move: dict[Heading, Verdicts]
    is_exact: bool  # one axis had all of these very versions
    moved_alone: bool  # on other devices, each release loaded only its own checkpoint
    blamed: tuple[str, ...]  # the libraries on whose axes the failures lie

    @property
    def is_measured(self) -> bool:
        return self.is_exact and not self.moved_alone


@dataclass(frozen=True, eq=False)
class Cell:
    """A cell is what one axis measured between two of its releases, for one move."""

    library: str
    table: Table
    verdicts: Verdicts
    examined: frozenset[str]  # the findings of this library whose range covers it, and that do not come by chance


@dataclass(frozen=True)
class Reading:
    """A reading is all that a cell says about a question. Cells with equal readings give equal answers."""

    library: str
    heading: Heading
    not_run: str  # why the cell could not be measured
    losses: tuple[tuple[Part, Verdict], ...]
    findings: tuple[str, ...]
    unmeasured: frozenset[Part]
    shown: frozenset[Part]  # these hold, apart from the cell's findings
    ruled_out: frozenset[str]


class Composer:
    def __init__(self, workload: str, axes: Axes, rules: FindingRules) -> None:
        self._axes, self._rules, described = axes, rules, catalog().workloads[workload]
        self.libraries, self._parts = described.rests_on(axes.framework), described.parts
        swept = {name: axes.stops[name][0].batch.tables_of(workload) for name in self.libraries if name in axes.stops}
        self._tables = {name: {each.move: each for each in tables} for name, tables in swept.items() if tables}

    @property
    def has_axes(self) -> bool:
        """Say whether the library that the workload is named after was swept. A store may lack some of the others."""
        return self.libraries[0] in self._tables

    @property
    def has_every_axis(self) -> bool:
        return len(self._tables) == len(self.libraries)

    def gap(self, versions: StackInfo) -> str:
        """Say which of a side's releases is not on its axis, if one is not."""
        for name in (name for name in self._tables if name not in self._stops(versions)):
            version = versions.packages.get(name)
            return f"{name} {version} was not measured" if version else f"no measured release of {name} is given"
        return ""

    def unswept(self, versions: StackInfo) -> str:
        """Name a library that has no axis, unless another axis had the side's very release of it."""
        beside = [stop.versions for stop in self._stops(versions).values()]
        for name in (name for name in self.libraries if name not in self._tables):
            if not any(release_in(each, name) == versions.packages.get(name, "") for each in beside):
                return f"the releases of {name} have not been swept"
        return ""

    def compose(self, asked: Situation) -> Composition | None:
        """Compose the move that was asked about, and the one that keeps the devices. Neither side may have a gap."""
        savers, loaders = self._stops(asked.save), self._stops(asked.load)
        ends = [(savers[name], loaders[name]) for name in self._tables]
        cells = [self.cells(*each, asked.move) for each in ends]
        if not ends or not all(unmoved for unmoved, _ in cells):
            return None
        unmoved = [cell for some, _ in cells for cell in some]
        verdicts, blamed = self._combine([unmoved], replace(asked, move="same"))
        by_move = {unmoved[0].table.heading: verdicts}
        moved = [cell for _, some in cells for cell in some]
        if all(some for _, some in cells):
            by_move[moved[0].table.heading], blamed = self._combine([unmoved, moved], asked)
        is_exact = any(self._is_exactly(save, asked.save) and self._is_exactly(load, asked.load) for save, load in ends)
        return Composition(by_move, is_exact, any(cell.table.own_only for cell in moved), blamed)

    def cells(self, save: Stop, load: Stop, move: Move) -> tuple[list[Cell], list[Cell]]:
        """Return what one axis measured with the devices held still, and what it measured for the move."""
        unmoved = self._cell(save, load, "same")
        return [unmoved] if unmoved else [], self._moved_cells(save, load, move) if move != "same" else []

    def reading(self, cell: Cell, covering: Collection[str]) -> Reading:
        """Read a cell for a question that these findings cover."""
        verdicts = cell.verdicts
        shown = frozenset(part for part in self._parts if _shows_the_rest(verdicts, part))
        examined = cell.examined.intersection(covering)
        return Reading(
            cell.library,
            cell.table.heading,
            not_run="" if _lacks_another_library(cell) else verdicts.detail,
            losses=tuple((part, verdicts.parts[part]) for part in self._counting_losses(verdicts, set(covering))),
            findings=tuple(name for name in verdicts.findings if name in covering),
            unmeasured=frozenset(self._parts).difference(verdicts.parts),
            shown=shown,
            ruled_out=frozenset(name for name in examined if shown.issuperset(self._rules.parts_lost_to(name))),
        )

    def _stops(self, versions: StackInfo) -> dict[str, Stop]:
        return {name: stop for name in self._tables if (stop := self._axes.stop(name, versions.packages.get(name)))}

    def _is_exactly(self, stop: Stop, versions: StackInfo) -> bool:
        return all(release_in(stop.versions, name) == versions.packages.get(name) for name in self.libraries)

    def _cell(self, save: Stop, load: Stop, move: Move) -> Cell | None:
        table = self._tables[save.library].get(move)
        if not table or not (verdicts := table.at(save.position, load.position)):
            return None
        covering = map(
            known_findings().__getitem__, self._rules.deciding_findings(Situation(save.versions, load.versions, move))
        )
        examined = frozenset(each.id for each in covering if save.library in each.packages and not each.flaky)
        return Cell(save.library, table, verdicts, examined)

    def _moved_cells(self, save: Stop, load: Stop, move: Move) -> list[Cell]:
        """On other devices, each of the two releases has loaded its own checkpoint."""
        table = self._tables[save.library].get(move)
        pairs = ((save, save), (load, load)) if table and table.own_only else ((save, load),)
        cells = [cell for pair in pairs if (cell := self._cell(*pair, move))]
        return cells if len(cells) == len(pairs) else []

    def _combine(self, groups: Sequence[Sequence[Cell]], asked: Situation) -> tuple[Verdicts, tuple[str, ...]]:
        """A part holds only if it was seen to hold in each group of cells."""
        covering = self._rules.deciding_findings(asked)
        by_group = [[self.reading(cell, covering) for cell in group] for group in groups]
        readings = [each for group in by_group for each in group]
        unrun = [each for each in readings if each.not_run]
        if absent := next((each for each in unrun if each.not_run.endswith(NOT_AVAILABLE)), None):
            return Verdicts(parts=dict.fromkeys(self._parts, "unsupported"), detail=absent.not_run), ()
        failures = dict(loss for each in reversed(readings) for loss in each.losses)
        blamed = [each.library for each in readings if dict(each.losses).keys() - {"continuation"}]
        findings = tuple(dict.fromkeys(name for each in readings for name in each.findings))
        doubted = set(self._parts if unrun else self._doubted_parts(readings, covering, findings))
        doubted.update(*(each.unmeasured for each in readings))
        parts: dict[Part, Verdict] = {}
        for part in self._parts:
            is_seen = all(any(part in each.shown for each in group) for group in by_group)
            parts[part] = failures.get(part) or ("pass" if is_seen and part not in doubted else "harness-error")
        is_open = not failures.keys() - {"continuation"} and "harness-error" in list(parts.values())[:2]
        why = f"{unrun[0].library} could not run it: {unrun[0].not_run}" if unrun else FINDING_BETWEEN
        return Verdicts(parts=parts, findings=findings, detail=why if is_open else ""), tuple(dict.fromkeys(blamed))

    def _counting_losses(self, verdicts: Verdicts, covering: set[str]) -> list[Part]:
        """Return the lost parts, but for those that only findings with other versions account for."""
        standing = covering.intersection(verdicts.findings)
        if verdicts.unlisted or not verdicts.findings:
            return verdicts.lost
        ours, others = (
            {part for name in names for part in self._rules.parts_lost_to(name)}
            for names in (standing, set(verdicts.findings) - standing)
        )
        return [part for part in verdicts.lost if standing and (part in ours or part not in others)]

    def _doubted_parts(
        self, readings: Sequence[Reading], covering: Sequence[str], shown: Sequence[str]
    ) -> Iterator[Part]:
        """A finding can need two libraries at once. If it covers the question, only its own axis can rule it out.

        Nothing rules out one that comes by chance.
        """
        for name in covering:
            if name not in shown and not any(name in each.ruled_out for each in readings):
                yield from self._rules.parts_lost_to(name)


def _shows_the_rest(verdicts: Verdicts, part: Part) -> bool:
    """Say whether a part holds apart from its findings. An error hides it, and other random numbers do not."""
    return verdicts.parts.get(part) in HOLDS or (part, verdicts.parts.get(part)) == ("continuation", "corrupt")


def _lacks_another_library(cell: Cell) -> bool:
    """Say whether a release was measured beside another library that did not have the workload yet."""
    detail, is_unsupported = cell.verdicts.detail, set(cell.verdicts.parts.values()) <= set(NOT_MEASURED)
    is_own = detail.partition(".")[0].partition(" ")[0] in libraries()[cell.library].top_modules
    return is_unsupported and detail.endswith(NOT_AVAILABLE) and not is_own
