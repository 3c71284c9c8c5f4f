"""The exact range of each finding that depends on the version, and the package that is responsible at each end."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from compat.findings.expected import Expectation
from compat.model.files import revise
from compat.model.results import StackInfo
from compat.model.sweep import Boundary, FindingRange, Moving, Series
from compat.model.verdicts import COMPARED, Outcome
from compat.stacks.catalog import Stack, pinned_stacks
from compat.subjects.subject import Subject
from compat.subjects.training.catalog import catalog
from compat.workflows.sweep.members import Member, resolved
from compat.workflows.sweep.tables import folded, version_of
from compat.workflows.sweep.visits import Pair, Visits
from compat.workflows.versions.bisect import finding_subjects
from compat.workflows.versions.blame import Side, responsible


@dataclass(frozen=True)
class Line:
    """A finding's case with each release on one side or on both."""

    entry: Expectation
    subject: Subject
    moving: Moving
    other: Member | None = None

    def pair(self, member: Member) -> Pair:
        saver, loader = (member if self.moving in (side, "both") else self.other or member for side in ("save", "load"))
        return Pair(self.subject, saver, loader)

    def shows(self, outcome: Outcome) -> bool | None:
        """None if it did not get far enough to tell."""
        if any(map(self.entry.quotes, outcome.symptoms)):
            return True
        is_past = self.entry.verdict == "save-error" and outcome.verdict == "load-error"
        is_refusal = outcome.verdict == "load-error" and not outcome.symptoms
        return False if outcome.verdict in COMPARED or is_past or is_refusal else None


@dataclass(frozen=True)
class _Change:
    line: Line
    before: Member
    after: Member
    comes: bool


class _NotMeasuredError(Exception):
    def __init__(self, stack: Stack) -> None:
        self.stack = stack


def lines_of(framework: str, entries: Sequence[Expectation], locks: Path) -> list[Line]:
    """Within each release, and to and from the two named stacks that are nearest to the finding's boundary."""
    stacks = [revise(stack, companions=()) for stack in pinned_stacks() if stack.framework == framework]
    chosen = [
        (entry, subject, nearest)
        for entry in entries
        if (nearest := _either_side(entry, stacks)) and (subject := _subject(entry, framework))
    ]
    needed = {stack.label: stack for entry, _, nearest in chosen if entry.verdict != "save-error" for stack in nearest}
    members = {member.label: member for member in resolved(((stack, None) for stack in needed.values()), locks)}
    lines = []
    for entry, subject, nearest in chosen:
        lines.append(Line(entry, subject, "both"))
        for stack in () if entry.verdict == "save-error" else nearest:
            lines += [Line(entry, subject, moving, members[stack.label]) for moving in ("load", "save")]
    return lines


def lines_through(entry: Expectation, pair: Pair) -> list[Line]:
    """For a finding that no named stack has: the row, the column and the diagonal of a pair that shows it."""
    crossing = [Line(entry, pair.subject, "load", pair.saver), Line(entry, pair.subject, "save", pair.loader)]
    return [Line(entry, pair.subject, "both"), *(() if entry.verdict == "save-error" else crossing)]


def ranges_of(
    package: str, lines: Sequence[Line], releases: Sequence[Member], visits: Visits, locks: Path
) -> dict[str, FindingRange]:
    series: dict[str, list[Series]] = {line.entry.id: [] for line in lines}
    changes: dict[tuple[str, Member, Member], _Change] = {}
    # Of the lines that cross one boundary, the one is followed whose trials need the fewest environments.
    for line in sorted(lines, key=lambda line: ("both", "load", "save").index(line.moving)):
        states = [line.shows(visits.outcome(line.pair(release))) for release in releases]
        spans = folded(releases, states)
        shows, unclear = (tuple(span for at, span in spans.items() if states[at] is state) for state in (True, None))
        if shows:
            other = line.other.label if line.other else None
            series[line.entry.id].append(Series(moving=line.moving, other=other, shows=shows, unclear=unclear))
        clear = [(release, state) for release, state in zip(releases, states, strict=True) if state is not None]
        for (before, was), (after, now) in itertools.pairwise(clear):
            if was != now:
                changes.setdefault((line.entry.id, before, after), _Change(line, before, after, now))
    blamed = _blamed(package, list(changes.values()), visits, locks)
    ordered = sorted(blamed, key=lambda change: releases.index(change.after))
    return {
        name: FindingRange(
            series=tuple(found),
            boundaries=tuple(_boundary(change, blamed[change]) for change in ordered if change.line.entry.id == name),
        )
        for name, found in series.items()
    }


