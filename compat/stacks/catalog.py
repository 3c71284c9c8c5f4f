"""Turn what the user calls a stack (a name, a requirements file, an interpreter) into its description."""

import datetime
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import Requirement
from pydantic import AfterValidator, Field, StringConstraints

from compat.errors import UsageError
from compat.files import Record, read_text, read_toml
from compat.locations import MATRIX

# The package whose version stands for a stack of each framework.
LEAD_PACKAGE = {"jax": "orbax-checkpoint", "torch": "torch"}
PYTHON_VERSION = r"3\.\d+(\.\d+)?"


class StackEntry(Record):
    python: Annotated[str, StringConstraints(pattern=f"^{PYTHON_VERSION}$")]
    date: datetime.date
    pins: tuple[Annotated[str, AfterValidator(lambda pin: str(Requirement(pin)))], ...] = Field(min_length=1)
    later: dict[str, datetime.date] = Field(default_factory=dict)


class StackFile(Record):
    format: Literal[1] = 1
    stacks: dict[Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9._]*$")], StackEntry]


@dataclass(frozen=True)
class Stack:
    """Exactly one of `pins`, `requirements` and `interpreter` is set."""

    label: str
    pins: tuple[str, ...] = ()
    requirements: Path | None = None
    interpreter: Path | None = None
    python: str | None = None
    date: datetime.date | None = None
    later: dict[str, datetime.date] = field(default_factory=dict, hash=False)

    @property
    def lock(self) -> Path | None:
        return MATRIX / "locks" / f"{self.label}.txt" if self.pins else None

    @property
    def reference(self) -> str:
        """What to type to get this stack again."""
        return str(self.requirements or self.interpreter or self.label)

    @property
    def framework(self) -> str | None:
        """Known beforehand for a named stack only."""
        pinned = {Requirement(pin).name for pin in self.pins}
        return next((name for name, package in LEAD_PACKAGE.items() if package in pinned), None)


def named_stacks() -> dict[str, Stack]:
    entries = read_toml(MATRIX / "stacks.toml", StackFile).stacks
    return {name: Stack(name, **dict(entry)) for name, entry in entries.items()}


def find_stacks(references: Iterable[str]) -> dict[str, list[Stack]]:
    """Map each reference to its stacks. `jax` and `torch` stand for several, and no two stacks share a label."""
    named = named_stacks()
    by_path: dict[Path, Stack] = {}
    found = {}
    for reference in references:
        name = reference.strip().lower()
        if chosen := [stack for stack in named.values() if name in (stack.label, stack.framework)]:
            found[reference] = chosen
            continue
        # Not resolve(): a virtual environment's python is a link, and its target is another environment.
        path = Path(os.path.abspath(Path(reference).expanduser()))  # noqa: PTH100
        if not os.path.isfile(path):  # noqa: PTH113
            raise UsageError(
                f"unknown stack {reference!r}: give one of {', '.join(named)}, "
                "or the path of a requirements file or of a Python interpreter"
            )
        if path not in by_path:
            stack = _interpreter(path) if _is_interpreter(path) else _requirements_file(path)
            taken = {*named, *(other.label for other in by_path.values())}
            labels = (stack.label if n == 1 else f"{stack.label}-{n}" for n in range(1, len(taken) + 2))
            by_path[path] = replace(stack, label=next(label for label in labels if label not in taken))
        found[reference] = [by_path[path]]
    return found


def _is_interpreter(path: Path) -> bool:
    if not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(2) in (b"\x7fE", b"#!", b"\xcf\xfa", b"\xca\xfe")  # ELF, a wrapper script, Mach-O


def _interpreter(path: Path) -> Stack:
    folder = path.parent.parent if path.parent.name == "bin" else path
    return Stack(folder.name.lstrip(".") or path.name, interpreter=path)


def _requirements_file(path: Path) -> Stack:
    """Read the optional `# python: 3.11` and `# date: 2024-09-25` comments."""
    comments = re.findall(r"^\s*#\s*(python|date)\s*[:=]\s*(.*?)\s*(?:#.*)?$", read_text(path), re.I | re.M)
    settings = {name.lower(): value.strip("\"'") for name, value in comments}
    python, date = settings.get("python"), settings.get("date")
    if python is not None and not re.fullmatch(PYTHON_VERSION, python):
        raise UsageError(f"{path}: '# python: {python}' is not a Python version such as 3.11")
    try:
        day = None if date is None else datetime.date.fromisoformat(date)
    except ValueError as error:
        raise UsageError(f"{path}: '# date: {date}' is not a date such as 2024-09-25") from error
    return Stack(path.stem, requirements=path, python=python, date=day)
