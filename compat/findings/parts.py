"""Give a workload's result a verdict for each of its parts: its weights, its training state, and how it goes on."""

from collections.abc import Mapping

from compat.engine.journal import Journal
from compat.model.setup import PARTS, Part
from compat.model.verdicts import COMPARED, Outcome, Symptom, Verdict
from compat.subjects.subject import Trial

PartVerdicts = Mapping[Trial, dict[Part, Verdict]]


def part_verdicts(outcomes: Mapping[Trial, Outcome], journal: Journal) -> PartVerdicts:
    """A load that ends in an error says nothing of the earlier parts, so those are then loaded by themselves."""
    asked = {
        trial: {
            part: Trial(subject, *trial.cell) if outcome.verdict in ("load-error", "crash") else trial
            for part, subject in parts.items()
        }
        for trial, outcome in outcomes.items()
        if (parts := trial.subject.parts())
    }
    narrower = (each for by_part in asked.values() for each in by_part.values() if each not in outcomes)
    known = {**outcomes, **dict(journal.evaluate(narrower))}
    return {trial: {part: _verdict(part, known[each]) for part, each in asked[trial].items()} for trial in asked}


def _verdict(part: Part, outcome: Outcome) -> Verdict:
    """Symptoms come worst first."""
    if outcome.verdict not in COMPARED:
        return outcome.verdict
    return next((symptom.verdict for symptom in outcome.symptoms if part in _parts_hit(symptom)), "pass")


def _parts_hit(symptom: Symptom) -> tuple[Part, ...]:
    if not symptom.path:
        return PARTS
    return tuple(part for part in PARTS if part == symptom.path[0]) or ("continuation",)
