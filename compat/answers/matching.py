"""Decide which measured stack stands for which: for a side of a question, and for a stack of another batch."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from packaging.version import Version

from compat.answers.question import StackSide, sides_of
from compat.findings.known import known_findings
from compat.model.files import revise
from compat.model.history import ACTIONS
from compat.model.measurements import Batch, Heading, Measurements, Place, Table, Verdicts, fold_table, store_of
from compat.model.results import StackInfo
from compat.subjects.workloads import catalog

BatchKey = str | None  # the library of a sweep, or None for the run


@dataclass(frozen=True)
class MeasuredStack:
    side: StackSide
    position: int  # in its batch


@dataclass(frozen=True)
class Match:
    """These measurements speak for a workload between the two sides of a question."""

    verdicts: dict[Heading, Verdicts]  # one for each move
    versions: tuple[StackInfo, StackInfo]  # of the stacks that saved and loaded
    stand_ins: tuple[str, str] | None  # their titles, if they share only the release of the workload's library


class Matcher:
    """A measured stack can stand in for a side if it has the same release of the workload's library."""

    def __init__(self, measurements: Measurements) -> None:
        self._stacks = {batch.library: list(_stacks_of(batch)) for batch in measurements.batches}
        self._tables = functools.cache(
            lambda workload: {b.library: b.tables_of(workload) for b in measurements.batches}
        )
        self._model_tables = functools.cache(
            lambda workload: [each for each in measurements.run.tables if each.model and each.workload == workload]
        )
        swept = {name for sweep in measurements.sweeps.values() for table in sweep.tables for name in table.findings}
        self._swept_findings = [entry for entry in known_findings().values() if entry.id in swept]
        self.stand_ins = functools.cache(self._find_stand_ins)
        self.common_stacks = functools.cache(self._find_common_stacks)

    def match(self, workload: str, save: StackSide, load: StackSide) -> Match | None:
        """Take the first batch that has measured the workload between stand-ins for both sides."""
        savers, loaders = self.stand_ins(workload, save), self.stand_ins(workload, load)
        for key in (key for key in savers if key in loaders):
            one, other, tables = savers[key], loaders[key], self._tables(workload)[key]
            if found := {t.heading: verdicts for t in tables if (verdicts := t.at(one.position, other.position))}:
                is_exact = _is_same_release(key, one.side, save) and _is_same_release(key, other.side, load)
                titles = None if is_exact else (one.side.title, other.side.title)
                return Match(found, (one.side.versions, other.side.versions), titles)
        return None

    def match_models(self, workload: str, save: StackSide, load: StackSide) -> dict[str, Verdicts]:
        """Return what the run measured for each model of the workload's registry."""
        one, other = (self.stand_ins(workload, side).get(None) for side in (save, load))
        if not (one and other):
            return {}
        return {t.model: found for t in self._model_tables(workload) if (found := t.at(one.position, other.position))}

    def cache_key(self, workload: str, side: StackSide) -> Hashable:
        """Return all that `match` looks at in a side, apart from the versions of its stand-ins."""
        found: list[Hashable] = []
        for key, stack in self.stand_ins(workload, side).items():
            ranges = tuple(table.locate(stack.position, stack.position) for table in self._tables(workload)[key])
            found.append((key, ranges) if key else (stack, _is_same_release(key, stack.side, side)))
        return tuple(found)

    def stack_of_run(self, side: StackSide) -> StackSide | None:
        """Return the run's stack that has the very same versions."""
        stack = _identical_stack(self._stacks.get(None, []), side)
        return stack.side if stack else None

    def distinct_sides(self) -> list[StackSide]:
        """Return the stacks of the run, and then each swept release that none of those stands for."""
        of_run, swept = [stack.side for stack in self._stacks.get(None, [])], []
        for library in filter(None, self._stacks):
            for release in (stack.side for stack in self._stacks[library]):
                is_covered = False
                for at, side in enumerate(of_run):
                    if not _share_releases(side, release, {library}):
                        continue
                    if names := self._deciding_packages(side.versions, release.versions):
                        of_run[at] = replace(side, unlike_release=", ".join(f"{n} {side.version_of(n)}" for n in names))
                    is_covered |= not names
                swept += [] if is_covered else [release]
        return [*of_run, *swept]

    def newest_release(self, package: str) -> Version | None:
        versions = (stack.side.version_of(package) for stacks in self._stacks.values() for stack in stacks)
        return max(map(Version, filter(None, versions)), default=None)

    def _find_stand_ins(self, workload: str, side: StackSide) -> dict[BatchKey, MeasuredStack]:
        """Return the closest stack of each batch, unless a finding sets it apart from the side and a later one fits."""
        keys = (key for key, tables in self._tables(workload).items() if tables)
        closest = {key: stack for key in keys if (stack := self._closest_stack(key, workload, side))}
        found = {}
        for at, (key, stack) in enumerate(closest.items()):
            versions = side.completed_by(stack.side.versions)
            fits = (not self._deciding_packages(versions, each.side.versions, workload) for each in closest.values())
            own, *later = itertools.islice(fits, at, None)
            if own or not any(later):
                found[key] = stack
        return found

    def _closest_stack(self, key: BatchKey, workload: str, side: StackSide) -> MeasuredStack | None:
        # Formats change in patch releases, so only the very release of the workload's library will do.
        exact = {catalog().workloads[workload].libraries[0], key}
        in_common = {
            stack: len(stack.side.versions.packages.items() & side.versions.packages.items())
            for stack in self._stacks[key]
            if _share_releases(stack.side, side, exact)
        }
        return _identical_stack(self._stacks[key], side) or max(in_common, key=in_common.__getitem__, default=None)

    def _find_common_stacks(self, workload: str, key: BatchKey, other_key: BatchKey) -> list[tuple[int, int]]:
        """Return the positions, in two batches, of the stacks that count as the same for a workload."""
        return [
            (one.position, other.position)
            for one, other in itertools.product(self._stacks[key], self._stacks[other_key])
            if _share_releases(one.side, other.side, {key, other_key})
            and not self._deciding_packages(one.side.versions, other.side.versions, workload)
        ]

    def _deciding_packages(self, one: StackInfo, other: StackInfo, workload: str | None = None) -> list[str]:
        """Return the packages between whose two versions lies a finding that a sweep has shown."""
        blocks = [
            block for entry in self._swept_findings if workload in (None, *entry.workloads) for block in entry.where
        ]

        def decides(package: str) -> bool:
            moved = one.model_copy(update={"packages": one.packages | {package: other.packages[package]}})
            return any(each.admits(action, one) != each.admits(action, moved) for each in blocks for action in ACTIONS)

        differing = (name for name, version in one.packages.items() if other.packages.get(name, version) != version)
        return list(filter(decides, differing))


