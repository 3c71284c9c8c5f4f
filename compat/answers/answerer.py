"""Answer a question from the measurements and the known findings, and name what no measurement covers."""

import difflib
import functools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from compat.answers.answer import Answer, PartWord, answer_from_verdicts, best_first, by_workload
from compat.answers.matching import Matcher, settle
from compat.answers.models import answer_for_model, census_of
from compat.answers.question import Question, StackSide, is_exact, is_location, release_in
from compat.answers.rules import FindingRules, Situation
from compat.findings.known import known_findings
from compat.model.architectures import Architecture
from compat.model.errors import UsageError
from compat.model.history import ACTIONS
from compat.model.libraries import Package, watched_packages
from compat.model.measurements import EARLIER_RUN, EARLIER_SWEEP, STORE, Measurements, read_measurements
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move, Part
from compat.model.wording import join_with_and
from compat.subjects.registries import workloads_with_models
from compat.subjects.workloads import catalog


@dataclass(frozen=True)
class UnmeasuredPackage:
    """This package of the user's bears on checkpoints, and no measurement covers it."""

    package: str
    changed: tuple[str, ...]  # those among it and its libraries that may differ between the two sides
    is_resized: bool

    @property
    def is_affected(self) -> bool:
        return bool(self.changed) or self.is_resized


