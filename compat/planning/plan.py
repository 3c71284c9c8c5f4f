"""A plan is all that a run will do. Cases are generated once into it, since a seed alone does not fix them."""

import datetime
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from compat.model.case import Case
from compat.model.errors import UsageError
from compat.model.files import Frozen, read_json, revise
from compat.model.ids import id_of
from compat.model.locations import MATRIX
from compat.model.results import Cell
from compat.model.topology import Topology
from compat.stacks.catalog import Stack
from compat.subjects.scenarios.built_in import built_in
from compat.subjects.scenarios.files import file_digest
from compat.subjects.scenarios.subject import ScenarioRun
from compat.subjects.subject import Subject, Trial
from compat.subjects.trees.subject import TreeSubject, stored_cases

EXAMPLES = 200
EVERY_FAMILY = "*"


class Plan(Frozen):
    format: Literal[1] = 1
    seed: int
    stacks: dict[str, Stack]
    frameworks: dict[str, tuple[str, ...]]
    cells: tuple[Cell, ...]
    # Both by family, such as `jax-torch`.
    cases: dict[str, tuple[Case, ...]] = Field(default_factory=dict)
    scenarios: dict[str, tuple[ScenarioRun, ...]] = Field(default_factory=dict)
    known: bool = True  # whether the shipped list of expected findings applies

    @property
    def id(self) -> str:
        return id_of(self.model_dump_json())

    def families(self, cell: Cell) -> list[str]:
        pairs = list(itertools.product(*(self.frameworks[label] for label in cell)))
        return ["-".join(pair) for pair in [pair for pair in pairs if pair[0] == pair[1]] or pairs]

    def trials(self, cells: Sequence[Cell]) -> Iterator[Trial]:
        trees = {family: list(map(TreeSubject, cases)) for family, cases in self.cases.items()}
        for cell in cells:
            for family in (EVERY_FAMILY, *self.families(cell)):
                yield from (Trial(tree, *cell) for tree in trees.get(family, ()))
                yield from (Trial(scenario, *cell) for scenario in self.scenarios.get(family, ()))


@dataclass(frozen=True)
class Selection:
    """What to put in each cell. With scenarios of the user's, nothing else runs."""

    seed: int = 0
    examples: int = EXAMPLES
    examples_across: int | None = None
    save_on: Sequence[Topology] = ()
    load_on: Sequence[Topology] = ()
    hazards: Sequence[str] = ()  # only generated cases with one of these
    scenarios: Sequence[ScenarioRun] = ()
    built_in_scenarios: bool = True
    known: bool = True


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
    if selection.scenarios:
        return revise(plan, scenarios={EVERY_FAMILY: tuple(selection.scenarios)})
    families = sorted({family for cell in plan.cells for family in plan.families(cell)})
    if selection.hazards:
        _check_hazards(selection.hazards, families)
    return revise(
        plan,
        cases={family: _cases(family, selection) for family in families},
        scenarios={family: _scenarios(family, selection) for family in families},
    )


def read_plan(path: Path) -> Plan:
    plan = read_json(path, Plan)
    if unknown := {label for cell in plan.cells for label in cell} - (plan.stacks.keys() & plan.frameworks.keys()):
        raise UsageError(f"{path} has cells for {min(unknown)}, but does not describe that stack")
    plan = revise(plan, scenarios={name: tuple(map(_as_shipped, runs)) for name, runs in plan.scenarios.items()})
    for scenario in itertools.chain(*plan.scenarios.values()):
        if not scenario.path.is_file() or file_digest(scenario.path) != scenario.digest:
            raise UsageError(f"scenario {scenario.file} has changed or gone since {path} was made; make a new plan")
    return plan


def _as_shipped(run: ScenarioRun) -> ScenarioRun:
    """A built-in scenario goes by its name, so a plan outlives a release that mends or moves the file."""
    if not (run.built_in and (entry := built_in().scenarios.get(run.id))):
        return run
    return revise(run, file=entry.file, digest=file_digest(MATRIX / entry.file))


def _check_hazards(names: Sequence[str], families: Sequence[str]) -> None:
    from compat.subjects.trees.generate import hazards_of

    there = {name for save, load in (family.split("-") for family in families) for name in hazards_of((save, load))}
    if unknown := [name for name in names if name not in there]:
        raise UsageError(f"these stacks have no hazard {unknown[0]!r}; there are {', '.join(sorted(there))}")


def _cases(family: str, selection: Selection) -> tuple[Case, ...]:
    from compat.subjects.trees.generate import generate

    save, load = family.split("-")
    count = selection.examples if save == load or selection.examples_across is None else selection.examples_across
    cases = generate((save, load), count, selection.seed, selection.save_on, selection.load_on, selection.hazards)
    for stored in stored_cases().values() if selection.known and not selection.hazards else ():
        if (stored.case.save.framework, stored.case.load.framework) == (save, load) and _is_on(stored, selection):
            cases.append(stored.case)
    return tuple(dict.fromkeys(cases))


def _scenarios(family: str, selection: Selection) -> tuple[ScenarioRun, ...]:
    entries = built_in().scenarios if selection.built_in_scenarios and not selection.hazards else {}
    chosen = {name: e for name, e in entries.items() if family in e.families}
    return tuple(run for name, entry in chosen.items() for run in entry.runs(name) if _is_on(run, selection))


def _is_on(subject: Subject, selection: Selection) -> bool:
    save_on, load_on = subject.topology("save"), subject.topology("load")
    return save_on in (selection.save_on or [save_on]) and load_on in (selection.load_on or [load_on])
