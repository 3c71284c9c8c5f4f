"""Give a workload's result a verdict for each of its parts: its weights, its training state, and how it goes on."""

from collections.abc import Mapping

from compat.engine.journal import Journal
from compat.model.setup import PARTS, Part
from compat.model.verdicts import COMPARED, Outcome, Symptom, Verdict
from compat.subjects.subject import Subject, Trial

PartVerdicts = Mapping[Trial, dict[Part, Verdict]]


def part_verdicts(outcomes: Mapping[Trial, Outcome], journal: Journal) -> PartVerdicts:
    asked = {
        trial: {part: Trial(subject, *trial.cell) for part, subject in parts.items()}
        for trial, outcome in outcomes.items()
        if (parts := subjects_for_parts(trial.subject, outcome))
    }
    narrower = (each for by_part in asked.values() for each in by_part.values() if each not in outcomes)
    known = {**outcomes, **dict(journal.evaluate(narrower))}
    return {trial: {part: verdict_of(part, known[each]) for part, each in asked[trial].items()} for trial in asked}


def subjects_for_parts(subject: Subject, outcome: Outcome) -> dict[Part, Subject]:
    """Return the subject that decides each part. An error says nothing of earlier parts, so those are loaded alone."""
    is_error = outcome.verdict in ("load-error", "crash")
    return {part: narrower if is_error else subject for part, narrower in subject.parts().items()}


def verdict_of(part: Part, outcome: Outcome) -> Verdict:
    """Return the verdict of the first symptom that hits the part. Symptoms are sorted, so that is the worst."""
    if outcome.verdict not in COMPARED:
        return outcome.verdict
    return next((symptom.verdict for symptom in outcome.symptoms if part in parts_hit(symptom)), "pass")


def parts_hit(symptom: Symptom) -> tuple[Part, ...]:
    if not symptom.path:
        return PARTS
    return tuple(part for part in PARTS if part == symptom.path[0]) or ("continuation",)
