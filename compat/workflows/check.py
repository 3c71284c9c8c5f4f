"""Run `check`: load each item of a checkpoint in each stack, and compare the loads with each other."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from compat.checkpoints.formats.arrays import HDF5, KERAS_READER
from compat.checkpoints.formats.huggingface import is_needed_to_resume
from compat.checkpoints.formats.orbax import MANAGER_READER, ORBAX
from compat.checkpoints.inventory import Inventory, take_inventory
from compat.checkpoints.item import Item
from compat.engine.evaluate import Evaluator
from compat.engine.steps import Ending
from compat.findings.known import known_findings
from compat.findings.recognition import with_hints, with_resemblances
from compat.judge.differences import disagreements
from compat.judge.records import nodes
from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.history import Checkpoint
from compat.model.results import Result, Results
from compat.model.runtimes import RUNTIMES
from compat.model.topology import Topology
from compat.model.verdicts import Outcome
from compat.planning.config import Config
from compat.planning.request import Prepared, Say, chosen_stacks, environments_in, prepare_stacks, stack_info
from compat.processes.pool import Pool, cores, in_background, in_threads
from compat.report.check_report import BY_H5PY, MANAGER_REFUSES, CheckReport, ItemLoads, ModelResumes
from compat.stacks.catalog import Stack, with_imported_libraries, with_libraries
from compat.subjects.scenario import ScenarioRun
from compat.subjects.scenario_source import imported_names
from compat.worker.checkpoints.arrays import LOADED, NEEDS_KERAS, NEEDS_TRUST, WEIGHTS_ALONE
from compat.workflows import reading
from compat.workflows.assembly import describe_run
from compat.workflows.reading import KeepOptions, Place, ReadResult
from compat.workflows.trainer_resume import findings_behind, resume_outcome, trained_in


@dataclass(frozen=True)
class Check:
    inventory: Inventory
    config: Config
    trust: bool
    timeout: float
    say: Say

    def load_with_recipes(self, topologies: Sequence[Topology]) -> CheckReport:
        items = [item for item in self.inventory.items if not item.is_json]
        stacks = self._stacks()
        # Any other format may need Keras, or unpickle a library's class.
        if all(item.format is ORBAX for item in items):
            stacks = [with_libraries(stack, ()) for stack in stacks]
        prepared = prepare_stacks(stacks, self.say) if not all(map(self._refusal, items)) else {}
        places = list(itertools.product(dict.fromkeys(stack.label for stack in stacks), topologies))
        # The report needs the findings, which are read while the stacks import.
        with Pool(self.timeout, cores()) as pool, in_background(known_findings):
            evaluator = Evaluator(pool, environments_in(prepared))

            def read(task: tuple[Item, Place]) -> ReadResult:
                item, place = task
                if isinstance(stack := self._refusal(item) or prepared[place[0]], Outcome):
                    return ReadResult(stack)
                return _read(item, self.inventory, place, self.trust, evaluator)

            reads = iter(in_threads(read, list(itertools.product(items, places)), cores()))
            loads = [_compare_loads(item, {place: next(reads) for place in places}) for item in items]
            models = list(self._resume_models(loads, evaluator))
        rows = [(place, self._case(each.item), outcome) for each in loads for place, outcome in each.outcomes.items()]
        results = _results(stacks, prepared, rows)
        resumes = [
            with_hints(
                _result((label, "1x1"), f"{self._case(each.model.weights)} as {each.model.name}", outcome),
                findings_behind(outcome, results.stacks[label]),
            )
            for each in models
            for label, outcome in each.outcomes.items()
        ]
        results = revise(results, results=(*results.results, *resumes))
        return CheckReport(self.inventory, results, stacks, loads, models=models)

    def load_with_scenario(self, start: Checkpoint, runs: Sequence[ScenarioRun]) -> CheckReport:
        """Run the user's `load` on a private copy, as in any scenario, so that it cannot change the original."""
        stacks = [with_imported_libraries(stack, imported_names(runs[0].path)) for stack in self._stacks()]
        results = []
        unsafe = [item for item in self.inventory.items if self._refusal(item) and item.framework == "torch"]
        prepared: Prepared
        if needed := [item for item in unsafe if is_needed_to_resume(item) or item.path == start.path]:
            refusal = _not_tried("; ".join(f"{item.path.name}: {item.untrusted}" for item in needed))
            prepared = {stack.label: refusal for stack in stacks}
        else:
            prepared = prepare_stacks(stacks, self.say)
            start = replace(start, left_out=tuple(file for item in unsafe for file in item.files))
        with Pool(self.timeout, cores()) as pool:
            evaluator = Evaluator(pool, environments_in(prepared))
            for (label, stack), run in itertools.product(prepared.items(), runs):
                outcome = (
                    stack if isinstance(stack, Outcome) else evaluator.ending(run.load_history(start, label)).outcome
                )
                results.append(((label, run.load_on), run.id, outcome))
        return CheckReport(self.inventory, _results(stacks, prepared, results), stacks, left_out=start.left_out)

    def _resume_models(self, loads: Sequence[ItemLoads], evaluator: Evaluator) -> Iterator[ModelResumes]:
        """Ask the Trainer of each stack that has read a model's weights."""
        for model in trained_in(self.inventory, self.trust):
            [read] = (each.outcomes for each in loads if each.item is model.weights)
            labels = list(dict.fromkeys(label for (label, _), o in read.items() if o.verdict == "pass" and model.name))
            outcomes = in_threads(partial(resume_outcome, model, evaluator=evaluator), labels, cores())
            yield ModelResumes(model, {label: o for label, o in zip(labels, outcomes, strict=True) if o})

    def _case(self, item: Item) -> str:
        return "/".join(filter(None, [self.inventory.path.resolve().name, item.name]))

    def _stacks(self) -> list[Stack]:
        needed = dict.fromkeys(filter(None, (item.framework for item in self.inventory.items)))
        return chosen_stacks(self.config, self.config.load or list(needed or RUNTIMES)[: len(needed) or 1])[0]

    def _refusal(self, item: Item) -> Outcome | None:
        return _not_tried(item.untrusted) if item.untrusted and not self.trust else None


