"""Let one environment become each of many stacks in turn, as the sweep needs it."""

import importlib.metadata
import shutil
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from compat.model.errors import HarnessError
from compat.model.libraries import libraries
from compat.stacks import uv
from compat.stacks.catalog import Stack, public_versions
from compat.stacks.environments import Environment, check_free_disk, inspect_interpreter
from compat.stacks.requirements import DRIVER
from compat.worker.bytecode import SHARED


class RotatingEnvironment:
    """It fetches only the packages that differ, so a release of transformers costs seconds and no copy of torch.

    The folder `shared` outlasts it, with the bytecode and the built wheels that later stacks can use again.
    """

    def __init__(self, folder: Path, shared: Path) -> None:
        self._folder, self._shared = folder, shared
        self._downloads = shared / f"downloads-{folder.name}"
        self.compiled = folder / "compiled"  # for JAX's programs, whose keys hold the version of jaxlib
        self._held: Environment | None = None
        self.is_fresh = False  # whether all that it holds, apart from torch, was installed for this very stack

    def become(self, stack: Stack, resolution: uv.Resolution, afresh: bool = False) -> Environment:
        """Switch to another stack. The old packages go first, so that two copies of torch never exist at once."""
        held, self._held = self._held, None
        interpreter, wanted = self._folder / "env/bin/python", public_versions(resolution.versions)
        if not held or held.stack.python != stack.python:
            self._create(stack)
            self.is_fresh = True
        else:
            self.is_fresh = afresh
            common = sorted(public_versions(held.packages).items() & wanted.items())
            staying = {name: version for name, version in common if not afresh or _is_heavy(name)}
            if any(_is_heavy(name) or afresh for name in held.packages.keys() - staying.keys()):
                uv.sync(staying, interpreter, self._downloads)
        check_free_disk(stack, resolution, self._folder)
        uv.sync(resolution.versions, interpreter, self._downloads)
        environment = inspect_interpreter(stack, interpreter)
        if differing := sorted(public_versions(environment.packages).items() ^ wanted.items()):
            raise HarnessError(f"the environment of {stack.label} does not hold what was resolved: {differing}")
        self._held = environment
        return environment

    def requirements_of(self, package: str) -> dict[str, str]:
        """Return the range that an installed package asks of each library, without its extras."""
        places = list(map(str, self._folder.glob("env/lib/*/site-packages")))
        markers = {"python_version": self._held.python if self._held else "", "extra": ""}
        found: dict[str, Requirement] = {}
        for distribution in importlib.metadata.distributions(name=package, path=places):
            for each in map(Requirement, distribution.requires or ()):
                if not each.marker or each.marker.evaluate(markers):
                    found.setdefault(canonicalize_name(each.name), each).specifier &= each.specifier
        return {name: str(each.specifier) for name, each in found.items() if name in libraries() and each.specifier}

    def clear(self) -> None:
        self._held = None
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._downloads.is_dir():  # it keeps a file for as long as an environment has it
            uv.prune(self._downloads)

    def _create(self, stack: Stack) -> None:
        self.clear()
        for folder in (self._folder, self._shared / SHARED):
            folder.mkdir(parents=True, exist_ok=True)
        (self._folder / SHARED).symlink_to((self._shared / SHARED).resolve())
        uv.run_uv("venv", "--no-project", "--python", uv.find_python(stack.python), self._folder / "env")


def _is_heavy(package: str) -> bool:
    return package == "torch" or bool(DRIVER.fullmatch(package))
