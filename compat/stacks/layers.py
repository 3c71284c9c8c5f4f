"""Choose the packages of a layer: the libraries that a run needs, in versions that fit the stack's base."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from compat.model.files import revise
from compat.model.libraries import Library, companion_libraries, libraries, library_named
from compat.model.runtimes import RUNTIMES
from compat.stacks import uv
from compat.stacks.catalog import Stack, as_pins, exact_versions, public_versions

Versions = Mapping[str, str]


class Layer:
    """A layer is what a stack needs on top of its base, which has the packages `held`."""

    def __init__(self, stack: Stack, held: Versions) -> None:
        self._stack, self._held = stack, public_versions(held)
        self.libraries: list[Library] = []
        self.left_out: list[str] = []  # the lock already says that no release of these companions fits
        self._always: list[str] = []
        if not (stack.companions and (framework := stack.framework)):
            return
        lead = libraries()[RUNTIMES[framework].lead_package]
        self._always = [line for line in lead.in_every_layer if not _are_met([line], self._held)]
        asked = companion_libraries(framework) if stack.libraries is None else map(library_named, stack.libraries)
        locked = exact_versions(stack.companions) | self._held
        for library in asked:
            is_wanted = framework in library.frameworks and library != lead and not library.is_base_only
            if not is_wanted or _are_met(library.requirements(framework, held.get(library.package)), self._held):
                continue
            if stack.lock and library.is_companion and library.package not in locked:
                self.left_out.append(library.package)
            else:
                self.libraries.append(library)

    @property
    def is_empty(self) -> bool:
        return not (self.libraries or self._always)

    @property
    def request(self) -> list[object]:
        """Return all that decides its packages on a locked base, so that a layer is found again without an index."""
        asked = [library.model_dump(include={"package", "versions", "beside"}) for library in self.libraries]
        return [asked, self._always, self._stack.companions, uv.date_options(self._stack)]

    def resolve(self, python: Path, say: Callable[[str], None]) -> uv.Resolution:
        """Return the packages that the base lacks. The base's versions are constraints, so none of them can move."""
        stack, pinned = self._stack, exact_versions(self._stack.companions) | self._held

        @functools.cache
        def resolve(requirements: tuple[str, ...]) -> uv.Resolution:
            # What the locks name needs no date, and so it works with an index that gives none.
            lock_name = stack.lock_name if _are_met(requirements, pinned) else None
            asked = revise(stack, pins=requirements, lock_name=lock_name)
            return uv.resolve(asked, python, as_pins(pinned), without=self._held)

        def versions_with(requirements: tuple[str, ...]) -> Versions:
            return pinned if _are_met(requirements, pinned) else pinned | resolve(requirements).versions

        kept, misfits = _fit(self.libraries, stack.framework, self._always, versions_with)
        for name, error in misfits.items():
            say(f"{stack.label}: {name} is left out, since no release of it fits this stack. {error}")
        return resolve(kept) if kept else uv.Resolution({}, 0)


def companion_pins(stack: Stack, lock: Sequence[str]) -> list[str]:
    """Return the pins that the companion libraries add to a lock, which they cannot move."""

    @functools.cache
    def versions_with(requirements: tuple[str, ...]) -> Versions:
        return exact_versions(uv.portable_pins(stack, [*lock, *requirements]))

    kept, _ = _fit(companion_libraries(stack.framework), stack.framework, (), versions_with)
    return [pin for pin in as_pins(versions_with(kept)) if pin not in lock]


def _fit(
    wanted: Iterable[Library],
    framework: str | None,
    start: Sequence[str],
    versions_with: Callable[[tuple[str, ...]], Versions],
) -> tuple[tuple[str, ...], dict[str, uv.BrokenStackError]]:
    """Add one library at a time. Return the requirements of those that fit, and uv's error for each of the others."""
    kept, misfits = tuple(start), {}
    for library in wanted:
        try:
            more = library.requirements(framework)
            release = versions_with((*kept, *more))[library.package]
            if (needs := library.needs(framework, release)) != library.needs(framework):
                more = (f"{library.package}=={release}", *needs)
                versions_with((*kept, *more))
            kept += more
        except uv.BrokenStackError as error:
            misfits[library.package] = error
    return kept, misfits


def _are_met(requirements: Iterable[str], versions: Versions) -> bool:
    """Say whether these versions are all that the requirements ask for. An extra can ask for more."""
    for each in map(Requirement, requirements):
        version = versions.get(canonicalize_name(each.name))
        if not version or each.extras or not each.specifier.contains(version, prereleases=True):
            return False
    return True
