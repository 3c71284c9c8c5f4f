"""Make a stack of a project's file. uv reads the file itself wherever nothing in it has to change."""

import datetime
import re
from pathlib import Path
from typing import Any

from compat.model.errors import UsageError
from compat.model.files import parse_toml, read_text, revise
from compat.stacks.catalog import PYTHON_VERSION, Stack, end_of
from compat.stacks.projects import conda, locks
from compat.stacks.projects.builds import requirement_in, with_usual_builds
from compat.stacks.projects.contents import Contents, python_for
from compat.stacks.projects.lines import flattened, lines_of, without_logins

USUAL_NAMES = (*locks.NAMES, "environment.yml", "environment.yaml")


def stack_of(path: Path) -> Stack:
    # Two locks that are compared have one name, and differ in their folders.
    label = (path.name in USUAL_NAMES and path.parent.name) or path.stem
    stack = Stack(label=label, requirements=path, **_settings(path))
    if path.suffix in (".yml", ".yaml"):
        contents = conda.read_environment(path)
        return _holding(stack, Contents(tuple(flattened(contents.lines, path, set())), contents.python, contents.notes))
    if path.name == "pyproject.toml":
        return _project(stack, path)
    # A requirements file may be called NAME.lock too.
    if path.suffix == ".toml" or (path.suffix == ".lock" and re.search(r"^(\[|\{|version\b)", read_text(path), re.M)):
        return _locked(stack, path)
    lines = list(lines_of(path))
    if not lines:
        return stack
    if all(map(conda.LISTED.fullmatch, lines)):
        return _holding(stack, conda.from_specifications(path, lines))
    contents = conda.without_build_folders(path, lines)
    changed = _holding(stack, contents)
    return changed if changed.notes or list(contents.lines) != lines else stack


def _project(stack: Stack, path: Path) -> Stack:
    data = parse_toml(path)
    project = data.get("project", {})
    wanted = [str(line) for line in project.get("dependencies", ())]
    if odd := next((line for line in wanted if not requirement_in(line)), None):
        raise UsageError(f"{path}: the dependency {odd!r} is not a requirement such as torch==2.6.0")
    swapped = with_usual_builds(wanted)
    if lock := locks.lock_of(path):
        stack = _locked(revise(stack, notes=(f"the versions are those of the project's {lock.name}",)), lock, path)
        locks.check_fresh(lock, stack.lines, swapped.lines)
        return stack
    note = f"the project has no lock, so open versions are the newest{' of its date' if stack.cutoff else ''}"
    python = python_for(path, project.get("requires-python", ""))
    if not swapped.notes:
        return revise(stack, notes=(note,), python=stack.python or python)
    if re.search(r"'(path|git|url|workspace)':", str(data.get("tool", {}).get("uv", {}).get("sources"))):
        raise UsageError(f"{path} has both a build for an accelerator and sources of its own; run `uv lock` first")
    return revise(_holding(stack, Contents(tuple(wanted), python, (note,))), stands_alone=True)


def _locked(stack: Stack, path: Path, project: Path | None = None) -> Stack:
    """Its versions hold against whatever a local package asks for."""
    if read_text(path).lstrip().startswith("{") or path.name == "pixi.lock":
        raise locks.not_a_known_lock(path)
    stack = _holding(stack, locks.read_lock(path, parse_toml(path), project))
    exact = (line for line in stack.lines if (requirement := requirement_in(line)) and not requirement.url)
    return revise(stack, overrides=tuple(exact), stands_alone=True)


def _holding(stack: Stack, contents: Contents) -> Stack:
    swapped = with_usual_builds(contents.lines)
    if not swapped.lines:
        raise UsageError(f"{stack.requirements} names no package that can be installed here")
    notes = (*stack.notes, *contents.notes, *swapped.notes)
    lines = without_logins(swapped.lines, stack.requirements) if stack.requirements else swapped.lines
    return revise(stack, lines=lines, python=stack.python or contents.python, notes=notes)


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
