"""The shell command that starts a stack's Python on a machine that has only uv."""

import platform
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from compat.model.secrets import VARIABLE
from compat.stacks.catalog import Stack
from compat.stacks.origins import file_selector, origins_under
from compat.stacks.projects.builds import requirement_in
from compat.stacks.uv import date_options

INDEX_OPTION = re.compile(r"(-i|-f|--index-url|--extra-index-url|--find-links)[ =]*(.+)")


def python_command(stack: Stack, with_companions: bool) -> str:
    """No path of this machine may appear, so files and interpreters go by their names."""
    if stack.interpreter:
        return shlex.quote(f"{stack.label}/bin/python")
    command = ["uv", "run", "--isolated", "--no-project", *([f"--python={stack.python}"] if stack.python else [])]
    command += date_options(stack)
    if stack.requirements and not (stack.lines or stack.stands_alone):
        command.append(f"--with-requirements={stack.requirements.name}")
    wanted = [*stack.pins, *map(_without_folder, stack.extras), *(stack.companions if with_companions else ())]
    command += [*_index_options(stack), *_requirement_options(stack, wanted), "python"]
    # The shell fills in the variable that stands for a password.
    return " ".join(VARIABLE.sub(r"""'"\g<0>"'""", shlex.quote(word)) for word in command)


def _index_options(stack: Stack) -> Iterator[str]:
    for line in stack.lines:
        if option := INDEX_OPTION.fullmatch(line):
            yield from (option[1], _without_folder(option[2].removeprefix("file://")))
        elif line == "--no-index":
            yield line


def _requirement_options(stack: Stack, wanted: list[str]) -> Iterator[str]:
    """A package with an origin is named by a URL or left out, since its name alone would mean the public index."""
    python = stack.python or platform.python_version()
    origins, select = origins_under(stack, python), file_selector(python)
    listed = [each for each in map(requirement_in, stack.lines) if each and not (each.url or "").startswith("file:")]
    indexes = {origin.index for origin in origins.values()}
    if len(indexes) == 1 and "" not in indexes and all(canonicalize_name(each.name) in origins for each in listed):
        yield f"--default-index={_without_folder(indexes.pop().removeprefix('file://'))}"
        origins = {}
    for line in (*wanted, *map(str, listed)):
        each = requirement_in(line)
        if not (each and not each.url and (origin := origins.get(canonicalize_name(each.name)))):
            yield f"--with={line}"
        elif each.specifier.contains(origin.version, prereleases=True) and (url := select(origin.files)):
            place = _without_folder(url.partition("#")[0]) if url.startswith("file:") else f"{each.name} @ {url}"
            yield f"--with={place}{f' ; {each.marker}' if each.marker else ''}"


def _without_folder(place: str) -> str:
    return f"./{Path(place).name}" if place.startswith(("/", "file:")) else place
