"""Read a project's ckpt-compat.toml, which names its stacks, its scenarios and its expectations."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from compat.model.errors import UsageError
from compat.model.files import Frozen, OneOrMore, read_toml, revise
from compat.model.history import ACTIONS
from compat.model.secrets import holds_credential
from compat.model.topology import Topology
from compat.stacks.catalog import Concealed, Stack, StackEntry, StackName, from_entry
from compat.subjects.scenario import ScenarioRun, scenario_run
from compat.worker.messages import Action

FILE_NAME = "ckpt-compat.toml"
Values = dict[str, bool | int | float | str]


class ScenarioEntry(Frozen):
    file: str
    name: str | None = None
    save_on: OneOrMore[Topology] = ("1x1",)
    load_on: OneOrMore[Topology] = ("1x1",)
    save_params: Values = Field(default_factory=dict)
    load_params: Values = Field(default_factory=dict)

    def runs(self, actions: Sequence[Action] = ACTIONS, stepped: bool = False) -> list[ScenarioRun]:
        if not (self.save_on and self.load_on) or "\0" in self.file:
            raise UsageError(f"scenario {self.file!r} needs a file name and at least one topology for each side")
        path = Path(os.path.expanduser(self.file)).resolve()  # noqa: PTH111  (pathlib's raises for an unknown user)
        parameters = tuple(self.save_params.items()), tuple(self.load_params.items())
        if odd := [name for side in parameters for name, value in side if holds_credential(str(value))]:
            raise UsageError(
                f"the parameter {odd[0]} holds a password or a token, which would be stored in the plan and the "
                "scripts; let the scenario take it from the environment"
            )
        moves = ((save_on, load_on) for save_on in self.save_on for load_on in self.load_on)
        name = self.name or Path(self.file).stem
        return [scenario_run(name, str(path), *move, *parameters, actions, stepped) for move in moves]


class Config(Frozen):
    format: Literal[1] = 1
    save: OneOrMore[str] = ()
    load: OneOrMore[str] = ()
    extras: OneOrMore[Concealed] = Field(default=(), alias="with")
    expect: OneOrMore[str] = ()
    stacks: dict[StackName, StackEntry] = Field(default_factory=dict)
    scenario: tuple[ScenarioEntry, ...] = ()

    @property
    def own_stacks(self) -> dict[str, Stack]:
        return {name: from_entry(name, entry) for name, entry in self.stacks.items()}


def read_config(path: Path | None) -> Config:
    """Read the given file, or else the one in the current folder, if any. Paths in it are relative to the file."""
    if path is None and not Path(FILE_NAME).is_file():
        return Config()
    path = path or Path(FILE_NAME)
    config, folder = read_toml(path, Config), path.resolve().parent

    def resolve(references: tuple[str, ...]) -> tuple[str, ...]:
        is_path = {each: each.startswith(".") or "/" in each or (folder / each).is_file() for each in references}
        return tuple(str(folder / each) if is_path[each] and "://" not in each else each for each in references)

    return revise(
        config,
        **{name: resolve(getattr(config, name)) for name in ("save", "load", "extras")},
        expect=tuple(str(folder / each) for each in config.expect),
        scenario=tuple(revise(entry, file=str(folder / entry.file)) for entry in config.scenario),
    )
