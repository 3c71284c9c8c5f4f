"""Read the folders of matrix/workloads/: each workload with its trainer, its hazards and its scenarios."""

import functools
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from compat.model.errors import UsageError
from compat.model.faults import FAULTS, POINTS, Fault
from compat.model.files import MATRIX, Frozen, read_toml, revise
from compat.model.libraries import libraries, library_named
from compat.model.results import Cell
from compat.model.setup import PARTS, Move, Part, Setup
from compat.model.topology import Topology, devices
from compat.subjects.scenario import ScenarioRun, scenario_run

FILE_NAME = "workload.toml"
# The topologies that save and load in each move of a workload, for each family of cells.
MOVES: dict[str, dict[Move, tuple[Topology, Topology]]] = {
    "jax-jax": {"same": ("1x4", "1x4"), "fewer": ("1x4", "1x2"), "more": ("1x4", "1x8"), "resplit": ("1x4", "2x2")},
    "torch-torch": {"same": ("2x1", "2x1"), "fewer": ("2x1", "1x1"), "more": ("2x1", "4x1")},
    "jax-torch": {"same": ("1x1", "1x1"), "fewer": ("1x2", "1x1"), "more": ("1x1", "2x1"), "resplit": ("1x2", "2x1")},
    "torch-jax": {"same": ("1x1", "1x1"), "fewer": ("2x1", "1x1"), "more": ("2x1", "1x4"), "resplit": ("2x1", "1x2")},
}
SEALED = "-sealed"  # ends the name of a fault scenario that saves through sealing.py
SEALED_STOPS, SEALED_DAMAGES = 16, 48
SEALING_CODE = MATRIX / "common" / "sealing.py"

Arguments = dict[str, bool | int | str]
CellFamily = Literal["jax-jax", "torch-torch", "jax-torch", "torch-jax"]
T = TypeVar("T")


def _library(name: str) -> str:
    try:
        return library_named(name).package
    except UsageError as error:
        raise ValueError(str(error)) from error  # so that the message gains the file and the field


Libraries = tuple[Annotated[str, AfterValidator(_library)], ...]


class Hazard(Frozen):
    both: Arguments = Field(alias="set")  # for the trainer's `save` and `load`
    load: Arguments = Field(default_factory=dict)  # for `load` alone, in place of those
    requires: tuple[str, ...] = ()
    libraries: Libraries = ()  # what it needs beyond the trainer's
    unless: tuple[str, ...] = ()  # hazards that it makes no sense with, although they set other arguments
    pitfall: bool = False  # many people write it, but the library does not document it, or warns against it
    own_ranks: bool = False  # its load can change the process for good, so its ranks are not used again
    apart: bool = False  # it leaves less to compare, so no pair of other hazards is tried beside it
    resized: bool = False  # it only matters if the number of devices changes


class Registry(Hazard):
    """Each member that a library lists is a hazard NAME=MEMBER, which sets the trainer's argument NAME."""

    both: Arguments = Field(alias="set", default_factory=dict)
    members: str  # MODULE.FUNCTION, which lists them inside a stack
    file: str = ""  # its own scenario, in place of the trainer's
    on: Topology = "1x1"
    beside: tuple[tuple[str, ...], ...] = ((),)  # each member runs once with each of these groups of hazards
    both_ways: bool = False  # the whole grid also takes it from a newer stack to an older one
    swept: tuple[str, ...] = ()  # the models that so many people train that the sweep has them for every release


