"""The built-in ways to save that faults are tried on, as matrix/faults.toml lists them."""

import functools
from typing import Literal

from pydantic import Field

from compat.model.faults import FAULTS, POINTS, Fault
from compat.model.files import Frozen, read_toml, revise
from compat.model.locations import MATRIX
from compat.model.results import Cell
from compat.model.topology import Topology
from compat.subjects.scenarios.subject import ScenarioRun, scenario_run

SAFE = "-sealed"  # ends the name of a way's safe form
SAFE_POINTS = {"stops": 16, "damages": 48}
SAFE_CODE = MATRIX / "faults" / "sealing.py"


class Way(Frozen):
    title: str
    workload: str
    file: str
    frameworks: tuple[str, ...]
    on: Topology = "1x1"
    parameters: dict[str, bool | int | str] = Field(default_factory=dict)
    cells: tuple[Cell, ...]  # when no stacks are named
    faults: tuple[Fault, ...] = FAULTS
    unsafe: tuple[Fault, ...] = ()  # those that its safe form is tried with
    # The most points to try, which are fewer for a way whose every save or load costs seconds.
    stops: int = POINTS
    damages: int = POINTS

    def run(self, name: str, save_on: Topology, load_on: Topology) -> ScenarioRun:
        both = tuple(self.parameters.items())
        return scenario_run(name, self.file, save_on, load_on, both, both, stepped=True)


class WayFile(Frozen):
    format: Literal[1] = 1
    ways: dict[str, Way]


@functools.cache
def ways() -> dict[str, Way]:
    """Each is followed by its safe form, if it needs one."""
    found = {}
    for name, way in read_toml(MATRIX / "faults.toml", WayFile).ways.items():
        found[name] = way
        if way.unsafe:
            most = {field: min(getattr(way, field), points) for field, points in SAFE_POINTS.items()}
            sealed = way.parameters | {"sealed": True}
            found[name + SAFE] = revise(way, parameters=sealed, faults=way.unsafe, unsafe=(), **most)
    return found
