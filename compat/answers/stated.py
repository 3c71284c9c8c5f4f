"""Read the versions that a stack states, in its files or its interpreter. Nothing is resolved, built or fetched."""

import platform
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, Version

from compat.model.files import parse_toml, read_text
from compat.model.results import StackInfo
from compat.stacks.catalog import Stack
from compat.stacks.environments import inspect_interpreter
from compat.stacks.lock_files import lock_of
from compat.stacks.requirements import lines_of, requirement_in, wheel_version

# Conda writes a package as `- conda-forge::peft=0.17.1=pyhd8ed1ab_0`. One `=` with no build after it is a series.
CONDA_ENTRY = re.compile(r"[\s\"'-]*(?:\S+::)?(?P<name>[\w.-]+)(?P<rest>[^#\"']*)")
CONDA_VERSION = re.compile(r"(?:==? *| )(\d+(?:\.\w+){2,})(?:[= ]\S+)?")


def stated_versions(stack: Stack) -> tuple[StackInfo, dict[str, str]]:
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
