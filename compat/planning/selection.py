"""What goes into each cell: generated and stored cases, built-in scenarios, workloads and training setups.

Hypothesis is imported only where it is needed, because it is slow to import.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from compat.model.case import Case
from compat.model.errors import UsageError
from compat.model.faults import Fault
from compat.model.setup import Setup
from compat.model.topology import Topology
from compat.subjects.scenarios.built_in import built_in
from compat.subjects.scenarios.subject import ScenarioRun
from compat.subjects.stored import stored_cases, stored_setups
from compat.subjects.subject import Subject
from compat.subjects.training.catalog import catalog
from compat.subjects.training.subject import TrainingSubject

EXAMPLES = 200
EXAMPLES_FOR_SIZES = 40  # a shorter run is a quick look, and does without the slow cases
EXAMPLES_FOR_EACH_PAIR = 20  # of hazards in a training setup


@dataclass(frozen=True)
class Selection:
    """With scenarios of the user's, nothing else runs. With hazards or workloads, only those do."""

    seed: int = 0
    examples: int = EXAMPLES
    examples_across: int | None = None
    setups: int | None = None
    save_on: Sequence[Topology] = ()
    load_on: Sequence[Topology] = ()
    hazards: Sequence[str] = ()
    workloads: Sequence[str] = ()
    scenarios: Sequence[ScenarioRun] = ()
    built_in_scenarios: bool = True  # and workloads and setups
    known: bool = True
    faults: Sequence[Fault] = ()  # with any, only searches for faults run
    points: int | None = None
    usual_cells: bool = False  # each built-in search runs only in its own cells

    @property
    def is_narrowed(self) -> bool:
        return bool(self.hazards or self.workloads)

    def covers(self, subject: Subject) -> bool:
        save_on, load_on = subject.topology("save"), subject.topology("load")
        return save_on in (self.save_on or [save_on]) and load_on in (self.load_on or [load_on])


def check_names(selection: Selection, families: Sequence[str]) -> None:
    from compat.subjects.training import generate as setups
    from compat.subjects.trees.generate import hazards_of, size_hazards_of

    hazards = {name for family in families for name in setups.hazards_of(family)}
    hazards |= {name for family in families for each in (hazards_of, size_hazards_of) for name in each(_pair(family))}
    workloads = {str(setup.workload) for family in families for setup in catalog().workload_setups(family)}
    for what, asked, there in (("hazard", selection.hazards, hazards), ("workload", selection.workloads, workloads)):
        if unknown := [name for name in asked if name not in there]:
            raise UsageError(f"these stacks have no {what} {unknown[0]!r}; there are {', '.join(sorted(there))}")


def select_cases(family: str, selection: Selection) -> tuple[Case, ...]:
    from compat.subjects.trees.generate import generate
    from compat.subjects.trees.sizes import sized_cases

    if selection.workloads and not selection.hazards:
        return ()
    pair, where = _pair(family), (selection.save_on, selection.load_on)
    count = selection.examples if pair[0] == pair[1] or selection.examples_across is None else selection.examples_across
    cases = generate(pair, count, selection.seed, *where, selection.hazards)
    if count >= EXAMPLES_FOR_SIZES or selection.hazards:
        cases += sized_cases(pair, selection.seed, *where, selection.hazards)
    for stored in stored_cases().values() if selection.known and not selection.is_narrowed else ():
        if (stored.case.save.framework, stored.case.load.framework) == pair and selection.covers(stored):
            cases.append(stored.case)
    return tuple(dict.fromkeys(cases))


def select_scenarios(family: str, selection: Selection) -> tuple[ScenarioRun, ...]:
    entries = built_in().scenarios if selection.built_in_scenarios and not selection.is_narrowed else {}
    chosen = {name: e for name, e in entries.items() if family in e.families}
    return tuple(run for name, entry in chosen.items() for run in entry.runs(name) if selection.covers(run))


def select_setups(family: str, selection: Selection) -> tuple[Setup, ...]:
    from compat.subjects.training.generate import generate_setups, turns_of

    everything = selection.built_in_scenarios and not selection.is_narrowed
    workloads = [
        each for each in catalog().workload_setups(family) if everything or each.workload in selection.workloads
    ]
    stored = [
        setup
        for setup in (stored_setups().values() if everything and selection.known else ())
        if family in catalog().trainer_of(setup).families
    ]
    workloads, stored = ([s for s in some if selection.covers(TrainingSubject(s))] for some in (workloads, stored))
    count = selection.setups
    if count is None:
        turns = len(selection.hazards) or len(turns_of(family))
        usual = min(turns, selection.examples) + selection.examples // EXAMPLES_FOR_EACH_PAIR
        count = usual if everything or selection.hazards else 0
    where = selection.save_on, selection.load_on
    generated = generate_setups(family, count, selection.seed, *where, selection.hazards, stored)
    return tuple(dict.fromkeys([*workloads, *stored, *generated]))


def _pair(family: str) -> tuple[str, str]:
    save, load = family.split("-")
    return save, load
