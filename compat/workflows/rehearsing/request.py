"""Check what `rehearse` is asked, and build the stacks that it names."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.model.errors import UsageError
from compat.model.rehearsal import LOSSES, NOISE
from compat.model.topology import Topology
from compat.planning.config import Config
from compat.planning.request import Say, build_stacks, chosen_stacks
from compat.rehearsal.commands import Place, placeholders_in, programs_in
from compat.stacks.catalog import Stack, with_imported_libraries
from compat.subjects.scenario_source import imported_names

LAUNCH_TIMEOUT = 600.0
KILL_POINTS = 20
MOST_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class Request:
    start: str
    restart: str
    folder: Path | None = None
    save: str | None = None
    load: str | None = None
    save_on: Topology | None = None
    load_on: Topology | None = None
    checkpoint: int | None = None
    steps: int | None = None
    allow: Sequence[str] = ()
    kill_points: int = 0
    timeout: float = LAUNCH_TIMEOUT
    config: Config = field(default_factory=Config)

    def check(self) -> None:
        """Refuse what cannot work, before anything is built or run."""
        if sys.platform != "linux":
            raise UsageError("rehearse needs Linux")
        for option, command in (("--start", self.start), ("--restart", self.restart)):
            if not isinstance(command, str) or not command.strip() or "\0" in command:
                raise UsageError(f"{option} takes a shell line, such as 'python train.py --out {{dir}}'")
        if "checkpoint" in placeholders_in(self.start):
            raise UsageError("--start has {checkpoint}, but nothing is saved before it; give that to --restart")
        if not self.folder and "dir" not in placeholders_in(self.start):
            raise UsageError("put {dir} where --start names its output folder, or name a fixed folder with --dir")
        if "processes" in placeholders_in(self.start + self.restart) and not (self.save_on or self.load_on):
            raise UsageError("{processes} stands for the P of a topology; give --save-on, such as 2x1")
        if unknown := [name for name in self.allow if name not in (*LOSSES, NOISE)]:
            raise UsageError(f"--allow takes {', '.join(LOSSES)} or {NOISE}, not {unknown[0]!r}")
        for option, number in (("--checkpoint", self.checkpoint), ("--steps", self.steps)):
            if number is not None and not (isinstance(number, int) and 1 <= number <= MOST_STEPS):
                raise UsageError(f"{option} takes a number from 1 to {MOST_STEPS:,}, not {number!r}")
        if not (math.isfinite(self.timeout) and self.timeout > 0):
            raise UsageError("--timeout takes a number of seconds above 0")


def places_of(request: Request, say: Say) -> tuple[Place, Place]:
    """Build the stacks. What is not given for the restart is as it was for the first run."""
    references = [request.save, request.load or request.save]
    imports = {name for file in programs_in(f"{request.start} {request.restart}") for name in _imports_of(file)}
    stacks: dict[str, Stack] = {}
    given = list(dict.fromkeys(filter(None, references)))
    for reference, chosen in zip(given, chosen_stacks(request.config, *([each] for each in given)), strict=True):
        if len(chosen) > 1:
            raise UsageError(f"{reference} stands for several stacks, and rehearse takes one for each side")
        stacks[reference] = with_imported_libraries(chosen[0], imports)
    built = dict(zip(stacks, build_stacks(list(stacks.values()), say), strict=True))
    save, load = (built.get(reference or "") for reference in references)
    return Place(save, request.save_on), Place(load, request.load_on or request.save_on)


def _imports_of(file: Path) -> set[str]:
    try:
        return imported_names(file.resolve())
    except UsageError:  # the command itself will say what is wrong with it
        return set()
