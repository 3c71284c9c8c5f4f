"""Carry out a run with `--fault`: survey each search, try its points, and replay an example of each finding."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.engine.faults import CallError, FaultRun
from compat.engine.journal import Journal
from compat.findings.clusters import Cluster, ExpectedFindings, cluster_sightings, sightings_in
from compat.findings.explain import describe_clusters, with_reruns
from compat.model.faults import HARMS, Fault, Survey
from compat.model.files import revise
from compat.model.results import Cause, Finding, Results, Run, Tally
from compat.model.topology import processes
from compat.model.verdicts import NOT_MEASURED, Outcome
from compat.model.wording import count_of
from compat.processes.pool import in_threads
from compat.report.terminal import Progress
from compat.stacks.catalog import Stack
from compat.subjects.fault_search import (
    FaultSearch,
    FaultSubject,
    blind_spots,
    damage_points,
    sample_points,
    stop_points,
)
from compat.subjects.subject import Trial
from compat.subjects.workloads import catalog
from compat.worker.faults.points import Point
from compat.workflows.assembly import assemble
from compat.workflows.check import quick_check


@dataclass
class SearchState:
    """This runs one search, and keeps what it has found so far, so that Ctrl-C loses nothing."""

    search: FaultSearch
    failure: Outcome | None = None  # This is set if the scenario fails even with no fault.
    points: dict[Fault, dict[Point, int]] = field(default_factory=dict)
    tried: dict[FaultSubject, Outcome] = field(default_factory=dict)
    checked: dict[FaultSubject, Outcome] = field(default_factory=dict)
    caveats: dict[Fault, tuple[str, ...]] = field(default_factory=dict)

    def survey(self, journal: Journal) -> None:
        self._journal, self._run = journal, FaultRun(journal.evaluator, self.search.history)
        try:
            survey = self._run.survey()
        except CallError as error:
            self.failure = None if journal.evaluator.pool.closed else self._outcome_of_failed_survey(error.outcome)
            return
        self.points = {fault: self._points(survey, fault) for fault in self._faults}
        self.caveats = {fault: tuple(blind_spots(survey, fault, self.search.run.built_in)) for fault in self._faults}
        # The verdict of `check` on a damaged checkpoint means something only if it passes the whole one.
        self._is_checkable = "damage" in self.points and self._check(survey.checkpoints[0]).verdict == "pass"

    def subjects(self) -> list[FaultSubject]:
        limits = {fault: self.search.damages if fault == "damage" else self.search.stops for fault in self.points}
        chosen = (point for fault, most in limits.items() for point in sample_points(list(self.points[fault]), most))
        return [FaultSubject(self.search, point, position) for position, point in enumerate(chosen)]

    def attempt(self, subject: FaultSubject) -> None:
        key = f"{subject.history(*self.search.cell).id} {self.search.faults} {subject.id}"
        outcome = self._journal.recall_or_run(key, self.search.cell, lambda: self.replay(subject))
        if self._journal.evaluator.pool.closed:
            return
        if subject.fault == "damage" and self._is_checkable:
            unknown = Outcome("harness-error", "`check` was stopped before it answered")
            found = self.checked.get(subject, unknown)
            self.checked[subject] = self._journal.recall_or_run(f"{key} check", self.search.cell, lambda: found)
        self.tried[subject] = outcome

    def replay(self, subject: FaultSubject) -> Outcome:
        assert subject.point and subject.fault

        def examine(directory: Path) -> None:
            if self._is_checkable and subject not in self.checked:
                self.checked[subject] = self._check(directory)

        try:
            if subject.fault == "damage":
                return self._run.damage_at(subject.point, examine)
            return self._run.stop_at(subject.point, self.points[subject.fault][subject.point])
        except (CallError, OSError) as error:
            return Outcome("harness-error", f"{subject.id} could not be set up: {error}")

    def outcomes(self) -> dict[Trial, Outcome]:
        found = {FaultSubject(self.search): self.failure} if self.failure else dict(self.tried)
        return {Trial(each, *self.search.cell): found[each] for each in sorted(found, key=lambda each: each.position)}

    def tallies(self, findings: Mapping[tuple[str | None, ...], Sequence[str]], finished: bool) -> Iterator[Tally]:
        search, run = self.search, self.search.run
        for fault in self._faults:
            tried = {subject: outcome for subject, outcome in dict(self.tried).items() if subject.fault == fault}
            failing = [subject for subject, outcome in tried.items() if outcome.symptoms]
            passed = [each for each in failing if each in self.checked and self.checked[each].verdict == "pass"]
            named = (findings[*search.cell, run.save_on, run.load_on, subject.id] for subject in failing)
            caveats = self._caveats(fault, tried.values())
            unmeasured = "" if self.points.get(fault) else "; ".join(caveats)
            yield Tally(
                name=run.id,
                workload=catalog().faults[run.id].workload if run.built_in else None,
                save=search.save,
                load=search.load,
                save_on=run.save_on,
                load_on=run.load_on,
                fault=fault,
                saves_again=fault == "kill" and "next-save" in search.faults,
                points=len(self.points.get(fault, ())),
                verdicts=Counter(outcome.verdict for outcome in tried.values()),
                unnoticed=_harms(failing),
                unchecked=_harms(passed) if fault == "damage" and self.checked else None,
                findings=tuple(sorted(set(itertools.chain(*named)))),
                detail=self.failure.detail if self.failure else unmeasured if finished else "the run was interrupted",
                caveats=caveats,
            )

    def _caveats(self, fault: Fault, outcomes: Iterable[Outcome]) -> tuple[str, ...]:
        missed = sum(outcome.verdict == "unsupported" for outcome in outcomes) if fault != "damage" else 0
        never_came = [f"it ended before {count_of(missed, 'other point')} came again"] if missed else []
        return *self.caveats.get(fault, ()), *never_came

    @property
    def _faults(self) -> list[Fault]:
        return [fault for fault in self.search.faults if fault != "next-save"]

    def _points(self, survey: Survey, fault: Fault) -> dict[Point, int]:
        if fault == "damage":
            return dict.fromkeys(damage_points(survey), 0)
        return stop_points(survey, fault, processes(self.search.run.save_on))

    def _check(self, directory: Path) -> Outcome:
        return quick_check(directory, self.search.load, self._journal.evaluator)

    def _outcome_of_failed_survey(self, outcome: Outcome) -> Outcome:
        """Count it as unsupported if a built-in scenario fails between two stacks, since the grid reports that."""
        if outcome.verdict in NOT_MEASURED:
            return Outcome(outcome.verdict, outcome.detail)
        is_for_the_grid = self.search.run.built_in and self.search.save != self.search.load
        verdict = "unsupported" if is_for_the_grid else outcome.verdict
        return Outcome(verdict, f"it fails even when nothing is killed or damaged: {outcome.detail}")


@dataclass
class FaultSearches:
    """This runs all the searches of a plan, and gathers their results."""

    searches: Sequence[SearchState]
    stacks: Mapping[str, Stack]
    expected: ExpectedFindings
    replays: dict[Trial, Outcome] = field(default_factory=dict)

    def carry_out(self, journal: Journal, progress: Progress, explain: bool) -> None:
        jobs, runnable = journal.evaluator.pool.jobs, [each for each in self.searches if not each.failure]
        surveys = in_threads(lambda each: each.survey(journal), runnable, jobs)
        list(progress.track("Saving and loading with no fault", surveys, len(runnable)))
        tasks = [functools.partial(each.attempt, subject) for each in runnable for subject in each.subjects()]
        list(progress.track("Trying each point", in_threads(lambda task: task(), tasks, jobs), len(tasks)))
        if explain and (examples := [cluster.example.trial for cluster in self._clusters()]):
            progress.say(f"Replaying {count_of(len(examples), 'finding')}")
            self.replays = dict(zip(examples, in_threads(self._replay, examples, jobs), strict=True))

    def results(self, run: Run) -> Results:
        clusters = self._clusters()
        findings = map(self._with_cause_and_replay, clusters, describe_clusters(clusters, self.stacks, self.expected))
        results = assemble(run, self._outcomes(), clusters, list(findings), self.expected, {}, {})
        extras: dict[tuple[str | None, ...], dict[str, str | None]] = {
            (*each.search.cell, subject.topology("save"), subject.topology("load"), subject.id): {
                "workload": catalog().faults[each.search.run.id].workload if each.search.run.built_in else None,
                "checked": each.checked[subject].verdict if subject in each.checked else None,
            }
            for each in self.searches
            for subject in (FaultSubject(each.search), *each.tried)
        }
        named = {result.key: result.findings for result in results.results}
        return revise(
            results,
            results=tuple(revise(result, **extras[result.key]) for result in results.results),
            faults=tuple(tally for each in self.searches for tally in each.tallies(named, bool(run.finished))),
        )

    def _outcomes(self) -> dict[Trial, Outcome]:
        return {trial: outcome for each in self.searches for trial, outcome in each.outcomes().items()}

    def _clusters(self) -> list[Cluster]:
        return cluster_sightings(sightings_in(self._outcomes().items()), self.expected, None, lambda _: None)

    def _replay(self, trial: Trial) -> Outcome:
        subject = trial.subject
        assert isinstance(subject, FaultSubject)
        return next(each for each in self.searches if each.search == subject.search).replay(subject)

    def _with_cause_and_replay(self, cluster: Cluster, finding: Finding) -> Finding:
        cause: Cause = "damage" if cluster.example.trial.subject.kind == "damage" else "stop"
        finding = revise(finding, occurrences=tuple(revise(place, cause=cause) for place in finding.occurrences))
        again = self.replays.get(cluster.example.trial)
        return with_reruns(finding, cluster, [again]) if again else finding


def _harms(subjects: Iterable[FaultSubject]) -> tuple[str, ...]:
    done = {subject.point.how for subject in subjects if subject.point}
    return tuple(harm for harm in HARMS if harm in done)