class Trainer(Frozen):
    """A trainer is a workload's scenario, with the hazards that can be switched on in it."""

    name: str = ""  # plans, results and expectations store it; the folder's name by default
    file: str = ""  # NAME_trainer.py by default
    families: tuple[CellFamily, ...] = Field(min_length=1)
    libraries: Libraries = ()
    topologies: tuple[Topology, ...] = ("1x1",)  # for generated setups; a repeated one comes up more often
    defaults: Arguments = Field(default_factory=dict)  # spelt out, so that an expectation can name them
    hazards: dict[str, Hazard] = Field(default_factory=dict)
    registries: dict[str, Registry] = Field(default_factory=dict)
    draws: bool = False  # it takes `draw`, and then reports the next random numbers too
    is_loader: bool = False  # it takes no steps, resumes on the topology that it stopped on, and gets no answer
    every_pair: bool = False  # its setups are so cheap that its pairs of hazards are searched in every cell
    order: int = 0  # its place when setups are generated; its workload's by default

    @model_validator(mode="after")
    def _check_unless(self) -> Self:
        for name, hazard in self.hazards.items():
            if unknown := [other for other in hazard.unless if other not in self.hazards]:
                raise ValueError(f"`unless` of the hazard {name} names {unknown[0]!r}, which is no hazard")
            if hazard.resized and not self.resizes:
                raise ValueError(f"the hazard {name} is `resized`, so `topologies` must have two sizes")
        for name, registry in self.registries.items():
            if unknown := [other for group in registry.beside for other in group if other not in self.hazards]:
                raise ValueError(f"`beside` of the registry {name} names {unknown[0]!r}, which is no hazard")
        return self

    @property
    def resizes(self) -> dict[Move, tuple[Topology, Topology]]:
        """Return the moves between its first topology and the next of another size, if it has one."""
        first = self.topologies[0]
        other = next((each for each in self.topologies if devices(each) != devices(first)), None)
        if self.is_loader or not other:
            return {}
        small, large = sorted((first, other), key=devices)
        return {"fewer": (large, small), "more": (small, large)}

    def has(self, name: str) -> bool:
        registry, _, member = name.partition("=")
        return registry in self.registries if member else name in self.hazards

    def hazard(self, name: str) -> Hazard:
        """Return a hazard of its own, or that of a registry's member, such as `optimizer=NAdam`."""
        argument, _, member = name.partition("=")
        if not member:
            return self.hazards[name]
        registry = self.registries[argument]
        return registry.model_copy(update={"both": registry.both | {argument: member}})

    def can_combine(self, one: str, other: str) -> bool:
        first, second = self.hazard(one), self.hazard(other)
        sides = (first.both, second.both), (first.load, second.load)
        agree = all(theirs.get(name, value) == value for ours, theirs in sides for name, value in ours.items())
        agree = agree and all(second.load.get(name, value) == value for name, value in first.load.items())
        return one != other and agree and one not in second.unless and other not in first.unless


class BuiltInScenario(Frozen):
    """This entry says in which cells, and between which topologies, a scenario of ours runs."""

    file: str
    families: tuple[CellFamily, ...] = ()  # in a workload's folder, those of its trainer by default
    moves: tuple[tuple[Topology, Topology], ...] = (("1x1", "1x1"),)
    parameters: Arguments = Field(default_factory=dict)
    libraries: Libraries = ()

    def runs(self, name: str) -> list[ScenarioRun]:
        both = tuple(self.parameters.items())
        return [scenario_run(name, self.file, *move, both, both) for move in self.moves]


class FaultEntry(Frozen):
    """This entry names a scenario that saves step after step, so that `--fault` can kill it or damage its files."""

    title: str
    file: str
    on: Topology = "1x1"
    parameters: Arguments = Field(default_factory=dict)
    libraries: Libraries = ()
    cells: tuple[Cell, ...] = ()  # when a run names no stacks; by default the oldest and the newest, each by itself
    faults: tuple[Fault, ...] = FAULTS
    unsafe: tuple[Fault, ...] = ()  # the faults that its sealed form is tried with
    sealing: str = ""  # the file that fits sealing.py to a library which decides itself when and where to save
    # The most points to try. They are fewer where every save or load costs seconds.
    stops: int = Field(default=POINTS, ge=1)
    damages: int = Field(default=POINTS, ge=1)


