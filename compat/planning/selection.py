"""Choose what runs in each cell: cases, built-in scenarios, workloads and setups, or searches for faults.

Hypothesis is imported only where it is needed, because it is slow to import.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from compat.model.case import Case
from compat.model.errors import UsageError
from compat.model.faults import FAULTS, POINTS, Fault
from compat.model.results import Cell
from compat.model.runtimes import RUNTIMES
from compat.model.setup import MODEL, Setup
from compat.model.topology import Topology
from compat.stacks.catalog import pinned_labels, pinned_stacks
from compat.subjects import setup_generation
from compat.subjects.fault_search import FaultSearch
from compat.subjects.pairs import PairedCases, PairSearch
from compat.subjects.registries import registries_of, registry_setups, workloads_with_models
from compat.subjects.scenario import ScenarioRun
from compat.subjects.setups import TrainingSubject
from compat.subjects.stored import built_in_scenarios, stored_cases, stored_setups
from compat.subjects.subject import Subject
from compat.subjects.workloads import FaultScenario, catalog

EXAMPLES = 200
EXAMPLES_FOR_SIZES = 40  # a shorter run is a quick look, and does without the slow cases, the registries and the pairs


@dataclass(frozen=True)
class Selection:
    """This is what the user asked to run. If it names scenarios, hazards or workloads, only those run."""

    seed: int = 0
    examples: int = EXAMPLES
    examples_across: int | None = None
    setups: int | None = None
    save_on: Sequence[Topology] = ()
    load_on: Sequence[Topology] = ()
    hazards: Sequence[str] = ()
    workloads: Sequence[str] = ()
    models: Sequence[str] = ()  # each is a model's type, or `*`
    pairs: bool = False  # only the pairs of hazards are searched
    scenarios: Sequence[ScenarioRun] = ()
    built_in_scenarios: bool = True  # if false, workloads and setups are left out too
    quick: bool = False  # only cases, and the workloads of the framework's main library, on the same devices
    known: bool = True
    faults: Sequence[Fault] = ()  # with any, only searches for faults run
    points: int | None = None
    usual_cells: bool = False  # each built-in search runs only in its own cells

    @property
    def is_narrowed(self) -> bool:
        return bool(self.hazards or self.workloads or self.models)

    @property
    def is_full(self) -> bool:
        """Return whether it asks for all that a cell has, and for more than a quick look."""
        is_long = self.examples >= EXAMPLES_FOR_SIZES and self.setups is None
        return is_long and self.built_in_scenarios and not (self.is_narrowed or self.quick)

    @property
    def wants_pairs(self) -> bool:
        return self.pairs or (self.is_full and not (self.save_on or self.load_on))

    def covers(self, subject: Subject) -> bool:
        save_on, load_on = subject.topology("save"), subject.topology("load")
        return save_on in (self.save_on or [save_on]) and load_on in (self.load_on or [load_on])


def check_names(selection: Selection, families: Sequence[str]) -> None:
    from compat.subjects.trees.generate import hazards_of, size_hazards_of

    hazards = {name for family in families for name in setup_generation.hazards_of(family)}
    registries = {name for family in families for name in registries_of(family)}
    hazards |= registries | {name for name in selection.hazards if name.partition("=")[0] in registries}
    for pair in map(_frameworks_of, families):
        hazards.update(hazards_of(pair), size_hazards_of(pair))
    workloads = {str(setup.workload) for family in families for setup in catalog().workload_setups(family)}
    for what, asked, there in (("hazard", selection.hazards, hazards), ("workload", selection.workloads, workloads)):
        if unknown := [name for name in asked if name not in there]:
            raise UsageError(f"these stacks have no {what} {unknown[0]!r}; there are {', '.join(sorted(there))}")
    if selection.models and workloads.isdisjoint(_workloads_with_models(selection)):
        raise UsageError(f"--model needs stacks that run one of the workloads {', '.join(workloads_with_models())}")


def select_cases(family: str, selection: Selection) -> tuple[Case, ...]:
    from compat.subjects.trees.generate import generate, sized_cases

    if selection.is_narrowed and not selection.hazards:
        return ()
    pair, where = _frameworks_of(family), (selection.save_on, selection.load_on)
    count = selection.examples if pair[0] == pair[1] or selection.examples_across is None else selection.examples_across
    cases = generate(pair, count, selection.seed, *where, selection.hazards)
    if (count >= EXAMPLES_FOR_SIZES and not selection.quick) or selection.hazards:
        cases += sized_cases(pair, selection.seed, *where, selection.hazards)
    for stored in stored_cases().values() if selection.known and not selection.is_narrowed else ():
        if (stored.case.save.framework, stored.case.load.framework) == pair and selection.covers(stored):
            cases.append(stored.case)
    return tuple(dict.fromkeys(cases))


def select_scenarios(family: str, selection: Selection) -> tuple[ScenarioRun, ...]:
    is_wanted = selection.built_in_scenarios and not (selection.is_narrowed or selection.quick)
    entries = built_in_scenarios() if is_wanted else {}
    runs = (run for name, entry in entries.items() if family in entry.families for run in entry.runs(name))
    return tuple(filter(selection.covers, runs))


def select_setups(family: str, selection: Selection) -> tuple[Setup, ...]:
    if selection.quick:
        return tuple(setup for setup in _quick_setups(family) if selection.covers(TrainingSubject(setup)))
    everything = selection.built_in_scenarios and not selection.is_narrowed
    names = selection.workloads or _workloads_with_models(selection)
    workloads = [setup for setup in catalog().workload_setups(family) if everything or setup.workload in names]
    known = stored_setups().values() if everything and selection.known else ()
    stored = [setup for setup in known if family in catalog().trainer_of(setup).families]
    workloads, stored = ([s for s in some if selection.covers(TrainingSubject(s))] for some in (workloads, stored))
    count = selection.setups
    where = selection.save_on, selection.load_on
    if count is None and not (selection.is_full or selection.hazards):
        count = selection.examples if everything else 0
    generated = setup_generation.generate_setups(family, count, selection.seed, *where, selection.hazards, stored)
    return tuple(dict.fromkeys([*workloads, *stored, *generated, *_select_members(family, selection)]))


def _quick_setups(family: str) -> Iterator[Setup]:
    """Yield the workloads that are named after Orbax or torch, with the devices held still."""
    leads = {runtime.lead_package for runtime in RUNTIMES.values()}
    names = {name for name, each in catalog().workloads.items() if each.libraries[0] in leads}
    return (each for each in catalog().workload_setups(family) if each.workload in names and each.move == "same")


def _select_members(family: str, selection: Selection) -> list[Setup]:
    asked = list(selection.hazards)
    trainers = [catalog().workloads[name].trainer for name in _workloads_with_models(selection)]
    asked += [f"{trainer}:{MODEL}={model}.*" for trainer in trainers for model in selection.models]
    if selection.is_full:
        asked += registries_of(family)
    return [setup for setup in registry_setups(family, asked) if selection.covers(TrainingSubject(setup))]


def select_pairs(family: str, cells: Sequence[Cell], selection: Selection) -> Iterator[PairSearch]:
    if not selection.wants_pairs:
        return
    due = _cells_for_pairs(family, cells, selection)
    trainers = {catalog().workloads[name].trainer for name in selection.workloads}
    for name, trainer in setup_generation.trainers_of(family).items():
        only = () if name in trainers else tuple(h for h in trainer.hazards if f"{name}:{h}" in selection.hazards)
        everywhere = trainer.every_pair and not selection.pairs
        search = PairSearch(trainer=name, cells=tuple(cells) if everywhere else due, only=only)
        if (only or name in trainers or not selection.is_narrowed) and search.cells and search.pairs:
            yield search


def select_paired_cases(family: str, cells: Sequence[Cell], selection: Selection) -> Iterator[PairedCases]:
    from compat.subjects.trees.generate import paired_cases

    is_wanted = selection.wants_pairs and (selection.hazards or not selection.is_narrowed)
    due = _cells_for_pairs(family, cells, selection) if is_wanted else ()
    if due and (cases := paired_cases(_frameworks_of(family), selection.seed, selection.hazards)):
        yield PairedCases(cells=due, cases=tuple(cases))


def _cells_for_pairs(family: str, cells: Sequence[Cell], selection: Selection) -> tuple[Cell, ...]:
    """Return the cells within the oldest and the newest stack, or those that were named together with `--pairs`."""
    save, load = map(pinned_labels, _frameworks_of(family))
    if selection.pairs and not set(itertools.product(save, load)) <= set(cells):
        return tuple(cells)
    return tuple(cell for cell in cells if cell[0] == cell[1] and cell[0] in (save[0], save[-1]))


def _workloads_with_models(selection: Selection) -> list[str]:
    """Return the workloads that the selection's models are for."""
    return [name for name in workloads_with_models() if selection.models and name in (selection.workloads or [name])]