def add_batch(measurements: Measurements, batch: Batch) -> Measurements:
    """Put a run or a sweep in the place of the one before it. Nothing else adds to the store."""
    return settle(store_of([*measurements.batches, batch]))


def settle(measurements: Measurements) -> Measurements:
    """Where two batches have measured the same pair, give each the failures of the other.

    It starts from each batch's own verdicts, so a failure goes when the batch that showed it is replaced.
    """
    matcher = Matcher(measurements)
    by_heading: dict[Heading, dict[BatchKey, Table]] = defaultdict(dict)
    for batch in measurements.batches:
        for table in batch.tables:
            by_heading[table.heading][batch.library] = table

    def settle_table(batch: Batch, table: Table) -> Table:
        own = revise(table, verdicts=tuple(each.own or each for each in table.verdicts))
        overruled: dict[Place, Verdicts] = {}
        for key, other in by_heading[table.heading].items():
            common = matcher.common_stacks(table.workload, batch.library, key) if key != batch.library else []
            for (save, other_save), (load, other_load) in itertools.product(common, common):
                ours, theirs = overruled.get((save, load)) or own.at(save, load), other.at(other_save, other_load)
                if ours and theirs and (worse := ours.with_failures_of(theirs.own or theirs)).own:
                    overruled[save, load] = worse
        if own == table and not overruled:
            return table
        return fold_table(table.heading, len(batch.stacks), own.unfold(len(batch.stacks)) | overruled)

    return store_of(revise(b, tables=tuple(settle_table(b, table) for table in b.tables)) for b in measurements.batches)


def _stacks_of(batch: Batch) -> Iterator[MeasuredStack]:
    for position, (label, versions) in enumerate(batch.stacks.items()):
        # A sweep records only the packages that bear on checkpoints, and not the whole stack.
        sides = [StackSide(label, versions)] if batch.library else sides_of(label, versions)
        yield from (MeasuredStack(side, position) for side in sides)


def _share_releases(one: StackSide, other: StackSide, libraries: set[str | None]) -> bool:
    releases = ((one.version_of(name), other.version_of(name)) for name in libraries if name)
    return one.framework == other.framework and all(ours and ours == theirs for ours, theirs in releases)


def _is_same_release(key: BatchKey, stack: StackSide, side: StackSide) -> bool:
    """Say whether a stand-in is the release that was asked about. That of a sweep always is."""
    return bool(key) or stack.versions.title == side.versions.title


def _identical_stack(stacks: list[MeasuredStack], side: StackSide) -> MeasuredStack | None:
    def identity(each: StackSide) -> tuple[object, ...]:
        # A run does not record the patch release of its Python.
        return each.framework, each.versions.packages, (each.versions.python or "").split(".")[:2]

    same = [stack for stack in stacks if identity(stack.side) == identity(side)]
    return max(same, key=lambda stack: stack.side.reference == side.reference, default=None)
