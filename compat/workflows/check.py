"""The flow of `check`: say what a checkpoint is, load it in each stack, and hold the loads to each other."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compat.engine.evaluate import Evaluator
from compat.engine.steps import Ending
from compat.findings.recognition import recognised
from compat.judge.agreement import disagreements, worst_difference
from compat.judge.describing import is_hollow, nodes
from compat.judge.ranks import not_compared
from compat.model.history import Checkpoint
from compat.model.results import Result, Results
from compat.model.runtimes import RUNTIMES
from compat.model.topology import Topology
from compat.model.verdicts import Outcome
from compat.planning.config import Config
from compat.planning.preparation import Prepared, Say, environments_in, prepare_stacks, stack_info
from compat.planning.request import chosen_stacks
from compat.processes.pool import Pool, cores
from compat.processes.threads import in_threads
from compat.stacks.catalog import Stack
from compat.subjects.checkpoints.identified import Identified
from compat.subjects.checkpoints.identify import UnknownFormatError, identify
from compat.subjects.checkpoints.recipes import READERS, reading, recipes_for, snippet
from compat.subjects.scenarios.subject import ScenarioRun
from compat.worker.records import Record
from compat.worker.wire import shortened
from compat.workflows.assembly import describe_run

LEAVES_SHOWN = 200
# A stack, and a topology to load on.
Place = tuple[str, Topology]


@dataclass(frozen=True)
class _Read:
    outcome: Outcome
    recipe: str = ""
    state: Record | None = None
    memory: int = 0  # the worker's peak, above its idle size


def describe(path: Path, show: Say, any_format: bool) -> list[Identified]:
    """With `any_format`, one that is not ours gives an empty list, for the user's own code to load."""
    try:
        found = identify(path)
    except UnknownFormatError:
        if not any_format:
            raise
        return []
    for each in found:
        show(f"{each.path} is {each.what}\n  written by: {each.writers}\n  topology: {each.topology}")
    return found


