"""Answer a question from the measurements and the known findings, and name what no measurement covers."""

import difflib
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from compat.answers.answer import NO_SUCH_MOVE, Answer, answer_from_verdicts, best_first, by_workload
from compat.answers.axes import Axes, parse_version
from compat.answers.composing import Composer
from compat.answers.concluding import answer_of_composition, blank_answer, unmeasured_answer
from compat.answers.fit import Fit, Trouble
from compat.answers.matching import Match, Matcher
from compat.answers.models import family_of, with_model
from compat.answers.question import Question, StackSide, release_in
from compat.answers.rules import FindingRules, Situation
from compat.answers.sides import KnownSides
from compat.answers.stated import is_exact, is_location
from compat.findings.known import known_findings
from compat.model.architectures import Architecture
from compat.model.errors import UsageError
from compat.model.libraries import Package, watched_packages
from compat.model.measurements import STORE, Batch, Measurements, Verdicts, read_measurements
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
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
    def __init__(self, measurements: Measurements, own_runs: Sequence[Batch] = ()) -> None:
        """The user's `own_runs` come before all else, for the very versions that they had."""
        self._own = list(map(Matcher, own_runs))
        self.measurements, self._matcher = measurements, Matcher(measurements.run)
        self.axes = functools.cache(lambda framework: Axes(measurements, framework))
        self.known = KnownSides(measurements, self._matcher.sides, self.axes)
        self.completed = functools.cache(self.known.completed)
        self._match = functools.lru_cache(maxsize=16)(self._find_match)
        self._newest = functools.cache(self.known.newest_release)
        self.rules = functools.cache(lambda workload: FindingRules(workload, measurements))
        self.composer = functools.cache(lambda name, framework: Composer(name, self.axes(framework), self.rules(name)))
        self.fit = functools.cache(lambda name, framework: Fit(name, self.axes(framework), measurements.batches))

    @property
    def sides(self) -> list[StackSide]:
        return self.known.listed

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
        of_run = self.run_models(workload, save, load) if answer.measured_on else {}
        return with_model(answer, model, of_run, lambda each: self.swept_models(workload, save, load, each))

    def run_models(self, workload: str, save: StackSide, load: StackSide) -> dict[str, Verdicts]:
        """Return what the runs measured for each model, with these releases of the workload's library."""
        runs = (*self._own, self._matcher)
        return {name: each for run in runs[::-1] for name, each in run.match_models(workload, save, load).items()}

    def worth_measuring(self, answers: Iterable[Answer], question: Question) -> list[str]:
        """Return the workloads whose run could make these answers known, those of the user's add-ons included."""
        names = []
        for answer in (each for each in answers if each.word == "unknown" and not each.is_absent):
            names += [answer.workload] if replace(answer, unmeasured=()).word == "unknown" else []
            names += [name for name, each in catalog().workloads.items() if each.libraries[0] in answer.unmeasured]
        sides = question.save, question.load
        return [name for name in dict.fromkeys(names) if not any(self._missing_library(name, side) for side in sides)]

    def blamed(self, workload: str, save: StackSide, load: StackSide, move: Move) -> tuple[str, ...]:
        """Return the libraries on whose axes the state is lost, whether or not each side works by itself."""
        asked = Situation(self.completed(save).versions, self.completed(load).versions, move)
        is_whole = not (self._gap_in_axes(workload, save) or self._gap_in_axes(workload, load))
        composition = self.composer(workload, save.framework).compose(asked) if is_whole else None
        return composition.blamed if composition else ()

    def trouble(self, workload: str, side: StackSide) -> Trouble | None:
        """Say why a side's libraries may not work together."""
        versions = self.completed(side).versions
        unswept = self.composer(workload, side.framework).unswept(versions)
        trouble = self.fit(workload, side.framework).trouble(versions.packages)
        return Trouble(unswept, None) if unswept and not (trouble and trouble.stage) else trouble

    def similar_models(self, model: Architecture) -> list[str]:
        """Return the measured types that a type may be a misspelling of, if no stack registers it."""
        types = {table.model.partition(".")[0] for table in self.measurements.run.tables if table.model}
        return [] if model.among(list(types)) else difflib.get_close_matches(model.type.lower(), types)

    def _answer_with_own_model(self, workload: str, save: StackSide, load: StackSide, move: Move) -> Answer:
        blank = blank_answer(workload, move)
        if workload not in catalog().workloads_between(save.framework, load.framework):
            return replace(blank, gap=f"it does not go from {save.framework} to {load.framework}", is_absent=True)
        if lacking := self._missing_library(workload, save) or self._missing_library(workload, load):
            return replace(blank, gap=lacking, is_absent=True)
        rules, asked = self.rules(workload), self._situation(workload, save, load, move)
        gap = self._beyond_measurement(workload, save) or self._beyond_measurement(workload, load)
        if gap and not self._own_match(workload, save, load):
            answer = replace(blank, findings=tuple(rules.deciding_findings(asked)), gap=gap)
        elif (answer := self._best_answer(blank, save, load, asked)).is_absent:
            return answer
        affected = tuple(each.package for each in self.unmeasured_packages(save, load, move) if each.is_affected)
        return replace(rules.with_risks(answer, asked), unmeasured=affected)

    def _find_match(self, workload: str, save: StackSide, load: StackSide) -> Match | None:
        return self._own_match(workload, save, load) or self._matcher.match(workload, save, load)

    def _own_match(self, workload: str, save: StackSide, load: StackSide) -> Match | None:
        """Join the user's runs, each of which has one move. The latest counts."""
        found = [match for run in self._own if (match := run.match(workload, save, load)) and match.is_exact]
        verdicts = {heading: each for match in reversed(found) for heading, each in match.verdicts.items()}
        return replace(found[0], verdicts=verdicts) if found else None

    def _best_answer(self, blank: Answer, save: StackSide, load: StackSide, asked: Situation) -> Answer:
        """Take the run's measurement of these very releases, or else compose. A stand-in of the run comes last."""
        rules, match = self.rules(blank.workload), self._match(blank.workload, save, load)
        of_run = match and answer_from_verdicts(blank, match.verdicts, match.stand_ins)
        if match and of_run and not of_run.is_absent:
            of_run = rules.apply(of_run, asked, Situation(*match.versions, asked.move))
        composed = self._composed_answer(blank, save, load, asked)
        if not composed:
            return of_run or unmeasured_answer(blank, rules, asked)
        if match and of_run and match.is_exact and of_run.gap != NO_SUCH_MOVE:
            # If an axis has measured the very same versions, a failure of either stands.
            is_overruled = not composed.is_composed and composed.lost > of_run.lost
            return composed if is_overruled else replace(of_run, blamed=composed.blamed)
        # No axis splits the same devices otherwise, and a user's own store may lack some axes.
        is_beyond_axes = composed.fails_unmoved or not self.composer(blank.workload, save.framework).has_every_axis
        is_open = composed.word == "unknown" and not composed.is_absent
        return of_run if of_run and is_beyond_axes and is_open else composed

    def _composed_answer(self, blank: Answer, save: StackSide, load: StackSide, asked: Situation) -> Answer | None:
        workload, rules = blank.workload, self.rules(blank.workload)
        if save.framework != load.framework or not (composer := self.composer(workload, save.framework)).has_axes:
            return None
        if gap := self._gap_in_axes(workload, save) or self._gap_in_axes(workload, load):
            return replace(blank, findings=tuple(rules.deciding_findings(asked)), is_composed=True, gap=gap)
        asked = Situation(self.completed(save).versions, self.completed(load).versions, asked.move)
        if not (composition := composer.compose(asked)):
            return None
        troubles = [trouble for side in (save, load) if (trouble := self.trouble(workload, side))]
        return answer_of_composition(blank, composition, rules, asked, troubles)

    def _gap_in_axes(self, workload: str, side: StackSide) -> str:
        composer = self.composer(workload, side.framework)
        return composer.gap(self.completed(side).versions) if composer.has_axes else "it was not swept"

    def all_swept_models(self, workload: str, save: StackSide, load: StackSide) -> dict[str, Verdicts]:
        library = catalog().workloads[workload].libraries[0]
        one, other = (self.axes(side.framework).stop(library, side.version_of(library)) for side in (save, load))
        if not (one and other):
            return {}
        tables = (each for each in one.batch.tables if each.model and each.workload == workload)
        return {each.model: found for each in tables if (found := each.at(one.position, other.position))}

    def swept_models(self, workload: str, save: StackSide, load: StackSide, model: Architecture) -> dict[str, Verdicts]:
        """Return what the axis of the workload's library measured of a model, or else lost of the model's family."""
        measured = self.all_swept_models(workload, save, load)
        losing = {name: each for name, each in measured.items() if each.lost}
        chosen = model.among(list(measured)) or family_of(model, workload, losing, self.measurements.run)
        return {name: measured[name] for name in chosen}

    def unmeasured_packages(self, save: StackSide, load: StackSide, move: Move) -> list[UnmeasuredPackage]:
        found = []
        for framework in dict.fromkeys((save.framework, load.framework)):
            for name, package in watched_packages(framework).items():
                is_held = any(side.is_own and self._is_unmeasured(name, package, side) for side in (save, load))
                if is_held and not (package.is_add_on and self._measured_workloads(name, save, load)):
                    changed = changed_between(save, load, _bearing_on(name, framework))
                    found.append(UnmeasuredPackage(name, changed, is_resized=move != "same"))
        return found

    def edge_cases(self, answer: Answer, save: StackSide, load: StackSide) -> list[str]:
        """Return the findings that cover these versions too, but need something that the workload does not hold."""
        if answer.is_absent:
            return []
        asked = self._situation(answer.workload, save, load, answer.move)
        found = (name for name in self.rules(answer.workload).findings_in(asked) if name not in answer.findings)
        return [name for name in found if not (answer.classes and known_findings()[name].needs_a_model)]

    def is_cured(self, finding: str, save: StackSide, load: StackSide) -> bool:
        """Say whether the finding's workaround ran and passed between these very stacks."""
        one, other = (self._matcher.stack_of_run(side) for side in (save, load))
        cured = self.measurements.run.cured.get(finding, {})
        return bool(one and other and other.reference in cured.get(one.reference, ()))

    def other_versions(self, answer: Answer, save: StackSide, load: StackSide) -> list[str]:
        """List the packages that bear on checkpoints, and of which a side has another version than the run had."""
        measured, found = self._match(answer.workload, save, load), []
        for side, versions in zip(
            (save, load), measured.versions if measured and not answer.is_composed else (), strict=False
        ):
            for name in (
                *catalog().workloads[answer.workload].rests_on(side.framework),
                *RUNTIMES[side.framework].family,
            ):
                yours, theirs = side.version_of(name), release_in(versions, name)
                is_guess = name not in self.axes(side.framework).stops and not side.is_whole
                found += (
                    [f"{name} {theirs} for your {yours}"]
                    if yours and theirs and yours != theirs and not is_guess
                    else []
                )
        return list(dict.fromkeys(found))

    def releases_of(self, workload: str, side: StackSide) -> Mapping[str, str]:
        """Return the releases that a composed answer takes a side to have."""
        names, whole = catalog().workloads[workload].rests_on(side.framework), self.completed(side)
        return {name: version for name in names if (version := whole.version_of(name))}

    def _workloads_for(self, question: Question, chosen: Sequence[str]) -> list[str]:
        """Add the workloads of the user's add-ons to the chosen ones, which say nothing of a job that uses those."""
        save, load = question.save, question.load
        if not chosen:
            return catalog().workloads_between(save.framework, load.framework)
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
        """Return the library's workloads that were measured with both sides' releases of all that they rest on."""
        return [
            name
            for name, workload in catalog().workloads.items()
            if workload.libraries[0] == library and save.framework == load.framework
            if all(side.version_of(each) for side in (save, load) for each in (*workload.libraries, side.framework))
            if ((match := self._match(name, save, load)) and match.is_exact)
            or not any(
                self._gap_in_axes(name, side) or not self.composer(name, side.framework).has_every_axis
                for side in (save, load)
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
            if version and parse_version(version).is_prerelease and not self._matcher.stack_of_run(side):
                return (
                    f"{library} {version} is a development build, and only releases are measured. "
                    f"It lies between {parse_version(version).base_version} and the release before, so ask about both"
                )
            if version and newest and Version(version) > newest:
                return f"{library} {version} is newer than all that was measured"
            if not version and library != side.framework and side.stated(library) is not None:
                return f"{side.reference} does not install one exact release of {library}"
        return ""

    def _is_unmeasured(self, name: str, package: Package, side: StackSide) -> bool:
        if side.stated(name) is None or (package.measured_as and side.version_of(package.measured_as)):
            return False
        if not package.is_measured:
            return True
        version, newest = side.version_of(name), self._newest(name)
        if any(version == each.version_of(name) for run in self._own for each in run.sides if name in run.libraries):
            return False
        return not newest or bool(version and Version(version) > newest)

    def _situation(self, workload: str, save: StackSide, load: StackSide, move: Move) -> Situation:
        """A side gets what it leaves open from the run's stack that has its releases, or else as of its day."""
        match = self._match(workload, save, load)
        if match and (match.is_exact or not self.composer(workload, save.framework).has_axes):
            return Situation(save.completed_by(match.versions[0]), load.completed_by(match.versions[1]), move)
        return Situation(self.completed(save).versions, self.completed(load).versions, move)


def answerer_in(folder: Path) -> Answerer:
    measurements = read_measurements(folder, strict=not (folder / STORE).exists())
    if not measurements.batches:
        raise UsageError(f"{folder} holds no {STORE}; give the --out of a run")
    return Answerer(measurements)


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
