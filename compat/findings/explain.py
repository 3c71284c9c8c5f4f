"""Turn clusters of symptoms into findings: rerun, find the cause in each cell, and try the workaround there."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from compat.engine.journal import Journal
from compat.findings.causes import Sighting, occurrences
from compat.findings.clusters import Cluster, Known, sightings_in
from compat.findings.expected import Expectation
from compat.findings.script import example_of
from compat.findings.workarounds import try_workarounds, with_workaround
from compat.model.files import revise
from compat.model.results import Cell, Finding, Occurrence, Stale
from compat.model.verdicts import COMPARED, FAILURES, Outcome
from compat.processes.threads import in_threads, meanwhile
from compat.stacks.catalog import Stack
from compat.subjects.subject import PITFALL, Trial

RERUNS = 2
FAULTS_FIRST = (None, "fault", "announced", "pitfall")


@dataclass(frozen=True)
class Explained:
    findings: list[Finding]
    workarounds: dict[Trial, Outcome] = field(default_factory=dict)


def unexplained(clusters: Sequence[Cluster], stacks: Mapping[str, Stack], known: Known) -> Explained:
    """What can be said without running anything more."""
    findings = []
    for cluster in clusters:
        symptom, entry = cluster.example.symptom, cluster.entry
        needs = sorted(cluster.needs)
        plain = symptom.fingerprint.removeprefix(f"{symptom.verdict}: ")
        cells = dict.fromkeys(sighting.trial.cell for sighting in cluster.sightings)
        fields = {
            "id": cluster.id,
            "title": f"{plain[:1].upper()}{plain[1:]}" + (f" ({', '.join(needs)})" if needs else ""),
            "verdict": symptom.verdict,
            "signature": symptom.fingerprint,
            "needs": needs,
            "guard": cluster.example.trial.subject.kind == "guard" and any(need.startswith("guard:") for need in needs),
            "pitfall": all(PITFALL in sighting.trial.subject.features() for sighting in cluster.sightings),
            "continuation": all(sighting.symptom.is_of_the_future for sighting in cluster.sightings),
            "example": example_of(cluster.example, stacks, known.stacks, entry),
            "occurrences": [Occurrence(save=save, load=load) for save, load in cells],
        }
        findings.append(Finding.model_validate(fields | (entry.finding_fields if entry else {})))
    return Explained(findings)


def explain(
    clusters: Sequence[Cluster], stacks: Mapping[str, Stack], known: Known, journal: Journal, say: Callable[[str], None]
) -> Explained:
    runnable = [cluster for cluster in clusters if cluster.example.symptom.verdict != "broken-stack"]
    examples = list(dict.fromkeys(cluster.example.trial for cluster in runnable))
    repeats = in_threads(lambda _: dict(journal.evaluator.evaluate(examples)), range(RERUNS), RERUNS)
    with meanwhile(lambda: list(repeats)) as repeated:
        places = _places(runnable, journal)
        say("The controls are done; waiting for the repeats and the workarounds")
        tries = try_workarounds({c.entry: [each.cell for each in places[c.id]] for c in runnable if c.entry}, journal)
        reruns = repeated()
    findings = []
    for cluster, finding in zip(clusters, unexplained(clusters, stacks, known).findings, strict=True):
        if cluster.id in places:
            again = [rerun[cluster.example.trial] for rerun in reruns]
            finding = with_reruns(revise(finding, occurrences=tuple(places[cluster.id])), cluster, again)
            finding = with_workaround(finding, tries.get(cluster.id, {}))
        findings.append(finding)
    return Explained(findings, {trial: outcome for tried in tries.values() for trial, outcome in tried.items()})


def worst_first(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    def rank(finding: Finding) -> tuple[object, ...]:
        group = finding.expected, FAULTS_FIRST.index(finding.nature), finding.guard, finding.continuation
        return *group, FAILURES.index(finding.verdict), -len(finding.occurrences), finding.id

    return tuple(sorted(findings, key=rank))


def stale_entries(outcomes: Mapping[Trial, Outcome], clusters: Sequence[Cluster], known: Known) -> tuple[Stale, ...]:
    """An entry should match wherever its stored case or its scenario got as far as the comparison."""
    matched = {(cluster.id, sighting.trial.cell) for cluster in clusters for sighting in cluster.sightings}
    stale: dict[str, dict[Cell, None]] = defaultdict(dict)
    stored = set(known.stored.values())
    for trial, outcome in outcomes.items():
        can_tell = known.theirs or not trial.subject.generated or trial.subject in stored
        if outcome.verdict in COMPARED and can_tell:
            for entry in known.entries(trial):
                if not entry.flaky and (entry.id, trial.cell) not in matched and _should_match(entry, trial, known):
                    stale[entry.id][trial.cell] = None
    return tuple(Stale(id=name, cells=tuple(cells)) for name, cells in stale.items())


def _should_match(entry: Expectation, trial: Trial, known: Known) -> bool:
    if entry.id in known.stored:
        return known.stored[entry.id] == trial.subject
    # A workload is one of many subjects that an entry may name, and need not be the one that shows it.
    is_sure = not trial.subject.generated and (not trial.subject.setup or "workload:" in " ".join(entry.needs))
    return (entry in known.theirs or is_sure) and entry.applies_to(trial.subject.features())


def _places(clusters: Sequence[Cluster], journal: Journal) -> dict[str, list[Occurrence]]:
    """Where the controls of a subject fail for a reason of their own, another that shows the finding gets a turn."""
    chosen = {
        (cluster.id, each.trial.cell): each for cluster in clusters for each in _representatives(cluster, journal)
    }
    found = dict(zip(chosen, occurrences(list(chosen.values()), journal), strict=True))
    others: dict[tuple[str, Cell], Sighting] = {}
    for cluster in clusters:
        for sighting in cluster.sightings:
            key = cluster.id, sighting.trial.cell
            if found[key].cause == "undetermined" and sighting.trial.subject.id != chosen[key].trial.subject.id:
                others.setdefault(key, sighting)
    for key, place in zip(others, occurrences(list(others.values()), journal), strict=True):
        if place.cause != "undetermined":
            found[key] = place
    return {cluster.id: [place for key, place in found.items() if key[0] == cluster.id] for cluster in clusters}


def _representatives(cluster: Cluster, journal: Journal) -> list[Sighting]:
    """For each cell, the example if it fails there too, or else the simplest sighting."""
    chosen: dict[Cell, Sighting] = {}
    subject = cluster.example.trial.subject
    for sighting in cluster.sightings:
        if sighting.trial.cell not in chosen or sighting.trial.subject == subject:
            chosen[sighting.trial.cell] = sighting
    if not cluster.entry and subject.generated:
        for sighting in sightings_in(journal.evaluate(Trial(subject, *cell) for cell in chosen)):
            if sighting.symptom.fingerprint == cluster.example.symptom.fingerprint:
                chosen[sighting.trial.cell] = sighting
    return list(chosen.values())


def with_reruns(finding: Finding, cluster: Cluster, again: Sequence[Outcome]) -> Finding:
    verdicts = [{s.verdict for s in outcome.symptoms} for outcome in again if outcome.verdict != "harness-error"]
    flaky = any(finding.verdict not in seen for seen in verdicts)
    allowed = cluster.entry is not None and cluster.entry.flaky
    example = revise(finding.example, traceback=next((o.traceback for o in again if o.shows(finding.signature)), ""))
    # A known finding may raise one of several errors, and another one this time.
    quotes = cluster.entry.symptom if cluster.entry and not example.traceback else ()
    if other := next((o for o in again if o.traceback and any(quote in o.detail for quote in quotes)), None):
        example = revise(example, detail=other.detail, traceback=other.traceback)
    return revise(
        finding, flaky=flaky or allowed, expected=finding.expected and (allowed or not flaky), example=example
    )
