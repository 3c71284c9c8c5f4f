"""Turn what the user calls a stack (a name, a release, a project's file, an interpreter) into its description."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from compat.model.errors import UsageError
from compat.model.files import parse_toml, revise
from compat.model.libraries import libraries
from compat.model.runtimes import RUNTIMES, framework_of_package
from compat.model.secrets import conceal
from compat.model.wording import join_with_and
from compat.stacks.catalog import PYTHON_VERSION, Stack, as_pins, companion_requirements, named_stacks, pinned_stacks
from compat.stacks.project_files import stack_of
from compat.stacks.releases import newest_of_series, release_of, releases_stack
from compat.stacks.requirements import name_in, with_operator, with_usual_builds

_PIN = r"\s*([A-Za-z][\w.-]*)(?: *== *| +(?=v?\d))v?([\w.+*!-]+)\s*"
RELEASES = re.compile(rf"{_PIN}(?:,{_PIN})*,?")
SERIES = re.compile(r"(\d+(?:\.\d+)*)\.[xX*]")
SHORT_NAMES = {"orbax": "orbax-checkpoint", "pytorch": "torch"}
# This matches a stack as the reports call it, such as `torch 2.6` or `Orbax 0.11.19`.
TITLE = re.compile(r"\s*(?:(?:py)?(?P<torch>torch)|orbax(?:[-_]checkpoint)?)\s+(?P<version>\d[\w.+]*)(@.*?)?\s*", re.I)


def find_stacks(references: Iterable[str], own: Mapping[str, Stack] | None = None) -> dict[str, list[Stack]]:
    """Map each reference to its stacks. `jax`, `torch` and `all` stand for several, and no two share a label."""
    named = {**named_stacks(), **(own or {})}
    pinned = pinned_stacks()
    by_path: dict[Path, Stack] = {}
    found = {}
    for reference in references:
        spelled = usual_spelling(reference)
        other_python = re.fullmatch(rf"(.+)@({PYTHON_VERSION})", spelled.strip())
        base = other_python[1] if other_python and not os.path.isfile(spelled) else spelled  # noqa: PTH113
        name = base.strip().lower()
        group = [stack for stack in pinned if name in ("all", stack.framework)]
        chosen = [named[name]] if name in named else group or [_from_release(base) or _from_path(base, named, by_path)]
        found[reference] = [under_python(s, other_python[2]) if other_python and base != spelled else s for s in chosen]
    return found


def usual_spelling(reference: str) -> str:
    """Turn a title such as `torch 2.6` into the name of that stack, or else into that release."""
    if not (title := TITLE.fullmatch(reference)) or os.path.isfile(reference):  # noqa: PTH113
        return reference
    name = f"{'torch' if title['torch'] else ''}{title['version']}"
    release = f"{RUNTIMES['torch' if title['torch'] else 'jax'].lead_package}=={title['version']}"
    return (name if name in named_stacks() else release) + (title[3] or "")


def is_reference(label: str, own: Mapping[str, Stack]) -> bool:
    """Say whether a stack can be found again from its label in a report."""
    base = label.partition("@")[0]
    return base in named_stacks() or base in own or bool(RELEASES.fullmatch(base))


def under_python(stack: Stack, python: str) -> Stack:
    """Return the same pins and date under another Python, without the lock, which holds for one Python only."""
    if stack.interpreter:
        raise UsageError(f"{stack.interpreter} is an interpreter, so it cannot run under Python {python}")
    return revise(stack, label=f"{stack.label}@{python}", python=python, lock_name=None, companions=())


def with_extras(stack: Stack, extras: Iterable[str]) -> Stack:
    """Add the packages of --with. An interpreter is never changed, so it must hold them already."""
    added, notes = [], []
    for extra in (with_operator(conceal(each)) for each in extras):
        if extra.startswith((".", "/", "~")) or ("/" in extra and "://" not in extra):
            path = Path(extra).expanduser().resolve()
            if not path.exists():
                raise UsageError(f"--with {extra}: there is no such folder or file")
            added.append(str(path))
            if name := _local_name(path):
                stack = _without_locked_version(stack, name, f"./{path.name}", None)
            continue
        try:
            requirement = Requirement(extra)
        except ValueError as error:
            raise UsageError(f"--with {extra!r} is neither a requirement nor a path such as ./my_package") from error
        added.append(str(requirement))
        is_open = not (requirement.specifier or requirement.url)
        if not is_open:
            stack = _without_locked_version(stack, requirement.name, extra, requirement)
        if is_open and stack.lock and canonicalize_name(requirement.name) not in stack.locked_versions:
            notes.append(
                f"--with {requirement.name} gives its newest release that fits, not that of the stack's date. "
                f"To choose, write --with {requirement.name}==VERSION, or give each side its own requirements"
            )
    if stack.interpreter or not added:
        return stack
    return revise(stack, extras=(*stack.extras, *added), companions=(), notes=(*stack.notes, *notes))


def _without_locked_version(stack: Stack, name: str, shown: str, requirement: Requirement | None) -> Stack:
    """Take out the lock's version of a package. Another version of it still comes from the lock's index."""
    name = canonicalize_name(name)
    if not requirement or requirement.url:
        stack = revise(stack, origins=[origin for origin in stack.origins if origin.package != name])
    if not (held := [line for line in stack.overrides if name_in(line) == name]):
        return stack
    lines, overrides = ([line for line in some if line not in held] for some in (stack.lines, stack.overrides))
    note = f"--with {shown} takes the place of the lock's {held[0].partition(' ')[0]}"
    lines += [str(requirement)] if requirement else []
    return revise(stack, lines=lines, overrides=overrides, notes=(*stack.notes, note))


def _local_name(path: Path) -> str:
    """Return the name of the package in a wheel or a project's folder, where that takes no build."""
    if path.suffix == ".whl":
        return path.name.partition("-")[0]
    data = parse_toml(file) if (file := path / "pyproject.toml").is_file() else {}
    return str(data.get("project", data.get("tool", {}).get("poetry", {})).get("name", ""))


