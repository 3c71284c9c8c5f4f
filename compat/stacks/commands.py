"""Write the shell command that starts a stack's Python on a machine that has only uv."""

import platform
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from compat.model.files import revise
from compat.model.secrets import VARIABLE, conceal, with_one_variable_each
from compat.stacks.catalog import Stack, package_name
from compat.stacks.indexes import has_own_indexes, own_default_index, own_indexes
from compat.stacks.origins import holds_under, project_options
from compat.stacks.requirements import lines_of, requirement_in, values_of, with_constraints
from compat.stacks.uv import date_options, find_python, resolve


def python_command(stack: Stack, with_companions: bool) -> str:
    """Return the command. No path of this machine may appear in it, so files and interpreters go by their names."""
    if stack.interpreter:
        return shlex.quote(f"{stack.label}/bin/python")
    command = ["uv", "run", "--isolated", "--no-project", *([f"--python={stack.python}"] if stack.python else [])]
    command += date_options(stack)
    command += [f"--exclude-newer-package={name}=false" for name in stack.undated]
    lines = stack.lines
    if stack.requirements and not (stack.lines or stack.stands_alone or stack.is_unlocked_project):
        lines = tuple(lines_of(stack.requirements))
    wanted = [*stack.pins, *stack.extras, *(stack.companions if with_companions else ())]
    wanted = _requirements(stack, [conceal(line, stack.requirements) for line in lines], wanted)
    options = [conceal(line, stack.requirements) for line in with_constraints(lines)]
    # Where every package is a wheel with its URL, a project's indexes have nothing to add.
    project = project_options(revise(stack, stands_alone=True), wanted)
    indexes, requirements = _index_options([*options, *project]), [f"--with={_without_folder(w)}" for w in wanted]
    # The shell fills in the variable that stands for a password. Without its login an index may say that it lacks a
    # package, and uv would ask the next one, so there the shell stops unless the variable is set.
    words = [
        *_quote_with_variables(command, ""),
        *_quote_with_variables(indexes, ":?set it to the login or token of the index"),
        *_quote_with_variables(requirements, ""),
    ]
    return with_one_variable_each(" ".join([*words, "python"]))


def _quote_with_variables(words: Iterable[str], check: str) -> Iterator[str]:
    return (VARIABLE.sub(rf"""'"${{\1{check}}}"'""", shlex.quote(word)) for word in words)


def _index_options(lines: Sequence[str]) -> Iterator[str]:
    """Turn a file's indexes, which `uv run` ignores, into options. Only `--index` comes before uv's own settings."""
    yield from (f"--index={_without_folder(url)}" for url in own_indexes(lines))
    if default := own_default_index(lines):
        yield f"--default-index={_without_folder(default)}"
    yield from (f"--find-links={_without_folder(place)}" for place in values_of("-f|--find-links", lines))
    if "--no-index" in lines:
        yield "--no-index"


def _requirements(stack: Stack, own: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Return the requirements, with a URL for each private package, since its name would mean the public index."""
    listed = [line for line in (each.removeprefix("-e ") for each in own) if _is_remote(line)]
    lines = [*wanted, *(str(requirement_in(line) or line) for line in listed)]
    if not _needs_resolution(stack, own):
        return lines
    located = resolve(stack, find_python(stack.python)).located if stack.located is None else stack.located
    names, python = set(map(package_name, located)), stack.python or platform.python_version()
    private = {origin.package for origin in stack.origins}
    kept = [
        str(each)
        for each in filter(None, map(requirement_in, lines))
        if (name := canonicalize_name(each.name)) not in names or (each.extras and not each.url)
        if name not in private or holds_under(each, python)
    ]
    return [*kept, *located]


def _needs_resolution(stack: Stack, lines: Iterable[str]) -> bool:
    """Say whether the stack's own lines, without its folder, could give other packages than the run had."""
    if stack.stands_alone or not stack.requirements:
        return bool(stack.origins)
    names_files = any(
        not (_is_remote(line) or re.match(r"-[if]|--(?!editable|requirement|constraint)", line)) for line in lines
    )
    return names_files or stack.is_unlocked_project or has_own_indexes(stack.requirements.parent)


def _is_remote(line: str) -> bool:
    """Say whether a line asks for a package, and not for one in a folder of this machine."""
    if each := requirement_in(line):
        return not (each.url or "").startswith("file:")
    return "://" in line and not line.startswith(("-", "file:"))


def _without_folder(place: str) -> str:
    """Give a local path as from the folder of the run, or else by its name alone."""
    if (each := requirement_in(place)) and (each.url or "").startswith("file:"):
        place = str(each.url)
    if not place.startswith(("/", "file:")):
        return place
    path = Path(url2pathname(place.removeprefix("file:").partition("#")[0]) if place.startswith("file:") else place)
    return f"./{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.name}"
