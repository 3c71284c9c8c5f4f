"""One side of a question: the versions that save or load. Nothing is resolved, built or fetched to learn them."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from compat.answers.stated import stated_by
from compat.findings.expected import shipped_expectations
from compat.model.errors import UsageError
from compat.model.evidence import Evidence
from compat.model.files import revise
from compat.model.history import ACTIONS
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES, runtime_of
from compat.model.setup import Move
from compat.model.sweep import Sweep
from compat.stacks.catalog import Stack, pinned_stacks
from compat.stacks.references import RELEASE, find_stacks, usual_spelling
from compat.subjects.training.catalog import catalog

LEADS = " or ".join(runtime.lead_package for runtime in RUNTIMES.values())


@dataclass(frozen=True, eq=False)
class Side:
    reference: str  # as `ask` and `run` take it
    versions: StackInfo  # its framework is always set
    is_whole: bool = False  # whether it lacks every package that it does not name
    is_own: bool = False  # it comes from the user's file, interpreter or configuration
    others: Mapping[str, str] = field(default_factory=dict)  # as in `Stated`
    unlike_release: str = ""  # of a named stack, the companions that make it behave otherwise than its release

    @property
    def framework(self) -> str:
        return str(self.versions.framework)

    @property
    def title(self) -> str:
        return (self.versions.title or self.reference) + (f" with {self.unlike_release}" if self.unlike_release else "")

    def version_of(self, package: str) -> str | None:
        return release_in(self.versions, package)

    def stated(self, package: str) -> str | None:
        """Return its exact version, or else what the user's file asks for, or None if it is not named."""
        return self.version_of(package) or self.others.get(package)

    def filled_from(self, measured: StackInfo) -> StackInfo:
        """What it leaves open is taken as it was measured."""
        if self.versions is measured:
            return self.versions
        filled = {
            "packages": measured.packages | self.versions.packages,
            "python": self.versions.python or measured.python,
        }
        return self.versions.model_copy(update=filled)


def release_in(versions: StackInfo, package: str) -> str | None:
    """Without the name of its build, as in 2.6.0+cu124."""
    return versions.packages.get(package, "").partition("+")[0] or None


def measured_sides(evidence: Evidence, sweep: Sweep) -> list[Side]:
    """Return the stacks of a run, and then each release of the sweep that none of those can stand for."""
    swept = {side.title: side for side in swept_sides(sweep)}
    sides = [side for label, info in evidence.stacks.items() for side in sides_of(label, info)]
    for position, side in enumerate(sides):
        if side.title in swept and (names := deciding_differences(side.versions, swept[side.title].versions, sweep)):
            sides[position] = replace(side, unlike_release=", ".join(f"{n} {side.version_of(n)}" for n in names))
    taken = {side.title for side in sides}
    return [*sides, *(side for title, side in swept.items() if title not in taken)]


def deciding_differences(one: StackInfo, other: StackInfo, sweep: Sweep, workload: str | None = None) -> list[str]:
    """Return the packages between whose two versions lies a finding of the sweep's tables, or of one workload's."""
    shown = {name for family in sweep.families.values() for answer in family.answers for name in answer.findings}
    entries = (e for e in shipped_expectations().values() if e.id in shown and workload in (None, *e.workloads))
    blocks = [block for entry in entries for block in entry.where]

    def decides(package: str) -> bool:
        moved = one.model_copy(update={"packages": one.packages | {package: other.packages[package]}})
        return any(block.admits(action, one) != block.admits(action, moved) for block in blocks for action in ACTIONS)

    differing = (name for name, version in one.packages.items() if other.packages.get(name, version) != version)
    return list(filter(decides, differing))


def sides_of(reference: str, versions: StackInfo) -> list[Side]:
    """A whole stack is one side for each framework that it holds."""
    held = [name for name, runtime in RUNTIMES.items() if {name, runtime.lead_package} & versions.packages.keys()]
    return [Side(reference, revise(versions, framework=name), is_whole=True) for name in held]