class Answerer:
    def __init__(self, measurements: Measurements) -> None:
        self.measurements, self._matcher = measurements, Matcher(measurements)
        self.sides = self._matcher.distinct_sides()
        self._match = functools.lru_cache(maxsize=16)(self._matcher.match)
        self._newest = functools.cache(self._matcher.newest_release)
        self._rules = functools.cache(lambda workload: FindingRules(workload, measurements))

    def answer_all(
        self, questions: Sequence[Question], workloads: Sequence[str], model: Architecture | None = None
    ) -> dict[Answer, Question]:
        """Answer for these workloads, or else for all that fit the frameworks. What works comes first."""
        if unknown := [name for name in workloads if name not in catalog().workloads]:
            raise UsageError(f"there is no workload {unknown[0]!r}; there are {', '.join(catalog().workloads)}")
        if model:
            workloads = workloads or workloads_with_models()
            if others := [name for name in workloads if name not in workloads_with_models()]:
                raise UsageError(
                    f"--model goes with {join_with_and(workloads_with_models())}, and not with {others[0]}"
                )
        found = {
            self.answer(name, each.save, each.load, each.move, model): each
            for each in questions
            for name in self._workloads_for(each, workloads)
        }
        return {answer: found[answer] for answer in best_first(by_workload(found).values())}

    def answer(
        self, workload: str, save: StackSide, load: StackSide, move: Move, model: Architecture | None = None
    ) -> Answer:
        answer = self._answer_with_own_model(workload, save, load, move)
        if answer.is_absent:
            return answer
        measured = self._matcher.match_models(workload, save, load) if answer.measured_on else {}
        return answer_for_model(answer, model, measured) if model else replace(answer, census=census_of(measured))

    def similar_models(self, model: Architecture) -> list[str]:
        """Return the measured types that a type may be a misspelling of, if no stack registers it."""
        types = {table.model.partition(".")[0] for table in self.measurements.run.tables if table.model}
        return [] if model.among(list(types)) else difflib.get_close_matches(model.type.lower(), types)

    def _answer_with_own_model(self, workload: str, save: StackSide, load: StackSide, move: Move) -> Answer:
        described = catalog().workloads[workload]
        unknown: dict[Part, PartWord] = dict.fromkeys(described.parts, "unknown")
        blank = Answer(workload, move, tuple(unknown.items()))
        if workload not in workloads_between(save.framework, load.framework):
            return replace(blank, gap=f"it does not go from {save.framework} to {load.framework}", is_absent=True)
        if lacking := self._missing_library(workload, save) or self._missing_library(workload, load):
            return replace(blank, gap=lacking, is_absent=True)
        rules, asked = self._rules(workload), self._situation(workload, save, load, move)
        gap = self._beyond_measurement(workload, save) or self._beyond_measurement(workload, load)
        if gap or not (measured := self._match(workload, save, load)):
            gap = gap or f"it was not measured between these releases of {described.libraries[0]}"
            answer = replace(blank, findings=tuple(rules.deciding_findings(asked)), gap=gap)
        elif (answer := answer_from_verdicts(blank, measured.verdicts, measured.stand_ins)).is_absent:
            return answer
        else:
            answer = rules.apply(answer, asked, Situation(*measured.versions, move))
        affected = tuple(each.package for each in self.unmeasured_packages(save, load, move) if each.is_affected)
        return replace(rules.with_risks(answer, asked), unmeasured=affected)

    def unmeasured_packages(self, save: StackSide, load: StackSide, move: Move) -> list[UnmeasuredPackage]:
        found = []
        for framework in dict.fromkeys((save.framework, load.framework)):
            for name, package in watched_packages(framework).items():
                if package.is_add_on and self._measured_workloads(name, save, load):
                    continue
                if any(side.is_own and self._is_unmeasured(name, package, side) for side in (save, load)):
                    changed = changed_between(save, load, _bearing_on(name, framework))
                    found.append(UnmeasuredPackage(name, changed, is_resized=move != "same"))
        return found

    def edge_cases(self, answer: Answer, save: StackSide, load: StackSide) -> list[str]:
        """Return the findings that cover these versions too, but need something that the workload does not hold."""
        if answer.is_absent:
            return []
        asked = self._situation(answer.workload, save, load, answer.move)
        found = (name for name in self._rules(answer.workload).findings_in(asked) if name not in answer.findings)
        return [name for name in found if not (answer.classes and known_findings()[name].needs_a_model)]

    def is_cured(self, finding: str, save: StackSide, load: StackSide) -> bool:
        """Say whether the finding's workaround ran and passed between these very stacks."""
        one, other = (self._matcher.stack_of_run(side) for side in (save, load))
        cured = self.measurements.run.cured.get(finding, {})
        return bool(one and other and other.reference in cured.get(one.reference, ()))

    def cache_key(self, workload: str, side: StackSide) -> Hashable:
        """Return a key that two sides share only if they get the same answers, whatever the other side is."""
        stand_ins = self._matcher.stand_ins(workload, side).values()
        blocks = tuple(
            self._rules(workload).matching_blocks(action, each)
            for measured in (side.versions, *(stack.side.versions for stack in stand_ins))
            for each in (measured, side.completed_by(measured))
            for action in ACTIONS
        )
        gaps = self._missing_library(workload, side), self._beyond_measurement(workload, side)
        return side.framework, gaps, self._matcher.cache_key(workload, side), blocks

    def other_versions(self, workload: str, save: StackSide, load: StackSide) -> list[str]:
        """List the packages that bear on checkpoints, and of which a side has another version than was measured."""
        measured, described, found = self._match(workload, save, load), catalog().workloads[workload], []
        for side, versions in zip((save, load), measured.versions if measured else (), strict=False):
            for name in (*described.libraries, *described.helpers, *RUNTIMES[side.framework].family):
                yours, theirs = side.version_of(name), release_in(versions, name)
                found += [f"{name} {theirs} for your {yours}"] if yours and theirs and yours != theirs else []
        return list(dict.fromkeys(found))

    def _workloads_for(self, question: Question, chosen: Sequence[str]) -> list[str]:
        """Add the workloads of the user's add-ons to the chosen ones, which say nothing of a job that uses those."""
        save, load = question.save, question.load
        if not chosen:
            return workloads_between(save.framework, load.framework)
        watched = watched_packages(save.framework) if save.is_own or load.is_own else {}
        add_ons = (name for name, package in watched.items() if package.is_add_on)
        added = (
            workload
            for name in add_ons
            if question.move != "same" or changed_between(save, load, _bearing_on(name, save.framework))
            for workload in self._measured_workloads(name, save, load)
        )
        return list(dict.fromkeys([*chosen, *added]))

    def _measured_workloads(self, library: str, save: StackSide, load: StackSide) -> list[str]:
        """Return the library's workloads that ran with both sides' releases of their libraries and the framework."""
        return [
            name
            for name, workload in catalog().workloads.items()
            if workload.libraries[0] == library and (measured := self._match(name, save, load))
            if all(
                side.version_of(package) == release_in(versions, package)
                for side, versions in zip((save, load), measured.versions, strict=True)
                for package in (*workload.libraries, side.framework)
            )
        ]

    def _missing_library(self, workload: str, side: StackSide) -> str:
        for name in catalog().workloads[workload].libraries:
            # If nothing was measured with a library, a run would still add it to a named stack.
            if side.is_whole and side.stated(name) is None and (side.is_own or self._newest(name)):
                return f"the stack {side.reference} comes without {name}"
        return ""

    def _beyond_measurement(self, workload: str, side: StackSide) -> str:
        """Say why no measurement can speak for this side, if none can."""
        # The framework counts too: a release of JAX alone can break the libraries on it, or change the next step.
        for library in (*catalog().workloads[workload].libraries, side.framework):
            version, newest = side.version_of(library), self._newest(library)
            if version and newest and Version(version) > newest:
                return f"{library} {version} is newer than all that was measured"
            if not version and library != side.framework and side.stated(library) is not None:
                return f"{side.reference} does not install one exact release of {library}"
        return ""

    def _is_unmeasured(self, name: str, package: Package, side: StackSide) -> bool:
        if side.stated(name) is None or (package.measured_as and side.version_of(package.measured_as)):
            return False
        if package.is_measured and (newest := self._newest(name)):
            version = side.version_of(name)
            return bool(version and Version(version) > newest)
        return True

    def _situation(self, workload: str, save: StackSide, load: StackSide, move: Move) -> Situation:
        if not (measured := self._match(workload, save, load)):
            return Situation(save.versions, load.versions, move)
        return Situation(save.completed_by(measured.versions[0]), load.completed_by(measured.versions[1]), move)


def answerer_in(folder: Path) -> Answerer:
    measurements = read_measurements(folder, strict=not (folder / STORE).exists())
    if not measurements.batches:
        raise UsageError(f"{folder} holds no {STORE}; give the --out of a run")
    is_migrated = (folder / EARLIER_RUN).exists() or (folder / EARLIER_SWEEP).exists()
    return Answerer(settle(measurements) if is_migrated else measurements)


def workloads_between(save: str, load: str) -> list[str]:
    known = catalog()
    return [name for name, each in known.workloads.items() if f"{save}-{load}" in known.trainers[each.trainer].families]


def _bearing_on(package: str, framework: str) -> tuple[str, ...]:
    """Return a watched package, and the packages whose change affects it."""
    return package, *watched_packages(framework)[package].libraries, *RUNTIMES[framework].main_packages


def changed_between(save: StackSide, load: StackSide, packages: Iterable[str]) -> tuple[str, ...]:
    """Return the packages that differ. If two files leave a version open, it can differ whatever they say."""

    def differs(name: str) -> bool:
        before, after = save.stated(name), load.stated(name)
        is_open = before is not None and not (is_exact(before) or is_location(before))
        return before != after or (is_open and save.reference != load.reference)

    return tuple(filter(differs, packages))
