"""Find the packages in a user's files that bear on checkpoints and that no measurement covers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from packaging.version import Version

from compat.answers.sides import Side
from compat.answers.stated import is_exact, is_location
from compat.model.libraries import Package, watched_packages
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move


@dataclass(frozen=True)
class Unmeasured:
    package: str
    changed: tuple[str, ...]  # itself and those of its libraries that may differ between the two sides
    is_resized: bool

    @property
    def is_affected(self) -> bool:
        return bool(self.changed) or self.is_resized


def unmeasured_in(save: Side, load: Side, move: Move, newest: Callable[[str], Version | None]) -> list[Unmeasured]:
    """`newest` gives the latest release of a package that was measured."""
    found = []
    for framework in dict.fromkeys((save.framework, load.framework)):
        for name, package in watched_packages(framework).items():
            if any(side.is_own and _is_uncovered(name, package, side, newest) for side in (save, load)):
                names = name, *package.libraries, *RUNTIMES[framework].main_packages
                found.append(Unmeasured(name, changed_between(save, load, names), is_resized=move != "same"))
    return found


def changed_between(save: Side, load: Side, packages: Iterable[str]) -> tuple[str, ...]:
    """Return those that differ. One whose version two files leave open can differ whatever they say."""

    def differs(name: str) -> bool:
        before, after = save.stated(name), load.stated(name)
        is_open = before is not None and not (is_exact(before) or is_location(before))
        return before != after or (is_open and save.reference != load.reference)

    return tuple(filter(differs, packages))


def _is_uncovered(name: str, package: Package, side: Side, newest: Callable[[str], Version | None]) -> bool:
    if side.stated(name) is None or (package.measured_as and side.version_of(package.measured_as)):
        return False
    if package.is_measured and (measured := newest(name)):
        version = side.version_of(name)
        return bool(version and Version(version) > measured)
    return True
