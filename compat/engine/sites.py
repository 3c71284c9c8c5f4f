"""Folders in which a program saves and loads in place, as a job that is restarted does."""

import contextlib
import itertools
import shutil
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.engine.evaluate import Evaluator
from compat.engine.failures import broken_contract, outcome_of
from compat.engine.steps import SERIAL, call_job, exit_jobs, states_in
from compat.judge.ranks import check_saved, judge
from compat.judge.trees import Rules
from compat.model.errors import UsageError
from compat.model.history import Conduct, Step
from compat.model.verdicts import Outcome
from compat.processes.folders import make_empty
from compat.processes.group import Reply
from compat.processes.pool import GroupKey, Work
from compat.worker.faults.copies import copy_job
from compat.worker.faults.watching import Watch
from compat.worker.messages import Action, CallJob, ExitJob, Job, WatchedJob
from compat.worker.records import Record


class CallError(Exception):
    """A save or a load gave no state."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.detail)
        self.outcome = outcome


@dataclass(frozen=True)
class State:
    ranks: Sequence[Record]
    rules: Rules


@dataclass(frozen=True)
class Caller:
    """`records` is a folder for the arrays of the state that a call returns."""

    evaluator: Evaluator
    conduct: Conduct

    @property
    def _scratch(self) -> Path:
        """Ours lie in memory if they can. As on a cluster, that is another file system than the temporary folder's."""
        return self.evaluator.pool.quick_scratch if self.conduct.ours else self.evaluator.pool.scratch

    def new_folder(self) -> Path:
        folder = self._scratch / str(next(SERIAL))
        folder.mkdir()
        return folder

    @contextlib.contextmanager
    def passing_folder(self) -> Iterator[Path]:
        folder = self.new_folder()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def save(self, step: Step, number: int, directory: Path, records: Path, watch: Watch | None = None) -> State:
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

    def load(self, step: Step, directory: Path, records: Path) -> State:
        assert step.load
        jobs = [call_job(step.load, directory, records)]
        return self._state(self._run(self.evaluator.key(step, 1), jobs, step, directory), "load")

    def judged(self, saved: State, loaded: State, across_frameworks: bool = False) -> Outcome:
        rules = Rules(loaded.rules.tolerance, across_frameworks)
        try:
            return judge(saved.ranks, loaded.ranks, [None] * len(loaded.ranks), rules)
        except UsageError as error:
            raise CallError(broken_contract(self.conduct, str(error))) from error

    def _run(self, key: GroupKey, jobs: Sequence[Job], step: Step, directory: Path) -> list[Reply]:
        """What fails in ranks that have served before is tried again in new ones, and must find the same files."""
        if not self.conduct.tidy:
            return self.evaluator.pool.run(key, Work(jobs, lambda: None, step.preload))
        with self.passing_folder() as spare:
            ends = itertools.chain([(directory, spare / "copy")], itertools.repeat((spare / "copy", directory)))
            return self.evaluator.pool.run(key, Work(jobs, lambda: copy_job(*next(ends)), step.preload, True))

    def _state(self, replies: Sequence[Reply], action: Action) -> State:
        if failure := replies[-1].failure:
            raise CallError(outcome_of(failure, action, self.conduct, self._scratch))
        return State(states_in(replies[0]), Rules(replies[0].ranks[0]["tolerance"]))


@dataclass(frozen=True)
class Site:
    """Step 1, at the very path at which it was saved, which it may have stored. What lies beside it is kept too."""

    folder: Path
    first: State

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
    """As many as are in use at once."""

    caller: Caller
    saving: Step
    _idle: list[Site] = field(default_factory=list)
    _change: threading.Condition = field(default_factory=threading.Condition)

    def add(self) -> Site:
        site = self._kept()
        self._give_back(site)
        return site

    @contextlib.contextmanager
    def borrowed(self, wanted: Site | None = None) -> Iterator[Site]:
        """With step 1 in place, and nothing else."""
        if self.caller.conduct.tidy and not wanted:  # ranks that serve again may remember what a path held
            with self.caller.passing_folder() as folder:
                yield self._made(folder)
            return
        with self._change:
            if wanted:
                self._change.wait_for(lambda: any(site is wanted for site in self._idle))
            position = next((n for n, site in enumerate(self._idle) if not wanted or site is wanted), None)
            site = None if position is None else self._idle.pop(position)
        site = site or self._kept()
        try:
            copy_job(site.kept, site.directory.parent)
            yield site
        finally:
            shutil.rmtree(site.directory.parent, ignore_errors=True)
            self._give_back(site)

    def _made(self, folder: Path) -> Site:
        make_empty(directory_in(folder / "job"))
        return Site(folder, self.caller.save(self.saving, 1, directory_in(folder / "job"), folder))

    def _kept(self) -> Site:
        site = self._made(self.caller.new_folder())
        site.directory.parent.rename(site.kept)
        return site

    def _give_back(self, site: Site) -> None:
        with self._change:
            self._idle.append(site)
            self._change.notify_all()
