"""Resolve and install a stack with uv, and tell a broken stack from a broken machine."""

import ast
import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from compat.model.errors import HarnessError, UsageError
from compat.model.runtimes import RUNTIMES
from compat.stacks.catalog import Stack, end_of

RESOLVE_SECONDS, INSTALL_SECONDS = 600, 7200
STACK_FAULT = re.compile(r"No solution found|Failed to build|doesn't have a source distribution or wheel")
INPUT_FAULT = re.compile(r"Couldn't parse requirement|Unexpected '.+', expected|Error parsing included file")
MACHINE_FAULT = re.compile(r"Failed to fetch|error sending request|network was disabled|No space left|\b40[13] [A-Z]")


class BrokenStackError(Exception):
    """The stack does not resolve or import. That is a result, so it ends no command."""


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, str]
    download_bytes: int
    # For a package that is not from an index, where a name and a version do not say which code it is: what does.
    sources: dict[str, str] = field(default_factory=dict)
    # The local projects that are installed as copies, which go stale when their code changes.
    copied: dict[str, Path] = field(default_factory=dict)


def run_uv(*arguments: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    command = [find_uv_bin(), "--color", "never", "--quiet", *arguments]
    limit = RESOLVE_SECONDS if "compile" in arguments else INSTALL_SECONDS
    try:
        done = subprocess.run(
            command, input=stdin, cwd=cwd, capture_output=True, text=True, errors="replace", timeout=limit
        )
    except subprocess.TimeoutExpired as error:
        raise HarnessError(f"uv {arguments[0]} {arguments[1]} did not finish in {limit // 60} minutes") from error
    if done.returncode == 0:
        return done.stdout
    message = " ".join(re.sub(r"[─-╿▶\u00d7]", " ", done.stderr).split())
    if not MACHINE_FAULT.search(message):
        if INPUT_FAULT.search(message):
            raise UsageError(message.removeprefix("error: "))
        if STACK_FAULT.search(message):
            raise BrokenStackError(message)
    raise HarnessError(f"uv failed: {message or f'status {done.returncode}'}")


def resolve(stack: Stack, python: Path) -> Resolution:
    """What an install would bring, without installing it."""
    lock = tomllib.loads(_run_on(stack, "compile", "--format", "pylock.toml", "--python", python))
    packages, base = lock.get("packages", []), _working_folder(stack)
    folders = {each["name"]: each["directory"] for each in packages if "directory" in each}
    return Resolution(
        {package["name"]: package.get("version", "local") for package in packages},
        sum(max((wheel.get("size", 0) for wheel in package.get("wheels", [])), default=0) for package in packages),
        {package["name"]: source for package in packages if (source := _source(package, base))},
        {name: (base / each["path"]).resolve() for name, each in folders.items() if not each.get("editable")},
    )


def _source(package: dict[str, Any], base: Path) -> str:
    if folder := package.get("directory"):
        return f"{(base / folder['path']).resolve()} {folder.get('editable', False)}"
    files = [*package.get("wheels", []), package.get("sdist", {})]
    local = [file for file in files if "path" in file or file.get("url", "").startswith("file:")]
    origins = [package[kind] for kind in ("vcs", "archive") if kind in package] or local
    return json.dumps(origins, default=str) if origins else ""


def _working_folder(stack: Stack) -> Path:
    """uv reads a relative path, and writes one, as from where it runs."""
    return stack.requirements.parent if stack.requirements else Path("/")


def install(stack: Stack, python: Path, rebuild: Iterable[str]) -> None:
    """uv would take a local project from its cache unless its metadata changed, so `rebuild` names those."""
    options = [f"--reinstall-package={name}" for name in rebuild]
    _run_on(stack, "install", *options, "--python", python)


def lock_text(stack: Stack) -> str:
    """Names and versions as of the stack's date. The result is the same on every machine."""
    return _compiled(stack, stack.pins)


def companions_text(stack: Stack, lock: str) -> str:
    """What the companions add to a lock, which they cannot move. One that has no fitting release is left out."""
    kept: list[str] = []
    lines = lock.split()
    for companion in RUNTIMES[stack.framework].companions if stack.framework else ():
        with contextlib.suppress(BrokenStackError):
            lines = _compiled(stack, [*lock.split(), *kept, companion]).split()
            kept.append(companion)
    return "".join(f"{line}\n" for line in lines if line not in lock.split())


def _compiled(stack: Stack, requirements: Iterable[str]) -> str:
    options = ["--no-config", "--no-header", "--no-annotate", "--python-platform", "x86_64-manylinux_2_28"]
    options += ["--python-version", str(stack.python), *date_options(stack)]
    return run_uv("pip", "compile", *options, "-", stdin="\n".join(requirements))


def date_options(stack: Stack) -> list[str]:
    options = [f"--exclude-newer={stack.cutoff}"] if stack.cutoff else []
    return options + [f"--exclude-newer-package={name}={end_of(day)}" for name, day in stack.later.items()]


def _run_on(stack: Stack, command: str, *arguments: str | Path) -> str:
    links = [f"--find-links={folder}" for folder in pip_wheel_folders()]
    if stack.lock:
        if not stack.lock.exists():
            raise UsageError(f"stack {stack.label} has no lock; run `ckpt-compat lock {stack.label}`")
        return _pip(stack, command, [*links, *arguments], stack.lock.read_text())
    dated = ""
    if links and stack.cutoff:
        # A local wheel has no date, so it would win however new it is. The index decides the versions, if it can.
        with contextlib.suppress(BrokenStackError):
            python = arguments[arguments.index("--python") + 1]
            pinned = _pip(stack, "compile", ["--no-header", "--no-annotate", "--python", python], "").splitlines()
            dated = "\n".join(line for line in pinned if "==" in line)
    return _pip(stack, command, [*links, *arguments], dated)


def _pip(stack: Stack, command: str, options: list[str | Path], constraints: str) -> str:
    """As constraints, a lock also serves a CPU build of torch, which needs none of the CUDA packages in it."""
    if backend := os.environ.get("CKPT_COMPAT_TORCH_BACKEND"):
        options.append(f"--torch-backend={backend}")
    if not stack.lock:
        # Building an old release from source takes many minutes, and would not be what its users had.
        options += date_options(stack)
        if stack.pins and not stack.extras:
            options.append("--only-binary=:all:")
    for source in ("-", *map(str, filter(None, [stack.requirements]))):
        options += ["--requirements", source] if command == "install" else [source]
    lines = "\n".join([*stack.pins, *stack.companions, *map(_requirement_line, stack.extras)])
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
        Path(folder, "constraints.txt").write_text(constraints)
        options += ["--constraints", Path(folder, "constraints.txt").as_uri()]  # uv splits this option at spaces
        return run_uv("pip", command, *options, stdin=lines, cwd=_working_folder(stack))


def _requirement_line(extra: str) -> str:
    """A local project is installed editable, so that a cached environment runs today's code."""
    path = Path(extra)
    return f"{'-e ' * path.is_dir()}{path.as_uri()}" if path.is_absolute() else extra


@functools.cache
def pip_wheel_folders() -> list[str]:
    """The `find-links` that pip would use, and that exist. uv reads its own settings but not pip's."""
    links = os.environ.get("PIP_FIND_LINKS", "")
    if not links:
        # A virtual environment made by uv has no pip, but the Python under it usually has.
        base = getattr(sys, "_base_executable", sys.executable)
        with contextlib.suppress(OSError):
            listing = subprocess.run([base, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
            links = " ".join(map(ast.literal_eval, re.findall(r"^\w+\.find-links=(.*)$", listing, re.M)))
    folders = [link if "://" in link else str(Path(link).resolve()) for link in links.split()]
    # An option on the command line would hide uv's own variable.
    own = [link for link in os.environ.get("UV_FIND_LINKS", "").split(",") if link] if folders else []
    return [folder for folder in folders if "://" in folder or Path(folder).exists()] + own
