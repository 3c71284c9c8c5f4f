"""The scenarios and workarounds that matrix/scenarios.toml lists."""

import functools
from typing import Literal

from pydantic import Field

from compat.model.files import Frozen, read_toml, revise
from compat.model.locations import MATRIX
from compat.model.topology import Topology
from compat.subjects.scenarios.subject import ScenarioRun, scenario_run


class BuiltIn(Frozen):
    file: str
    families: tuple[str, ...]
    moves: tuple[tuple[Topology, Topology], ...]
    parameters: dict[str, bool | int | str] = Field(default_factory=dict)

    def runs(self, name: str) -> list[ScenarioRun]:
        both = tuple(self.parameters.items())
        return [scenario_run(name, self.file, *move, both, both) for move in self.moves]


class Without(Frozen):
    """What to replace in a workaround's entry to save and load the same state without it."""

    file: str | None = None
    parameters: dict[str, bool | int | str] = Field(default_factory=dict)


class Workaround(BuiltIn):
    advice: str  # what its code does, in a sentence for the user
    without: Without

    @property
    def undone(self) -> BuiltIn:
        return revise(self, file=self.without.file or self.file, parameters=self.without.parameters)


class BuiltInFile(Frozen):
    format: Literal[1] = 1
    scenarios: dict[str, BuiltIn] = Field(default_factory=dict)
    workarounds: dict[str, Workaround] = Field(default_factory=dict)


@functools.cache
def built_in() -> BuiltInFile:
    return read_toml(MATRIX / "scenarios.toml", BuiltInFile)