def pins_in(reference: str) -> dict[str, str]:
    """Return the releases of a stack such as `jax==0.4.33,flax==0.9.x`, or nothing for a stack of another form."""
    if not RELEASES.fullmatch(reference) or os.path.isfile(reference):  # noqa: PTH113
        return {}
    pins: dict[str, str] = {}
    for name, version in re.findall(_PIN, reference):
        package = SHORT_NAMES.get(name.lower()) or str(canonicalize_name(name))
        if pins.setdefault(package, version) != version:
            raise UsageError(f"{reference} gives {package} twice; a stack has one release of each library")
        try:
            Version(series[1] if (series := SERIES.fullmatch(version)) else version)
        except InvalidVersion as error:
            raise UsageError(f"{version!r} is not a version of {package}") from error
    return pins


def framework_of_pins(pins: Mapping[str, str]) -> str:
    """Return the framework on which all these libraries run. If both would do, it is the first of the first."""
    possible = {
        name: libraries()[name].frameworks if name in libraries() else (framework_of_package(name),) for name in pins
    }
    stack = ",".join(as_pins(pins))
    usable = [name for name, each in libraries().items() if not each.is_foundation]
    if unknown := [name for name, each in possible.items() if not each[0]]:
        raise UsageError(
            f"{stack} is no stack, since {unknown[0]} is no library that is measured. There are "
            f"{join_with_and(usable)}. Add other packages with --with, or give a lock file"
        )
    if all(name in libraries() and name not in usable for name in pins):
        raise UsageError(f"{stack} is no stack by itself: name a library too, as in torch==2.7.1,{stack}")
    common = [name for name in next(iter(possible.values())) if all(name in each for each in possible.values())]
    if not common:
        raise UsageError(f"{stack} has libraries of both JAX and torch; give those of one, or a lock file")
    return str(common[0])


def _from_release(reference: str) -> Stack | None:
    """Return the stack of releases such as `torch==2.7.1`. The versions of its layer are chosen when it is built."""
    if not (pins := pins_in(reference)):
        return None
    framework = framework_of_pins(pins)
    chosen = {
        name: newest_of_series(name, series[1]) if (series := SERIES.fullmatch(version)) else release_of(name, version)
        for name, version in pins.items()
    }
    notes = with_usual_builds(as_pins({name: each for name, each in pins.items() if "+" in each})).notes
    return revise(releases_stack(chosen, framework), companions=companion_requirements(framework), notes=notes)


def _from_path(reference: str, named: Mapping[str, Stack], by_path: dict[Path, Stack]) -> Stack:
    # resolve() would be wrong: a virtual environment's python is a link, whose target is another environment.
    path = Path(os.path.abspath(os.path.expanduser(reference)))  # noqa: PTH100, PTH111
    if not os.path.isfile(path):  # noqa: PTH113
        raise UsageError(
            f"unknown stack {reference!r}: give one of {', '.join(named)}, a release such as torch==2.7.1, "
            "or the path of a requirements file, a lock file, an environment.yml or a Python interpreter"
        )
    if path not in by_path:
        stack = _from_interpreter(path) if _is_interpreter(path) else stack_of(path)
        taken = {*named, *(other.label for other in by_path.values())}
        labels = (stack.label if n == 1 else f"{stack.label}-{n}" for n in range(1, len(taken) + 2))
        by_path[path] = revise(stack, label=next(label for label in labels if label not in taken))
    return by_path[path]


def _is_interpreter(path: Path) -> bool:
    if not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(2) in (b"\x7fE", b"#!", b"\xcf\xfa", b"\xca\xfe")  # ELF, a wrapper script, Mach-O


def _from_interpreter(path: Path) -> Stack:
    folder = path.parent.parent if path.parent.name == "bin" else path
    return Stack(label=folder.name.lstrip(".") or path.name, interpreter=path)
