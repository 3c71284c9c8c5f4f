"""Run one program with a fault at one point after another, and judge each restart."""

import contextlib
import filecmp
import itertools
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compat.engine.evaluate import Evaluator
from compat.engine.steps import SERIAL, broken_contract, call_job, exit_jobs, outcome_of, states_in
from compat.judge.arrays import Tolerance
from compat.judge.ranks import check_saved, describe_mixture, judge
from compat.judge.trees import ComparisonRules
from compat.model.errors import UsageError
from compat.model.faults import FaultHistory, Survey
from compat.model.history import Conduct, Step
from compat.model.topology import processes
from compat.model.verdicts import NOT_MEASURED, Outcome, Symptom, Verdict
from compat.processes.folders import make_empty
from compat.processes.group import Reply
from compat.processes.pool import GroupKey, Work
from compat.worker.faults.damage import copy_job, damage_file, names_under
from compat.worker.faults.points import BLOCKED, FATAL, LOST, MIXED, NOT_BACK, UNNOTICED, UNSAID, Point
from compat.worker.faults.watcher import Operation, Watch
from compat.worker.messages import Action, CallJob, ExitJob, Job, WatchedJob, shorten_error
from compat.worker.records import Record

ERROR_LENGTH = 240  # for the many refusals, and for the errors of our own programs
NOT_WOKEN = "signals interrupt the calls that we hold, and the save does not end once we make such calls begin again"
DAMAGE_TEXTS = {
    "remove": "removed {name}",
    "empty": "emptied {name}",
    "cut": "cut {name} to {offset} bytes",
    "flip": "flipped a bit in byte {offset} of {name}",
    "zero": "zeroed {length} bytes of {name} from byte {offset}",
    "swap": "swapped {name} for that of step 2",
}


