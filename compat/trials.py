"""A trial is a case or a scenario with the stack that saves it and the stack that loads it."""

from dataclasses import dataclass

from compat.cases import layout
from compat.cases.features import Features, TextPath, case_features, topology_features
from compat.cases.model import STEPS, Case, Step, walk
from compat.files import replace
from compat.scenarios import ScenarioRun
from compat.topology import Topology, processes

Subject = Case | ScenarioRun


@dataclass(frozen=True)
class Trial:
    subject: Subject
    save: str
    load: str

    @property
    def cell(self) -> tuple[str, str]:
        return self.save, self.load

    def stack(self, step: Step) -> str:
        return self.save if step == "save" else self.load


def topology(subject: Subject, step: Step) -> Topology:
    if isinstance(subject, Case):
        return subject.side(step).topology
    return subject.save_on if step == "save" else subject.load_on


def is_guard(subject: Subject) -> bool:
    return isinstance(subject, Case) and subject.guard is not None


def is_ours(subject: Subject) -> bool:
    return isinstance(subject, Case) or subject.built_in


def features(subject: Subject, path: TextPath = ()) -> Features:
    if isinstance(subject, Case):
        return case_features(subject, path)
    return frozenset({f"scenario:{subject.id}", *topology_features(subject.save_on, subject.load_on)})


def held_still(subject: Subject, step: Step) -> Subject:
    if isinstance(subject, Case):
        return layout.held_still(subject, step)
    kept = subject.parameters(step)
    fields: dict[str, object] = {}
    for side in STEPS:
        fields[f"{side}_on"] = topology(subject, step)
        fields[f"{side}_parameters"] = tuple((k, kept.get(k, v)) for k, v in subject.parameters(side).items())
    return replace(subject, **fields)


def size(subject: Subject) -> tuple[int, ...]:
    """For choosing the example that is easiest to read and cheapest to run."""
    ranks = sum(processes(topology(subject, step)) for step in STEPS)
    return (0, len(list(walk(subject.tree))), ranks) if isinstance(subject, Case) else (1, 0, ranks)