class FaultScenario(FaultEntry):
    workload: str  # the name of its folder
    frameworks: tuple[str, ...]  # those of its workload's trainer

    def run(self, name: str, save_on: Topology, load_on: Topology) -> ScenarioRun:
        both = tuple(self.parameters.items())
        return scenario_run(name, self.file, save_on, load_on, both, both, stepped=True)

    def with_seal(self) -> Self:
        """Return the same scenario with a new folder and a list of checksums for each step."""
        most = {"stops": min(self.stops, SEALED_STOPS), "damages": min(self.damages, SEALED_DAMAGES)}
        return revise(self, parameters=self.parameters | {"sealed": True}, faults=self.unsafe, unsafe=(), **most)


class _Description(Frozen):
    format: Literal[1] = 1
    title: str
    nicknames: tuple[str, ...] = ()  # other names under which people know it
    shards_through: tuple[str, ...] = ()  # the workloads whose libraries write its files once the model is sharded
    model: str = "a tiny model"  # as an answer names it
    model_member: str | None = None  # the TYPE.CLASS of that model, if the registry `model` has it too
    # All of them must be there for the workload to exist. The first is the one that it is named after.
    libraries: Libraries = Field(min_length=1)
    helpers: Libraries = ()  # further libraries that it runs on
    hazards: tuple[str, ...] = ()  # those of the trainer that are always on
    parts: tuple[Part, ...] = PARTS
    resplit: str | None = None  # the hazard that splits the state otherwise on the same topology
    rollback: bool = False
    never_read: tuple[str, ...] = ()  # files that its save writes and no load opens, so they tell no checkpoints apart


class Workload(_Description):
    trainer: str

    def rests_on(self, framework: str) -> tuple[str, ...]:
        """Return the libraries whose releases decide its answer. Each is an axis of the sweep."""
        return tuple(dict.fromkeys((*self.libraries, *self.helpers, framework)))


class WorkloadFile(_Description):
    """This is a whole workload.toml. docs/adding-a-workload.md describes its fields."""

    order: int = sys.maxsize
    trainer: Trainer | None = None
    shared_trainer: str | None = None  # the name of a trainer in another folder, in place of its own
    faults: dict[str, FaultEntry] = Field(default_factory=dict)
    scenarios: dict[str, BuiltInScenario] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.trainer) == bool(self.shared_trainer):
            raise ValueError("give either a [trainer] table, or the name of another one as `shared_trainer`")
        if not self.parts or self.parts != PARTS[: len(self.parts)]:
            raise ValueError(f"`parts` must be the first one, two or three of {', '.join(PARTS)}")
        return self


@dataclass(frozen=True)
class Catalog:
    """The catalog holds the entries of all folders. A `file` is relative to matrix/, and `libraries` are complete."""

    workloads: dict[str, Workload]
    trainers: dict[str, Trainer]
    scenarios: dict[str, BuiltInScenario]
    faults: dict[str, FaultScenario]  # each is followed by its sealed form, if it has one
    moves = MOVES

    def trainer_of(self, setup: Setup) -> Trainer:
        trainer = self.trainers.get(setup.trainer)
        known = trainer and all(map(trainer.has, setup.hazards)) and setup.workload in (None, *self.workloads)
        if not (trainer and known):
            raise UsageError(f"this ckpt-compat has no training setup {setup.id}")
        return trainer

    def workloads_between(self, save: str, load: str) -> list[str]:
        """Return the workloads that can save under one framework and load under the other."""
        return [
            name for name, each in self.workloads.items() if f"{save}-{load}" in self.trainers[each.trainer].families
        ]

    def workload_setups(self, family: str) -> Iterator[Setup]:
        for name, workload in self.workloads.items():
            if family not in self.trainers[workload.trainer].families:
                continue
            moves = {move: (workload.hazards, on) for move, on in MOVES[family].items()}
            if workload.resplit:
                moves["resplit"] = (*workload.hazards, workload.resplit), MOVES[family]["same"]
            if workload.rollback:
                moves["rollback"] = moves["same"]
            for move, (hazards, on) in moves.items():
                yield Setup(
                    trainer=workload.trainer, hazards=hazards, save_on=on[0], load_on=on[1], workload=name, move=move
                )


@functools.cache
def catalog() -> Catalog:
    return read_catalog(MATRIX / "workloads")


