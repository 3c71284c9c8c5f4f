"""Run histories. Those that begin alike share their first steps, so a save happens once however many stacks load it."""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from compat.engine.steps import Ending, StepRun, discard
from compat.model.errors import HarnessError
from compat.model.history import Checkpoint, HasHistory, History, Step
from compat.model.verdicts import Outcome
from compat.processes.pool import GroupKey, Pool
from compat.stacks.environments import Environment

# The checkpoints of this many first steps may exist at once. More would save group starts, and cost disk.
WINDOW = 1500
Name = TypeVar("Name")
T = TypeVar("T", bound=HasHistory)


@dataclass(eq=False)
class _Branch(Generic[Name]):
    """A branch holds a step, the histories that go through it, and the steps that load what it saves."""

    key: GroupKey
    step: Step
    history: History  # the first that came here
    names: list[Name] = field(default_factory=list)
    following: dict[Hashable, "_Branch[Name]"] = field(default_factory=dict)


@dataclass(eq=False)
class _Loan:
    """A loan keeps a checkpoint until the last step that needs it is done."""

    checkpoint: Checkpoint
    borrowers: int
    lasts: bool = False  # it was given from outside
    _returned: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def give_back(self) -> None:
        with self._lock:
            self._returned += 1
            is_last = self._returned == self.borrowers
        if is_last and not self.lasts:
            discard(self.checkpoint)


class _Queues(Generic[Name]):
    """These steps are ready to run. Earlier steps go first, so that a group finds all its loads waiting."""

    def __init__(self) -> None:
        self._by_group: dict[GroupKey, deque[tuple[_Branch[Name], _Loan | None]]] = defaultdict(deque)

    def __bool__(self) -> bool:
        return bool(self._by_group)

    def add(self, branch: _Branch[Name], loan: _Loan | None) -> None:
        self._by_group[branch.key].append((branch, loan))

    def take(self, warm: list[GroupKey], busy: list[GroupKey]) -> tuple[_Branch[Name], _Loan | None]:
        """Stay with a group that has just finished a job. Otherwise start the one with the most work to itself."""
        queues, earliest = self._by_group, min(key.position for key in self._by_group)
        while warm:
            if (chosen := warm.pop()) in queues and chosen.position == earliest:
                break
        else:
            ready = (key for key in queues if key.position == earliest)
            chosen = max(ready, key=lambda key: (key not in busy, len(queues[key])))
        task = queues[chosen].popleft()
        if not queues[chosen]:
            del queues[chosen]
        return task


def _next_window(waiting: deque[_Branch[Name]], is_idle: bool) -> Iterator[_Branch[Name]]:
    """Yield the first steps to begin now. A huge history runs only while nothing else does."""
    for position in range(min(WINDOW, len(waiting))):
        if waiting[0].history.conduct.bulk == "huge":
            if is_idle and position == 0:
                yield waiting.popleft()
            return
        yield waiting.popleft()


@dataclass(frozen=True)
class Evaluator:
    pool: Pool
    environments: Mapping[str, Environment]

    def evaluate(self, trials: Iterable[T]) -> Iterator[tuple[T, Outcome]]:
        return ((trial, ending.outcome) for trial, ending in self.run((trial, trial.history) for trial in trials))

    def outcome(self, trial: HasHistory) -> Outcome:
        return self.ending(trial.history).outcome

    def ending(self, history: History) -> Ending:
        [(_, ending)] = self.run([(None, history)])
        return ending

    def run(self, histories: Iterable[tuple[Name, History]]) -> Iterator[tuple[Name, Ending]]:
        """Yield each history's ending as it comes, under the name that it was given."""
        executor, queues = ThreadPoolExecutor(self.pool.jobs), _Queues[Name]()
        running: dict[Future[Ending], _Branch[Name]] = {}
        warm: list[GroupKey] = []
        try:
            waiting = deque(self._first_steps(histories, executor))
            while waiting or running or queues:
                if not queues:
                    for branch in _next_window(waiting, is_idle=not running):
                        queues.add(branch, _Loan(start, 1, lasts=True) if (start := branch.history.start) else None)
                while len(running) < self.pool.jobs and queues:
                    branch, loan = queues.take(warm, [each.key for each in running.values()])
                    running[executor.submit(self._perform, branch, loan)] = branch
                done, _ = wait(running, return_when=FIRST_COMPLETED)
                if self.pool.closed:
                    raise HarnessError("the run was stopped")
                warm = [running[future].key for future in done]
                for future in done:
                    branch, ending = running.pop(future), future.result()
                    if ending.saved and branch.following:
                        loan = _Loan(ending.saved, len(branch.following))
                        for following in branch.following.values():
                            queues.add(following, loan)
                    else:
                        yield from ((name, ending) for name in branch.names)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def _first_steps(
        self, histories: Iterable[tuple[Name, History]], executor: ThreadPoolExecutor
    ) -> Iterable[_Branch[Name]]:
        first: dict[Hashable, _Branch[Name]] = {}
        for number, (name, history) in enumerate(histories):
            level = first
            for position, step in enumerate(history.steps):
                key = self.key(step, position)
                if number == 0:  # import in all its stacks at once, so that no core idles
                    executor.submit(self.pool.warm_up, key)
                is_own = position == len(history.steps) - 1 or step.control or (history.start and position == 0)
                sharing_key = number if is_own else (key, json.dumps([step.load, step.save]))
                branch = level.get(sharing_key) or level.setdefault(sharing_key, _Branch(key, step, history))
                branch.names.append(name)
                level = branch.following
        return first.values()

    def key(self, step: Step, position: int) -> GroupKey:
        environment = self.environments[step.stack]
        frameworks = environment.frameworks if step.frameworks is None else step.frameworks
        call = step.load or step.save
        return GroupKey(environment, frameworks, step.topology, position, call["kind"] if call else "")

    def _perform(self, branch: _Branch[Name], loan: _Loan | None) -> Ending:
        """Run a step, and delete its checkpoint here: the thread that hands out work must not wait for the disk."""
        conduct = branch.history.conduct
        if loan is None:
            return StepRun(self.pool, branch.key, branch.step, conduct).perform()
        ending = StepRun(self.pool, branch.key, branch.step, conduct, loan.checkpoint, loan.borrowers > 1).perform()
        loan.give_back()
        return ending