def _frameworks_of(family: str) -> tuple[str, str]:
    save, load = family.split("-")
    return save, load


def usual_stacks(selection: Selection) -> tuple[str, ...]:
    """Return the stacks for a run with faults that names none."""
    used = {label for entry in _fault_scenarios(selection).values() for cell in _usual_cells(entry) for label in cell}
    return tuple(stack.label for stack in pinned_stacks() if stack.label in used)


def select_searches(
    cells: Sequence[Cell], frameworks: Mapping[str, tuple[str, ...]], selection: Selection
) -> Iterator[FaultSearch]:
    asked = set(selection.faults) | ({"kill"} if "next-save" in selection.faults else set())
    most = selection.points or POINTS
    for run, (save, load) in itertools.product(selection.scenarios, cells):
        yield FaultSearch(run=run, save=save, load=load, faults=_sort_faults(asked), stops=most, damages=most)
    if selection.scenarios:
        return
    asked |= {"next-save", "full-disk"} if "kill" in selection.faults else set()
    for (save, load), (name, entry) in itertools.product(cells, _fault_scenarios(selection).items()):
        is_due = (save, load) in _usual_cells(entry) or not selection.usual_cells
        faults = _sort_faults(asked.intersection(entry.faults))
        # Between two stacks, the only new question is whether one recognises a save that the other left unfinished.
        if selection.usual_cells and save != load:
            faults = tuple(fault for fault in faults if fault in ("kill", "next-save"))
        if is_due and faults and set(entry.frameworks).intersection(frameworks[save], frameworks[load]):
            for on in itertools.product(selection.save_on or [entry.on], selection.load_on or [entry.on]):
                limits = {"stops": selection.points or entry.stops, "damages": selection.points or entry.damages}
                yield FaultSearch(run=entry.run(name, *on), save=save, load=load, faults=faults, **limits)


def _fault_scenarios(selection: Selection) -> dict[str, FaultScenario]:
    there = {entry.workload for entry in catalog().faults.values()}
    if unknown := [name for name in selection.workloads if name not in there]:
        raise UsageError(f"there is no workload {unknown[0]!r}; there are {', '.join(sorted(there))}")
    return {name: entry for name, entry in catalog().faults.items() if entry.workload in (selection.workloads or there)}


def _sort_faults(faults: set[str]) -> tuple[Fault, ...]:
    return tuple(fault for fault in FAULTS if fault in faults)


def _usual_cells(entry: FaultScenario) -> Sequence[Cell]:
    """Return the cells that it names, or else the oldest and the newest stack of each of its frameworks."""
    by_framework = map(pinned_labels, entry.frameworks)
    return entry.cells or [(label, label) for labels in by_framework for label in (labels[0], labels[-1])]
