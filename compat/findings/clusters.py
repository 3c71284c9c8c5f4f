"""Sort symptoms into clusters that have one cause: expected ones by their expectation, and new ones by shrinking."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from compat.engine.journal import Journal
from compat.findings.causes import Sighting
from compat.findings.expectations import Expectation
from compat.model.files import id_of
from compat.model.results import Cell, StackInfo
from compat.model.verdicts import Outcome
from compat.processes.pool import in_threads
from compat.subjects.subject import Features, Subject, Trial

SHRINKS_PER_FINGERPRINT = 8
SHRINK_TRIES = 90
SHRINK_TRIES_OF_A_HANG = 4  # Each try costs a whole timeout.


@dataclass(frozen=True)
class ExpectedFindings:
    """Our known findings apply to our own subjects only. The user's expectations apply to all, and come first."""

    stacks: Mapping[str, StackInfo]
    ours: Sequence[Expectation] = ()
    theirs: Sequence[Expectation] = ()
    stored: Mapping[str, Subject] = field(default_factory=dict)  # Each finding's id gives its smallest subject.
    _covering: dict[tuple[Cell, bool], list[Expectation]] = field(default_factory=dict)

    def entries(self, trial: Trial) -> list[Expectation]:
        """Return the expectations whose range holds the trial's cell."""
        key = (trial.cell, trial.subject.conduct.ours)
        if key not in self._covering:
            entries = (*self.theirs, *(self.ours if key[1] else ()))
            self._covering[key] = [e for e in entries if e.covers(self.stacks[trial.save], self.stacks[trial.load])]
        return self._covering[key]

    def entry_for(self, sighting: Sighting) -> Expectation | None:
        found = sighting.trial.subject.features(sighting.symptom.path)
        return next((e for e in self.entries(sighting.trial) if e.describes(sighting.symptom, found)), None)


@dataclass(frozen=True)
class Cluster:
    id: str
    example: Sighting
    sightings: Sequence[Sighting]
    needs: Features = frozenset()
    entry: Expectation | None = None


def sightings_in(outcomes: Iterable[tuple[Trial, Outcome]]) -> list[Sighting]:
    return [Sighting(trial, symptom) for trial, outcome in outcomes for symptom in outcome.symptoms]


def cluster_sightings(
    sightings: Sequence[Sighting], expected: ExpectedFindings, journal: Journal | None, say: Callable[[str], None]
) -> list[Cluster]:
    """Without a journal nothing is run, so nothing is shrunk."""
    by_entry: dict[Expectation, list[Sighting]] = defaultdict(list)
    by_fingerprint: dict[str, list[Sighting]] = defaultdict(list)
    order = {label: position for position, label in enumerate(expected.stacks)}

    def simplest_first(sighting: Sighting) -> tuple[object, ...]:
        trial = sighting.trial
        return trial.subject.size, trial.save != trial.load, -order[trial.load], -order[trial.save], trial.subject.id

    for sighting in sorted(sightings, key=simplest_first):
        entry = expected.entry_for(sighting)
        (by_entry[entry] if entry else by_fingerprint[sighting.symptom.fingerprint]).append(sighting)
    clusters = []
    for entry, found in by_entry.items():
        example = next((each for each in found if each.trial.subject == expected.stored.get(entry.id)), found[0])
        clusters.append(Cluster(entry.id, example, found, frozenset(entry.needs), entry))
    threads = journal.evaluator.pool.jobs if journal else 1
    new = in_threads(lambda found: _new_clusters(found, expected, journal, say), by_fingerprint.values(), threads)
    return clusters + [cluster for split in new for cluster in split]


def _new_clusters(
    left: list[Sighting], expected: ExpectedFindings, journal: Journal | None, say: Callable[[str], None]
) -> list[Cluster]:
    """Shrink one sighting, cluster it with all that have the features that are left, and repeat with the others."""
    clusters: dict[str, Cluster] = {}
    while left:
        example = first = left[0]
        subject, has_run = first.trial.subject, first.symptom.verdict != "broken-stack"
        needs: Features = frozenset()
        if has_run and not subject.generated:
            needs = subject.triggers()
        elif has_run and journal and len(clusters) < SHRINKS_PER_FINGERPRINT:
            say(f"Shrinking a new finding: {first.symptom.fingerprint}")
            example = _shrink(first, expected, journal)
            needs = example.trial.subject.triggers(example.symptom.path)
        taken = [each is first or needs <= each.trial.subject.features(each.symptom.path) for each in left]
        name = _new_id(first.symptom.fingerprint, needs)
        earlier = clusters[name].sightings if name in clusters else ()
        members = [*earlier, *(each for each, take in zip(left, taken, strict=True) if take)]
        clusters[name] = Cluster(name, example, members, needs)
        left = [each for each, take in zip(left, taken, strict=True) if not take]
    return list(clusters.values())


def _shrink(first: Sighting, expected: ExpectedFindings, journal: Journal) -> Sighting:
    seen = {first.trial.subject: first}

    def still_fails(candidate: Subject) -> bool:
        trial = Trial(candidate, *first.trial.cell)
        for sighting in sightings_in(journal.evaluate([trial])):
            # A new finding must not shrink into a known one that looks like it.
            if sighting.symptom.fingerprint == first.symptom.fingerprint and not expected.entry_for(sighting):
                seen[candidate] = sighting
                return True
        return False

    return seen[first.trial.subject.shrink(still_fails, SHRINK_TRIES_OF_A_HANG if first.symptom.hung else SHRINK_TRIES)]


def _new_id(fingerprint: str, needs: Features) -> str:
    words = "-".join(re.findall(r"[a-z]+", fingerprint.lower())[:5])
    return f"{words}-{id_of(repr((fingerprint, sorted(needs))))[:6]}"
