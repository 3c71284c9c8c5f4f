"""Turn the words of a question into the versions on each side and a move. Nothing is resolved, built or fetched."""

import itertools
import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, InvalidVersion, Version

from compat.model.errors import UsageError
from compat.model.files import parse_toml, read_text, revise
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES, runtime_of
from compat.model.setup import Move
from compat.model.topology import Topology, devices, parse_topology
from compat.stacks.catalog import Stack, pinned_labels
from compat.stacks.environments import inspect_interpreter
from compat.stacks.lock_files import lock_of
from compat.stacks.references import RELEASE, find_stacks, usual_spelling
from compat.stacks.requirements import lines_of, requirement_in, wheel_version
from compat.subjects.workloads import catalog

LEADS = " or ".join(runtime.lead_package for runtime in RUNTIMES.values())
# Conda writes a package as `- conda-forge::peft=0.17.1=pyhd8ed1ab_0`. One `=` with no build after it is a series.
CONDA_ENTRY = re.compile(r"[\s\"'-]*(?:\S+::)?(?P<name>[\w.-]+)(?P<rest>[^#\"']*)")
CONDA_VERSION = re.compile(r"(?:==? *| )(\d+(?:\.\w+){2,})(?:[= ]\S+)?")


@dataclass(frozen=True, eq=False)
class StackSide:
    """A stack stands on one side of a question with one of its frameworks."""

    reference: str  # as `ask` and `run` take it
    versions: StackInfo  # its framework is always set
    is_whole: bool = False  # whether it lacks every package that it does not name
    is_own: bool = False  # it comes from the user's file, interpreter or configuration
    # For each package that its files name and it need not install: a version, a range, or a URL or path.
    others: Mapping[str, str] = field(default_factory=dict)
    unlike_release: str = ""  # the packages with which a run's stack behaves otherwise than its swept release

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

    def completed_by(self, measured: StackInfo) -> StackInfo:
        """Return its versions, and the measured ones for whatever it leaves open."""
        if self.versions is measured:
            return self.versions
        packages, python = measured.packages | self.versions.packages, self.versions.python or measured.python
        return self.versions.model_copy(update={"packages": packages, "python": python})


@dataclass(frozen=True)
class Question:
    save: StackSide
    load: StackSide
    on: tuple[Topology, Topology] | None = None  # if None, the topology stays as it is

    @property
    def move(self) -> Move:
        if not self.on or self.on[0] == self.on[1]:
            return "same"
        before, after = map(devices, self.on)
        return "resplit" if before == after else "fewer" if after < before else "more"


def parse_questions(
    references: tuple[str, str], on: tuple[str | None, str | None], measured: list[StackSide], own: Mapping[str, Stack]
) -> list[Question]:
    """Return one question for each framework that both sides hold."""
    if on[1] and not on[0]:
        raise UsageError("give --save-on too: the answer depends on whether the number of devices falls or rises")
    saves, loads = (find_sides(reference, measured, own) for reference in references)
    return [
        Question(save, load, (_topology(on[0], save), _topology(on[1] or on[0], load)) if on[0] else None)
        for save, load in pairs_of(saves, loads)
    ]


def _topology(text: str, side: StackSide) -> Topology:
    """Read a topology or a bare number of devices. In torch each device is a rank, however many a machine has."""
    try:
        topology = parse_topology(f"1x{text}" if text.isdigit() else text, to_run=False)
    except ValueError as error:
        raise UsageError(f"{text!r} is neither a number of devices nor processes x devices each, as in 2x4") from error
    return topology if RUNTIMES[side.framework].several_devices else f"{devices(topology)}x1"


def release_in(versions: StackInfo, package: str) -> str | None:
    """Return a package's version without the name of its build: 2.6.0 for 2.6.0+cu124."""
    return versions.packages.get(package, "").partition("+")[0] or None


def sides_of(reference: str, versions: StackInfo) -> list[StackSide]:
    """Return one side for each framework that a whole stack holds."""
    held = [name for name, runtime in RUNTIMES.items() if {name, runtime.lead_package} & versions.packages.keys()]
    return [StackSide(reference, revise(versions, framework=name), is_whole=True) for name in held]


def pairs_of(saves: Iterable[StackSide], loads: Iterable[StackSide]) -> list[tuple[StackSide, StackSide]]:
    """Pair the sides that have the same framework. If none have, pair the one framework with the other."""
    pairs = list(itertools.product(saves, loads))
    return [(save, load) for save, load in pairs if save.framework == load.framework] or pairs


def moves_between(save: StackSide, load: StackSide) -> tuple[Move, ...]:
    """Return the moves that two topologies can give. A torch rank has one device, so a total has only one split."""
    return tuple(catalog().moves[f"{save.framework}-{load.framework}"])


def find_sides(reference: str, measured: list[StackSide], own: Mapping[str, Stack]) -> list[StackSide]:
    """Return one side for each framework of the stack that a name, a release or a path refers to."""
    reference = usual_spelling(reference)
    base, _, python = reference.strip().partition("@")
    if (match := RELEASE.fullmatch(base)) and not os.path.isfile(reference):  # noqa: PTH113
        versions = _versions_of_release(canonicalize_name(match[1]), match[2], measured)
        return [StackSide(reference, revise(versions, python=python or versions.python))]
    first, *others = find_stacks([reference], own)[reference]
    if others:
        raise UsageError(f"{reference} stands for several stacks; ask about one, such as {others[-1].label}")
    installed, not_installed = _stated_versions(first)
    packages = {name: _measured_spelling(name, version, measured) for name, version in installed.packages.items()}
    stated = sides_of(reference, revise(installed, packages=packages))
    is_as_measured = first.lock_name or (not stated and first.floats and first.framework)
    same = [side for side in measured if is_as_measured and side.reference == first.label]
    if not (same or stated):
        raise _no_version_error(reference, first)
    return same or [replace(side, is_own=True, others=not_installed) for side in stated]


