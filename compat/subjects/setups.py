"""Make a subject of a setup, which runs its trainer as a scenario with the arguments that its hazards set."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from compat.model.files import revise
from compat.model.history import ACTIONS, Conduct, History, Step
from compat.model.results import Kind
from compat.model.setup import MODEL, PARTS, USUAL_STEPS, Part, Setup
from compat.model.topology import Topology, devices, local_devices, processes
from compat.model.verdicts import TextPath
from compat.subjects.excerpt import Excerpt
from compat.subjects.scenario import ScenarioRun, scenario_run
from compat.subjects.subject import PITFALL, Features, ScriptParts, topology_features
from compat.subjects.workloads import Arguments, Hazard, Registry, Trainer, catalog
from compat.worker.messages import Action, Call

# In an older jaxlib, gloo deadlocks when several devices of several processes take part in a training step.
COLLECTIVES = "jaxlib>=0.4.33"
_scenario_run = functools.cache(scenario_run)


@dataclass(frozen=True)
class TrainingSubject:
    setup: Setup
    held: Action | None = None  # in a control, both sides split the state as this action does
    upto: Part | None = None  # the last part that its load looks at, if not the last of all
    last: Part | None = None  # the last part that it has at all, if it leaves out some of its workload's
    case = None

    @property
    def id(self) -> str:
        return self.setup.id

    @property
    def kind(self) -> Kind:
        return "setup" if self.generated else "scenario"

    @property
    def generated(self) -> bool:
        return not self.setup.workload

    @property
    def size(self) -> tuple[int, ...]:
        ranks = processes(self.setup.save_on) + processes(self.setup.load_on)
        return 3 if self._rolls_back else 2, len(self.setup.hazards), ranks

    @functools.cached_property
    def conduct(self) -> Conduct:
        tidy = self._run.conduct.tidy and not any(hazard.own_ranks for hazard in self._hazards)
        return replace(self._run.conduct, name=self.id, tidy=tidy)

    @property
    def libraries(self) -> set[str]:
        needs = [self._trainer.libraries, *(hazard.libraries for hazard in self._hazards)]
        if workload := catalog().workloads.get(self.setup.workload or ""):
            needs += workload.libraries, workload.helpers
        return {name for names in needs for name in names}

    @property
    def file(self) -> str:
        """Return its scenario, as seen from matrix/."""
        own = (each.file for each in self._hazards if isinstance(each, Registry) and each.file)
        return next(own, self._trainer.file)

    def topology(self, action: Action) -> Topology:
        return self.setup.save_on if action == "save" else self.setup.load_on

    def history(self, save: str, load: str) -> History:
        """In a rollback, the run begins in the stack that loads in the end, and `save` has resumed it."""
        plain = self._run.history(save, load)
        saving, loading = map(self._with_requirements, plain.steps)
        if not self._rolls_back:
            return History(plain.id, (saving, loading), self.conduct)
        first, resuming = map(self._with_requirements, self._before_the_rollback.history(load, save).steps)
        steps = (
            replace(first, premise="there is nothing to roll back, because the first save fails"),
            replace(resuming, save=saving.save, premise="there is nothing to roll back, because the way here fails"),
            loading,
        )
        return History(plain.id, steps, self.conduct)

    def parts(self) -> dict[Part, Self]:
        if not self.setup.workload:
            return {}
        parts = catalog().workloads[self.setup.workload].parts
        *earlier, last = parts[: PARTS.index(self._last or PARTS[-1]) + 1]
        return {**{part: replace(self, upto=part) for part in earlier}, last: self}

    def features(self, path: TextPath = ()) -> Features:
        return self._features

    @functools.cached_property
    def _features(self) -> Features:
        setup = self.setup
        found = {f"trainer:{setup.trainer}", *topology_features(setup.save_on, setup.load_on)}
        found |= {f"hazard:{name}" for name in setup.hazards}
        if setup.model:
            found.add(f"registry:{MODEL}")
        elif setup.workload:
            found |= {f"workload:{setup.workload}", f"move:{setup.move}"}
        if any(hazard.pitfall for hazard in self._hazards):
            found.add(PITFALL)
        for action in ACTIONS:
            found.add(f"{action}-on:{self.topology(action)}")
            found |= {f"{action}-with:{name}={str(value).lower()}" for name, value in self._arguments(action).items()}
        return frozenset(found)

    def triggers(self, path: TextPath = ()) -> Features:
        if self.setup.model:  # so that the models which fail for one cause make one finding
            return frozenset({f"trainer:{self.setup.trainer}", f"registry:{MODEL}"})
        if self.setup.workload:
            return frozenset({f"workload:{self.setup.workload}"})
        return frozenset(each for each in self.features() if "-with:" not in each and "-on:" not in each) - {PITFALL}

    def with_topology_of(self, action: Action) -> Self:
        on = self.topology(action)
        return replace(self, setup=revise(self.setup, save_on=on, load_on=on), held=action)

    def without_crossing(self) -> Self:
        return self.with_topology_of("save")

    def shrink(self, still_fails: Callable[[Self], bool], budget: int) -> Self:
        best, tried = self, {self}
        while len(tried) <= budget:
            candidates = (replace(best, setup=setup) for setup in _simpler_setups(best.setup, best._trainer))
            if not (candidate := next((each for each in candidates if each not in tried), None)):
                break
            tried.add(candidate)
            if still_fails(candidate):
                best = candidate
        return best

    def files(self) -> dict[str, str]:
        return self._run.files()

    def script(self, excerpt: Excerpt) -> ScriptParts:
        return self._run.script(excerpt, self._before_the_rollback if self._rolls_back else None)

    @property
    def _trainer(self) -> Trainer:
        return catalog().trainer_of(self.setup)

    @property
    def _hazards(self) -> list[Hazard]:
        return list(map(self._trainer.hazard, self.setup.hazards))

    @property
    def _rolls_back(self) -> bool:
        return self.setup.move == "rollback"

    @property
    def _last(self) -> Part | None:
        """A rollback leaves out the continuation, since another random draw after the upgrade would hide its result."""
        return "training" if self._rolls_back else self.last

    def _arguments(self, action: Action) -> Arguments:
        found = {**self._trainer.defaults}
        for hazard in self._hazards:
            found |= hazard.both
        for hazard in self._hazards:
            # An argument that only `load` gets says how to load, and not how to split. So a control keeps it.
            split = {name: value for name, value in hazard.load.items() if name in hazard.both}
            found |= split if (self.held or action) == "load" else {}
            found |= {name: value for name, value in hazard.load.items() if action == "load" and name not in split}
        return found

    def _scenario(self, save: Arguments, load: Arguments) -> ScenarioRun:
        setup, common = self.setup, Arguments()
        if not self._trainer.is_loader:
            common["steps"] = setup.steps
        if setup.workload and self._trainer.draws:
            common["draw"] = True
        if self._last:
            common["upto"] = self._last
        save, load = self._arguments("save") | common | save, self._arguments("load") | common | load
        file, on = self.file, (setup.save_on, setup.load_on)
        return _scenario_run(setup.trainer, file, *on, tuple(save.items()), tuple(load.items()))

    @functools.cached_property
    def _run(self) -> ScenarioRun:
        return self._scenario({"again": True} if self._rolls_back else {}, {"upto": self.upto} if self.upto else {})

    @property
    def _before_the_rollback(self) -> ScenarioRun:
        return self._scenario({}, {})

    def _with_requirements(self, step: Step) -> Step:
        more = [name for hazard in self._hazards for name in hazard.requires]
        step = replace(step, preload=(*step.preload, *more))
        if processes(step.topology) > 1 and local_devices(step.topology) > 1:
            more.append(COLLECTIVES)

        def add_requirements(call: Call | None) -> Call | None:
            if call:
                call = call.copy()
                call["requires"] = [*call["requires"], *more]
            return call

        return replace(step, load=add_requirements(step.load), save=add_requirements(step.save))


def _simpler_setups(setup: Setup, trainer: Trainer) -> Iterator[Setup]:
    """Yield setups with fewer hazards, then with smaller topologies, and then with the usual number of steps."""
    yield revise(setup, hazards=())
    for name in setup.hazards:
        yield revise(setup, hazards=tuple(other for other in setup.hazards if other != name))
    by_size = sorted(set(trainer.topologies), key=lambda on: (processes(on), devices(on), local_devices(on)))
    for on in by_size[: min(map(by_size.index, {setup.save_on, setup.load_on} & set(by_size)), default=0) + 1]:
        yield revise(setup, save_on=on, load_on=on)
    for field in () if trainer.is_loader else ("save_on", "load_on"):
        smaller = by_size[: by_size.index(getattr(setup, field))] if getattr(setup, field) in by_size else ()
        yield from (revise(setup, **{field: on}) for on in smaller)
    yield revise(setup, steps=USUAL_STEPS)
