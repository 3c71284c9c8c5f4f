"""Find the exact range of each finding that depends on the version, and the package that is responsible at each end."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from compat.findings.expectations import Expectation
from compat.model.files import revise
from compat.model.measurements import FindingBoundary, FindingRange, FindingSeries, Moving, spans_from, starts_of_ranges
from compat.model.results import StackInfo
from compat.model.verdicts import COMPARED, Outcome
from compat.stacks.catalog import Stack, pinned_stacks
from compat.subjects.subject import Subject
from compat.subjects.workloads import catalog
from compat.workflows.bisect import finding_subjects
from compat.workflows.responsible import ResolvedStack, responsible_packages
from compat.workflows.sweep.archive import Member, resolve_members
from compat.workflows.sweep.visits import Pair, Visits


@dataclass(frozen=True)
class Line:
    """A line runs a finding's subject with each release on one side, or on both."""

    entry: Expectation
    subject: Subject
    moving: Moving
    other: Member | None = None

    def pair(self, member: Member) -> Pair:
        saver, loader = (member if self.moving in (side, "both") else self.other or member for side in ("save", "load"))
        return Pair(self.subject, saver, loader)

    def shows(self, outcome: Outcome) -> bool | None:
        """Say whether the outcome shows the finding, or return None if it did not get far enough to tell."""
        if any(map(self.entry.quotes, outcome.symptoms)):
            return True
        is_past = self.entry.verdict == "save-error" and outcome.verdict == "load-error"
        is_refusal = outcome.verdict == "load-error" and not outcome.symptoms
        return False if outcome.verdict in COMPARED or is_past or is_refusal else None


@dataclass(frozen=True)
class _Crossing:
    """Along a line, the finding comes or goes between these two releases."""

    line: Line
    before: Member
    after: Member
    comes: bool


class _NotMeasuredError(Exception):
    def __init__(self, stack: Stack) -> None:
        self.stack = stack


def lines_of(framework: str, entries: Sequence[Expectation], locks: Path) -> list[Line]:
    """Return lines within each release, and to and from the two named stacks nearest to each finding's boundary."""
    stacks = [revise(stack, companions=()) for stack in pinned_stacks() if stack.framework == framework]
    chosen = [
        (entry, subject, nearest)
        for entry in entries
        if (nearest := _nearest_stacks(entry, stacks)) and (subject := _cheapest_subject(entry, framework))
    ]
    needed = {stack.label: stack for entry, _, nearest in chosen if entry.verdict != "save-error" for stack in nearest}
    members = {member.label: member for member in resolve_members(((stack, None) for stack in needed.values()), locks)}
    lines = []
    for entry, subject, nearest in chosen:
        lines.append(Line(entry, subject, "both"))
        for stack in () if entry.verdict == "save-error" else nearest:
            lines += [Line(entry, subject, moving, members[stack.label]) for moving in ("load", "save")]
    return lines


def lines_through(entry: Expectation, pair: Pair) -> list[Line]:
    """Return the row, the column and the diagonal of a pair that shows a finding which no named stack has."""
    across = [Line(entry, pair.subject, "load", pair.saver), Line(entry, pair.subject, "save", pair.loader)]
    return [Line(entry, pair.subject, "both"), *(() if entry.verdict == "save-error" else across)]


def ranges_of(
    package: str, lines: Sequence[Line], releases: Sequence[Member], visits: Visits, locks: Path
) -> dict[str, FindingRange]:
    visits.measure(line.pair(release) for line in lines for release in releases)
    series: dict[str, list[FindingSeries]] = {line.entry.id: [] for line in lines}
    crossings: dict[tuple[str, Member, Member], _Crossing] = {}
    # If several lines cross one boundary, follow the one whose trials need the fewest environments.
    for line in sorted(lines, key=lambda line: ("both", "load", "save").index(line.moving)):
        states = [line.shows(visits.outcome(line.pair(release))) for release in releases]
        starts = starts_of_ranges(states)
        spans = dict(zip(starts, spans_from(starts, [release.version for release in releases]), strict=True))
        shows, unclear = (tuple(span for at, span in spans.items() if states[at] is state) for state in (True, None))
        if shows:
            other = line.other.label if line.other else None
            series[line.entry.id].append(FindingSeries(moving=line.moving, other=other, shows=shows, unclear=unclear))
        clear = [(release, state) for release, state in zip(releases, states, strict=True) if state is not None]
        for (before, was), (after, now) in itertools.pairwise(clear):
            if was != now:
                crossings.setdefault((line.entry.id, before, after), _Crossing(line, before, after, now))
    responsible = _find_responsible(package, list(crossings.values()), visits, locks)
    boundaries: dict[str, tuple[FindingBoundary, ...]] = dict.fromkeys(series, ())
    for crossing in sorted(responsible, key=lambda each: releases.index(each.after)):
        boundaries[crossing.line.entry.id] += (_boundary(crossing, responsible[crossing]),)
    return {name: FindingRange(series=tuple(found), boundaries=boundaries[name]) for name, found in series.items()}


