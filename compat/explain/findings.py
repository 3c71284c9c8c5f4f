"""Turn groups of symptoms into findings: rerun, find the cause in each cell, and try the workaround there."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compat.cases.model import Case
from compat.expected import Expectation
from compat.explain.causes import Sighting, occurrences
from compat.explain.groups import Group, Known, sightings_in
from compat.explain.script import example_of
from compat.explain.workarounds import try_workarounds, with_workaround
from compat.files import replace
from compat.results import Cell, Finding, Occurrence, Stale
from compat.running.journal import Journal
from compat.stacks.catalog import Stack
from compat.trials import Trial, features, is_guard
from compat.verdicts import COMPARED, FAILURES, Outcome

RERUNS = 2


@dataclass(frozen=True)
class Explained:
    findings: list[Finding]
    workarounds: dict[Trial, Outcome] = field(default_factory=dict)


def unexplained(groups: Sequence[Group], stacks: Mapping[str, Stack], known: Known) -> Explained:
    """What can be said without running anything more."""
    findings = []
    for group in groups:
        symptom, entry = group.example.symptom, group.entry
        needs = sorted(group.needs)
        plain = symptom.fault.removeprefix(f"{symptom.verdict}: ")
        described = {name: getattr(entry, name) for name in ("title", "reason", "upstream", "first_changed") if entry}
        cells = dict.fromkeys(sighting.trial.cell for sighting in group.sightings)
        fields = {
            "id": group.id,
            "title": f"{plain[:1].upper()}{plain[1:]}" + (f" ({', '.join(needs)})" if needs else ""),
            "verdict": symptom.verdict,
            "signature": symptom.fault,
            "needs": needs,
            "guard": is_guard(group.example.trial.subject) and any(need.startswith("guard:") for need in needs),
            "expected": entry is not None,
            "example": example_of(group.example, stacks, known.stacks),
            "occurrences": [Occurrence(save=save, load=load) for save, load in cells],
        }
        findings.append(Finding.model_validate(fields | described))
    return Explained(findings)


def explain(groups: Sequence[Group], stacks: Mapping[str, Stack], known: Known, journal: Journal) -> Explained:
    runnable = [group for group in groups if group.example.symptom.verdict != "broken-stack"]
    examples = list(dict.fromkeys(group.example.trial for group in runnable))
    reruns = [dict(journal.evaluator.evaluate(examples)) for _ in range(RERUNS)]
    chosen = {group.id: _representatives(group, journal) for group in runnable}
    causes = iter(occurrences([each for sightings in chosen.values() for each in sightings], journal))
    places = {name: [next(causes) for _ in sightings] for name, sightings in chosen.items()}
    tries = try_workarounds({g.entry: [each.cell for each in places[g.id]] for g in runnable if g.entry}, journal)
    findings = []
    for group, finding in zip(groups, unexplained(groups, stacks, known).findings, strict=True):
        if group.id in places:
            again = [rerun[group.example.trial] for rerun in reruns]
            finding = _with_reruns(replace(finding, occurrences=tuple(places[group.id])), group, again)
            finding = with_workaround(finding, tries.get(group.id, {}))
        findings.append(finding)
    return Explained(findings, {trial: outcome for tried in tries.values() for trial, outcome in tried.items()})


def worst_first(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    def rank(finding: Finding) -> tuple[object, ...]:
        return finding.expected, finding.guard, FAILURES.index(finding.verdict), -len(finding.occurrences), finding.id

    return tuple(sorted(findings, key=rank))


def stale_entries(outcomes: Mapping[Trial, Outcome], groups: Sequence[Group], known: Known) -> tuple[Stale, ...]:
    """An entry should match wherever its stored case or its scenario got as far as the comparison."""
    matched = {(group.id, sighting.trial.cell) for group in groups for sighting in group.sightings}
    stale: dict[str, dict[Cell, None]] = defaultdict(dict)
    stored = set(known.stored.values())
    for trial, outcome in outcomes.items():
        can_tell = known.theirs or not isinstance(trial.subject, Case) or trial.subject in stored
        if outcome.verdict in COMPARED and can_tell:
            for entry in known.entries(trial):
                if not entry.flaky and (entry.id, trial.cell) not in matched and _should_match(entry, trial, known):
                    stale[entry.id][trial.cell] = None
    return tuple(Stale(id=name, cells=tuple(cells)) for name, cells in stale.items())


def _should_match(entry: Expectation, trial: Trial, known: Known) -> bool:
    if entry.id in known.stored:
        return known.stored[entry.id] == trial.subject
    return (entry in known.theirs or not isinstance(trial.subject, Case)) and entry.applies_to(features(trial.subject))


def _representatives(group: Group, journal: Journal) -> list[Sighting]:
    """For each cell, the example if it fails there too, or else the simplest sighting."""
    chosen: dict[Cell, Sighting] = {}
    subject = group.example.trial.subject
    for sighting in group.sightings:
        if sighting.trial.cell not in chosen or sighting.trial.subject == subject:
            chosen[sighting.trial.cell] = sighting
    if not group.entry and isinstance(subject, Case):
        for sighting in sightings_in(journal.evaluate(Trial(subject, *cell) for cell in chosen)):
            if sighting.symptom.fault == group.example.symptom.fault:
                chosen[sighting.trial.cell] = sighting
    return list(chosen.values())


def _with_reruns(finding: Finding, group: Group, again: Sequence[Outcome]) -> Finding:
    verdicts = [{s.verdict for s in outcome.symptoms} for outcome in again if outcome.verdict != "harness-error"]
    flaky = any(finding.verdict not in seen for seen in verdicts)
    allowed = group.entry is not None and group.entry.flaky
    example = replace(finding.example, traceback=next((o.traceback for o in again if o.shows(finding.signature)), ""))
    return replace(
        finding, flaky=flaky or allowed, expected=finding.expected and (allowed or not flaky), example=example
    )
