"""The scenarios and workarounds that matrix/scenarios.toml lists."""

import functools
from typing import Literal

from pydantic import Field

from compat.model.files import Frozen, read_toml, revise
from compat.model.locations import MATRIX
from compat.subjects.workloads import BuiltInScenario, catalog


class Without(Frozen):
    """What to replace in a workaround's entry to save and load the same state without it."""

    file: str | None = None
    parameters: dict[str, bool | int | str] = Field(default_factory=dict)


class Workaround(BuiltInScenario):
    advice: str  # what its code does, in a sentence for the user
    without: Without

    @property
    def undone(self) -> BuiltInScenario:
        return revise(self, file=self.without.file or self.file, parameters=self.without.parameters)


class BuiltInFile(Frozen):
    format: Literal[1] = 1
    scenarios: dict[str, BuiltInScenario] = Field(default_factory=dict)
    workarounds: dict[str, Workaround] = Field(default_factory=dict)


@functools.cache
def built_in() -> BuiltInFile:
    found = read_toml(MATRIX / "scenarios.toml", BuiltInFile)
    return revise(found, scenarios=catalog().scenarios | found.scenarios)
