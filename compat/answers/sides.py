"""One side of a question: the versions that save or load. Nothing is resolved, built or fetched to learn them."""

import itertools
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from compat.model.errors import UsageError
from compat.model.evidence import Evidence
from compat.model.files import parse_toml, revise
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES, runtime_of
from compat.model.setup import Move
from compat.model.sweep import Sweep
from compat.stacks.catalog import Stack, pinned_stacks
from compat.stacks.environments import inspect_interpreter
from compat.stacks.projects.builds import requirement_in
from compat.stacks.projects.lines import lines_of
from compat.stacks.references import RELEASE, find_stacks
from compat.subjects.training.catalog import catalog

LEADS = " or ".join(runtime.lead_package for runtime in RUNTIMES.values())


@dataclass(frozen=True, eq=False)
class Side:
    reference: str  # as `ask` and `run` take it
    versions: StackInfo  # its framework is always set
    is_whole: bool = False  # whether it lacks every package that it does not name

    @property
    def framework(self) -> str:
        return str(self.versions.framework)

    @property
    def title(self) -> str:
        return self.versions.title or self.reference

    def version_of(self, package: str) -> str | None:
        return release_in(self.versions, package)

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
    """The stacks of a run, and then every other release of the sweep."""
    sides = [side for label, info in evidence.stacks.items() for side in sides_of(label, info)]
    taken = {side.title for side in sides}
    return [*sides, *(side for side in swept_sides(sweep) if side.title not in taken)]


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
    base, _, python = reference.strip().partition("@")
    if (match := RELEASE.fullmatch(base)) and not os.path.isfile(reference):  # noqa: PTH113
        versions = _of_release(canonicalize_name(match[1]), match[2], measured)
        return [Side(reference, revise(versions, python=python or versions.python))]
    first, *others = find_stacks([reference], own)[reference]
    if others:
        raise UsageError(f"{reference} stands for several stacks; ask about one, such as {others[-1].label}")
    packages, python_used = _held_by(first)
    stated = sides_of(reference, StackInfo(python=python_used, packages=packages))
    is_as_measured = first.lock_name or (not stated and first.floats and first.framework)
    same = [side for side in measured if is_as_measured and side.reference == first.label]
    if not (same or stated):
        raise _without_versions(reference, first)
    return same or stated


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
    holding = (side.versions for side in measured if (has := side.version_of(package)) and Version(has) == wanted)
    framework = next(name for name in RUNTIMES if RUNTIMES[name] is runtime)
    return next(holding, StackInfo(packages={package: str(wanted)}, framework=framework))


def _held_by(stack: Stack) -> tuple[dict[str, str], str]:
    """The packages whose exact version is known, and the Python."""
    if stack.interpreter:
        environment = inspect_interpreter(stack, stack.interpreter)
        return environment.packages, environment.python
    lines = [*stack.pins, *stack.companions, *(stack.lines or _listed_in(stack.requirements))]
    packages = dict(stack.locked_versions)
    for requirement in filter(None, map(requirement_in, lines)):
        exact = [each.version for each in requirement.specifier if each.operator == "==" and "*" not in each.version]
        if exact and (not requirement.marker or requirement.marker.evaluate(_markers(stack))):
            packages[canonicalize_name(requirement.name)] = exact[0]
    return packages, stack.python or platform.python_version()


def _markers(stack: Stack) -> dict[str, str]:
    if not stack.python:
        return {}
    full = str(Version(stack.python)) + ".0" * (2 - stack.python.count("."))
    return {"python_version": full.rpartition(".")[0], "python_full_version": full}


def _listed_in(file: Path | None) -> list[str]:
    if not file:
        return []
    if file.name == "pyproject.toml":
        return [str(line) for line in parse_toml(file).get("project", {}).get("dependencies", ())]
    return list(lines_of(file))