def pairs_of(saves: Iterable[Side], loads: Iterable[Side]) -> list[tuple[Side, Side]]:
    """One for each framework that both hold, or else from the one framework to the other."""
    pairs = list(itertools.product(saves, loads))
    return [(save, load) for save, load in pairs if save.framework == load.framework] or pairs


def moves_between(save: Side, load: Side) -> tuple[Move, ...]:
    """Those that two topologies can give. A torch rank has one device, so there is one way to split a total."""
    return tuple(catalog().moves[f"{save.framework}-{load.framework}"])


def swept_sides(sweep: Sweep) -> Iterator[Side]:
    for framework, runtime in RUNTIMES.items():
        family = sweep.families.get(runtime.lead_package)
        for release in family.releases if family else ():
            packages = {runtime.lead_package: release.version, **release.packages}
            versions = StackInfo(python=release.python, packages=packages, framework=framework)
            yield Side(f"{runtime.lead_package}=={release.version}", versions)


def find_sides(reference: str, measured: list[Side], own: Mapping[str, Stack]) -> list[Side]:
    """One for each framework that it holds."""
    reference = usual_spelling(reference)
    base, _, python = reference.strip().partition("@")
    if (match := RELEASE.fullmatch(base)) and not os.path.isfile(reference):  # noqa: PTH113
        versions = _of_release(canonicalize_name(match[1]), match[2], measured)
        return [Side(reference, revise(versions, python=python or versions.python))]
    first, *others = find_stacks([reference], own)[reference]
    if others:
        raise UsageError(f"{reference} stands for several stacks; ask about one, such as {others[-1].label}")
    held = stated_by(first)
    packages = {name: _as_measured(name, version, measured) for name, version in held.installed.items()}
    stated = sides_of(reference, StackInfo(python=held.python, packages=packages))
    is_as_measured = first.lock_name or (not stated and first.floats and first.framework)
    same = [side for side in measured if is_as_measured and side.reference == first.label]
    if not (same or stated):
        raise _without_versions(reference, first)
    return same or [replace(side, is_own=True, others=held.others) for side in stated]


def _as_measured(package: str, version: str, measured: list[Side]) -> str:
    """Return 2.6.0 for 2.6 if that is how the release was measured, since releases are looked up by their text."""
    release, plus, build = version.partition("+")
    padded = release + ".0" * (2 - release.count("."))
    return padded + plus + build if any(side.version_of(package) == padded for side in measured) else version


def _without_versions(reference: str, stack: Stack) -> UsageError:
    if not (stack.floats and stack.framework):
        return UsageError(
            f"{reference} gives no exact version of {LEADS}, and `ask` resolves nothing. "
            "Give a lock file or a release such as torch==2.7.1, or measure it with `ckpt-compat run`"
        )
    newest = [each.label for each in pinned_stacks() if each.framework == stack.framework][-1]
    return UsageError(
        f"{reference} is whatever is newest today, and `ask` uses no network. Ask about {newest}, the newest named "
        f"stack, or about a release, or measure {reference} with `ckpt-compat run`"
    )


def _of_release(package: str, version: str, measured: list[Side]) -> StackInfo:
    """With the companions that it was measured with, if it was."""
    if not (runtime := runtime_of(package)):
        raise UsageError(f"{package}=={version} is no stack: give a release of {LEADS}, or a lock file")
    try:
        wanted = Version(Version(version).public)
    except InvalidVersion as error:
        raise UsageError(f"{version!r} is not a version of {package}") from error
    of_their_day = sorted(measured, key=lambda side: bool(side.unlike_release))
    holding = (side.versions for side in of_their_day if (has := side.version_of(package)) and Version(has) == wanted)
    framework = next(name for name in RUNTIMES if RUNTIMES[name] is runtime)
    return next(holding, StackInfo(packages={package: str(wanted)}, framework=framework))
