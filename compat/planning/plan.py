"""Make, read and divide a plan, which lists all that a run will do."""

import datetime
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from compat.model.case import Case
from compat.model.errors import UsageError
from compat.model.files import MATRIX, Frozen, id_of, is_blank, read_json, revise
from compat.model.migrations import migrate_hazards
from compat.model.results import Cell
from compat.model.setup import Setup
from compat.planning.selection import (
    Selection,
    check_names,
    select_cases,
    select_paired_cases,
    select_pairs,
    select_scenarios,
    select_searches,
    select_setups,
)
from compat.stacks.catalog import Stack
from compat.stacks.project_files import read_secrets_again, with_numbered_logins
from compat.subjects.fault_search import FaultSearch
from compat.subjects.pairs import PairedCases, PairSearch
from compat.subjects.registries import is_due, pattern_of
from compat.subjects.scenario import ScenarioRun
from compat.subjects.scenario_source import file_digest, imported_names
from compat.subjects.setups import TrainingSubject
from compat.subjects.stored import built_in_scenarios
from compat.subjects.subject import Trial
from compat.subjects.trees.subject import TreeSubject
from compat.subjects.workloads import BuiltInScenario, FaultScenario, catalog

EVERY_FAMILY = "*"


class Plan(Frozen):
    """A plan holds the generated cases and setups themselves, since a seed alone does not fix them."""

    format: Literal[1, 2, 3] = 3
    seed: int
    stacks: dict[str, Stack]
    frameworks: dict[str, tuple[str, ...]]
    cells: tuple[Cell, ...]
    # The next three are keyed by the family of cells, such as `jax-torch`.
    cases: dict[str, tuple[Case, ...]] = Field(default_factory=dict)
    scenarios: dict[str, tuple[ScenarioRun, ...]] = Field(default_factory=dict)
    setups: dict[str, tuple[Setup, ...]] = Field(default_factory=dict, exclude_if=is_blank)  # workloads too
    searches: tuple[FaultSearch, ...] = Field(default=(), exclude_if=is_blank)  # with --fault, these replace all three
    pairs: tuple[PairSearch, ...] = Field(default=(), exclude_if=is_blank)
    paired_cases: tuple[PairedCases, ...] = Field(default=(), exclude_if=is_blank)
    known: bool = True  # whether the shipped list of expected findings applies

    @property
    def id(self) -> str:
        return id_of(self.model_dump_json())

    @property
    def imports(self) -> set[str]:
        """Return the top-level modules that its scenarios and trainers import."""
        files = {run.path for runs in self.scenarios.values() for run in runs} | {s.run.path for s in self.searches}
        files |= {MATRIX / subject.file for subject in self._training_subjects}
        return {name for file in files for name in imported_names(file)}

    @property
    def libraries(self) -> set[str]:
        """Return the libraries that its built-in scenarios and trainers need in a stack."""
        runs = itertools.chain(*self.scenarios.values())
        entries = [built_in_scenarios().get(run.id) for run in runs if run.built_in]
        faults = [catalog().faults.get(search.run.id) for search in self.searches if search.run.built_in]
        return {name for each in (*entries, *faults, *self._training_subjects) if each for name in each.libraries}

    @property
    def _training_subjects(self) -> list[TrainingSubject]:
        searched = (search.setup(row) for search in self.pairs for row in search.first_rows())
        return list(map(TrainingSubject, itertools.chain(searched, *self.setups.values())))

    def families(self, cell: Cell) -> list[str]:
        """Return the families of a cell. It crosses between frameworks only if its stacks have none in common."""
        pairs = list(itertools.product(*(self.frameworks[label] for label in cell)))
        return ["-".join(pair) for pair in [pair for pair in pairs if pair[0] == pair[1]] or pairs]

    def trials(self, cells: Sequence[Cell]) -> Iterator[Trial]:
        trees = {family: list(map(TreeSubject, cases)) for family, cases in self.cases.items()}
        setups = {family: list(map(TrainingSubject, setups)) for family, setups in self.setups.items()}
        for cell in cells:
            for family in (EVERY_FAMILY, *self.families(cell)):
                yield from (Trial(tree, *cell) for tree in trees.get(family, ()))
                yield from (Trial(scenario, *cell) for scenario in self.scenarios.get(family, ()))
                yield from (Trial(each, *cell) for each in setups.get(family, ()) if self._is_due(each.setup, cell))
        for paired in self.paired_cases:
            subjects = list(map(TreeSubject, paired.cases))
            yield from (Trial(tree, *cell) for cell in cells if cell in paired.cells for tree in subjects)
        for search, cell in self.pair_searches(cells):
            yield from (Trial(TrainingSubject(search.setup(row)), *cell) for row in search.first_rows())

    def pair_searches(self, cells: Sequence[Cell]) -> list[tuple[PairSearch, Cell]]:
        return [(search, cell) for cell in cells for search in self.pairs if cell in search.cells]

    def _is_due(self, setup: Setup, cell: Cell) -> bool:
        pattern = pattern_of(setup)
        return not pattern or is_due(pattern[0], cell, self.cells)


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
            raise UsageError(
                "these workloads have no scenario for faults that fits these stacks; both need one framework"
            )
        return revise(plan, searches=searches, cells=tuple(dict.fromkeys(search.cell for search in searches)))
    if selection.scenarios:
        return revise(plan, scenarios={EVERY_FAMILY: tuple(selection.scenarios)})
    families = sorted({family for cell in plan.cells for family in plan.families(cell)})
    check_names(selection, families)
    cells = {family: [cell for cell in plan.cells if family in plan.families(cell)] for family in families}
    pairs = tuple(search for family in families for search in select_pairs(family, cells[family], selection))
    paired = tuple(each for family in families for each in select_paired_cases(family, cells[family], selection))
    plan = revise(plan, pairs=pairs, paired_cases=paired)
    if selection.pairs:
        due = {cell for each in pairs for cell in each.cells} | {cell for each in paired for cell in each.cells}
        if not due:
            raise UsageError("--pairs found no pair of hazards for these stacks and options")
        return revise(plan, cells=tuple(cell for cell in plan.cells if cell in due))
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
    plan = revise(plan, setups={family: tuple(map(_with_todays_hazards, each)) for family, each in plan.setups.items()})
    for stack in plan.stacks.values():
        read_secrets_again(stack)
    plan = _with_shipped_files(plan)
    for scenario in itertools.chain(*plan.scenarios.values(), (search.run for search in plan.searches)):
        if not scenario.path.is_file() or file_digest(scenario.path) != scenario.digest:
            raise UsageError(f"scenario {scenario.file} has changed or gone since {path} was made; make a new plan")
    for setup in itertools.chain(*plan.setups.values()):
        catalog().trainer_of(setup)
    for search in plan.pairs:
        catalog().trainer_of(Setup(trainer=search.trainer, hazards=search.only))
    return plan


def _with_todays_hazards(setup: Setup) -> Setup:
    return revise(setup, hazards=migrate_hazards(setup.trainer, setup.hazards))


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
    """Return the cells of shard `index`, counted from 1.

    The stacks are divided into groups, and a shard gets all cells between two groups. So it needs only a few stacks.
    """
    groups = next(n for n in itertools.count(1) if _blocks(n) >= count)
    group_of = {label: position * groups // len(labels) for position, label in enumerate(labels)}
    blocks = list(itertools.combinations_with_replacement(range(groups), 2))
    ours = {block for position, block in enumerate(blocks) if position * count // len(blocks) == index - 1}
    return [cell for cell in cells if tuple(sorted(group_of[label] for label in cell)) in ours]


def shard_names(plan: Plan, stacks_per_shard: int) -> list[str]:
    """Return `I/N` for each shard that has cells, with so many shards that none needs more stacks than given."""
    fits = len(plan.stacks) <= stacks_per_shard
    count = 1 if fits else _blocks(-(-len(plan.stacks) // (stacks_per_shard // 2)))
    return [f"{index}/{count}" for index in range(1, count + 1) if shard_cells(plan, index, count)]


def _blocks(groups: int) -> int:
    return groups * (groups + 1) // 2