def _measured_spelling(package: str, version: str, measured: list[StackSide]) -> str:
    """Return 2.6.0 for 2.6 if that is how the release was measured, since releases are looked up by their text."""
    release, plus, build = version.partition("+")
    padded = release + ".0" * (2 - release.count("."))
    return padded + plus + build if any(side.version_of(package) == padded for side in measured) else version


def _no_version_error(reference: str, stack: Stack) -> UsageError:
    if not (stack.floats and stack.framework):
        return UsageError(
            f"{reference} gives no exact version of {LEADS}, and `ask` resolves nothing. "
            "Give a lock file or a release such as torch==2.7.1, or measure it with `ckpt-compat run`"
        )
    newest = pinned_labels(stack.framework)[-1]
    return UsageError(
        f"{reference} is whatever is newest today, and `ask` uses no network. Ask about {newest}, the newest named "
        f"stack, or about a release, or measure {reference} with `ckpt-compat run`"
    )


def _versions_of_release(package: str, version: str, measured: list[StackSide]) -> StackInfo:
    """Return the release with the packages that it was measured with, or alone if it never was."""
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


def _stated_versions(stack: Stack) -> tuple[StackInfo, dict[str, str]]:
    """Return the exact versions that a stack installs, and what its files ask of each other package."""
    if stack.interpreter:
        environment = inspect_interpreter(stack, stack.interpreter)
        return StackInfo(python=environment.python, packages=environment.packages), {}
    lines = [*stack.pins, *stack.companions, *(stack.lines or _requirement_lines(stack.requirements))]
    named = list(_parse_requirements(lines, stack))
    installed = stack.locked_versions | {name: text for name, text in named if is_exact(text)}
    left_out = _optional_packages(stack.requirements, stack) if stack.requirements else ()
    others = {name: text for name, text in (*left_out, *named) if name not in installed}
    return StackInfo(python=stack.python or platform.python_version(), packages=installed), others


def is_exact(stated: str) -> bool:
    return bool(re.fullmatch(VERSION_PATTERN, stated, re.VERBOSE | re.IGNORECASE))


def is_location(stated: str) -> bool:
    return "/" in stated


def _parse_requirements(lines: Iterable[str], stack: Stack) -> Iterator[tuple[str, str]]:
    """Yield each package's name with what its line asks for. A bare URL or path goes by its egg or its last part."""
    for line in lines:
        if requirement := requirement_in(line):
            if not requirement.marker or requirement.marker.evaluate(_markers(stack)):
                yield canonicalize_name(requirement.name), _wanted_version(requirement)
        elif is_location(line) and (not line.startswith("-") or line.startswith(("-e", "--editable"))):
            egg = re.search(r"[#&]egg=([\w.-]+)", line)
            last = re.split(r"[#?;]", line)[0].rstrip("/ ").rpartition("/")[2]
            repository = re.search(r"([\w.-]+)\.git\b", line)
            name = match[1] if (match := egg or repository) else re.split(r"@|\[|-\d", last)[0]
            yield canonicalize_name(name), line


def _wanted_version(requirement: Requirement) -> str:
    if requirement.url:
        return str(wheel_version(requirement.url) or requirement.url)
    exact = (each.version for each in requirement.specifier if each.operator in ("==", "==="))
    return next(filter(is_exact, exact), str(requirement.specifier))


def _optional_packages(file: Path, stack: Stack) -> Iterator[tuple[str, str]]:
    """Yield what a file names although a stack need not install it: extras, groups, and conda's own packages."""
    is_project = file.name.lower() == "pyproject.toml"
    if is_project and (lock := lock_of(file)):
        yield from _optional_packages(lock, stack)
    elif is_project:
        data = parse_toml(file)
        groups = data.get("project", {}).get("optional-dependencies", {}) | data.get("dependency-groups", {})
        lines = (line for group in groups.values() for line in group if isinstance(line, str))
        yield from _parse_requirements(lines, stack)
    elif re.search(r"^\[\[package\]\]", text := read_text(file), re.M):
        yield from ((canonicalize_name(p["name"]), p.get("version", "")) for p in parse_toml(file)["package"])
    elif file.suffix.lower() != ".toml":
        for match in filter(None, (CONDA_ENTRY.match(line) for line in text.splitlines() if ";" not in line)):
            version = CONDA_VERSION.fullmatch(match["rest"].rstrip())
            yield canonicalize_name(match["name"]), version[1] if version else ""


def _markers(stack: Stack) -> dict[str, str]:
    if not stack.python:
        return {}
    full = str(Version(stack.python)) + ".0" * (2 - stack.python.count("."))
    return {"python_version": full.rpartition(".")[0], "python_full_version": full}


def _requirement_lines(file: Path | None) -> list[str]:
    if not file:
        return []
    if file.name.lower() == "pyproject.toml":
        return [str(line) for line in parse_toml(file).get("project", {}).get("dependencies", ())]
    return list(lines_of(file))
