"""Run the stacks that a walk does not pass: each release beside the newest other libraries, and beside the oldest.

An answer takes a release to work beside a newer library if an earlier release did. That can be wrong, as it is for
optax 0.2.7 beside JAX 0.10, so each release is tried at the far end of what the answers promise for it.
"""

import bisect
import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from compat.answers.answerer import Answerer
from compat.answers.axes import Stop, Versions, parse_version
from compat.answers.promises import Group, Promises, grouped
from compat.model.files import revise
from compat.model.libraries import foundations
from compat.model.measurements import Batch, Measurements, Misfit, add_batch
from compat.stacks.catalog import end_of
from compat.stacks.releases import release_of
from compat.workflows.sweep.archive import Member, resolve_member
from compat.workflows.sweep.trials import Failures, Trials, failures_for_users, misfit_of

# A walk begins beside a named stack. The releases up to this day are also tried beside what is older than that.
LAST_DAY_BESIDE_THE_OLDEST = "2024-12-31"


class Edges:
    def __init__(self, trials: Trials, measurements: Measurements, locks: Path) -> None:
        """The `measurements` hold the axis's walk. A workload is left out unless they hold all of its axes."""
        self._trials, self._axis, self._measurements, self._locks = trials, trials.axis, measurements, locks
        self._walked = measurements.sweeps[self._axis.name]
        self._misfits: list[Misfit] = []
        self._outgrown: dict[str, set[str]] = defaultdict(set)
        self._promises = self._renewed_promises()
        stops = self._promises.axes.stops
        self._workloads = [w for w in self._axis.workloads if set(self._promises.libraries_of([w])) <= stops.keys()]
        self._stops = stops[self._axis.package]

    def beside_the_oldest(self) -> Batch:
        """Return the axis's batch with what these stacks add to it. That widens the promises of the other axes too."""
        for other in (name for name in self._axis.others if name not in foundations()):
            self._try_beside_the_oldest(other)
        return self._batch()

    def beside_the_newest(self) -> Batch:
        if self._axis.package != self._axis.framework:  # each of a framework's pairs is some other library's too
            self._try_beside_the_newest()
        return self._batch()

    def _try_beside_the_oldest(self, other: str) -> None:
        """What works speaks for the earlier releases too, so begin with the last, and halve after a failure."""
        early = [stop for stop in self._stops if stop.release.day <= LAST_DAY_BESIDE_THE_OLDEST]
        concerned = [name for name in self._workloads if other in self._promises.libraries_of([name])]
        open_ones, has_failed = [(stop, name) for stop in early for name in concerned], False
        while unseen := {(s, w): p for s, w in open_ones if (p := self._promises.unseen_with_oldest(w, s, other))}:
            tried, _ = list(unseen)[len(unseen) // 2 if has_failed else -1]
            groups = grouped({name: pins for (stop, name), pins in unseen.items() if stop is tried})
            failing = {name for group in groups for name in self._failures(*group)}
            open_ones = [
                (s, w) for s, w in unseen if s is not tried and (s.position < tried.position or w not in failing)
            ]
            self._promises, has_failed = self._renewed_promises(), has_failed or bool(failing)

    def _try_beside_the_newest(self) -> None:
        edges = [(stop, group) for stop in self._stops for group in self._edges_of(stop)]
        last: list[Misfit] = []
        # In this order, the environment gets each release of torch only once.
        for stop, (pins, workloads) in sorted(edges, key=lambda each: parse_version(each[1][0][self._axis.framework])):
            # Neighbouring releases mostly stop working at the same place, which saves the search.
            again = (self._misfit_at(stop, workloads, each) for each in last)
            last = [each for each in again if each]
            left = [name for name in workloads if not any(name in each.workloads for each in last)]
            failures = failures_for_users(self._failures(pins, left))
            if failures and (found := self._find_misfit(stop, pins, failures)):
                last.append(found)
            self._outgrown[stop.release.version] |= {*failures, *(name for each in last for name in each.workloads)}
            self._misfits += last

    def _edges_of(self, stop: Stop) -> list[Group]:
        own = {stop.library: stop.release.version}
        return grouped({name: self._promises.newest_beside([name], own) for name in self._workloads})

    def _find_misfit(self, stop: Stop, pins: Versions, failures: Failures) -> Misfit | None:
        """Take each other library back towards the release's own day, first those that the error names."""
        own, workloads = {stop.library: stop.release.version}, list(failures)
        of_its_day = self._promises.axes.as_of_their_day(own).packages
        errors = " ".join(each.detail for each in failures.values()).lower()
        others = [name for name in reversed(self._promises.libraries_of(workloads)) if name != stop.library]
        for other in sorted(others, key=lambda name: name.partition("-")[0] not in errors):
            low, high = parse_version(of_its_day.get(other, pins[other])), parse_version(pins[other])
            releases = (each.release for each in self._promises.axes.stops[other] if not each.release.yanked)
            between = (each.version for each in releases if low <= parse_version(each.version) < high)
            way = [each for v in between if (each := self._promises.newest_beside(workloads, own | {other: v}))]
            fails = functools.partial(self._fails, workloads=workloads)
            if way and not fails(way[0]):
                at = bisect.bisect_left(way, True, lo=1, key=fails)
                works, failing = way[at - 1], [*way, pins][at]
                if self._member(failing).error:  # no lock file holds these, so there is nothing to warn of
                    return None
                if found := self._misfit_between(stop, workloads, works, other, failing[other]):
                    return found if self._is_to_blame(stop, {**works, other: failing[other]}, workloads) else None
        return None

    def _misfit_at(self, stop: Stop, workloads: Sequence[str], earlier: Misfit) -> Misfit | None:
        """Return the misfit of this release at the same place as an earlier one, if it has one there."""
        shared = [name for name in earlier.workloads if name in workloads]
        pins = {stop.library: stop.release.version, earlier.other: earlier.works_with}
        works = self._promises.newest_beside(shared, pins) if shared else None
        return self._misfit_between(stop, shared, works, earlier.other, earlier.fails_with) if works else None

    def _misfit_between(
        self, stop: Stop, workloads: Sequence[str], works: Versions, other: str, fails_with: str
    ) -> Misfit | None:
        """Return a misfit if a stack works, and fails once only the `other` library has moved."""
        if self._member(failing := {**works, other: fails_with}).error:
            return None
        failures = failures_for_users(self._failures(failing, workloads))
        if not failures or self._fails(works, list(failures)):
            return None
        return misfit_of(stop.release.version, other, failing, works[other], failures)

    def _is_to_blame(self, stop: Stop, failing: Versions, workloads: Sequence[str]) -> bool:
        """Say whether another release in its place works. If none does, the cause lies with some third library."""
        others = {name: version for name, version in failing.items() if name != stop.library}
        control = self._promises.newest_beside(workloads, others)
        return bool(control and not self._fails(control, workloads))

    def _fails(self, pins: Versions, workloads: Sequence[str]) -> bool:
        return bool(self._failures(pins, workloads))

    def _failures(self, pins: Versions, workloads: Sequence[str]) -> Failures:
        return self._trials.failures(self._member(pins), workloads) if workloads else {}

    def _member(self, pins: Versions) -> Member:
        """Resolve these releases with all else as of the newest one's day, as a question about them is meant."""
        cutoff = end_of(max(release_of(*pin).day for pin in pins.items()))
        return resolve_member(self._axis.stack_of(pins, cutoff), None, self._locks, {})

    def _renewed_promises(self) -> Promises:
        return Promises(Answerer(add_batch(self._measurements, self._batch())), self._axis.framework)

    def _batch(self) -> Batch:
        walked = self._walked
        return revise(
            walked,
            releases=tuple(revise(each, outgrown=sorted(self._outgrown[each.version])) for each in walked.releases),
            misfits=(*walked.misfits, *self._misfits),
            working=(*walked.working, *self._trials.working()),
        )
