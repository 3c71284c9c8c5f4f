"""Name a failure's cause from control runs: within each of its stacks, and with the topology held still."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compat.cases.layout import mirrored
from compat.cases.model import STEPS, Case
from compat.results import Cause, Occurrence
from compat.running.journal import Journal
from compat.trials import Subject, Trial, held_still
from compat.verdicts import COMPARED, Outcome, Symptom

EXPORT_MARK = "during the export"


@dataclass(frozen=True)
class Sighting:
    trial: Trial
    symptom: Symptom


def occurrences(sightings: Sequence[Sighting], journal: Journal) -> list[Occurrence]:
    """Two batches, because the second control is needed only where the first ones show nothing."""
    outcomes = dict(journal.evaluate(trial for each in sightings for trial in _within(each, journal)))
    unclear = [s for s in sightings if _is_native(s, journal) and not _shown(s, _within(s, journal), outcomes)]
    outcomes |= journal.evaluate(_across(each) for each in unclear if each.symptom.verdict != "save-error")
    return [(_native if _is_native(s, journal) else _hop)(s, outcomes, journal) for s in sightings]


def _is_native(sighting: Sighting, journal: Journal) -> bool:
    subject = sighting.trial.subject
    if isinstance(subject, Case):
        return subject.save.framework == subject.load.framework
    save, load = (set(journal.evaluator.environments[label].frameworks) for label in sighting.trial.cell)
    return bool(save & load) or not (save and load)


def _within(sighting: Sighting, journal: Journal) -> list[Trial]:
    trial = sighting.trial
    if sighting.symptom.verdict == "save-error":
        return []
    if not _is_native(sighting, journal):
        back: Subject = (
            mirrored(trial.subject) if isinstance(trial.subject, Case) else held_still(trial.subject, "save")
        )
        return [Trial(back, trial.save, trial.save)]
    subjects = [trial.subject, *(held_still(trial.subject, step) for step in STEPS)]
    return [Trial(subject, stack, stack) for subject in subjects for stack in trial.cell]


def _across(sighting: Sighting) -> Trial:
    return Trial(held_still(sighting.trial.subject, "save"), *sighting.trial.cell)


def _shown(sighting: Sighting, controls: Sequence[Trial], outcomes: Mapping[Trial, Outcome]) -> list[Trial]:
    """A scenario's paths have a meaning, so the same symptom elsewhere in its state is another matter."""
    depth = 0 if isinstance(sighting.trial.subject, Case) else 1
    wanted = (sighting.symptom.signature, sighting.symptom.path[:depth])
    return [c for c in controls if any((s.signature, s.path[:depth]) == wanted for s in outcomes[c].symptoms)]


def _native(sighting: Sighting, outcomes: Mapping[Trial, Outcome], journal: Journal) -> Occurrence:
    trial = sighting.trial
    if sighting.symptom.verdict == "save-error":
        return Occurrence(save=trial.save, load=trial.load, cause="stack", fails_within=(trial.save,))
    controls = _within(sighting, journal)
    moved, still = controls[:2], controls[2:]
    within = tuple(dict.fromkeys(control.save for control in _shown(sighting, still, outcomes)))
    cause: Cause = "undetermined"
    # A control that failed in some other way rules nothing out.
    if within:
        cause = "stack"
        # What the saving stack lacks or cannot do either is not lost by the move.
        if not any(outcomes[control].verdict == "pass" for control in still if control.save == trial.save):
            within = tuple(dict.fromkeys((trial.save, *within)))
    elif _shown(sighting, moved, outcomes):
        cause = "topology" if any(outcomes[control].verdict in COMPARED for control in still) else cause
    elif trial.save != trial.load and any(outcomes[control].verdict in COMPARED for control in moved):
        if _shown(sighting, [_across(sighting)], outcomes):
            cause = "version"
        elif outcomes[_across(sighting)].verdict in COMPARED:
            cause = "both"
    return Occurrence(save=trial.save, load=trial.load, cause=cause, fails_within=within)


def _hop(sighting: Sighting, outcomes: Mapping[Trial, Outcome], journal: Journal) -> Occurrence:
    """If the stack that made an export cannot read its state back either, the export lost it."""
    trial = sighting.trial
    if sighting.symptom.verdict == "save-error":
        if EXPORT_MARK in sighting.symptom.text:
            return Occurrence(save=trial.save, load=trial.load, cause="export")
        return Occurrence(save=trial.save, load=trial.load, cause="save", fails_within=(trial.save,))
    [back] = (outcomes[control] for control in _within(sighting, journal))
    lost = any(symptom.path == sighting.symptom.path or not sighting.symptom.path for symptom in back.symptoms)
    cause: Cause = "load" if back.verdict in COMPARED else "undetermined"
    if lost or back.verdict == "load-error":
        cause = "export"
    return Occurrence(save=trial.save, load=trial.load, cause=cause)
