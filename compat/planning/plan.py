"""A plan is all that a run will do. Cases are generated once into it, since a seed alone does not fix them."""

import datetime
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from compat.model.case import Case
from compat.model.errors import UsageError
from compat.model.files import Frozen, is_blank, read_json, revise
from compat.model.ids import id_of
from compat.model.locations import MATRIX
from compat.model.results import Cell
from compat.model.setup import Setup
from compat.planning.selection import (
    Selection,
    check_names,
    select_cases,
    select_scenarios,
    select_searches,
    select_setups,
)
from compat.stacks.catalog import Stack
from compat.stacks.projects.files import read_secrets_again, with_numbered_logins
from compat.subjects.fault_search import FaultSearch
from compat.subjects.scenario import ScenarioRun
from compat.subjects.scenario_source import file_digest, imported_names
from compat.subjects.setups import TrainingSubject
from compat.subjects.stored import built_in_scenarios
from compat.subjects.subject import Trial
from compat.subjects.trees.subject import TreeSubject
from compat.subjects.workloads import BuiltInScenario, FaultScenario, catalog

EVERY_FAMILY = "*"


class Plan(Frozen):
    format: Literal[1, 2, 3] = 3
    seed: int
    stacks: dict[str, Stack]
    frameworks: dict[str, tuple[str, ...]]
    cells: tuple[Cell, ...]
    # All by family, such as `jax-torch`.
    cases: dict[str, tuple[Case, ...]] = Field(default_factory=dict)
    scenarios: dict[str, tuple[ScenarioRun, ...]] = Field(default_factory=dict)
    setups: dict[str, tuple[Setup, ...]] = Field(default_factory=dict, exclude_if=is_blank)  # workloads too
    searches: tuple[FaultSearch, ...] = Field(default=(), exclude_if=is_blank)  # for faults, in place of all those
    known: bool = True  # whether the shipped list of expected findings applies

    @property
    def id(self) -> str:
        return id_of(self.model_dump_json())

    @property
    def imports(self) -> set[str]:
        """The top-level modules that its scenarios and trainers name."""
        files = {run.path for runs in self.scenarios.values() for run in runs} | {s.run.path for s in self.searches}
        files |= {MATRIX / catalog().trainer_of(setup).file for setups in self.setups.values() for setup in setups}
        return {name for file in files for name in imported_names(file)}

    @property
    def libraries(self) -> set[str]:
        """The packages that our scenarios and trainers in it need in a stack."""
        entries = [
            built_in_scenarios().get(run.id) for run in itertools.chain(*self.scenarios.values()) if run.built_in
        ]
        faults = [catalog().faults.get(search.run.id) for search in self.searches if search.run.built_in]
        setups = [TrainingSubject(setup) for setups in self.setups.values() for setup in setups]
        return {name for each in (*entries, *faults, *setups) if each for name in each.libraries}

    def families(self, cell: Cell) -> list[str]:
        pairs = list(itertools.product(*(self.frameworks[label] for label in cell)))
        return ["-".join(pair) for pair in [pair for pair in pairs if pair[0] == pair[1]] or pairs]

    def trials(self, cells: Sequence[Cell]) -> Iterator[Trial]:
        trees = {family: list(map(TreeSubject, cases)) for family, cases in self.cases.items()}
        setups = {family: list(map(TrainingSubject, setups)) for family, setups in self.setups.items()}
        for cell in cells:
            for family in (EVERY_FAMILY, *self.families(cell)):
                yield from (Trial(tree, *cell) for tree in trees.get(family, ()))
                yield from (Trial(scenario, *cell) for scenario in self.scenarios.get(family, ()))
                yield from (Trial(setup, *cell) for setup in setups.get(family, ()))


