"""Evaluate trials. The grid, the controls and the shrinker all come through here."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from compat.cases.model import Step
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
    saved: steps.Saved | None = None
    loads_left: int = 0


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
        waiting = deque(self._checkpoints(trials))
        saves: Queues = defaultdict(deque)
        loads: Queues = defaultdict(deque)
        running: dict[Future[steps.Saved | Outcome], _Task] = {}
        warm: list[GroupKey] = []
        executor = ThreadPoolExecutor(self.pool.jobs)
        try:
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
                found[steps.group_key(trial.subject, "save", self.environments[trial.save]), job].trials.append(trial)
        return list(found.values())

    def _enqueue(self, queues: Queues, checkpoint: _Checkpoint, trial: Trial) -> None:
        step: Step = "load" if checkpoint.saved else "save"
        key = steps.group_key(trial.subject, step, self.environments[trial.stack(step)])
        queues[key].append(_Task(key, checkpoint, trial, checkpoint.saved))

    def _perform(self, task: _Task) -> steps.Saved | Outcome:
        if task.saved is None:
            return steps.save(self.pool, task.trial.subject, task.key.environment)
        return steps.load(
            self.pool, task.trial.subject, task.key.environment, task.saved, len(task.checkpoint.trials) == 1
        )

    def _finish(self, task: _Task, answer: steps.Saved | Outcome, queues: Queues) -> Iterator[tuple[Trial, Outcome]]:
        checkpoint = task.checkpoint
        if isinstance(answer, Outcome):
            checkpoint.loads_left -= 1
            yield task.trial, answer
        elif answer.failure:
            checkpoint.saved = answer
            yield from ((trial, answer.failure) for trial in checkpoint.trials)
        else:
            checkpoint.saved, checkpoint.loads_left = answer, len(checkpoint.trials)
            for trial in checkpoint.trials:
                self._enqueue(queues, checkpoint, trial)
        if checkpoint.saved and not checkpoint.loads_left:
            checkpoint.saved.discard()


def _choose(queues: Queues, warm: list[GroupKey], busy: list[GroupKey]) -> GroupKey:
    """Stay with a group that has just finished a job. Otherwise start the one with the most work to itself."""
    while warm:
        if queues.get(key := warm.pop()):
            return key
    return max((key for key in queues if queues[key]), key=lambda key: (key not in busy, len(queues[key])))
