"""Turn what the user calls a stack (a name, a requirements file, an interpreter) into its description."""

import datetime
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, Field, StringConstraints

from compat.model.errors import UsageError
from compat.model.files import Frozen, is_blank, read_text, read_toml, revise
from compat.model.locations import MATRIX
from compat.model.runtimes import RUNTIMES

PYTHON_VERSION = r"3\.\d+(\.\d+)?"
StackName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._]*$", to_lower=True)]


class StackEntry(Frozen):
    python: Annotated[str, StringConstraints(pattern=f"^{PYTHON_VERSION}$")]
    date: datetime.date | None = None  # without one, the stack floats
    pins: tuple[Annotated[str, AfterValidator(lambda pin: str(Requirement(pin)))], ...] = Field(min_length=1)
    later: dict[str, datetime.date] = Field(default_factory=dict)


class StackFile(Frozen):
    format: Literal[1] = 1
    stacks: dict[StackName, StackEntry]


class Stack(Frozen):
    """Exactly one of `pins`, `requirements` and `interpreter` is set."""

    label: str
    pins: tuple[str, ...] = ()
    requirements: Path | None = None
    interpreter: Path | None = None
    python: str | None = None
    cutoff: str | None = None  # nothing published after this moment is installed
    later: dict[str, datetime.date] = Field(default_factory=dict)
    lock_name: str | None = None
    extras: tuple[str, ...] = ()  # the user's own requirements, or absolute paths of local projects
    # The libraries of the workloads. They make way for extras, which may well be other versions of them.
    companions: tuple[str, ...] = Field(default=(), exclude_if=is_blank)

    @property
    def lock(self) -> Path | None:
        return MATRIX / "locks" / f"{self.lock_name}.txt" if self.lock_name else None

    @property
    def companions_lock(self) -> Path | None:
        return self.lock.with_suffix(".companions.txt") if self.lock else None

    @property
    def floats(self) -> bool:
        return bool(self.pins) and not self.cutoff

    @property
    def framework(self) -> str | None:
        """Known beforehand for a stack of pins only."""
        pinned = {package_name(pin) for pin in self.pins}
        return next((name for name, runtime in RUNTIMES.items() if runtime.lead_package in pinned), None)


def package_name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def end_of(day: datetime.date) -> str:
    """uv would take a bare date as midnight in the local time zone."""
    return f"{day}T23:59:59Z"


def from_entry(name: str, entry: StackEntry) -> Stack:
    cutoff = end_of(entry.date) if entry.date else None
    return Stack(label=name, pins=entry.pins, python=entry.python, cutoff=cutoff, later=entry.later)


def named_stacks() -> dict[str, Stack]:
    entries = read_toml(MATRIX / "stacks.toml", StackFile).stacks
    stacks = (revise(from_entry(name, e), lock_name=name if e.date else None) for name, e in entries.items())
    return {stack.label: revise(stack, companions=_companions(stack)) for stack in stacks}


def _companions(stack: Stack) -> tuple[str, ...]:
    if lock := stack.companions_lock:
        return tuple(lock.read_text().split()) if lock.exists() else ()
    return RUNTIMES[stack.framework].companions if stack.framework else ()


def pinned_stacks() -> list[Stack]:
    return [stack for stack in named_stacks().values() if not stack.floats]


def find_stacks(references: Iterable[str], own: Mapping[str, Stack] | None = None) -> dict[str, list[Stack]]:
    """Map each reference to its stacks. `jax`, `torch` and `all` stand for several, and no two share a label."""
    named = {**named_stacks(), **(own or {})}
    pinned = pinned_stacks()
    by_path: dict[Path, Stack] = {}
    found = {}
    for reference in references:
        other_python = re.fullmatch(rf"(.+)@({PYTHON_VERSION})", reference.strip())
        base = other_python[1] if other_python and not os.path.isfile(reference) else reference  # noqa: PTH113
        name = base.strip().lower()
        group = [stack for stack in pinned if name in ("all", stack.framework)]
        chosen = [named[name]] if name in named else group or [_from_path(base, named, by_path)]
        found[reference] = [
            under_python(s, other_python[2]) if other_python and base != reference else s for s in chosen
        ]
    return found


def under_python(stack: Stack, python: str) -> Stack:
    """The same pins and date. A lock holds for one Python only."""
    if stack.interpreter:
        raise UsageError(f"{stack.interpreter} is an interpreter, so it cannot run under Python {python}")
    return revise(stack, label=f"{stack.label}@{python}", python=python, lock_name=None, companions=())


def with_extras(stack: Stack, extras: Iterable[str]) -> Stack:
    """An interpreter is never changed, so it must hold the extras already."""
    added = []
    for extra in extras:
        if extra.startswith((".", "/", "~")) or ("/" in extra and "://" not in extra):
            path = Path(extra).expanduser().resolve()
            if not path.exists():
                raise UsageError(f"--with {extra}: there is no such folder or file")
            added.append(str(path))
            continue
        try:
            added.append(str(Requirement(extra)))
        except ValueError as error:
            raise UsageError(f"--with {extra!r} is neither a requirement nor a path such as ./my_package") from error
    return stack if stack.interpreter or not added else revise(stack, extras=(*stack.extras, *added), companions=())


def _from_path(reference: str, named: Mapping[str, Stack], by_path: dict[Path, Stack]) -> Stack:
    # Not resolve(): a virtual environment's python is a link, and its target is another environment.
    path = Path(os.path.abspath(os.path.expanduser(reference)))  # noqa: PTH100, PTH111
    if not os.path.isfile(path):  # noqa: PTH113
        raise UsageError(
            f"unknown stack {reference!r}: give one of {', '.join(named)}, "
            "or the path of a requirements file or of a Python interpreter"
        )
    if path not in by_path:
        stack = _interpreter(path) if _is_interpreter(path) else _requirements_file(path)
        taken = {*named, *(other.label for other in by_path.values())}
        labels = (stack.label if n == 1 else f"{stack.label}-{n}" for n in range(1, len(taken) + 2))
        by_path[path] = revise(stack, label=next(label for label in labels if label not in taken))
    return by_path[path]


def _is_interpreter(path: Path) -> bool:
    if not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(2) in (b"\x7fE", b"#!", b"\xcf\xfa", b"\xca\xfe")  # ELF, a wrapper script, Mach-O


def _interpreter(path: Path) -> Stack:
    folder = path.parent.parent if path.parent.name == "bin" else path
    return Stack(label=folder.name.lstrip(".") or path.name, interpreter=path)


def _requirements_file(path: Path) -> Stack:
    """Read the optional `# python: 3.11` and `# date: 2024-09-25` comments."""
    comments = re.findall(r"^[ \t]*#[ \t]*(python|date)[ \t]*[:=]([^#\n]*)", read_text(path), re.I | re.M)
    settings = {name.lower(): value.strip().strip("\"'") for name, value in comments}
    python, date = settings.get("python"), settings.get("date")
    if python is not None and not re.fullmatch(PYTHON_VERSION, python):
        raise UsageError(f"{path}: '# python: {python}' is not a Python version such as 3.11")
    try:
        cutoff = None if date is None else end_of(datetime.date.fromisoformat(date))
    except ValueError as error:
        raise UsageError(f"{path}: '# date: {date}' is not a date such as 2024-09-25") from error
    return Stack(label=path.stem, requirements=path, python=python, cutoff=cutoff)
