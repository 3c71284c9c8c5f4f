"""Walk through a library's releases while all other packages stay, as far as they allow.

Where a release no longer works beside another library, that one moves to its nearest release that does.
"""

import bisect
import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from compat.answers.axes import Versions
from compat.answers.promises import FIRST_DAY
from compat.model.libraries import libraries
from compat.model.measurements import Misfit
from compat.stacks.catalog import Stack, as_pins, end_of, pinned_stacks
from compat.stacks.releases import Release, python_of, releases
from compat.workflows.sweep.archive import Member, resolve_member
from compat.workflows.sweep.axes import Axis
from compat.workflows.sweep.trials import Failures, Trials, failures_for_users, misfit_of, would_fail_for_users

CATCHING_UP = datetime.timedelta(days=30)  # what a library may take to work beside a new release of its framework


@dataclass
class Walk:
    axis: Axis
    trials: Trials
    locks: Path
    misfits: list[Misfit] = field(default_factory=list)
    _cutoff: str = ""
    # These failures stayed when the other libraries were those of the release's day.
    _hopeless: set[object] = field(default_factory=set)

    def members(self) -> Iterator[Member]:
        """Yield a member for each release, the oldest first. The others begin as in the oldest named stack."""
        self._cutoff = next(str(each.cutoff) for each in pinned_stacks() if each.framework == self.axis.framework)
        held: Versions = {}
        given_up: Versions = {}
        for release in self.axis.releases:
            self._cutoff = max(self._cutoff, end_of(release.day))
            # What the release before could not work beside may be fine again.
            if not given_up or self.trials.failures(member := self._resolve(release, given_up)):
                member = self._resolve(release, held)
            only_this_moved = not held or self._others_in(held) == self._others_in(member.resolution.versions)
            mended = self._mend(member, release, only_this_moved)
            given_up = {} if mended is member or member.error else _worth_holding(member.resolution.versions)
            held = _worth_holding(mended.resolution.versions) or held
            yield mended

    def _mend(self, member: Member, release: Release, only_this_moved: bool) -> Member:
        """Move as little as it takes for each workload to work that does so as of the release's day."""
        needs_a_gpu = self.axis.library.errors_without_a_gpu  # then no other library can help
        failures = self.trials.failures(member)
        if all(any(quote in each.detail for quote in needs_a_gpu) for each in failures.values()):
            return member
        of_its_day = self._as_of(release, release.day)
        if self.axis.package == self.axis.framework and any(
            each.verdict == "broken-stack" or (each.verdict == "unsupported" and would_fail_for_users(each))
            for each in self.trials.failures(of_its_day, failures).values()
        ):
            of_its_day = self._as_of(release, release.day + CATCHING_UP)
        target = self._others_in(of_its_day.resolution.versions)
        attempt = frozenset((each, outcome.detail) for each, outcome in failures.items()), tuple(target.items())
        curable = set() if attempt in self._hopeless else failures.keys() - self.trials.failures(of_its_day, failures)
        if not curable:
            self._hopeless.add(attempt)
            return member
        self._cutoff = max(self._cutoff, str(of_its_day.stack.cutoff))
        errors, before = " ".join(f"{failures[each].detail} {failures[each].traceback}" for each in curable), failures
        start = member.resolution.versions
        for name in sorted(target, key=lambda name: name.partition("-")[0] not in errors.lower()):
            if (failures := self.trials.failures(member, curable)) and not member.error:
                # An error that only came with another library's move is not this release's.
                own = {each for each in failures if only_this_moved and failures[each].detail == before[each].detail}
                member = self._move(member, release, name, target[name], failures, own)
        if self.trials.failures(member).keys() <= before.keys() - curable:
            return member
        member = of_its_day  # no library cures it alone, so all move, and then each goes back as far as it can
        for name in reversed(self._others_in(start)):
            member = self._move_back(member, release, name, start[name])
        self.misfits = [each for each in self.misfits if not _is_refuted(each, release, member.resolution.versions)]
        return member

    def _move_back(self, member: Member, release: Release, name: str, start: str) -> Member:
        """Move one library back towards the earlier release `start`, as far as no workload fails for it."""
        versions, failing = member.resolution.versions, self.trials.failures(member).keys()
        if Version(versions.get(name, start)) <= Version(start):
            return member

        def moved(version: str) -> Member:
            return member if version == versions[name] else self._resolve(release, versions, {name: version})

        def works(version: str) -> bool:
            return self.trials.failures(moved(version)).keys() <= failing

        steps = _releases_between(name, start, versions[name])
        return moved(start if works(start) else steps[_first_true(steps, works)])

    def _move(
        self, member: Member, release: Release, name: str, target: str, failures: Failures, own: set[str]
    ) -> Member:
        """Move one library towards `target`, to the first release that cures something. Note the pair that failed."""
        start = member.resolution.versions

        def moved(version: str) -> Member:
            return self._resolve(release, start, {name: version})

        if start[name] == target or not (
            cured := failures.keys() - self.trials.failures(moved(target), failures).keys()
        ):
            return member
        steps = _releases_between(name, start[name], target)
        at = _first_true(steps, lambda version: not self.trials.failures(moved(version), cured))
        found, last = moved(steps[at]), moved(steps[at - 1]) if at else member
        left = failures_for_users(self.trials.failures(last, cured))
        left = {each: outcome for each, outcome in left.items() if each in own}
        moved_alone = self._others_in(found.resolution.versions) == self._others_in(start) | {name: steps[at]}
        if left and moved_alone and not last.error:
            self.misfits.append(misfit_of(str(release.version), name, last.resolution.versions, steps[at], left))
        return found

    def _resolve(self, release: Release, near: Versions, pinned: Versions | None = None) -> Member:
        """Resolve a release beside these versions. A library that it rules out moves no further than it must."""
        pins = dict(pinned or {})

        def resolve(more: Versions) -> Member:
            return resolve_member(self._stack(release, self._cutoff, pins | dict(more)), release, self.locks, near)

        member = resolve({})
        for name in reversed(self.axis.others):
            now = member.resolution.versions.get(name)
            if now and name not in pins and name in near and Version(now) > Version(near[name]):
                steps = _releases_between(name, near[name], now)
                pins[name] = steps[_first_true(steps, lambda version: not resolve({name: version}).error)]  # noqa: B023
                member = resolve({})
        return member

    def _as_of(self, release: Release, day: datetime.date) -> Member:
        """A release that is older than one of the other libraries gets those of the first day that is measured."""
        member = resolve_member(self._stack(release, end_of(day)), release, self.locks, {})
        first_day = datetime.date.fromisoformat(FIRST_DAY)
        return self._as_of(release, first_day) if member.error and day < first_day else member

    def _stack(self, release: Release, cutoff: str, pinned: Versions | None = None) -> Stack:
        pins = (*self.axis.requirements(release), *as_pins(pinned or {}))
        python = python_of(self.axis.framework, cutoff, {self.axis.package: str(release.version), **(pinned or {})})
        return Stack(label=pins[0], pins=pins, python=python, cutoff=cutoff)

    def _others_in(self, versions: Versions) -> dict[str, str]:
        return {name: versions[name] for name in self.axis.others if name in versions}


def _is_refuted(misfit: Misfit, release: Release, working: Versions) -> bool:
    """Say whether the release works beside what seemed too old, which shows that some other package was the cause."""
    if misfit.release != str(release.version) or misfit.other not in working:
        return False
    return Version(working[misfit.other]) <= Version(misfit.fails_with) < Version(misfit.works_with)


def _worth_holding(versions: Versions) -> Versions:
    shunned = {name: SpecifierSet(each.never_held) for name, each in libraries().items() if each.never_held}
    return {name: version for name, version in versions.items() if version not in shunned.get(name, ())}


def _releases_between(package: str, start: str, end: str) -> list[str]:
    """Return the releases after `start`, in the order that leads to `end`, which is the last."""
    low, high = sorted(map(Version, (start, end)))
    usable = (each.version for each in releases(package) if not (each.yanked or each.version.is_prerelease))
    between = [str(version) for version in usable if low < version < high]
    return [*(between if high == Version(end) else reversed(between)), end]


def _first_true(steps: Sequence[str], holds: Callable[[str], bool]) -> int:
    """Return the position of the first step that holds. The last is known to."""
    return bisect.bisect_left(steps, True, hi=len(steps) - 1, key=holds)
