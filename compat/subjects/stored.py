"""Read the case, setup or scenario in each known finding's folder. Runs replay these to see where it still shows."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from compat.model.errors import UsageError
from compat.model.files import MATRIX, read_toml, revise
from compat.model.setup import Setup
from compat.subjects.setups import TrainingSubject
from compat.subjects.subject import Subject
from compat.subjects.workloads import BuiltInScenario, CellFamily, catalog

if TYPE_CHECKING:
    from compat.subjects.trees.subject import TreeSubject

FINDINGS = MATRIX / "findings"


class FindingScenario(BuiltInScenario):
    """A finding's folder has no trainer to take the families from, so they must be given."""

    families: tuple[CellFamily, ...] = Field(min_length=1)


class NamedScenario(FindingScenario):
    name: str


def stored_cases() -> dict[str, "TreeSubject"]:
    from compat.subjects.trees.subject import read_case  # It is slow to import, and `ask` does not need it.

    return {path.parent.name: read_case(path) for path in sorted(FINDINGS.glob("*/case.json"))}


@functools.cache
def stored_setups() -> dict[str, Setup]:
    return {path.parent.name: _read_setup(path) for path in sorted(FINDINGS.glob("*/setup.toml"))}


def stored_subjects() -> dict[str, Subject]:
    """Return the cases and the setups by the id of their finding."""
    return {**stored_cases(), **{name: TrainingSubject(setup) for name, setup in stored_setups().items()}}


@functools.cache
def built_in_scenarios() -> dict[str, BuiltInScenario]:
    found = dict(catalog().scenarios)
    for path in sorted(FINDINGS.glob("*/scenario.toml")):
        entry = read_toml(path, NamedScenario)
        if entry.name in found:
            raise UsageError(f"{path}: name: there is already a scenario {entry.name!r}")
        found[entry.name] = revise(entry, file=path_in_matrix(path, entry.file))
    return found


def path_in_matrix(toml: Path, file: str) -> str:
    """Find a file that a TOML file in a finding's folder names, and return its path from matrix/."""
    if not (toml.parent / file).is_file():
        raise UsageError(f"{toml}: there is no file {file}, as seen from this folder")
    return os.path.relpath(toml.parent / file, toml.parents[2])


def _read_setup(path: Path) -> Setup:
    setup, trainers = read_toml(path, Setup), catalog().trainers
    if setup.trainer not in trainers:
        raise UsageError(f"{path}: trainer: there is no trainer {setup.trainer!r}; there are {', '.join(trainers)}")
    if unknown := [name for name in setup.hazards if not trainers[setup.trainer].has(name)]:
        raise UsageError(f"{path}: hazards: the trainer {setup.trainer} has no hazard {unknown[0]!r}")
    return setup
