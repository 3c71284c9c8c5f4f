"""Build, inspect, list and remove the environments that hold stacks."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name

from compat.model.errors import HarnessError, UsageError
from compat.model.files import cache_directory, id_of, revise
from compat.model.runtimes import MAIN_PACKAGES, RUNTIMES, frameworks_in
from compat.stacks import uv
from compat.stacks.catalog import Stack, as_pins, exact_versions, named_stacks, public_versions
from compat.stacks.layers import Layer

OLDEST_PYTHON = (3, 9)
COPIED = "copied-projects.stamp"
INSPECT = """
import importlib.metadata as m, json, sys
found = {d.metadata["Name"]: d.version for d in reversed(list(m.distributions())) if d.metadata["Name"]}
print(json.dumps([sys.version_info[:2], found]))
"""


@dataclass(frozen=True, eq=False)
class Environment:
    stack: Stack
    interpreter: Path
    python: str
    packages: dict[str, str]

    @property
    def label(self) -> str:
        return self.stack.label

    @property
    def frameworks(self) -> tuple[str, ...]:
        return frameworks_in(self.packages)


def prepare(stack: Stack, say: Callable[[str], None]) -> Environment:
    """Return the stack's environment. Build its base, and its layer if it needs one, unless the cache has them."""
    if stack.interpreter:
        return inspect_interpreter(stack, stack.interpreter)
    # Where versions are left open, only the resolution identifies the stack.
    resolution = uv.resolve(stack, uv.find_python(stack.python)) if not stack.lock or stack.extras else None
    stack = revise(stack, located=resolution.located, undated=resolution.undated) if resolution else stack
    if resolution and resolution.undated:
        note = f"its date does not apply to {', '.join(resolution.undated)}, whose index gives no dates"
        stack = revise(stack, notes=(*stack.notes, note))
    folder = environment_folder(stack, resolution)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _lock(folder):
        if not _is_built(folder):
            _build_base(stack, folder, resolution, say)
        elif resolution and resolution.copied and (folder / COPIED).read_text() != _stamp(resolution):
            say(f"Installing today's code of {', '.join(resolution.copied)} in {stack.label}")
            _install(stack, folder, resolution)
        return _add_layer(inspect_interpreter(stack, folder / "bin/python"), folder, say)


@contextlib.contextmanager
def temporary_environment(stack: Stack, resolution: uv.Resolution | None = None) -> Iterator[Environment]:
    """Build a stack's base for one use, and then remove it. That of a named stack is the usual one, and stays."""
    if stack.interpreter or stack.lock:
        yield prepare(revise(stack, companions=()), lambda _: None)
        return
    cache_directory().mkdir(parents=True, exist_ok=True)
    # It lies beside the others, so that uv can link files from its cache in place of copying them.
    with tempfile.TemporaryDirectory(prefix="borrowed-", dir=cache_directory()) as parent:
        _build_base(stack, Path(parent, "env"), resolution, lambda _: None)
        yield inspect_interpreter(stack, Path(parent, "env/bin/python"))


def environment_folder(stack: Stack, resolution: uv.Resolution | None = None) -> Path:
    """Return the base's folder. Its name depends on all that decides its contents, so it is never stale."""
    lock = stack.lock.read_text().split() if stack.lock and stack.lock.exists() else None
    backend = os.environ.get("CKPT_COMPAT_TORCH_BACKEND") if stack.framework == "torch" else None
    resolved = resolution and [resolution.versions, stack.extras, *resolution.sources.values()]
    identity = json.dumps([stack.python, stack.pins, lock, backend, resolved])
    return cache_directory() / "envs" / f"{folder_name(stack.label)}-{id_of(identity)}"


