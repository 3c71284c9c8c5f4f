"""Make a stack from a project's file, which uv reads itself wherever nothing in it has to change."""

import contextlib
import datetime
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from compat.model.errors import UsageError
from compat.model.files import parse_toml, read_text, revise
from compat.model.secrets import conceal, reveal, secret_variables
from compat.stacks import conda, lock_files
from compat.stacks.catalog import PYTHON_VERSION, Stack, end_of
from compat.stacks.indexes import is_public, project_indexes
from compat.stacks.requirements import (
    ProjectRequirements,
    as_requirements,
    expand_includes,
    lines_of,
    python_for,
    requirement_in,
    versions_in,
    with_usual_builds,
)

USUAL_NAMES = (*lock_files.NAMES, "environment.yml", "environment.yaml")


def stack_of(path: Path) -> Stack:
    name, suffix = path.name.lower(), path.suffix.lower()
    # Two locks that are compared have one name, and differ in their folders.
    label = (name in USUAL_NAMES and path.parent.name) or path.stem
    stack = Stack(label=label, requirements=path, **_settings(path))
    if suffix in (".yml", ".yaml"):
        contents = conda.read_environment(path)
        lines = tuple(as_requirements(expand_includes(contents.lines, path, set())))
        return _with_requirements(stack, replace(contents, lines=lines))
    if name == "pyproject.toml":
        return _from_project(stack, path)
    # A requirements file may be called NAME.lock too.
    if suffix == ".toml" or (suffix == ".lock" and re.search(r"^(\[|\{|version\b)", read_text(path), re.M)):
        return _from_lock(stack, path)
    lines = tuple(lines_of(path))
    if not lines:
        return stack
    if all(map(conda.LISTED.fullmatch, lines)):
        return _with_requirements(stack, conda.from_specifications(path, lines))
    changed = _with_requirements(stack, conda.without_build_folders(path, as_requirements(lines)))
    return changed if changed.notes or changed.lines != tuple(lines_of(path, split=False)) else stack


def read_secrets_again(stack: Stack) -> None:
    """Learn the passwords and tokens of a stored stack from its file, if that is here."""
    if stack.requirements and None in secret_variables(stack.model_dump_json()).values():
        with contextlib.suppress(UsageError):  # the build then names what it lacks
            stack_of(stack.requirements)


def with_numbered_logins(stack: Stack) -> Stack:
    """Migrate a stack of a version 2 plan, which has `login-N` for the Nth login in its file."""
    if not (stack.lines and stack.requirements and stack.requirements.is_file()):
        return stack
    login = re.compile(r"(https?://)[^\s/$]+(@[^\s/@\"']+)")
    found = {match[0]: match for line in lines_of(stack.requirements) for match in login.finditer(line)}
    logins = {f"{match[1]}login-{number}{match[2]}": match[0] for number, match in enumerate(found.values(), 1)}
    lines = [shown if "://login-" in (shown := reveal(line)) else line for line in stack.lines]
    return revise(stack, lines=[login.sub(lambda match: logins.get(match[0], match[0]), line) for line in lines])


def _from_project(stack: Stack, path: Path) -> Stack:
    data = parse_toml(path)
    project = data.get("project", {})
    wanted = [str(line) for line in project.get("dependencies", ())]
    if odd := next((line for line in wanted if not requirement_in(conceal(line))), None):
        raise UsageError(f"{path}: the dependency {odd!r} is not a requirement such as torch==2.6.0")
    swapped = with_usual_builds(wanted)
    if lock := lock_files.lock_of(path):
        stack = _from_lock(revise(stack, notes=(f"the versions are those of the project's {lock.name}",)), lock, path)
        lock_files.check_fresh(lock, stack.lines, swapped.lines)
        return stack
    note = f"the project has no lock, so open versions are the newest{' of its date' if stack.cutoff else ''}"
    tools = data.get("tool", {})
    allowed = tools.get("poetry", {}).get("dependencies", {}).get("python") or project.get("requires-python", "")
    python = python_for(path, str(allowed))
    if other := next((tool for tool in ("poetry", "pdm") if _own_indexes(tools.get(tool, {}).get("source", ()))), None):
        raise UsageError(f"{path} has indexes that only {other} reads; lock the project with {other} first")
    if not swapped.notes and path.name == "pyproject.toml":
        return revise(stack, notes=(note,), python=stack.python or python, indexes=project_indexes(path.parent))
    settings = tools.get("uv", {})
    has_indexes = _own_indexes(settings.get("index", ())) or re.search(r"index-url'|find-links'", str(settings))
    if has_indexes or re.search(r"'(path|git|url|workspace)':", str(settings.get("sources"))):
        why = "a build for an accelerator" if swapped.notes else "a name that is not in lower case"
        raise UsageError(f"{path} has both {why} and sources of its own; run `uv lock` first")
    return revise(_with_requirements(stack, ProjectRequirements(tuple(wanted), python, (note,))), stands_alone=True)


def _own_indexes(entries: Iterable[dict[str, Any]]) -> list[str]:
    return [url for entry in entries if (url := entry.get("url")) and not is_public(url)]


def _from_lock(stack: Stack, path: Path, project: Path | None = None) -> Stack:
    """Give the stack a lock's versions, which hold against whatever a local package asks for."""
    if read_text(path).lstrip().startswith("{") or path.name.lower() == "pixi.lock":
        raise lock_files.not_a_known_lock(path)
    contents = lock_files.read_lock(path, parse_toml(path), project)
    stack = revise(_with_requirements(stack, contents), indexes=project_indexes(path.parent) or contents.indexes)
    exact = (line for line in stack.lines if (requirement := requirement_in(line)) and not requirement.url)
    return revise(stack, overrides=tuple(exact), stands_alone=True)


def _with_requirements(stack: Stack, contents: ProjectRequirements) -> Stack:
    swapped = with_usual_builds(contents.lines, {origin.package for origin in contents.origins})
    if not swapped.lines:
        raise UsageError(f"{stack.requirements} names no package that can be installed here")
    replaced = set(versions_in(contents.lines)).difference(versions_in(swapped.lines))
    return revise(
        stack,
        lines=swapped.lines,
        python=stack.python or contents.python,
        notes=(*stack.notes, *contents.notes, *swapped.notes),
        origins=[origin for origin in contents.origins if (origin.package, origin.version) not in replaced],
        alternatives=contents.alternatives,
    )


def _settings(path: Path) -> dict[str, Any]:
    """Read the optional `# python: 3.11` and `# date: 2024-09-25` comments."""
    comments = re.findall(r"^[ \t]*#[ \t]*(python|date)[ \t]*[:=]([^#\n]*)", read_text(path), re.I | re.M)
    settings = {name.lower(): value.strip().strip("\"'") for name, value in comments}
    python, date = settings.get("python"), settings.get("date")
    if python is not None and not re.fullmatch(PYTHON_VERSION, python):
        raise UsageError(f"{path}: '# python: {python}' is not a Python version such as 3.11")
    try:
        return {"python": python, "cutoff": None if date is None else end_of(datetime.date.fromisoformat(date))}
    except ValueError as error:
        raise UsageError(f"{path}: '# date: {date}' is not a date such as 2024-09-25") from error
