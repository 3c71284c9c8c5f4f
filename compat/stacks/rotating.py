"""One environment that becomes each of many stacks in turn. Only the packages that differ are fetched."""

import shutil
from pathlib import Path

from compat.model.errors import HarnessError
from compat.stacks import uv
from compat.stacks.catalog import Stack
from compat.stacks.environments import Environment, check_free_disk, disk_needed, inspect_interpreter
from compat.stacks.pythons import find_python


class RotatingEnvironment:
    """uv's cache for it lasts for one change, so nothing piles up."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: Environment | None = None
        self.is_fresh = False  # whether it has been no other stack since it was made

    def become(self, stack: Stack, resolution: uv.Resolution, room: float) -> Environment:
        """The old packages stay until the new ones are there, if those fit in `room` bytes."""
        held, self._held = self._held, None
        self.is_fresh = not held or held.stack.python != stack.python or disk_needed(resolution) > room
        interpreter = self._folder / "env/bin/python"
        if self.is_fresh:
            self.clear()
            self._folder.mkdir(parents=True)
            uv.run_uv("venv", "--no-project", "--python", find_python(stack.python), self._folder / "env")
        check_free_disk(stack, resolution, self._folder)
        try:
            uv.sync(resolution.versions, interpreter, self._folder / "downloads")
        finally:
            shutil.rmtree(self._folder / "downloads", ignore_errors=True)
        environment = inspect_interpreter(stack, interpreter)
        if environment.packages != resolution.versions:
            differing = sorted(environment.packages.items() ^ resolution.versions.items())
            raise HarnessError(f"the environment of {stack.label} does not hold what was resolved: {differing}")
        self._held = environment
        return environment

    def clear(self) -> None:
        self._held = None
        shutil.rmtree(self._folder, ignore_errors=True)