def process_environment(stack: Stack) -> dict[str, str]:
    """Return the variables for a process of this stack. A stack that we built sees its own packages only."""
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    if not stack.interpreter:
        variables = {name: value for name, value in variables.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        variables["CKPT_COMPAT_CACHE_BYTECODE"] = "1"
    return variables


def folder_name(label: str) -> str:
    return re.sub(r"[^\w.]", "_", label, flags=re.ASCII)[:100]  # several releases make a long label


def _lock(folder: Path) -> FileLock:
    """Return the one lock of a base and all its layers, so that a base cannot go while a layer is built on it."""
    return FileLock(folder.with_name(f"{folder.name.partition('+')[0]}.lock"))


def _is_built(folder: Path) -> bool:
    return (folder / "bin/python").exists()  # this link breaks when its Python is uninstalled


def _layers_on(base: Path) -> list[Path]:
    return sorted(base.parent.glob(f"{base.name}+*"))


def _build_base(stack: Stack, folder: Path, resolution: uv.Resolution | None, say: Callable[[str], None]) -> None:
    python = uv.find_python(stack.python)
    resolution = resolution or uv.resolve(stack, python)
    for layer in _layers_on(folder):  # they were made for the base that was here before
        _delete(layer)
    with _new_environment(stack, folder, python, resolution, f"Building {stack.label}", say) as partial:
        _install(stack, partial, resolution)


def _add_layer(base: Environment, base_folder: Path, say: Callable[[str], None]) -> Environment:
    """Return an environment that holds what the base lacks and sees the base's packages, or else the base itself."""
    stack, layer = base.stack, Layer(base.stack, base.packages)
    for name in layer.left_out:
        say(f"{stack.label}: {name} is left out, since no release of it fits this stack")
    resolution = None if layer.is_empty or stack.lock else layer.resolve(base.interpreter, say)
    names = [library.package for library in layer.libraries]
    identity = id_of(json.dumps([resolution.versions, resolution.sources] if resolution else layer.request))
    folder = base_folder.with_name("+".join([base_folder.name, *map(folder_name, names[:6]), identity]))
    if not (layer.is_empty or _is_built(folder)):
        resolution = resolution or layer.resolve(base.interpreter, say)
        if resolution.versions:
            adding = ", ".join([name for name in names if name in resolution.versions] or resolution.versions)
            heading = f"Adding {adding} to {stack.label}"
            with _new_environment(stack, folder, base.interpreter, resolution, heading, say) as new:
                uv.install_exactly(stack, resolution.versions, new / "bin/python")
                _link_to_base(new, base_folder)
    environment = inspect_interpreter(stack, folder / "bin/python") if _is_built(folder) else base
    if not environment.packages.items() >= base.packages.items():
        raise _damaged(stack)
    # A finding's command installs the companions, so they must be exact and include all of this layer.
    added = {name: version for name, version in environment.packages.items() if name not in base.packages}
    pins = as_pins(exact_versions(stack.companions) | public_versions(added))
    return replace(environment, stack=revise(stack, companions=pins))


def _link_to_base(layer: Path, base: Path) -> None:
    """Let a layer import the base's packages and run its programs, wherever the cache is moved."""
    [packages] = layer.glob("lib/*/site-packages")
    place = str(base.name / packages.relative_to(layer))
    # Unlike a bare path, addsitedir also reads the base's own .pth files. The name makes this file the first.
    line = f"import os, site, sys; site.addsitedir(os.path.join(os.path.dirname(sys.prefix), {place!r}))\n"
    (packages / "00-base.pth").write_text(line, encoding="utf-8")
    for program in (base / "bin").iterdir():
        if program.is_file() and not (layer / "bin" / program.name).exists():
            shutil.copy2(program, layer / "bin")  # a script starts the Python that lies beside it


@contextlib.contextmanager
def _new_environment(
    stack: Stack, folder: Path, python: Path, resolution: uv.Resolution, heading: str, say: Callable[[str], None]
) -> Iterator[Path]:
    """Yield an empty environment, and rename it once it is filled, so that a folder with the final name is complete."""
    base = folder.name.partition("+")[0]
    for leftover in (folder, *folder.parent.glob(f".{base}[.+]*")):
        shutil.rmtree(leftover, ignore_errors=True)
    check_free_disk(stack, resolution, folder.parent)
    megabytes = resolution.download_bytes / 1e6
    size = f"up to {max(1, megabytes):,.0f} MB" if megabytes else "an unknown size"
    say(f"{heading}: {size} to download, {disk_needed(resolution) / 1e9:.1f} GB on disk")
    partial = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
    try:
        uv.run_uv("venv", "--no-project", "--relocatable", "--python", python, partial)
        yield partial
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _install(stack: Stack, folder: Path, resolution: uv.Resolution) -> None:
    uv.install(stack, folder / "bin/python", resolution.copied)
    (folder / COPIED).write_text(_stamp(resolution))  # afterwards, since a build can leave files in its project


def _stamp(resolution: uv.Resolution) -> str:
    """Return a digest that changes when a file of a copied project does."""
    files = []
    for project in resolution.copied.values():
        for parent, folders, names in os.walk(project):
            folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
            files += [(str(path), path.lstat().st_mtime_ns) for path in (Path(parent, name) for name in names)]
    return id_of(repr(sorted(files)))


def check_free_disk(stack: Stack, resolution: uv.Resolution, place: Path) -> None:
    needed, free = disk_needed(resolution), shutil.disk_usage(place).free
    if needed > free:
        raise HarnessError(
            f"stack {stack.label} needs about {needed / 1e9:.1f} GB and its cache has {free / 1e9:.1f} GB free. "
            "Free some with `ckpt-compat stacks --remove`, or move the cache with CKPT_COMPAT_CACHE"
        )


def disk_needed(resolution: uv.Resolution) -> float:
    """Estimate the bytes needed. Wheels unpack to about twice their size, but not every index gives sizes."""
    names = resolution.versions
    floor = 6.5e9 if any(name.startswith("nvidia-cu") for name in names) else 1e9 if frameworks_in(names) else 1e8
    return max(floor, 2.2 * resolution.download_bytes)


def inspect_interpreter(stack: Stack, interpreter: Path) -> Environment:
    command, variables = (interpreter, "-c", INSPECT), process_environment(stack)
    try:
        answer = subprocess.run(command, env=variables, cwd="/", input="", capture_output=True, text=True, timeout=60)
        version, packages = json.loads(answer.stdout.splitlines()[-1])
        if tuple(version) < OLDEST_PYTHON:
            raise ValueError("too old")
    except (OSError, ValueError, IndexError, TypeError, subprocess.TimeoutExpired) as error:
        if stack.pins:
            raise _damaged(stack) from error
        raise UsageError(
            f"{stack.interpreter or stack.requirements} does not give a working Python 3.{OLDEST_PYTHON[1]} or later"
        ) from error
    names = {str(canonicalize_name(name)): number for name, number in packages.items()}
    return Environment(stack, interpreter, f"{version[0]}.{version[1]}", dict(sorted(names.items())))


def _damaged(stack: Stack) -> HarnessError:
    return HarnessError(f"stack {stack.label} is damaged; run `ckpt-compat stacks --remove {stack.label}`")


def list_environments() -> Iterator[tuple[str, str, str]]:
    """Yield a name, versions and a size for each named stack and its layers, and then for whatever else was built."""
    others = _built_folders()
    for label, stack in named_stacks().items():
        pins = as_pins(stack.locked_versions) or stack.pins
        versions = [pin.replace("==", " ") for name in MAIN_PACKAGES for pin in pins if pin.partition("==")[0] == name]
        base = environment_folder(stack)
        yield label, ", ".join([*versions, f"Python {stack.python}"]), _size(base) if base in others else "no"
        for layer in _layers_on(base):
            yield f"{label} +", ", ".join(layer.name.split("+")[1:-1]) or "small packages", _size(layer)
        others = [other for other in others if other not in (base, *_layers_on(base))]
    yield from ((folder.name, "", _size(folder)) for folder in others)


def remove_environments(names: Sequence[str]) -> Iterator[str]:
    """Remove the environments of these stacks, frameworks or folders, and yield each folder's name."""
    named, folders = named_stacks(), _built_folders()
    chosen: dict[Path, None] = {}
    for name in names:
        labels = {folder_name(name), *(label for label, stack in named.items() if stack.framework == name)}
        found = [f for f in folders if name in ("all", f.name) or f.name.rpartition("-")[0] in labels]
        if not found and name not in ("all", *RUNTIMES, *named):
            raise UsageError(f"there is no stack {name!r} to remove; `ckpt-compat stacks` lists them")
        chosen |= dict.fromkeys(found)
    for folder in chosen:
        with _lock(folder):
            # The layers go first, since one without its base would look built.
            removed = [each for each in (*_layers_on(folder), folder) if each.exists()]
            for each in removed:
                _delete(each)
        yield from (each.name for each in removed)


def _built_folders() -> list[Path]:
    return sorted(path.parent for path in (cache_directory() / "envs").glob("[!.]*/pyvenv.cfg"))


def _delete(folder: Path) -> None:
    """Rename a folder before deleting it, so that an interrupted removal leaves nothing that looks built."""
    trash = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
    folder.rename(trash / "old")
    shutil.rmtree(trash)


def _size(folder: Path) -> str:
    size = sum(path.lstat().st_size for path in folder.rglob("*"))
    return f"{size / 1e9:.1f} GB" if size >= 1e8 else f"{size / 1e6:.0f} MB"