@dataclass(frozen=True)
class Check:
    path: Path
    found: Sequence[Identified]
    config: Config
    trust: bool
    timeout: float
    show: Say  # for what was found
    say: Say  # for progress

    def by_recipes(self, topologies: Sequence[Topology]) -> Results:
        stacks, prepared = self._stacks()
        results = []
        with Pool(self.timeout, cores()) as pool:
            evaluator = Evaluator(pool, environments_in(prepared))
            for each in self.found:
                reads = self._read(each, list(itertools.product(prepared, topologies)), prepared, evaluator)
                name = "/".join(filter(None, [self.path.resolve().name, each.name]))
                results += [_result(place, name, outcome) for place, outcome in self._compare(each, reads).items()]
        return _results(stacks, prepared, results)

    def by_scenario(self, runs: Sequence[ScenarioRun]) -> Results:
        """The user's `load` gets a private copy, as in any scenario, so it cannot change the original."""
        stacks, prepared = self._stacks()
        results = []
        with Pool(self.timeout, cores()) as pool:
            evaluator = Evaluator(pool, environments_in(prepared))
            for (label, stack), run in itertools.product(prepared.items(), runs):
                history = run.loading(Checkpoint(self.path), label)
                outcome = stack if isinstance(stack, Outcome) else evaluator.ending(history).outcome
                results.append(_result((label, run.load_on), run.id, outcome))
        return _results(stacks, prepared, results)

    def _stacks(self) -> tuple[list[Stack], Prepared]:
        references = self.config.load or [READERS[self.found[0].kind].framework or next(iter(RUNTIMES))]
        [stacks] = chosen_stacks(self.config, references)
        why = next((each.untrusted for each in self.found if each.untrusted), None)
        if self.trust or not why:
            return stacks, prepare_stacks(stacks, self.say)
        detail = f"not tried: {why}. A pickle can run code; if you trust its author, give --trust"
        return stacks, {stack.label: Outcome("unsupported", detail) for stack in stacks}

    def _read(
        self, found: Identified, places: Sequence[Place], prepared: Prepared, evaluator: Evaluator
    ) -> dict[Place, _Read]:
        """In each place, by one recipe after another until one works."""

        def read(place: Place) -> _Read:
            if isinstance(stack := prepared[place[0]], Outcome):
                return _Read(stack)
            failures: list[Outcome] = []
            for recipe in recipes_for(found, place[1], self.trust):
                ending = evaluator.ending(reading(found, recipe, *place))
                outcome = _judged_alone(ending, recipe)
                if outcome.verdict == "pass":
                    state, memory = ending.loaded[0]["state"], max(rank["memory"] for rank in ending.loaded)
                    remarks = [
                        f"by {recipe}",
                        not_compared([state]),
                        *(shortened(each.detail, 200) for each in failures),
                    ]
                    return _Read(Outcome("pass", "; ".join(filter(None, remarks))), recipe, state, memory)
                if outcome.verdict not in ("load-error", "crash"):
                    return _Read(outcome)
                failures.append(Outcome(outcome.verdict, f"{recipe} fails: {outcome.detail}"))
            return _Read(Outcome(failures[0].verdict, "; ".join(failure.detail for failure in failures)))

        return dict(zip(places, in_threads(read, places, cores()), strict=True))

    def _compare(self, found: Identified, reads: Mapping[Place, _Read]) -> dict[Place, Outcome]:
        places = {f"{label} on {topology}": (label, topology) for label, topology in reads}
        states = {name: state for name, place in places.items() if (state := reads[place].state)}
        differing = disagreements(states)
        if good := [name for name in states if name not in differing]:
            self._show(found, good[-1], reads[places[good[-1]]], states[good[-1]])
        if states:
            agreement = "DO NOT AGREE" if differing else "agree on every byte"
            self.show(f"It loads in {len(states)} of {len(reads)}, and those {agreement}.")
        outcomes = {place: read.outcome for place, read in reads.items()}
        for name, symptom in differing.items():
            outcomes[places[name]] = Outcome(symptom.verdict, f"{symptom.text}; {outcomes[places[name]].detail}")
        return outcomes

    def _show(self, found: Identified, place: str, read: _Read, state: Record) -> None:
        leaves = [(path, node) for path, node in nodes(state) if node["kind"] != "container" or not node["items"]]
        self.show(f"\nIts {len(leaves)} leaves:")
        for path, leaf in leaves[:LEAVES_SHOWN]:
            what = f"{leaf['dtype']}{leaf['shape']}" if leaf["kind"] == "array" else leaf["type"]
            self.show(f"  {'/'.join(path)}: {what}")
        if len(leaves) > LEAVES_SHOWN:
            self.show(f"  and {len(leaves) - LEAVES_SHOWN} more")
        memory = f"{read.memory / 1e6:,.0f} MB"
        self.show(f"\nThis code loaded it in {place}, using {memory} above the worker's idle memory:\n")
        self.show(snippet(found, read.recipe))


def _judged_alone(ending: Ending, recipe: str) -> Outcome:
    """What can be said of one load without any other."""
    if ending.outcome.verdict != "pass":
        return ending.outcome
    first, *others = (rank["state"] for rank in ending.loaded)
    if symptom := next(filter(None, (worst_difference(first, other) for other in others)), None):
        return Outcome("corrupt", f"{recipe} gives the ranks different values ({symptom.text})")
    return Outcome("load-error", "it loads as an empty tree") if _is_empty(first) else ending.outcome


def _is_empty(state: Record) -> bool:
    return is_hollow(state) and not not_compared([state])


def _result(place: Place, name: str, outcome: Outcome) -> Result:
    where = {"save": None, "save_on": None, "load": place[0], "load_on": place[1]}
    return Result.model_validate(
        where | {"kind": "check", "case": name, "verdict": outcome.verdict, "detail": outcome.detail}
    )


def _results(stacks: Sequence[Stack], prepared: Prepared, results: Sequence[Result]) -> Results:
    infos = {stack.label: stack_info(stack, prepared.get(stack.label)) for stack in stacks}
    return recognised(Results(run=describe_run(), stacks=infos, results=tuple(results)))
