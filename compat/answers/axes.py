"""Look releases up in the sweeps, and say which release of each library was current on a day."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from compat.model.libraries import foundations
from compat.model.measurements import Batch, Measurements, SweptRelease
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES

Versions = Mapping[str, str]
parse_version = functools.cache(Version)


@dataclass(frozen=True, eq=False)
class Stop:
    """A stop is one release on an axis, with the versions beside which it was measured."""

    batch: Batch
    position: int
    release: SweptRelease
    versions: StackInfo

    @property
    def library(self) -> str:
        return str(self.batch.library)


class Axes:
    """These are the sweeps of one framework."""

    def __init__(self, measurements: Measurements, framework: str) -> None:
        self.framework = framework
        self.stops = {
            str(batch.library): [
                Stop(batch, at, *each)
                for at, each in enumerate(zip(batch.releases, batch.stacks.values(), strict=True))
            ]
            for batch in measurements.sweeps.values()
            if batch.framework == framework
        }
        self._by_version = functools.cache(lambda name: {parse_version(s.release.version): s for s in self.stops[name]})

    def stop(self, library: str, version: str | None) -> Stop | None:
        return self._by_version(library).get(parse_version(version)) if version and library in self.stops else None

    def newest_of_series(self, library: str, series: str) -> str | None:
        stops = (stop for stop in reversed(self.stops.get(library, ())) if not stop.release.yanked)
        return next((stop.release.version for stop in stops if allows(f"=={series}.*", stop.release.version)), None)

    def conflicts(self, versions: Versions) -> Iterator[tuple[str, str, str]]:
        """Yield each library that rules out another's version, with that other and the range that it asks for."""
        for name, version in versions.items():
            for other, wanted in stop.release.requires.items() if (stop := self.stop(name, version)) else ():
                if other in versions and not allows(wanted, versions[other]):
                    yield name, other, wanted

    def as_of_their_day(self, pins: Versions) -> StackInfo:
        """Add each other library as of the newest pin's day, as a resolver would. Without a day, add nothing."""
        stops = [stop for name, version in pins.items() if (stop := self.stop(name, version))]
        if not stops or len(stops) < len(pins.keys() & self.stops.keys()):
            return StackInfo(packages=dict(pins), framework=self.framework)
        newest = max(stops, key=lambda stop: stop.release.day)
        chosen = dict(pins)
        for name in self.in_resolving_order(self.stops.keys() - pins.keys()):
            chosen |= next(self._fitting(name, newest.release.day, chosen), {})
        # An earlier ckpt-compat swept each release with all else as of its day, so it has what has no axis.
        is_of_its_day = not any(table.own_only for table in newest.batch.tables)
        rest = {
            name: each for name, each in newest.versions.packages.items() if is_of_its_day and name not in self.stops
        }
        return StackInfo(python=newest.versions.python, packages=rest | chosen, framework=self.framework)

    def in_resolving_order(self, names: Iterable[str]) -> list[str]:
        """Put Orbax or torch first, then the framework, and the foundations last."""
        first = RUNTIMES[self.framework].lead_package, self.framework
        return sorted(names, key=lambda name: (name not in first, name in foundations(), name != first[0], name))

    def _fitting(self, name: str, day: str, chosen: Versions) -> Iterator[dict[str, str]]:
        """Yield the releases that a resolver could take on that day beside these versions, the newest first."""
        for release in (stop.release for stop in reversed(self.stops[name])):
            is_offered = release.day <= day and not release.yanked and not (release.broken and name in foundations())
            if is_offered and not any(name in each for each in self.conflicts({**chosen, name: release.version})):
                yield {name: release.version}


@functools.cache
def allows(specifier: str, version: str) -> bool:
    return SpecifierSet(specifier).contains(version, prereleases=True)


def between(stops: Sequence[Stop], start: Stop, end: Stop) -> list[Stop]:
    """Return the stops from one to another, both included, upwards or downwards."""
    step = 1 if end.position >= start.position else -1
    return [stops[at] for at in range(start.position, end.position + step, step)]