def _blamed(package: str, changes: Sequence[_Change], visits: Visits, locks: Path) -> dict[_Change, dict[str, str]]:
    """Each search runs until it needs a stack that was not tried. Those are then tried together, round by round."""
    found: dict[_Change, dict[str, str]] = {}
    members: dict[str, Member] = {}
    tried: set[Pair] = set()
    while waiting := [change for change in changes if change not in found]:
        wanted: list[tuple[Line, Stack]] = []
        for change in waiting:
            try:
                found[change] = _search(package, change, members, tried, visits)
            except _NotMeasuredError as missing:
                wanted.append((change.line, missing.stack))
        new = {_name(stack): stack for _, stack in wanted if _name(stack) not in members}
        members |= zip(new, resolved(((stack, None) for stack in new.values()), locks), strict=True)
        tried.update(pairs := [line.pair(members[_name(stack)]) for line, stack in wanted])
        visits.measure(pairs)
    return found


def _search(
    package: str, change: _Change, members: Mapping[str, Member], tried: set[Pair], visits: Visits
) -> dict[str, str]:
    def probe(stack: Stack) -> bool | None:
        if _name(stack) not in members or (pair := change.line.pair(members[_name(stack)])) not in tried:
            raise _NotMeasuredError(stack)
        shows = change.line.shows(visits.outcome(pair))
        return None if shows is None else shows == change.comes

    before, after = (Side.of(member.stack, member.resolution.versions) for member in (change.before, change.after))
    return responsible(package, before, after, probe)


def _name(stack: Stack) -> str:
    return repr((stack.python, stack.pins))


def _boundary(change: _Change, versions: dict[str, str]) -> Boundary:
    before, after = version_of(change.before), version_of(change.after)
    return Boundary(before=before, after=after, moving=change.line.moving, comes=change.comes, responsible=versions)


def _either_side(entry: Expectation, stacks: Sequence[Stack]) -> tuple[Stack, Stack] | None:
    """The nearest and newest two, among whose four cells it is expected in some and not in all."""
    if not any(Requirement(text).specifier for block in entry.where for text in (*block.save, *block.load)):
        return None
    infos = [StackInfo(python=stack.python, packages=stack.locked_versions) for stack in stacks]
    for one, other in sorted(itertools.combinations(range(len(stacks)), 2), key=lambda at: (at[1] - at[0], -at[1])):
        if len({entry.covers(infos[save], infos[load]) for save in (one, other) for load in (one, other)}) == 2:
            return stacks[one], stacks[other]
    return None


def _subject(entry: Expectation, framework: str) -> Subject | None:
    """The cheapest run of the first that shows it. One that crosses to another framework is beyond a sweep."""

    def fits(subject: Subject) -> bool:
        if subject.setup:
            return f"{framework}-{framework}" in catalog().trainer_of(subject.setup).families
        return all(set(step.frameworks or ()) <= {framework} for step in subject.history("", "").steps)

    fitting = list(filter(fits, finding_subjects(entry.id)))
    alike = [each for each in fitting if each.id == fitting[0].id]
    return min(alike, key=lambda each: (each.topology("save") != each.topology("load"), each.size), default=None)
