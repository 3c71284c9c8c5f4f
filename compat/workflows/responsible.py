"""Find the package that is responsible for a change between two releases, by moving one package at a time."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from compat.model.files import revise
from compat.model.runtimes import RUNTIMES, runtime_of
from compat.stacks import uv
from compat.stacks.catalog import Stack, as_pins, end_of, public_versions
from compat.stacks.releases import releases
from compat.stacks.requirements import name_with_extras

SUSPECTS = tuple(dict.fromkeys(name for runtime in RUNTIMES.values() for name in runtime.suspects))
# A probe says whether a stack behaves as the later release does. It gives None if it cannot tell.
Probe = Callable[[Stack], bool | None]
Versions = Mapping[str, str]


@dataclass(frozen=True)
class ResolvedStack:
    stack: Stack
    versions: Versions

    @classmethod
    def of(cls, stack: Stack, held: Versions) -> "ResolvedStack":
        return cls(stack, public_versions({name: version for name, version in held.items() if version != "local"}))


def responsible_packages(package: str, before: ResolvedStack, after: ResolvedStack, probe: Probe) -> dict[str, str]:
    """Return the first version of the responsible package, or of each of those that cannot be moved apart.

    If the releases just before that version could not be tried, it is given as a range.
    """
    python = {}
    if before.stack.python != after.stack.python:
        before = ResolvedStack(revise(before.stack, python=after.stack.python), before.versions)
        changes = probe(revise(before.stack, label=f"python=={after.stack.python}", pins=as_pins(before.versions)))
        python = {} if changes is False else {"python": str(after.stack.python)}
        if changes:
            return python
    return _PackageSearch(package, before, after, probe).result() | python


@dataclass(frozen=True)
class _PackageSearch:
    package: str
    before: ResolvedStack
    after: ResolvedStack
    probe: Probe

    def result(self) -> dict[str, str]:
        differing = self._changed_packages(self.after.versions)
        for name in differing:
            if (moved := self._move_forward(name)) and self._is_changed(moved):
                return self._narrow(name, moved)
        # None does it alone. Those are needed without which the later release behaves as the earlier one.
        back = {name: self._is_changed(moved) if (moved := self._move_back(name)) else None for name in differing}
        needed = [name for name in differing if back[name] is False]
        not_cleared = [name for name in differing if not back[name]] or differing
        return {name: self.after.versions[name] for name in needed or not_cleared}

    def _narrow(self, name: str, moved: Versions) -> dict[str, str]:
        """Try each package that had to move with this one: it may be the cause, be cleared, or not move alone."""
        bound = []
        for other in (each for each in self._changed_packages(moved) if each != name):
            alone = self._move_forward(other, moved[other])
            is_apart = alone is not None and alone.get(name) == self.before.versions[name]
            changes = self._is_changed(alone) if alone and is_apart else None
            if alone and changes:
                return self._narrow(other, alone)
            # torch pins a dozen packages of its own, which count as a part of it.
            if changes is None and (is_apart or other in SUSPECTS):
                bound.append(other)
        first, untried = self._first_release(name, moved)
        found = {each: first[each] for each in (name, *self._changed_packages(first)) if each in (name, *bound)}
        return found | {name: f"{untried[0]} to {first[name]}"} if untried else found

    def _first_release(self, name: str, moved: Versions) -> tuple[Versions, list[Version]]:
        """Bisect one package. Return the first versions that show the change, and the untried releases before them."""
        low, high, untried = Version(self.before.versions[name]), Version(moved[name]), []
        left = [r for r in releases(name) if low < r.version < high and not (r.yanked or r.version.is_prerelease)]
        while left:
            middle = len(left) // 2
            cutoff = max(str(self.before.stack.cutoff), end_of(left[middle].day))
            tried = _resolve_with(self.before, name, str(left[middle].version), cutoff)
            changes = self._is_changed(tried) if tried else None
            if tried and changes:
                moved, left = tried, left[:middle]
            elif changes is None:
                untried.append(left.pop(middle).version)
            else:
                low, left = left[middle].version, left[middle + 1 :]
        return moved, sorted(version for version in untried if low < version < Version(moved[name]))

    def _move_forward(self, name: str, version: str | None = None) -> Versions | None:
        return _resolve_with(self.before, name, version or self.after.versions[name], self._cutoff)

    def _move_back(self, name: str) -> Versions | None:
        return _resolve_with(self.after, name, self.before.versions[name], self._cutoff)

    def _is_changed(self, versions: Versions) -> bool | None:
        if versions in (self.before.versions, self.after.versions):
            return versions == self.after.versions
        changed = self._changed_packages(versions)
        shown = [name for name in changed if name in (self.package, *SUSPECTS)] or changed
        label = ", ".join(as_pins({name: versions[name] for name in shown}))
        return self.probe(revise(self.before.stack, label=label, pins=as_pins(versions), cutoff=self._cutoff))

    def _changed_packages(self, versions: Versions) -> list[str]:
        """Return the packages whose versions differ from the earlier release's, the likeliest causes first."""
        runtime = runtime_of(self.package)
        names = dict.fromkeys([self.package, *(runtime.suspects if runtime else ()), *versions])
        return [n for n in names if n in versions and self.before.versions.get(n, versions[n]) != versions[n]]

    @property
    def _cutoff(self) -> str:
        return max(str(self.before.stack.cutoff), str(self.after.stack.cutoff))


def _resolve_with(start: ResolvedStack, name: str, version: str, cutoff: str) -> Versions | None:
    """Move one package to a version. All else stays as it is, unless that version does not admit it."""
    pins = (*(name_with_extras(Requirement(pin)) for pin in start.stack.pins), f"{name}=={version}")
    return _resolve_nearest(start.stack.model_dump_json(), pins, cutoff, tuple(start.versions.items()))


@functools.cache
def _resolve_nearest(
    stack: str, pins: tuple[str, ...], cutoff: str, near: tuple[tuple[str, str], ...]
) -> Versions | None:
    try:
        return uv.versions_of(revise(Stack.model_validate_json(stack), pins=pins, cutoff=cutoff), dict(near))
    except uv.BrokenStackError:
        return None
