"""Describe a stack, and read the named ones from matrix/stacks/stacks.toml."""

import datetime
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, Field, StringConstraints, ValidationInfo

from compat.model.files import MATRIX, Frozen, is_blank, read_toml, revise
from compat.model.libraries import companion_libraries, libraries_of_modules
from compat.model.runtimes import RUNTIMES
from compat.model.secrets import conceal

PYTHON_VERSION = r"3\.\d+(\.\d+)?"
StackName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._]*$", to_lower=True)]


class StackEntry(Frozen):
    python: Annotated[str, StringConstraints(pattern=f"^{PYTHON_VERSION}$")]
    date: datetime.date | None = None  # without one, the stack floats
    pins: tuple[Annotated[str, AfterValidator(lambda pin: str(Requirement(conceal(pin))))], ...] = Field(min_length=1)
    later: dict[str, datetime.date] = Field(default_factory=dict)


class StackFile(Frozen):
    format: Literal[1] = 1
    stacks: dict[StackName, StackEntry]


def _conceal_field(text: str, info: ValidationInfo) -> str:
    return conceal(text, (info.data or {}).get("requirements") or "")


# This is the one gate for passwords and tokens. Text of this type holds the name of a variable in the place of each.
Concealed = Annotated[str, AfterValidator(_conceal_field)]


class Origin(Frozen):
    """A lock gives this origin to a package that does not come from the public index."""

    package: str
    version: str
    marker: str = ""  # the origin holds only on these systems
    index: Concealed = ""
    index_name: str = ""  # Poetry finds an index's login by it
    files: tuple[Concealed, ...] = ()  # the URLs of its wheels and source archive, with their hashes


class Stack(Frozen):
    """A stack says what an environment should hold. Exactly one of `pins`, `requirements` and `interpreter` is set."""

    label: str
    pins: tuple[Concealed, ...] = ()
    requirements: Path | None = None
    interpreter: Path | None = None
    python: str | None = None
    cutoff: str | None = None  # nothing published after this moment is installed
    later: dict[str, datetime.date] = Field(default_factory=dict)
    lock_name: str | None = None
    extras: tuple[Concealed, ...] = ()  # the user's own requirements, or absolute paths of local projects
    # The versions that a layer's packages must have, or the companion libraries by name if the stack has no lock.
    # A stack without companions gets no layer. They make way for extras, which may well be other versions of them.
    companions: tuple[str, ...] = Field(default=(), exclude_if=is_blank)
    # These are installed in place of the text of `requirements`, where uv cannot take that as it is.
    lines: tuple[Concealed, ...] = Field(default=(), exclude_if=is_blank)
    overrides: tuple[Concealed, ...] = Field(default=(), exclude_if=is_blank)  # they replace what any package asks for
    origins: tuple[Origin, ...] = Field(default=(), exclude_if=is_blank)
    # The index options of its project, which hold for what its lock does not list.
    indexes: tuple[Concealed, ...] = Field(default=(), exclude_if=is_blank)
    # Requirements of which one must hold, as conda's `2.5|2.6` says. pip has no way to write that.
    alternatives: tuple[tuple[str, ...], ...] = Field(default=(), exclude_if=is_blank)
    stands_alone: bool = Field(default=False, exclude_if=is_blank)  # its project's settings for uv do not apply
    notes: tuple[Concealed, ...] = Field(default=(), exclude_if=is_blank)  # they tell the user what we changed
    # The libraries that its layer should hold. None stands for the companion libraries.
    libraries: tuple[str, ...] | None = Field(default=None, exclude=True)
    # A build fills in the requirements that say where packages came from, and the packages that had no dates.
    located: tuple[str, ...] | None = Field(default=None, exclude=True)
    undated: tuple[str, ...] = Field(default=(), exclude=True)

    @property
    def reference(self) -> str:
        """Return what finds this stack again on a command line, which the label of a stack from a file does not."""
        if not (path := self.requirements or self.interpreter):
            return self.label
        return f"{path}@{self.python}" if self.label.endswith(f"@{self.python}") else str(path)

    @property
    def is_unlocked_project(self) -> bool:
        """Say whether uv reads a pyproject.toml for it, with that project's sources."""
        return bool(self.requirements and self.requirements.name == "pyproject.toml" and not self.stands_alone)

    @property
    def lock(self) -> Path | None:
        return MATRIX / "stacks" / f"{self.lock_name}.txt" if self.lock_name else None

    @property
    def locked_versions(self) -> dict[str, str]:
        return exact_versions(self.lock.read_text().split() if self.lock and self.lock.exists() else ())

    @property
    def companions_lock(self) -> Path | None:
        return self.lock.with_suffix(".companions.txt") if self.lock else None

    @property
    def floats(self) -> bool:
        return bool(self.pins) and not self.cutoff

    @property
    def framework(self) -> str | None:
        """Return the framework that its pins name. Any other stack must be built to learn which it holds."""
        pinned = {package_name(pin) for pin in self.pins}
        return next((name for name, runtime in RUNTIMES.items() if runtime.lead_package in pinned), None)


def package_name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def as_pins(versions: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{name}=={version}" for name, version in versions.items())


def exact_versions(lines: Iterable[str]) -> dict[str, str]:
    """Return the version of each line that is a pin, such as `jax==0.4.33`."""
    return {name: version for name, equals, version in (line.partition("==") for line in lines) if equals}


def public_versions(versions: Mapping[str, str]) -> dict[str, str]:
    """Drop the name of a build, such as `+cpu`, which the usual index does not know."""
    return {name: version.partition("+")[0] for name, version in versions.items()}


def with_libraries(stack: Stack, names: Iterable[str]) -> Stack:
    """Return the stack with a layer of these libraries, in place of the companion libraries."""
    return revise(stack, libraries=tuple(sorted(set(names))))


def with_imported_libraries(stack: Stack, modules: Iterable[str]) -> Stack:
    """Return the stack for code that may need anything: it gets the companion libraries, and those that it imports."""
    companions = (library.package for library in companion_libraries(stack.framework))
    return with_libraries(stack, [*companions, *libraries_of_modules(modules)])


def end_of(day: datetime.date | str) -> str:
    """Return the last second of a day in UTC, since uv would take a bare date as local midnight."""
    return f"{day}T23:59:59Z"


def from_entry(name: str, entry: StackEntry) -> Stack:
    cutoff = end_of(entry.date) if entry.date else None
    return Stack(label=name, pins=entry.pins, python=entry.python, cutoff=cutoff, later=entry.later)


def named_stacks() -> dict[str, Stack]:
    entries = read_toml(MATRIX / "stacks/stacks.toml", StackFile).stacks
    stacks = (revise(from_entry(name, e), lock_name=name if e.date else None) for name, e in entries.items())
    return {stack.label: revise(stack, companions=_companions(stack)) for stack in stacks}


def _companions(stack: Stack) -> tuple[str, ...]:
    if lock := stack.companions_lock:
        return tuple(lock.read_text().split()) if lock.exists() else ()
    return companion_requirements(stack.framework)


def companion_requirements(framework: str | None) -> tuple[str, ...]:
    lines = (line for each in companion_libraries(framework) for line in each.requirements(framework))
    return tuple(dict.fromkeys(lines))


def pinned_stacks() -> list[Stack]:
    return [stack for stack in named_stacks().values() if not stack.floats]


def pinned_labels(framework: str | None) -> list[str]:
    """Return the labels of a framework's pinned stacks, the oldest first."""
    return [stack.label for stack in pinned_stacks() if stack.framework == framework]