def read_catalog(root: Path) -> Catalog:
    """Read each folder under `root`. Folders come in their `order`, and then by name."""
    paths = sorted({file.with_name(FILE_NAME) for pattern in ("*/*.py", "*/*.toml") for file in root.glob(pattern)})
    files = dict(sorted(((path, read_toml(path, WorkloadFile)) for path in paths), key=lambda pair: pair[1].order))
    _check_module_names(root, files)
    found = Catalog({}, _read_trainers(files), {}, {})
    for path, file in files.items():
        name, trainer = path.parent.name, _find_trainer(path, file, found.trainers)
        if not trainer.is_loader:
            described = {field: getattr(file, field) for field in _Description.model_fields}
            found.workloads[name] = Workload(**described, trainer=trainer.name)
        for key, entry in file.scenarios.items():
            families = entry.families or trainer.families
            _add(path, found.scenarios, key, revise(entry, **_locate(path, file, entry), families=families))
        frameworks = [save for save, load in (family.split("-") for family in trainer.families) if save == load]
        for key, steps in file.faults.items():
            fields = vars(steps) | _locate(path, file, steps) | {"workload": name, "frameworks": frameworks}
            _add(path, found.faults, key, scenario := FaultScenario.model_validate(fields))
            if scenario.unsafe:
                _add(path, found.faults, key + SEALED, scenario.with_seal())
    return found


def _read_trainers(files: Mapping[Path, WorkloadFile]) -> dict[str, Trainer]:
    trainers: dict[str, Trainer] = {}
    for path, file in files.items():
        if trainer := file.trainer:
            name = trainer.name or path.parent.name
            source = trainer.file or f"{name.replace('-', '_')}_trainer.py"
            trainer = revise(trainer, name=name, file=source, order=trainer.order or file.order)
            own_files = {key: each for key, each in trainer.registries.items() if each.file}
            located = {key: revise(each, file=_locate(path, file, each)["file"]) for key, each in own_files.items()}
            trainer = revise(trainer, registries=trainer.registries | located)
            _add(path, trainers, name, revise(trainer, **_locate(path, file, trainer)))
    return dict(sorted(trainers.items(), key=lambda pair: pair[1].order))


def _find_trainer(path: Path, file: WorkloadFile, trainers: Mapping[str, Trainer]) -> Trainer:
    """Return the trainer that a workload defines or names, once it is known to have the workload's hazards."""
    name = file.trainer.name or path.parent.name if file.trainer else str(file.shared_trainer)
    if not (trainer := trainers.get(name)):
        raise UsageError(f"{path}: there is no trainer {name!r}; there are {', '.join(trainers)}")
    if unknown := [each for each in (*file.hazards, file.resplit) if each and not trainer.has(each)]:
        raise UsageError(f"{path}: the trainer {name} has no hazard {unknown[0]!r}")
    return trainer


def _locate(
    path: Path, file: WorkloadFile, entry: Trainer | Registry | BuiltInScenario | FaultEntry
) -> dict[str, object]:
    """Return an entry's file as seen from matrix/, and its libraries together with those of its folder."""
    source = path.parent / entry.file
    if not source.is_file():
        raise UsageError(f"{path}: there is no file {entry.file} beside it")
    needed = tuple(dict.fromkeys((*file.libraries, *file.helpers, *entry.libraries)))
    return {"file": os.path.relpath(source, path.parents[2]), "libraries": needed}


def _add(path: Path, table: dict[str, T], name: str, entry: T) -> None:
    if table.setdefault(name, entry) is not entry:
        raise UsageError(f"{path}: another workload already uses the name {name!r}")


def _check_module_names(root: Path, files: Mapping[Path, WorkloadFile]) -> None:
    """Refuse a module that would hide another, since all these folders are on the import path of one process."""
    taken = {name.replace("-", "_"): f"the library {name}" for name in libraries()}
    for module in (*sorted(root.parent.glob("common/*.py")), *(each for p in files for each in p.parent.glob("*.py"))):
        if (other := taken.setdefault(module.stem, str(module))) != str(module):
            raise UsageError(f"{module} has the same name as {other}, and would hide it; rename the file")