def _find_responsible(
    package: str, crossings: Sequence[_Crossing], visits: Visits, locks: Path
) -> dict[_Crossing, dict[str, str]]:
    """Run each search until it needs a stack that was not tried. Then try those together, and start again."""
    found: dict[_Crossing, dict[str, str]] = {}
    members: dict[str, Member] = {}
    tried: set[Pair] = set()
    while waiting := [crossing for crossing in crossings if crossing not in found]:
        wanted: list[tuple[Line, Stack]] = []
        for crossing in waiting:
            try:
                found[crossing] = _search(package, crossing, members, tried, visits)
            except _NotMeasuredError as missing:
                wanted.append((crossing.line, missing.stack))
        new = {_pins_key(stack): stack for _, stack in wanted if _pins_key(stack) not in members}
        members |= zip(new, resolve_members(((stack, None) for stack in new.values()), locks), strict=True)
        tried.update(pairs := [line.pair(members[_pins_key(stack)]) for line, stack in wanted])
        visits.measure(pairs)
    return found


def _search(
    package: str, crossing: _Crossing, members: Mapping[str, Member], tried: set[Pair], visits: Visits
) -> dict[str, str]:
    def probe(stack: Stack) -> bool | None:
        if _pins_key(stack) not in members or (pair := crossing.line.pair(members[_pins_key(stack)])) not in tried:
            raise _NotMeasuredError(stack)
        shows = crossing.line.shows(visits.outcome(pair))
        return None if shows is None else shows == crossing.comes

    before, after = (ResolvedStack.of(m.stack, m.resolution.versions) for m in (crossing.before, crossing.after))
    return responsible_packages(package, before, after, probe)


def _pins_key(stack: Stack) -> str:
    return repr((stack.python, stack.pins))


def _boundary(crossing: _Crossing, versions: dict[str, str]) -> FindingBoundary:
    before, after, moving = crossing.before.version, crossing.after.version, crossing.line.moving
    return FindingBoundary(before=before, after=after, moving=moving, comes=crossing.comes, responsible=versions)


def _nearest_stacks(entry: Expectation, stacks: Sequence[Stack]) -> tuple[Stack, Stack] | None:
    """Return the closest and newest two stacks such that the finding is expected in only some of their four cells."""
    if not any(Requirement(text).specifier for block in entry.where for text in (*block.save, *block.load)):
        return None
    infos = [StackInfo(python=stack.python, packages=stack.locked_versions) for stack in stacks]
    for one, other in sorted(itertools.combinations(range(len(stacks)), 2), key=lambda at: (at[1] - at[0], -at[1])):
        if len({entry.covers(infos[save], infos[load]) for save in (one, other) for load in (one, other)}) == 2:
            return stacks[one], stacks[other]
    return None


def _cheapest_subject(entry: Expectation, framework: str) -> Subject | None:
    """Return the cheapest run of the first subject that shows the finding within one framework."""

    def fits(subject: Subject) -> bool:
        if subject.setup:
            return f"{framework}-{framework}" in catalog().trainer_of(subject.setup).families
        return all(set(step.frameworks or ()) <= {framework} for step in subject.history("", "").steps)

    fitting = list(filter(fits, finding_subjects(entry.id)))
    alike = [each for each in fitting if each.id == fitting[0].id]
    return min(alike, key=lambda each: (each.topology("save") != each.topology("load"), each.size), default=None)