def quick_check(path: Path, stack: str, evaluator: Evaluator) -> Outcome:
    """Return what `check --trust` says of a folder, in one stack that is ready. A refusal is `load-error`."""
    try:
        inventory = take_inventory(path)
        inventory.require_whole(for_resume=True)
    except UsageError as error:
        return Outcome("load-error", str(error))
    for item in (item for item in inventory.items if not item.is_json):
        read = _read(item, inventory, (stack, "1x1"), True, evaluator)
        if read.outcome.verdict != "pass":
            return Outcome(read.outcome.verdict, read.outcome.detail)
    for model in trained_in(inventory, trust=True):
        if model.name and (outcome := resume_outcome(model, stack, evaluator)) and outcome.verdict != "pass":
            return outcome
    if inventory.unknown:
        return Outcome("unsupported", f"{inventory.unknown[0]} is in no known format")
    return Outcome("pass")


def _not_tried(why_untrusted: str) -> Outcome:
    return Outcome("unsupported", f"not tried: {why_untrusted}. {reading.TRUST_ADVICE}")


def _read(item: Item, inventory: Inventory, place: Place, trust: bool, evaluator: Evaluator) -> ReadResult:
    """Read the leaves, and then ask the library that will resume, where it has more to object to."""
    recipes = reading.usual_recipes(item, place[1], trust)
    read = reading.read_by_recipes(item, recipes, place, KeepOptions("census"), evaluator)
    if read.outcome.verdict != "pass":
        return read
    if item.format is HDF5:
        outcome = _keras_outcome(reading.ask_library(KERAS_READER, item.path, place[0], trust, evaluator))
        return replace(read, outcome=outcome) if outcome.verdict == "pass" else ReadResult(outcome)
    step, refusal = item.path.parent, None
    if step in inventory.managed and item is next(e for e in inventory.items if e.path.parent == step):
        refusal = reading.library_refusal(MANAGER_READER, step, place[0], MANAGER_REFUSES, evaluator)
    elif item.path.name == "optimizer.pt":
        refusal = reading.trainer_refusal(step, place[0], evaluator)
    return ReadResult(refusal) if refusal else read


def _keras_outcome(ending: Ending) -> Outcome:
    if ending.outcome.verdict != "pass":
        return Outcome(ending.outcome.verdict, f"h5py reads it, but Keras does not restore it: {ending.outcome.detail}")
    answers = [path for path, node in nodes(ending.loaded[0]["state"]) if node["kind"] != "container"]
    names = ", ".join(path[-1] for path in answers)
    return {
        LOADED: Outcome("pass", "by keras.models.load_model"),
        WEIGHTS_ALONE: Outcome("pass", BY_H5PY),
        NEEDS_KERAS: Outcome("unsupported", "h5py reads it, but the stack has no Keras with a backend to load it"),
        NEEDS_TRUST: Outcome(
            "unsupported",
            f"h5py reads it, but Keras was not asked, since the model would run {names}. If that is your own code, "
            "give --scenario; if the stack has it and you trust the file's author, give --trust",
        ),
    }[answers[0][0]]


def _compare_loads(item: Item, reads: Mapping[Place, ReadResult]) -> ItemLoads:
    places = {f"{label} on {topology}": (label, topology) for label, topology in reads}
    states = {name: state for name, place in places.items() if (state := reads[place].state)}
    differing = disagreements(states)
    outcomes = {place: read.outcome for place, read in reads.items()}
    for name, symptom in differing.items():
        outcomes[places[name]] = Outcome(symptom.verdict, f"{symptom.text}; {outcomes[places[name]].detail}")
    loads = ItemLoads(item, outcomes, len(states), not differing)
    if not (good := [name for name in states if name not in differing]):
        return loads
    read = reads[places[good[-1]]]
    return replace(loads, place=good[-1], state=read.state, recipe=read.recipe, memory=read.memory)


def _result(place: Place, name: str, outcome: Outcome) -> Result:
    where = {"kind": "check", "case": name, "save": None, "save_on": None, "load": place[0], "load_on": place[1]}
    return Result.model_validate(where | {"verdict": outcome.verdict, "detail": outcome.detail})


def _results(stacks: Sequence[Stack], prepared: Prepared, rows: Sequence[tuple[Place, str, Outcome]]) -> Results:
    infos = {stack.label: stack_info(stack, prepared.get(stack.label)) for stack in stacks}
    results = tuple(_result(*row) for row in rows)
    tracebacks = {result.key: outcome.traceback for result, (*_, outcome) in zip(results, rows, strict=True)}
    return with_resemblances(Results(run=describe_run(), stacks=infos, results=results), tracebacks)
