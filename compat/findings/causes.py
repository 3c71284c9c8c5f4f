"""Name a failure's cause from control runs: within each of its stacks, and with the topology held still."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from compat.engine.journal import Journal
from compat.model.history import ACTIONS
from compat.model.results import Cause, Occurrence
from compat.model.verdicts import SILENT, Outcome, Symptom
from compat.subjects.subject import Trial

# A control shows the symptom, is clean of it, fails in another way, or tells nothing.
Reading = Literal["shows", "clean", "fails", "unknown"]


@dataclass(frozen=True)
class Sighting:
    trial: Trial
    symptom: Symptom


def occurrences(sightings: Sequence[Sighting], journal: Journal) -> list[Occurrence]:
    """Two batches, because the second control is needed only where the first ones show nothing."""
    outcomes = dict(journal.evaluate(trial for each in sightings for trial in _within(each, journal)))
    unclear = [
        each
        for each in sightings
        if _is_native(each, journal) and _readings(each, _within(each, journal)[:2], outcomes) == {"clean"}
    ]
    outcomes |= journal.evaluate(map(_across, unclear))
    return [(_native if _is_native(s, journal) else _hop)(s, outcomes, journal) for s in sightings]


def _is_native(sighting: Sighting, journal: Journal) -> bool:
    environments = journal.evaluator.environments
    save, *_, load = (
        set(step.frameworks_among(environments[step.stack].frameworks)) for step in sighting.trial.history.steps
    )
    return bool(save & load) or not (save and load)


def _within(sighting: Sighting, journal: Journal) -> list[Trial]:
    """For each of the two stacks: the same move, and then each of its two topologies held still."""
    trial = sighting.trial
    if sighting.symptom.verdict == "save-error":
        return []
    if not _is_native(sighting, journal):
        return [Trial(trial.subject.read_back(), trial.save, trial.save)]
    subjects = [trial.subject, *(trial.subject.held_still(action) for action in ACTIONS)]
    return [Trial(subject, stack, stack) for subject in subjects for stack in trial.cell]


def _across(sighting: Sighting) -> Trial:
    return Trial(sighting.trial.subject.held_still("save"), *sighting.trial.cell)


def _reading(sighting: Sighting, control: Outcome) -> Reading:
    """What a control says about a symptom."""
    symptom = sighting.symptom
    # Where keys have a meaning, the same symptom elsewhere in the state is another matter.
    depth = 1 if sighting.trial.subject.conduct.made_up_keys is None else 0
    if any(
        (other.fingerprint, other.path[:depth]) == (symptom.fingerprint, symptom.path[:depth])
        for other in control.symptoms
    ):
        return "shows"
    if control.verdict == "harness-error":
        return "unknown"
    if control.verdict == "unsupported":
        return "fails"
    # An error, and any symptom of the whole state, has the empty path, which is in the way of every other.
    in_the_way = [other for other in control.symptoms if all(map(str.__eq__, other.path, symptom.path))]
    if not in_the_way:
        return "clean"
    milder = symptom.verdict != "changed" and all(other.verdict == "changed" for other in in_the_way)
    return "unknown" if milder else "fails"


def _readings(sighting: Sighting, controls: Iterable[Trial], outcomes: Mapping[Trial, Outcome]) -> set[Reading]:
    return {_reading(sighting, outcomes[control]) for control in controls}


def _native(sighting: Sighting, outcomes: Mapping[Trial, Outcome], journal: Journal) -> Occurrence:
    """Only a clean control rules a cause out."""
    trial = sighting.trial
    if sighting.symptom.verdict == "save-error":
        return Occurrence(save=trial.save, load=trial.load, cause="stack", fails_within=(trial.save,))
    controls = _within(sighting, journal)
    moved, still = (
        {stack: _readings(sighting, (each for each in some if each.save == stack), outcomes) for stack in trial.cell}
        for some in (controls[:2], controls[2:])
    )
    within = tuple(stack for stack in still if "shows" in still[stack])
    cause: Cause = "undetermined"
    if within:
        cause = "stack"
        # What the saving stack lacks or cannot do either is not lost by the move.
        if still[trial.save] == {"fails"}:
            within = (trial.save, *within)
    elif any(moved[stack] == {"shows"} and still[stack] == {"clean"} for stack in trial.cell):
        cause = "topology"
    elif trial.save != trial.load and all(readings == {"clean"} for readings in moved.values()):
        by_reading: dict[Reading, Cause] = {"shows": "version", "clean": "both"}
        cause = by_reading.get(_reading(sighting, outcomes[_across(sighting)]), cause)
    return Occurrence(save=trial.save, load=trial.load, cause=cause, fails_within=within)


def _hop(sighting: Sighting, outcomes: Mapping[Trial, Outcome], journal: Journal) -> Occurrence:
    """If the stack that made an export cannot read its state back either, the export lost it."""
    trial = sighting.trial
    if sighting.symptom.verdict == "save-error":
        if sighting.symptom.during == "export":
            return Occurrence(save=trial.save, load=trial.load, cause="export")
        return Occurrence(save=trial.save, load=trial.load, cause="save", fails_within=(trial.save,))
    [back] = (outcomes[control] for control in _within(sighting, journal))
    reading = _reading(sighting, back)
    cause: Cause = "load" if reading == "clean" else "undetermined"
    if reading == "shows" or (reading == "fails" and back.verdict in ("load-error", *SILENT)):
        cause = "export"
    return Occurrence(save=trial.save, load=trial.load, cause=cause)
