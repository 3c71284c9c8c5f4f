"""A release's companions move with it. Find the package that makes the difference by moving one at a time."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from compat.model.files import revise
from compat.model.runtimes import RUNTIMES
from compat.stacks import uv
from compat.stacks.catalog import Stack, as_pins, end_of
from compat.stacks.releases import releases

SUSPECTS = tuple(dict.fromkeys(name for runtime in RUNTIMES.values() for name in runtime.suspects))
# Whether a stack behaves as the later release does. None if it cannot tell, as when it does not import.
Probe = Callable[[Stack], bool | None]
Versions = Mapping[str, str]


@dataclass(frozen=True)
class Side:
    """A release's stack, and the versions that it resolved to."""

    stack: Stack
    versions: Versions

    @classmethod
    def of(cls, stack: Stack, held: Versions) -> "Side":
        return cls(stack, {name: version.partition("+")[0] for name, version in held.items() if version != "local"})


def responsible(package: str, before: Side, after: Side, probe: Probe) -> dict[str, str]:
    """The first version of the package that does it, or of each of those that cannot be moved apart."""
    if before.stack.python != after.stack.python:
        before = Side(revise(before.stack, python=after.stack.python), before.versions)
        if probe(revise(before.stack, pins=as_pins(before.versions))):
            return {"python": str(after.stack.python)}
    return _Search(package, before, after, probe).result()


@dataclass(frozen=True)
class _Search:
    package: str
    before: Side
    after: Side
    probe: Probe

    def result(self) -> dict[str, str]:
        differing = self._changed(self.after.versions)
        for name in differing:
            if (moved := self._moved(name)) and self._is_changed(moved):
                return self._narrowed(name, moved)
        # None does it alone. Those are needed without which the later release behaves as the earlier one.
        needed = [name for name in differing if (back := self._moved_back(name)) and self._is_changed(back) is False]
        return {name: self.after.versions[name] for name in needed or self._of_interest(differing)}

    def _narrowed(self, name: str, moved: Versions) -> dict[str, str]:
        """What had to move with it may do it alone, may be cleared, or may not move alone at all."""
        bound = []
        for other in (each for each in self._of_interest(self._changed(moved)) if each != name):
            alone = self._moved(other, moved[other])
            is_apart = alone is not None and alone.get(name) == self.before.versions[name]
            changes = self._is_changed(alone) if alone and is_apart else None
            if alone and changes:
                return self._narrowed(other, alone)
            if changes is None:
                bound.append(other)
        first = self._first(name, moved)
        return {each: first[each] for each in self._changed(first) if each in (name, *bound)}

    def _first(self, name: str, moved: Versions) -> Versions:
        low, high = Version(self.before.versions[name]), Version(moved[name])
        left = [r for r in releases(name) if low < r.version < high and not (r.yanked or r.version.is_prerelease)]
        while left:
            middle = len(left) // 2
            cutoff = max(str(self.before.stack.cutoff), end_of(left[middle].day))
            tried = _resolved(self.before, name, str(left[middle].version), cutoff)
            changes = self._is_changed(tried) if tried else None
            if tried and changes:
                moved, left = tried, left[:middle]
            else:
                left = [*left[:middle], *left[middle + 1 :]] if changes is None else left[middle + 1 :]
        return moved

    def _moved(self, name: str, version: str | None = None) -> Versions | None:
        return _resolved(self.before, name, version or self.after.versions[name], self._cutoff)

    def _moved_back(self, name: str) -> Versions | None:
        return _resolved(self.after, name, self.before.versions[name], self._cutoff)

    def _is_changed(self, versions: Versions) -> bool | None:
        if versions in (self.before.versions, self.after.versions):
            return versions == self.after.versions
        label = ", ".join(as_pins({name: versions[name] for name in self._of_interest(self._changed(versions))}))
        return self.probe(revise(self.before.stack, label=label, pins=as_pins(versions), cutoff=self._cutoff))

    def _changed(self, versions: Versions) -> list[str]:
        """The likeliest first."""
        names = dict.fromkeys([self.package, *SUSPECTS, *versions])
        return [n for n in names if n in versions and self.before.versions.get(n, versions[n]) != versions[n]]

    def _of_interest(self, names: Sequence[str]) -> Sequence[str]:
        """torch pins a dozen packages of its own, which nobody would move."""
        return [name for name in names if name in (self.package, *SUSPECTS)] or names

    @property
    def _cutoff(self) -> str:
        return max(str(self.before.stack.cutoff), str(self.after.stack.cutoff))


def _resolved(start: Side, name: str, version: str, cutoff: str) -> Versions | None:
    """All else stays as it is, unless that version does not admit it."""
    pins = (*_unpinned(start.stack.pins), f"{name}=={version}")
    return _nearest(start.stack.model_dump_json(), pins, cutoff, tuple(start.versions.items()))


@functools.cache
def _nearest(stack: str, pins: tuple[str, ...], cutoff: str, near: tuple[tuple[str, str], ...]) -> Versions | None:
    try:
        return uv.versions_of(revise(Stack.model_validate_json(stack), pins=pins, cutoff=cutoff), dict(near))
    except uv.BrokenStackError:
        return None


def _unpinned(pins: Sequence[str]) -> Iterator[str]:
    for requirement in map(Requirement, pins):
        yield requirement.name + (f"[{','.join(requirement.extras)}]" if requirement.extras else "")
