"""Say whether the libraries on one side work together at all, and name the pair that does not.

A library that is too old for a release of another is taken to be too old for the later ones too. So two releases
count as working together if a wider gap between them was seen to work, in each direction. A release that is
known to break that rule counts as working only beside what it was itself seen with, or older.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from packaging.version import Version

from compat.answers.answer import STORED, part_words
from compat.answers.axes import Axes, Versions, parse_version
from compat.model.libraries import foundations
from compat.model.measurements import Batch, Misfit
from compat.subjects.workloads import catalog

STAGES = {"import": "import", "train": "train", "save": "save a checkpoint", "load": "load their own checkpoint"}


@dataclass(frozen=True)
class Trouble:
    sentence: str
    stage: str | None  # at which the pair fails, or None if it was never measured


class Fit:
    def __init__(self, workload: str, axes: Axes, batches: Iterable[Batch]) -> None:
        self._workload, self._axes, self._batches = workload, axes, list(batches)
        rests_on = catalog().workloads[workload].rests_on(axes.framework)
        self._libraries = [*rests_on, *(name for name in foundations() if name in axes.stops)]
        self._misfits = [
            (name, misfit)
            for name in self._libraries
            if name in axes.stops
            for misfit in axes.stops[name][0].batch.misfits
            if misfit.other in self._libraries and workload in misfit.workloads
        ]
        self._trouble = functools.cache(self._find_trouble)
        self._seen = functools.cache(self._find_seen)
        self._was_seen = functools.cache(self._has_wider_gap)

    def trouble(self, versions: Versions) -> Trouble | None:
        return self._trouble(tuple((name, versions[name]) for name in self._libraries if name in versions))

    def _find_trouble(self, pins: tuple[tuple[str, str], ...]) -> Trouble | None:
        versions = dict(pins)
        for name, other, wanted in self._axes.conflicts(versions):
            asks = f"{name} {versions[name]} requires {other}{wanted}"
            return Trouble(f"{asks}, so it does not install beside {other} {versions[other]}", "resolve")
        pairs = itertools.permutations(versions, 2)
        # What a library asks of an old foundation, it says itself.
        unseen = [
            pair
            for pair in pairs
            if pair[1] not in foundations() and not self._was_seen(*pair, *map(versions.get, pair))
        ]
        for name, misfit in self._misfits:
            if {name, misfit.other} <= versions.keys() and _holds(name, misfit, versions, unseen):
                return _trouble_of(name, misfit, versions)
        for newer, older in unseen:
            sentence = (
                f"{newer} {versions[newer]} was never measured beside a release of {older} as old as {versions[older]}"
            )
            return Trouble(sentence, None)
        for name, other in itertools.permutations(versions, 2):
            if self._is_outgrown_by(name, other, versions):
                return Trouble(
                    f"{name} {versions[name]} fails beside newer libraries, "
                    f"and was never seen to work beside a release of {other} as new as {versions[other]}",
                    None,
                )
        return None

    def _is_outgrown_by(self, name: str, other: str, versions: Versions) -> bool:
        if not (stop := self._axes.stop(name, versions[name])) or self._workload not in stop.release.outgrown:
            return False
        ours, theirs = _rank(name, versions[name]), _rank(other, versions[other])
        return not any(one == ours and beside >= theirs for one, beside in self._seen(name, other))

    def _has_wider_gap(self, newer: str, older: str, of_newer: str, of_older: str) -> bool:
        seen, ours, theirs = self._seen(newer, older), _rank(newer, of_newer), _rank(older, of_older)
        if seen and newer in foundations():  # a series that is newer than all counts as the newest
            ours = min(ours, max(one for one, _ in seen))
        return any(one >= ours and other <= theirs for one, other in seen)

    def _find_seen(self, one: str, other: str) -> set[tuple[Version, Version]]:
        both = (each for each in self._working if one in each and other in each)
        return {(_rank(one, each[one]), _rank(other, each[other])) for each in both}

    @functools.cached_property
    def _working(self) -> list[Versions]:
        """List the stacks that have loaded the weights and the training state of their own checkpoint."""
        return [packages for batch in self._batches for packages in self._working_in(batch)]

    def _working_in(self, batch: Batch) -> Iterator[Versions]:
        stored = [part for part in catalog().workloads[self._workload].parts if part in STORED]
        if batch.working and batch.framework == self._axes.framework:
            yield from (each.packages for each in batch.working if self._workload in each.workloads)
        for table in (each for each in batch.tables_of(self._workload) if each.move == "same"):
            works = {id(each) for each in table.verdicts if set(part_words(each.parts, stored).values()) == {"yes"}}
            for at, stack in enumerate(batch.stacks.values()):
                if stack.framework == self._axes.framework and id(table.at(at, at)) in works:
                    yield stack.packages


@functools.cache
def _rank(library: str, version: str) -> Version:
    """Return what is compared of a version. Of a foundation, that is its series."""
    public = parse_version(version.partition("+")[0])
    return Version(f"{public.major}.{public.minor}") if library in foundations() else public


def _holds(name: str, misfit: Misfit, versions: Versions, unseen: list[tuple[str, str]]) -> bool:
    """A misfit holds for its very release, and for those beyond it unless a wider gap was seen to work."""
    ours, release = _rank(name, versions[name]), _rank(name, misfit.release)
    theirs, failing = _rank(misfit.other, versions[misfit.other]), _rank(misfit.other, misfit.fails_with)
    if parse_version(misfit.fails_with) < parse_version(misfit.works_with):
        return theirs <= failing and (ours == release or (ours > release and (name, misfit.other) in unseen))
    return theirs >= failing and (ours == release or (ours < release and (misfit.other, name) in unseen))


def _trouble_of(name: str, misfit: Misfit, versions: Versions) -> Trouble:
    other = misfit.other
    is_the_pair = (versions[name], versions[other]) == (misfit.release, misfit.fails_with)
    measured = "" if is_the_pair else f"as measured with {name} {misfit.release} and {other} {misfit.fails_with}: "
    sentence = (
        f"{name} {versions[name]} and {other} {versions[other]} install, but do not {STAGES[misfit.stage]} together "
        f"({measured}{' '.join(misfit.error.split())})"
    )
    return Trouble(sentence, misfit.stage)
