"""Compose the verdicts for two whole stacks from the axes of their libraries, and from the known findings.

Each axis says what happens between its library's two releases. A failure there counts unless a known finding puts
it down to other versions than those asked about. A part holds if no failure counts and some axis saw it hold.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from compat.answers.axes import Axes, Stop
from compat.answers.question import release_in
from compat.answers.rules import FINDING_BETWEEN, FindingRules, Situation
from compat.findings.known import known_findings
from compat.model.history import ACTIONS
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
    is_measured: bool  # one axis had all of these very versions, and this move
    blamed: tuple[str, ...]  # the libraries on whose axes the failures lie


@dataclass(frozen=True)
class _Cell:
    library: str
    table: Table
    verdicts: Verdicts
    situation: Situation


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

    def key(self, versions: StackInfo) -> Hashable:
        """Return all that `compose` looks at in a side, apart from the findings that cover the side itself."""
        return tuple(
            (
                tuple(table.locate(stop.position, stop.position) for table in self._tables[name].values()),
                tuple(self._rules.matching_blocks(action, stop.versions) for action in ACTIONS),
                self._is_exactly(stop, versions),
            )
            for name, stop in self._stops(versions).items()
        )

    def compose(self, asked: Situation) -> Composition | None:
        """Compose the move that was asked about, and the one that keeps the devices. Neither side may have a gap."""
        savers, loaders = self._stops(asked.save), self._stops(asked.load)
        ends = [(savers[name], loaders[name]) for name in self._tables]
        unmoved = [cell for save, load in ends if (cell := self._cell(save, load, "same"))]
        if not ends or len(unmoved) < len(ends):
            return None
        verdicts, blamed = self._combine([unmoved], replace(asked, move="same"))
        by_move = {unmoved[0].table.heading: verdicts}
        moved = [self._moved_cells(*each, asked.move) for each in ends] if asked.move != "same" else []
        if moved and all(moved):
            cells = [cell for some in moved for cell in some]
            by_move[cells[0].table.heading], blamed = self._combine([unmoved, cells], asked)
        is_exact = any(self._is_exactly(save, asked.save) and self._is_exactly(load, asked.load) for save, load in ends)
        return Composition(by_move, is_exact and not any(c.table.own_only for some in moved for c in some), blamed)

    def _stops(self, versions: StackInfo) -> dict[str, Stop]:
        return {name: stop for name in self._tables if (stop := self._axes.stop(name, versions.packages.get(name)))}

    def _is_exactly(self, stop: Stop, versions: StackInfo) -> bool:
        return all(release_in(stop.versions, name) == versions.packages.get(name) for name in self.libraries)

    def _cell(self, save: Stop, load: Stop, move: Move) -> _Cell | None:
        table = self._tables[save.library].get(move)
        if not table or not (verdicts := table.at(save.position, load.position)):
            return None
        return _Cell(save.library, table, verdicts, Situation(save.versions, load.versions, move))

    def _moved_cells(self, save: Stop, load: Stop, move: Move) -> list[_Cell]:
        """On other devices, each of the two releases has loaded its own checkpoint."""
        table = self._tables[save.library].get(move)
        pairs = ((save, save), (load, load)) if table and table.own_only else ((save, load),)
        cells = [cell for pair in pairs if (cell := self._cell(*pair, move))]
        return cells if len(cells) == len(pairs) else []

    def _combine(self, groups: Sequence[Sequence[_Cell]], asked: Situation) -> tuple[Verdicts, tuple[str, ...]]:
        """A part holds only if it was seen to hold in each group of cells."""
        cells, covering = [cell for group in groups for cell in group], set(self._rules.findings_in(asked))
        unrun = [cell for cell in cells if cell.verdicts.detail and not _lacks_another_library(cell)]
        if absent := next((cell for cell in unrun if cell.verdicts.detail.endswith(NOT_AVAILABLE)), None):
            return absent.verdicts, ()
        failures: dict[Part, Verdict] = {}
        blamed = []
        for cell in cells:
            counting = self._counting_losses(cell.verdicts, covering)
            failures = {part: cell.verdicts.parts[part] for part in counting} | failures
            blamed += [cell.library] if set(counting) - {"continuation"} else []
        findings = tuple(dict.fromkeys(name for cell in cells for name in cell.verdicts.findings if name in covering))
        doubted = set(self._parts if unrun else self._doubted_parts(cells, asked, findings))
        doubted |= {part for cell in cells for part in self._parts if part not in cell.verdicts.parts}
        parts: dict[Part, Verdict] = {}
        for part in self._parts:
            is_seen = all(any(_shows_the_rest(cell.verdicts, part) for cell in group) for group in groups)
            parts[part] = failures.get(part) or ("pass" if is_seen and part not in doubted else "harness-error")
        is_open = not failures.keys() - {"continuation"} and "harness-error" in list(parts.values())[:2]
        why = f"{unrun[0].library} could not run it: {unrun[0].verdicts.detail}" if unrun else FINDING_BETWEEN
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

    def _doubted_parts(self, cells: Sequence[_Cell], asked: Situation, shown: Sequence[str]) -> Iterator[Part]:
        """A finding can need two libraries at once. If it covers the question, only its own axis can rule it out.

        Nothing rules out one that comes by chance.
        """
        for name in (each for each in self._rules.deciding_findings(asked) if each not in shown):
            parts = self._rules.parts_lost_to(name)
            if parts and not any(
                cell.library in known_findings()[name].packages
                and not known_findings()[name].flaky
                and name in self._rules.findings_in(cell.situation)
                and all(_shows_the_rest(cell.verdicts, part) for part in parts)
                for cell in cells
            ):
                yield from parts


def _shows_the_rest(verdicts: Verdicts, part: Part) -> bool:
    """Say whether a part holds apart from its findings. An error hides it, and other random numbers do not."""
    return verdicts.parts.get(part) in HOLDS or (part, verdicts.parts.get(part)) == ("continuation", "corrupt")


def _lacks_another_library(cell: _Cell) -> bool:
    """Say whether a release was measured beside another library that did not have the workload yet."""
    detail, is_unsupported = cell.verdicts.detail, set(cell.verdicts.parts.values()) <= set(NOT_MEASURED)
    is_own = detail.partition(".")[0].partition(" ")[0] in libraries()[cell.library].top_modules
    return is_unsupported and detail.endswith(NOT_AVAILABLE) and not is_own
