"""Evaluate trials. The grid, the controls and the shrinker all come through here."""

import itertools
import json
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from compat.cases.model import STEPS, Step
from compat.errors import HarnessError
from compat.running import steps
from compat.running.pool import GroupKey, Pool
from compat.stacks.environments import Environment
from compat.trials import Trial
from compat.verdicts import Outcome

# Checkpoints that may exist at once. More would mean fewer group starts, and more disk and memory.
WINDOW = 1500


@dataclass(eq=False)
class _Checkpoint:
    """One save, and the trials that load it."""

    trials: list[Trial] = field(default_factory=list)
    _loads_done: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def count_load(self) -> bool:
        """Whether that was the last."""
        with self._lock:
            self._loads_done += 1
            return self._loads_done == len(self.trials)


@dataclass(frozen=True)
class _Task:
    key: GroupKey
    checkpoint: _Checkpoint
    trial: Trial
    saved: steps.Saved | None = None  # None for the save itself


Queues = dict[GroupKey, deque[_Task]]


@dataclass(frozen=True)
class Evaluator:
    pool: Pool
    environments: Mapping[str, Environment]

    def evaluate(self, trials: Iterable[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        """Yield the outcomes as they come. Each distinct save happens once, however many stacks load it."""
        trials = list(trials)
        saves: Queues = defaultdict(deque)
        loads: Queues = defaultdict(deque)
        running: dict[Future[steps.Saved | Outcome], _Task] = {}
        warm: list[GroupKey] = []
        executor = ThreadPoolExecutor(self.pool.jobs)
        try:
            # Or a core would idle through the first stack's import, and again through the second's.
            for trial, step in itertools.product(trials[:1], STEPS):
                executor.submit(self.pool.warm_up, self._key(trial, step))
            waiting = deque(self._checkpoints(trials))
            while waiting or running or any(saves.values()) or any(loads.values()):
                if not (any(saves.values()) or any(loads.values())):
                    for checkpoint in [waiting.popleft() for _ in range(min(WINDOW, len(waiting)))]:
                        self._enqueue(saves, checkpoint, checkpoint.trials[0])
                # All saves of a window come first, so that a group then finds all its loads waiting.
                while len(running) < self.pool.jobs and any(
                    (queues := saves if any(saves.values()) else loads).values()
                ):
                    task = queues[_choose(queues, warm, [task.key for task in running.values()])].popleft()
                    running[executor.submit(self._perform, task)] = task
                done, _ = wait(running, return_when=FIRST_COMPLETED)
                if self.pool.closed:
                    raise HarnessError("the run was stopped")
                warm = [running[future].key for future in done]
                for future in done:
                    yield from self._finish(running.pop(future), future.result(), loads)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def outcome(self, trial: Trial) -> Outcome:
        [(_, outcome)] = self.evaluate([trial])
        return outcome

    def _checkpoints(self, trials: Iterable[Trial]) -> list[_Checkpoint]:
        by_subject: dict[int, list[Trial]] = defaultdict(list)
        for trial in trials:
            by_subject[id(trial.subject)].append(trial)
        found: dict[tuple[GroupKey, int], _Checkpoint] = defaultdict(_Checkpoint)
        jobs: dict[str, int] = {}
        for group in by_subject.values():
            job = jobs.setdefault(json.dumps(steps.job_for(group[0].subject, "save")), len(jobs))
            for trial in group:
                found[self._key(trial, "save"), job].trials.append(trial)
        return list(found.values())

    def _key(self, trial: Trial, step: Step) -> GroupKey:
        return steps.group_key(trial.subject, step, self.environments[trial.stack(step)])

    def _enqueue(self, queues: Queues, checkpoint: _Checkpoint, trial: Trial, saved: steps.Saved | None = None) -> None:
        key = self._key(trial, "load" if saved else "save")
        queues[key].append(_Task(key, checkpoint, trial, saved))

    def _perform(self, task: _Task) -> steps.Saved | Outcome:
        """Checkpoints are deleted here, because the thread that hands out work must never wait for the disk."""
        subject, environment = task.trial.subject, task.key.environment
        if task.saved is None:
            saved = steps.save(self.pool, subject, environment)
            if saved.failure:
                saved.discard()
            return saved
        outcome = steps.load(self.pool, subject, environment, task.saved, len(task.checkpoint.trials) == 1)
        if task.checkpoint.count_load():
            task.saved.discard()
        return outcome

    def _finish(self, task: _Task, answer: steps.Saved | Outcome, queues: Queues) -> Iterator[tuple[Trial, Outcome]]:
        if isinstance(answer, Outcome):
            yield task.trial, answer
        elif answer.failure:
            yield from ((trial, answer.failure) for trial in task.checkpoint.trials)
        else:
            for trial in task.checkpoint.trials:
                self._enqueue(queues, task.checkpoint, trial, answer)


def _choose(queues: Queues, warm: list[GroupKey], busy: list[GroupKey]) -> GroupKey:
    """Stay with a group that has just finished a job. Otherwise start the one with the most work to itself."""
    while warm:
        if queues.get(key := warm.pop()):
            return key
    return max((key for key in queues if queues[key]), key=lambda key: (key not in busy, len(queues[key])))
