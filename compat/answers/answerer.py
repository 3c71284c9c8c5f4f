"""Answer a question from what was measured, and from the rules of the known findings."""

import functools
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from compat.answers.answer import STORED, WORST_FIRST, Answer, PartWord, part_words, word_of
from compat.answers.measured import Measured, Measurements
from compat.answers.rules import Rules, Situation
from compat.answers.sides import Side, measured_sides, release_in
from compat.answers.unmeasured import Unmeasured, unmeasured_in
from compat.model.evidence import Evidence, Measurement, read_evidence
from compat.model.history import ACTIONS
from compat.model.locations import PUBLISHED
from compat.model.results import Word
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move, Part
from compat.model.sweep import NO_SWEEP, Sweep, sweep_in
from compat.subjects.training.catalog import catalog

NOT_THIS_MOVE = "this move was not measured for these releases"


class Answerer:
    def __init__(self, evidence: Evidence, sweep: Sweep = NO_SWEEP) -> None:
        self.evidence, self.sweep = evidence, sweep
        self.sides = measured_sides(evidence, sweep)
        self._measurements = Measurements(evidence, sweep)
        self.measured = functools.lru_cache(maxsize=16)(self._measurements.between)
        self._newest = functools.cache(self._find_newest)
        self._rules = functools.cache(lambda workload: Rules(workload, evidence, sweep))

    def answer(self, workload: str, save: Side, load: Side, move: Move) -> Answer:
        described = catalog().workloads[workload]
        unknown: dict[Part, PartWord] = dict.fromkeys(described.parts, "unknown")
        blank = Answer(workload, move, tuple(unknown.items()))
        if workload not in workloads_between(save.framework, load.framework):
            return replace(blank, gap=f"it does not go from {save.framework} to {load.framework}", is_absent=True)
        if lacking := _lacking(workload, save) or _lacking(workload, load):
            return replace(blank, gap=lacking, is_absent=True)
        rules, asked = self._rules(workload), self._situation(workload, save, load, move)
        gap = self._beyond_measurement(workload, save) or self._beyond_measurement(workload, load)
        if gap or not (measured := self.measured(workload, save, load)):
            gap = gap or f"it was not measured between these releases of {described.libraries[0]}"
            answer = replace(blank, findings=tuple(rules.deciding(asked)), gap=gap)
        elif (answer := _as_measured(blank, measured)).is_absent:
            return answer
        else:
            answer = rules.apply(answer, asked, Situation(*measured.versions, move))
        affected = tuple(each.package for each in self.unmeasured(save, load, move) if each.is_affected)
        return replace(rules.with_risks(answer, asked), unmeasured=affected)

    def unmeasured(self, save: Side, load: Side, move: Move) -> list[Unmeasured]:
        """Return the packages of the user's own stacks that bear on checkpoints, and that no measurement covers."""
        return unmeasured_in(save, load, move, self._newest) if save.is_own or load.is_own else []

    def edge_cases(self, answer: Answer, save: Side, load: Side) -> list[str]:
        """The other findings whose rules cover it. They need something that the workload does not hold."""
        if answer.is_absent:
            return []
        asked = self._situation(answer.workload, save, load, answer.move)
        return [name for name in self._rules(answer.workload).covering(asked) if name not in answer.findings]

    def is_cured(self, finding: str, save: Side, load: Side) -> bool:
        """Whether its workaround ran and passed between these very stacks."""
        one, other = (self._measurements.own_stack(side) for side in (save, load))
        return bool(one and other and other.reference in self.evidence.cured.get(finding, {}).get(one.reference, ()))

    def likeness(self, workload: str, side: Side) -> Hashable:
        """Two sides with the same likeness get the same answers, whatever the other side is."""
        versions = [side.versions, *self._measurements.candidates(workload, side)]
        admitted = tuple(
            self._rules(workload).admitted(action, each)
            for measured in versions
            for each in (measured, side.filled_from(measured))
            for action in ACTIONS
        )
        gaps = _lacking(workload, side), self._beyond_measurement(workload, side)
        return side.framework, gaps, self._measurements.likeness(workload, side), admitted

    def other_versions(self, workload: str, save: Side, load: Side) -> list[str]:
        """The packages that bear on checkpoints, and of which a side has another version than was measured."""
        measured, described, found = self.measured(workload, save, load), catalog().workloads[workload], []
        for side, versions in zip((save, load), measured.versions if measured else (), strict=False):
            for name in (*described.libraries, *described.helpers, *RUNTIMES[side.framework].family):
                yours, theirs = side.version_of(name), release_in(versions, name)
                found += [f"{name} {theirs} for your {yours}"] if yours and theirs and yours != theirs else []
        return list(dict.fromkeys(found))

    def _beyond_measurement(self, workload: str, side: Side) -> str:
        """The framework counts too: a release of JAX alone can break the libraries on it, or change the next step."""
        for library in (*catalog().workloads[workload].libraries, side.framework):
            version, newest = side.version_of(library), self._newest(library)
            if version and newest and Version(version) > newest:
                return f"{library} {version} is newer than all that was measured"
            if not version and library != side.framework and side.stated(library) is not None:
                return f"{side.reference} does not install one exact release of {library}"
        return ""

    def _find_newest(self, library: str) -> Version | None:
        return max((Version(each) for side in self.sides if (each := side.version_of(library))), default=None)

    def _situation(self, workload: str, save: Side, load: Side, move: Move) -> Situation:
        if not (measured := self.measured(workload, save, load)):
            return Situation(save.versions, load.versions, move)
        return Situation(save.filled_from(measured.versions[0]), load.filled_from(measured.versions[1]), move)


