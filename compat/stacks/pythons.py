"""Find the Python that a stack asks for."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from compat.model.errors import HarnessError
from compat.stacks.uv import run_uv


def find_python(version: str | None) -> Path:
    """Try our own interpreter, PATH, pyenv, and then uv, which may download one."""
    if version is None or _matches(platform.python_version(), version):
        return Path(sys.executable)
    for candidate in _installed(version):
        # A pyenv shim is on PATH for every version, and fails for those that are not active.
        answer = subprocess.run([candidate, "--version"], capture_output=True, text=True)
        if answer.returncode == 0 and _matches(answer.stdout.removeprefix("Python ").strip(), version):
            return candidate
    for steps in ([], ["install", "--no-bin", version]):
        try:
            if steps:
                run_uv("python", *steps)
            return Path(run_uv("python", "find", "--no-project", version).strip())
        except HarnessError:
            continue
    raise HarnessError(
        f"Python {version} is not on PATH or in pyenv, and uv could not download it. "
        f"Install it with `uv python install {version}`, `pyenv install {version}` or your package manager"
    )


def _installed(version: str) -> Iterator[Path]:
    minor = ".".join(version.split(".")[:2])
    if found := shutil.which(f"python{minor}"):
        yield Path(found)
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{minor}.*/bin/python"), reverse=True)


def _matches(full: str, wanted: str) -> bool:
    return f"{full}.".startswith(f"{wanted}.")