def make_plan(
    saves: Sequence[Stack], loads: Sequence[Stack], frameworks: Mapping[str, tuple[str, ...]], selection: Selection
) -> Plan:
    # Every shard must get the same versions of a floating stack.
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    plan = Plan(
        seed=selection.seed,
        stacks={s.label: revise(s, cutoff=now) if s.floats else s for s in (*saves, *loads)},
        frameworks=dict(frameworks),
        cells=tuple(dict.fromkeys((save.label, load.label) for save in saves for load in loads)),
        known=selection.known,
    )
    if selection.faults:
        if not (searches := tuple(select_searches(plan.cells, frameworks, selection))):
            raise UsageError("no built-in way to save fits these stacks and workloads; both need the same framework")
        return revise(plan, searches=searches, cells=tuple(dict.fromkeys(search.cell for search in searches)))
    if selection.scenarios:
        return revise(plan, scenarios={EVERY_FAMILY: tuple(selection.scenarios)})
    families = sorted({family for cell in plan.cells for family in plan.families(cell)})
    check_names(selection, families)
    return revise(
        plan,
        cases={family: select_cases(family, selection) for family in families},
        scenarios={family: select_scenarios(family, selection) for family in families},
        setups={family: select_setups(family, selection) for family in families},
    )


def read_plan(path: Path) -> Plan:
    plan = read_json(path, Plan)
    if unknown := {label for cell in plan.cells for label in cell} - (plan.stacks.keys() & plan.frameworks.keys()):
        raise UsageError(f"{path} has cells for {min(unknown)}, but does not describe that stack")
    if plan.format == 2:
        plan = revise(plan, stacks={label: with_numbered_logins(stack) for label, stack in plan.stacks.items()})
    for stack in plan.stacks.values():
        read_secrets_again(stack)
    plan = _with_shipped_files(plan)
    for scenario in itertools.chain(*plan.scenarios.values(), (search.run for search in plan.searches)):
        if not scenario.path.is_file() or file_digest(scenario.path) != scenario.digest:
            raise UsageError(f"scenario {scenario.file} has changed or gone since {path} was made; make a new plan")
    for setup in itertools.chain(*plan.setups.values()):
        catalog().trainer_of(setup)
    return plan


def _with_shipped_files(plan: Plan) -> Plan:
    """Find each built-in scenario by its name, so that a plan outlives a release that mends or moves the file."""

    def update(run: ScenarioRun, entries: Mapping[str, BuiltInScenario | FaultScenario]) -> ScenarioRun:
        entry = entries.get(run.id) if run.built_in else None
        return revise(run, file=entry.file, digest=file_digest(MATRIX / entry.file)) if entry else run

    scenarios = {family: [update(run, built_in_scenarios()) for run in runs] for family, runs in plan.scenarios.items()}
    searches = [revise(search, run=update(search.run, catalog().faults)) for search in plan.searches]
    return revise(plan, scenarios=scenarios, searches=searches)


def shard_cells(plan: Plan, index: int, count: int) -> list[Cell]:
    return cells_of_shard(list(plan.stacks), plan.cells, index, count)


def cells_of_shard(labels: Sequence[str], cells: Sequence[Cell], index: int, count: int) -> list[Cell]:
    """The stacks fall into groups, and a block is all the cells between two groups. `index` starts at 1."""
    groups = next(n for n in itertools.count(1) if _blocks(n) >= count)
    group_of = {label: position * groups // len(labels) for position, label in enumerate(labels)}
    blocks = list(itertools.combinations_with_replacement(range(groups), 2))
    ours = {block for position, block in enumerate(blocks) if position * count // len(blocks) == index - 1}
    return [cell for cell in cells if tuple(sorted(group_of[label] for label in cell)) in ours]


def shard_names(plan: Plan, stacks_per_shard: int) -> list[str]:
    """The shards, as `I/N`, that have cells and need no more than so many stacks."""
    fits = len(plan.stacks) <= stacks_per_shard
    count = 1 if fits else _blocks(-(-len(plan.stacks) // (stacks_per_shard // 2)))
    return [f"{index}/{count}" for index in range(1, count + 1) if shard_cells(plan, index, count)]


def _blocks(groups: int) -> int:
    return groups * (groups + 1) // 2