def answerer_in(folder: Path = PUBLISHED) -> Answerer:
    return Answerer(read_evidence(folder / "answers.json"), sweep_in(folder))


def workloads_between(save: str, load: str) -> list[str]:
    """For two frameworks."""
    known = catalog()
    return [name for name, each in known.workloads.items() if f"{save}-{load}" in known.trainers[each.trainer].families]


def _lacking(workload: str, side: Side) -> str:
    absent = (name for name in catalog().workloads[workload].libraries if side.is_whole and side.stated(name) is None)
    return next((f"the stack {side.reference} comes without {name}" for name in absent), "")


def _as_measured(blank: Answer, measured: Measured) -> Answer:
    parts = [part for part, _ in blank.parts]
    # Stacks that hold both frameworks measure a workload of both twice. The worse one stands.
    worst_last = sorted(measured.measurements, key=lambda each: -WORST_FIRST.index(_word(each, parts)))
    by_move = {each.move: each for each in worst_last}
    # That a move cannot run on CPUs does not mean that the versions lack the workload.
    refused = by_move.pop(blank.move) if _is_refused(blank.move, by_move) else None
    if not (own := by_move.get(blank.move) or by_move.get("same")):
        return replace(blank, gap="this move was not measured")
    words, gap = part_words(own.parts, parts), ""
    failure = next((own.parts[part] for part in parts if words[part] == "no"), None)
    if own.detail or not own.parts:
        gap = own.detail or "the run was interrupted"
    elif own.move != blank.move:  # what fails with the topology held still fails in every move
        words = {part: "no" if word == "no" else "unknown" for part, word in words.items()}
        gap = f"this move could not be measured ({refused.detail})" if refused else NOT_THIS_MOVE
    elif "unknown" in words.values() and not failure:
        gap = "no step was taken after the load with these releases"
    answer = replace(
        blank,
        parts=tuple(words.items()),
        findings=own.findings,
        failure=failure,
        measured_on=(own.save_on, own.load_on)
        if words["weights"] != "unknown" or "no" in map(words.get, STORED)
        else None,
        fails_unmoved=own.move != blank.move,
        stand_ins=measured.stand_ins,
        gap=gap,
        is_absent=_is_unsupported(own),
    )
    return _with_the_like(answer, measured.measurements) if blank.move == "same" else answer


def _with_the_like(answer: Answer, measurements: list[Measurement]) -> Answer:
    """Two equal topologies do not tell a rollback or another split from a plain resume, so all three count."""
    alike = [m for m in measurements if m.move != "same" and m.save_on == m.load_on and not _is_unsupported(m)]
    parts = [part for part, _ in answer.parts]
    also = [(each.move, _word(each, parts)) for each in alike]
    theirs = tuple(dict.fromkeys(name for each in alike for name in each.findings if name not in answer.findings))
    return replace(answer, also=tuple(also), also_findings=theirs, findings=(*answer.findings, *theirs))


def _word(measurement: Measurement, parts: list[Part]) -> Word:
    """A rollback is asked only about the stored state."""
    asked = [part for part in parts if part in STORED or measurement.move != "rollback"]
    return word_of(part_words(measurement.parts, asked), needs_care=bool(measurement.findings))


def _is_refused(move: Move, by_move: dict[Move, Measurement]) -> bool:
    return move != "same" and {move, "same"} <= by_move.keys() and _is_unsupported(by_move[move])


def _is_unsupported(measurement: Measurement) -> bool:
    return set(measurement.parts.values()) == {"unsupported"}