class CallError(Exception):
    """A save or a load gave no state."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.detail)
        self.outcome = outcome


@dataclass(frozen=True)
class RecordedState:
    ranks: Sequence[Record]
    tolerance: Mapping[str, Tolerance]


@dataclass(frozen=True)
class Caller:
    """This makes single saves and loads. `records` is always a folder for the arrays of the state that is returned."""

    evaluator: Evaluator
    conduct: Conduct

    @property
    def _scratch(self) -> Path:
        """Use memory for our own programs. As on a cluster, the temporary folder is then another file system."""
        return self.evaluator.pool.quick_scratch if self.conduct.ours else self.evaluator.pool.scratch

    def new_folder(self) -> Path:
        folder = self._scratch / str(next(SERIAL))
        folder.mkdir()
        return folder

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        folder = self.new_folder()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def save(
        self, step: Step, number: int, directory: Path, records: Path, watch: Watch | None = None
    ) -> RecordedState:
        assert step.save
        pool, key = self.evaluator.pool, self.evaluator.key(step, 0)
        jobs: list[CallJob | ExitJob] = [call_job(step.save, directory, records, step=number), *exit_jobs(self.conduct)]
        if watch:
            replies = [pool.run_watched(key, WatchedJob(do="watched", jobs=jobs), watch, step.preload)]
        else:
            replies = self._run(key, jobs, step, directory)
        state = self._state(replies, "save")
        try:
            check_saved(state.ranks)
        except UsageError as error:
            raise CallError(broken_contract(self.conduct, str(error))) from error
        return state

    def load(self, step: Step, directory: Path, records: Path) -> RecordedState:
        assert step.load
        jobs = [call_job(step.load, directory, records)]
        return self._state(self._run(self.evaluator.key(step, 1), jobs, step, directory), "load")

    def compare(self, saved: RecordedState, loaded: RecordedState, across_frameworks: bool = False) -> Outcome:
        rules = ComparisonRules(loaded.tolerance, across_frameworks)
        try:
            return judge(saved.ranks, loaded.ranks, [None] * len(loaded.ranks), rules)
        except UsageError as error:
            raise CallError(broken_contract(self.conduct, str(error))) from error

    def _run(self, key: GroupKey, jobs: Sequence[Job], step: Step, directory: Path) -> list[Reply]:
        """Run the jobs. What fails in reused ranks is tried again in new ones, so the files are first put back."""
        if not self.conduct.tidy:
            return self.evaluator.pool.run(key, Work(jobs, lambda: None, step.preload))
        with self.temporary_folder() as spare:
            ends = itertools.chain([(directory, spare / "copy")], itertools.repeat((spare / "copy", directory)))
            return self.evaluator.pool.run(key, Work(jobs, lambda: copy_job(*next(ends)), step.preload, True))

    def _state(self, replies: Sequence[Reply], action: Action) -> RecordedState:
        if failure := replies[-1].failure:
            raise CallError(outcome_of(failure, action, self.conduct, self._scratch))
        return RecordedState(states_in(replies[0]), replies[0].ranks[0]["tolerance"])


@dataclass(frozen=True)
class Site:
    """A site holds step 1, and what lies beside it, at the path where it was saved, which it may have stored."""

    folder: Path
    first: RecordedState

    @property
    def directory(self) -> Path:
        return directory_in(self.folder / "job")

    @property
    def kept(self) -> Path:
        return self.folder / "kept"


def directory_in(job: Path) -> Path:
    return job / "checkpoint"


@dataclass
class Sites:
    """This lends out sites, and makes as many as are in use at once."""

    caller: Caller
    saving: Step
    _idle: list[Site] = field(default_factory=list)
    _change: threading.Condition = field(default_factory=threading.Condition)

    def add(self) -> Site:
        site = self._new_site()
        self._give_back(site)
        return site

    @contextlib.contextmanager
    def borrow(self, wanted: Site | None = None) -> Iterator[Site]:
        """Lend a site that holds step 1 and nothing else."""
        if self.caller.conduct.tidy and not wanted:  # ranks that serve again may remember what a path held
            with self.caller.temporary_folder() as folder:
                yield self._save_site(folder)
            return
        with self._change:
            if wanted:
                self._change.wait_for(lambda: any(site is wanted for site in self._idle))
            position = next((n for n, site in enumerate(self._idle) if not wanted or site is wanted), None)
            site = None if position is None else self._idle.pop(position)
        site = site or self._new_site()
        try:
            copy_job(site.kept, site.directory.parent)
            yield site
        finally:
            shutil.rmtree(site.directory.parent, ignore_errors=True)
            self._give_back(site)

    def _save_site(self, folder: Path) -> Site:
        make_empty(directory_in(folder / "job"))
        return Site(folder, self.caller.save(self.saving, 1, directory_in(folder / "job"), folder))

    def _new_site(self) -> Site:
        site = self._save_site(self.caller.new_folder())
        site.directory.parent.rename(site.kept)
        return site

    def _give_back(self, site: Site) -> None:
        with self._change:
            self._idle.append(site)
            self._change.notify_all()


class DisturbedError(Exception):
    """A signal ended the wait of a call that we held, so the save got an error that only we could cause."""


class FaultRun:
    """Call `survey` first. It raises CallError if the program fails even when no fault strikes."""

    def __init__(self, evaluator: Evaluator, history: FaultHistory) -> None:
        self._history, self._caller = history, Caller(evaluator, history.conduct)
        self._sites = Sites(self._caller, history.save)
        saving, loading = (set(evaluator.key(step, 0).frameworks) for step in (history.save, history.load))
        self._across = bool(saving and loading) and saving.isdisjoint(loading)
        self._usual: set[tuple[str, tuple[str, ...]]] = set()  # changes of type that a load with no fault makes too
        self._restarting = False  # from the first save on that was disturbed; see `Watch`

    def survey(self) -> Survey:
        try:
            return self._survey()
        except DisturbedError:
            return self._survey()

    def stop_at(self, point: Point, position: int) -> Outcome:
        try:
            return self._stop_at(point, position)
        except DisturbedError:
            return self._stop_at(point, position)

    def _survey(self) -> Survey:
        sites = self._sites.add(), self._sites.add()
        self._home, self._later = sites[0], directory_in(self._caller.new_folder() / "job")
        with self._caller.temporary_folder() as scratch:
            with self._sites.borrow(self._home) as site:
                self._control(site.first, 1, site.directory, scratch / "1")
            with self._sites.borrow(self._home) as site:
                started = time.monotonic()
                self._second, operations = self._second_step(site, self._later.parents[1])
                # A rank that outlives its peer gets longer than the whole save took.
                self._patience = 1 + 1.5 * (time.monotonic() - started)
                copy_job(site.directory.parent, self._later.parent)
                if self._history.stops:
                    self._control(self._second, 2, site.directory, scratch / "2")
            listings = [operations, self._repeat_second_step(sites[1], scratch / "3")] if self._history.stops else []
            self._is_movable = self._loads_elsewhere(scratch / "4")
        return Survey(listings, [directory_in(site.kept) for site in sites], self._later, self._home.first.ranks)

    def _stop_at(self, point: Point, position: int) -> Outcome:
        """Stop the save at the point. If threads act otherwise and it never comes, stop at its position instead."""
        for each in (point, replace(point, what="", nth=position)):
            with self._sites.borrow() as site, self._caller.temporary_folder() as scratch:
                watch, failure = Watch(site.directory, each, self._patience, self._restarting), None
                try:
                    self._watched_save(site, scratch / "stopped", watch)
                except CallError as error:
                    failure = error.outcome
                if watch.struck:
                    what = each.what or watch.struck.what
                    outcome = self._restart(site, scratch, each, claims_success=not failure)
                    cause = _describe_stop(each, what, processes(self._history.save.topology))
                    cause += _describe_full_disk(failure) if each.how == "full-disk" else ""
                    return _with_cause(cause, outcome)
                if failure:
                    return Outcome("harness-error", f"step 2 failed before the point `{point.what}`: {failure.detail}")
        return Outcome("unsupported", f"this time the save was over before rank {point.rank} {point.what}")

    def damage_at(self, point: Point, examine: Callable[[Path], object]) -> Outcome:
        """Damage a file, let `examine` see the folder, and then judge a load of it."""
        with self._caller.temporary_folder() as scratch, self._first_step(scratch) as directory:
            name = f"`{point.what}`" + (f" (number {point.nth} by size)" if point.nth > 1 else "")
            done = DAMAGE_TEXTS[point.how].format(name=name, offset=point.offset, length=point.length)
            damage_file(directory, point, self._later)
            is_second = point.how == "swap" and _is_all_of(directory, self._later)
            examine(directory)
            try:
                loaded = self._caller.load(self._history.load, directory, scratch)
            except CallError as error:
                return _with_cause(done, _refusal(error.outcome))
            if not (wrong := self._new_symptoms(self._home.first, loaded)):
                return _with_cause(done, Outcome("pass", "step 1 came back"))
            if self._new_symptoms(self._second, loaded):
                text = describe_mixture(self._home.first.ranks, self._second.ranks, loaded.ranks) or wrong[0].text
            elif is_second:
                return _with_cause(done, Outcome("unsupported", "that is step 2 whole, since no other file differs"))
            else:
                text = "step 2 came back"
            return _with_cause(done, _with_symptom("corrupt", UNNOTICED, text))

    def _second_step(self, site: Site, records: Path) -> tuple[RecordedState, list[Operation]]:
        watch = Watch(site.directory, restarting=self._restarting) if self._history.stops else None
        second = self._watched_save(site, records, watch)
        if not self._first_difference(site.first, second):
            raise self._contract_error(
                "save returns the same state for steps 1 and 2, so a mixture of them could not be seen"
            )
        if watch and not watch.done:
            raise self._contract_error("the save of step 2 changes no file in its directory")
        return second, watch.done if watch else []

    def _watched_save(self, site: Site, records: Path, watch: Watch | None) -> RecordedState:
        try:
            return self._caller.save(self._history.save, 2, site.directory, records, watch)
        except CallError as error:
            if watch and watch.restarting and any(symptom.hung for symptom in error.outcome.symptoms):
                raise CallError(replace(error.outcome, verdict="harness-error", detail=NOT_WOKEN)) from error
            raise
        finally:
            if watch and watch.disturbed:
                self._restarting = True
                raise DisturbedError

    def _repeat_second_step(self, other: Site, scratch: Path) -> list[Operation]:
        """Check that step 2 always has the same state. A killed save returns none, so this one stands in."""
        with self._sites.borrow(other) as site:
            second, operations = self._second_step(site, scratch)
        if differing := self._first_difference(self._second, second):
            raise self._contract_error(
                f"save must give the same state each time that it saves step 2 ({differing}); seed it"
            )
        return operations

    def _first_difference(self, one: RecordedState, other: RecordedState) -> str:
        outcome = self._caller.compare(one, other)
        return outcome.symptoms[0].text if outcome.verdict == "corrupt" else ""

    def _contract_error(self, message: str) -> CallError:
        return CallError(broken_contract(self._history.conduct, message))

    def _control(self, saved: RecordedState, step: int, directory: Path, scratch: Path) -> None:
        self._require_round_trip(saved, step, directory, scratch / "loaded")
        if self._history.again:
            saved = self._caller.save(self._history.again, step + 1, directory, scratch / "again")
            self._require_round_trip(saved, step + 1, directory, scratch / "back")

    def _require_round_trip(self, saved: RecordedState, step: int, directory: Path, records: Path) -> None:
        outcome = self._caller.compare(saved, self._caller.load(self._history.load, directory, records), self._across)
        if outcome.verdict not in ("pass", "changed"):
            raise CallError(replace(outcome, detail=f"step {step} does not come back: {outcome.detail}"))
        self._usual |= {(symptom.signature, symptom.path) for symptom in outcome.symptoms}

    def _loads_elsewhere(self, scratch: Path) -> bool:
        copy_job(self._home.kept, scratch / "job")
        try:
            loaded = self._caller.load(self._history.load, directory_in(scratch / "job"), scratch)
        except CallError:
            return False
        return not self._new_symptoms(self._home.first, loaded)

    @contextlib.contextmanager
    def _first_step(self, scratch: Path) -> Iterator[Path]:
        """Give a copy of step 1, so that several can be damaged at once, unless it loads only in place."""
        if self._is_movable:
            copy_job(self._home.kept, scratch / "job")
            yield directory_in(scratch / "job")
        else:
            with self._sites.borrow(self._home) as site:
                yield site.directory

    def _new_symptoms(self, saved: RecordedState, loaded: RecordedState) -> list[Symptom]:
        symptoms = self._caller.compare(saved, loaded, self._across).symptoms
        return [symptom for symptom in symptoms if (symptom.signature, symptom.path) not in self._usual]

    def _restart(self, site: Site, scratch: Path, point: Point, claims_success: bool) -> Outcome:
        directory = site.directory
        try:
            loaded = self._caller.load(self._history.load, directory, scratch / "loaded")
        except CallError as error:
            return self._failure(error.outcome, LOST, "step 1 is lost too")
        wrong = [self._new_symptoms(saved, loaded) for saved in (site.first, self._second)]
        if all(wrong):
            nearest = min((1, 2), key=lambda step: len(wrong[step - 1]))
            text = describe_mixture(site.first.ranks, self._second.ranks, loaded.ranks)
            text = text or f"neither step came back. Against step {nearest}, {wrong[nearest - 1][0].text}"
            return _with_symptom("corrupt", MIXED, text)
        step = 2 if wrong[0] else 1
        if claims_success and step == 1:
            return _with_symptom("corrupt", UNSAID, "step 1 came back")
        is_killed = point.how != "full-disk"
        return (is_killed and self._next_save(step, directory, scratch)) or Outcome("pass", f"step {step} came back")

    def _next_save(self, step: int, directory: Path, scratch: Path) -> Outcome | None:
        """Save and load the next step after the restart. Return None if that works."""
        if not self._history.again:
            return None
        came = f"step {step} came back, but"
        try:
            saved = self._caller.save(self._history.again, step + 1, directory, scratch / "again")
        except CallError as error:
            return self._failure(error.outcome, BLOCKED, f"{came} the save of step {step + 1} then fails")
        try:
            wrong = self._new_symptoms(saved, self._caller.load(self._history.load, directory, scratch / "back"))
        except CallError as error:
            return self._failure(error.outcome, NOT_BACK, f"{came} step {step + 1}, saved next, does not load")
        text = f"{came} step {step + 1}, saved next, does not: {wrong[0].text}" if wrong else ""
        return _with_symptom("corrupt", NOT_BACK, text) if wrong else None

    def _failure(self, outcome: Outcome, signature: str, meaning: str) -> Outcome:
        if outcome.verdict in NOT_MEASURED:
            return Outcome(outcome.verdict, outcome.detail)
        error = shorten_error(outcome.detail, ERROR_LENGTH) if self._history.conduct.ours else outcome.detail
        return replace(_with_symptom(outcome.verdict, signature, f"{meaning} ({error})"), traceback=outcome.traceback)


def _describe_full_disk(failure: Outcome | None) -> str:
    """Say how a save reacted to its full disk, unless it simply raised an error."""
    if not failure:
        return ", and the save raised no error"
    return ", and the save did not end" if any(symptom.hung for symptom in failure.symptoms) else ""


def _refusal(outcome: Outcome) -> Outcome:
    if outcome.verdict == "crash":
        return replace(_with_symptom("crash", FATAL, outcome.detail), traceback=outcome.traceback)
    return Outcome(outcome.verdict, shorten_error(outcome.detail, ERROR_LENGTH))


def _is_all_of(swapped: Path, later: Path) -> bool:
    names = names_under(swapped)
    return len(names) == 1 or filecmp.cmpfiles(swapped, later, names, shallow=False)[0] == names


def _with_symptom(verdict: Verdict, signature: str, text: str) -> Outcome:
    return Outcome(verdict, text, (Symptom(verdict, signature, text),))


def _with_cause(cause: str, outcome: Outcome) -> Outcome:
    detail = f"{cause}: {outcome.detail}"
    return replace(outcome, detail=detail, symptoms=tuple(replace(each, text=detail) for each in outcome.symptoms))


def _describe_stop(point: Point, what: str, ranks: int) -> str:
    what += f" (time {point.nth})" if point.what and point.nth > 1 else ""
    if point.how == "full-disk":
        return f"filled the disk before rank {point.rank} {what}"
    if point.how == "kill-all":
        return f"killed all {ranks} ranks before rank {point.rank} {what}"
    return f"killed rank {point.rank} before it {what}"
