"""Sort symptoms into groups with one cause: the known ones by their entry, the others by shrinking."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from compat.cases.features import Features, triggers
from compat.cases.model import Case
from compat.expected import Expectation
from compat.explain.causes import Sighting
from compat.explain.shrink import shrink
from compat.ids import id_of
from compat.results import Cell, StackInfo
from compat.running.journal import Journal
from compat.threads import in_threads
from compat.trials import Trial, features, is_ours, size
from compat.verdicts import Outcome

SHRINKS_PER_FAULT = 8


@dataclass(frozen=True)
class Known:
    """Our list applies to our own cases and scenarios only. The user's applies to everything."""

    stacks: Mapping[str, StackInfo]
    ours: Sequence[Expectation] = ()
    theirs: Sequence[Expectation] = ()
    stored: Mapping[str, Case] = field(default_factory=dict)
    _covering: dict[tuple[Cell, bool], list[Expectation]] = field(default_factory=dict)

    def entries(self, trial: Trial) -> list[Expectation]:
        key = (trial.cell, is_ours(trial.subject))
        if key not in self._covering:
            entries = (*self.theirs, *(self.ours if key[1] else ()))
            self._covering[key] = [e for e in entries if e.covers(self.stacks[trial.save], self.stacks[trial.load])]
        return self._covering[key]

    def entry_for(self, sighting: Sighting) -> Expectation | None:
        found = features(sighting.trial.subject, sighting.symptom.path)
        return next((e for e in self.entries(sighting.trial) if e.describes(sighting.symptom, found)), None)


@dataclass(frozen=True)
class Group:
    id: str
    example: Sighting
    sightings: Sequence[Sighting]
    needs: Features = frozenset()
    entry: Expectation | None = None


def sightings_in(outcomes: Iterable[tuple[Trial, Outcome]]) -> list[Sighting]:
    return [Sighting(trial, symptom) for trial, outcome in outcomes for symptom in outcome.symptoms]


def group_sightings(
    sightings: Sequence[Sighting], known: Known, journal: Journal | None, say: Callable[[str], None]
) -> list[Group]:
    """Without a journal nothing is run, so nothing is shrunk."""
    by_entry: dict[Expectation, list[Sighting]] = defaultdict(list)
    by_fault: dict[str, list[Sighting]] = defaultdict(list)
    order = {label: position for position, label in enumerate(known.stacks)}

    def simplest_first(sighting: Sighting) -> tuple[object, ...]:
        trial = sighting.trial
        return size(trial.subject), trial.save != trial.load, -order[trial.load], -order[trial.save], trial.subject.id

    for sighting in sorted(sightings, key=simplest_first):
        entry = known.entry_for(sighting)
        (by_entry[entry] if entry else by_fault[sighting.symptom.fault]).append(sighting)
    groups = []
    for entry, found in by_entry.items():
        example = next((each for each in found if each.trial.subject == known.stored.get(entry.id)), found[0])
        groups.append(Group(entry.id, example, found, frozenset(entry.needs), entry))
    threads = journal.evaluator.pool.jobs if journal else 1
    for split in in_threads(lambda found: _split(found, known, journal, say), by_fault.values(), threads):
        groups += split
    return groups


def _split(left: list[Sighting], known: Known, journal: Journal | None, say: Callable[[str], None]) -> list[Group]:
    """Shrink one, take along all that have what the shrunk case needs, and go on with the rest."""
    groups: dict[str, Group] = {}
    while left:
        example = first = left[0]
        subject, verdict = first.trial.subject, first.symptom.verdict
        needs: Features = frozenset()
        if verdict == "broken-stack":
            pass
        elif not isinstance(subject, Case):
            needs = frozenset({f"scenario:{subject.id}"})
        elif journal and len(groups) < SHRINKS_PER_FAULT:
            say(f"Shrinking a new finding: {first.symptom.fault}")
            example = _shrunk(first, subject, known, journal)
            assert isinstance(example.trial.subject, Case)
            needs = triggers(example.trial.subject, example.symptom.path)
        taken = [each is first or needs <= features(each.trial.subject, each.symptom.path) for each in left]
        name = _name(first.symptom.fault, needs)
        earlier = groups[name].sightings if name in groups else ()
        members = [*earlier, *(each for each, take in zip(left, taken, strict=True) if take)]
        groups[name] = Group(name, example, members, needs)
        left = [each for each, take in zip(left, taken, strict=True) if not take]
    return list(groups.values())


def _shrunk(first: Sighting, case: Case, known: Known, journal: Journal) -> Sighting:
    seen = {case: first}

    def still_fails(candidate: Case) -> bool:
        trial = Trial(candidate, *first.trial.cell)
        for sighting in sightings_in(journal.evaluate([trial])):
            # A new fault must not shrink into a known one that looks like it.
            if sighting.symptom.fault == first.symptom.fault and not known.entry_for(sighting):
                seen[candidate] = sighting
                return True
        return False

    # Each try at a hang costs a whole timeout.
    return seen[shrink(case, still_fails, 4) if "Hang" in first.symptom.signature else shrink(case, still_fails)]


def _name(fault: str, needs: Features) -> str:
    words = "-".join(re.findall(r"[a-z]+", fault.lower())[:5])
    return f"{words}-{id_of(repr((fault, sorted(needs))))[:6]}"
