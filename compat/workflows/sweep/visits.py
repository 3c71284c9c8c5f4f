"""Measure many pairs with one environment at a time: go up through the stacks, and then down again.

On the way up, a stack saves and loads all that has been saved so far. On the way down, it loads the rest.
"""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compat.engine.evaluate import Evaluator
from compat.engine.steps import Ending, discard
from compat.findings.parts import subjects_for_parts
from compat.judge.errors import failure_outcome
from compat.model.errors import HarnessError
from compat.model.history import ACTIONS, History
from compat.model.verdicts import Outcome
from compat.processes.pool import Pool, in_threads
from compat.processes.scrub import scrub
from compat.stacks.environments import Environment, RotatingEnvironment
from compat.stacks.uv import BrokenStackError
from compat.subjects.subject import Subject
from compat.worker.messages import Action
from compat.workflows.sweep.archive import Archive, Member, save_key

JOBS = 2  # more would start more groups of ranks, each of which is slow at first


@dataclass(frozen=True)
class Pair:
    subject: Subject
    saver: Member
    loader: Member


ByMember = Mapping[Member, list[Pair]]


@dataclass
class Visits:
    archive: Archive
    folder: Path  # for the environments
    lanes: int  # how many environments exist at once
    budget: float
    timeout: float
    say: Callable[[str], None]
    stopped: threading.Event = field(default_factory=threading.Event)
    saves: int = 0
    loads: int = 0
    # Harness errors are not archived, so the next sweep tries again.
    _errors: dict[Pair, Outcome] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._environments = [RotatingEnvironment(self.folder / str(number)) for number in range(self.lanes)]
        self._pools = weakref.WeakSet[Pool]()

    def outcome(self, pair: Pair) -> Outcome:
        known = self.archive.outcome(pair.subject, pair.saver, pair.loader) or self._errors.get(pair)
        return known or failure_outcome("harness-error", "it was not measured")

    def measure(self, pairs: Iterable[Pair]) -> None:
        by_saver: ByMember = defaultdict(list)
        by_loader: ByMember = defaultdict(list)
        for pair in (pair for pair in dict.fromkeys(pairs) if any(self._unmeasured(pair))):
            by_saver[pair.saver].append(pair)
            by_loader[pair.loader].append(pair)
        members = sorted({*by_saver, *by_loader}, key=lambda member: (str(member.stack.cutoff), member.label))
        savers = [member for member in members if self._missing_saves(by_saver[member])]
        for order in filter(None, (savers, members[::-1])):
            self._tour(iter(order), by_saver, by_loader)

    def harness_errors(self) -> list[str]:
        """List the errors of ours or of the machine that a second try did not mend."""
        left = (outcome for pair, outcome in self._errors.items() if any(self._unmeasured(pair)))
        return list(dict.fromkeys(outcome.detail for outcome in left))

    def stop(self) -> None:
        """End the visits from another thread."""
        self.stopped.set()
        for pool in list(self._pools):
            pool.__exit__()

    def close(self) -> None:
        for environment in self._environments:
            environment.clear()

    def _tour(self, ahead: Iterator[Member], by_saver: ByMember, by_loader: ByMember) -> None:
        room = self.archive.room_within(self.budget)

        def lane(environment: RotatingEnvironment) -> None:
            for member in ahead:  # the lanes share it, so each takes the next member that is left
                self._visit(member, environment, room, by_saver[member], by_loader[member])

        list(in_threads(lane, self._environments, self.lanes))

    def _unmeasured(self, pair: Pair) -> Iterator[Pair]:
        """Yield what the archive lacks: the pair itself, or after an error the loads that tell its parts apart."""
        outcome = self.archive.outcome(pair.subject, pair.saver, pair.loader)
        for subject in subjects_for_parts(pair.subject, outcome).values() if outcome else [pair.subject]:
            if not self.archive.outcome(subject, pair.saver, pair.loader):
                yield replace(pair, subject=subject)

    def _missing_saves(self, pairs: Sequence[Pair]) -> list[Pair]:
        lacking = (each for pair in pairs for each in self._unmeasured(pair))
        distinct = {save_key(pair.subject, pair.saver): pair for pair in lacking}
        return [pair for pair in distinct.values() if not self.archive.has_checkpoint(pair.subject, pair.saver)]

    def _possible_loads(self, pairs: Sequence[Pair]) -> list[Pair]:
        lacking = dict.fromkeys(each for pair in pairs for each in self._unmeasured(pair))
        return [pair for pair in lacking if self.archive.has_checkpoint(pair.subject, pair.saver)]

    def _visit(
        self, member: Member, rotating: RotatingEnvironment, room: float, saving: list[Pair], loading: list[Pair]
    ) -> None:
        """A stack counts as broken only once an environment that was made for it alone has failed too."""
        for is_last in (False, True):
            self._raise_if_stopped()
            if not (self._missing_saves(saving) or self._possible_loads(loading)):
                return
            if is_last:
                rotating.clear()
            place: Environment | Outcome
            try:
                place = rotating.become(member.stack, member.resolution, room)
            except (BrokenStackError, HarnessError, OSError) as error:
                is_broken = isinstance(error, BrokenStackError)
                place = failure_outcome("broken-stack" if is_broken else "harness-error", scrub(str(error)))
            saves, loads, is_in_doubt = self._work(place, rotating.is_fresh, saving, loading)
            self.saves, self.loads = self.saves + saves, self.loads + loads
            self.say(f"{member.label}: {saves} saves and {loads} loads")
            if not is_in_doubt:
                return

    def _work(
        self, place: Environment | Outcome, is_fresh: bool, saving: list[Pair], loading: list[Pair]
    ) -> tuple[int, int, bool]:
        """Return how many saves and loads were archived, and whether any was not."""
        doubts = []

        def is_trusted(pair: Pair, outcome: Outcome) -> bool:
            # A busy machine can outlast the timeout, and the archive would hold that against the library for good.
            if is_error := outcome.verdict == "harness-error" or any(symptom.hung for symptom in outcome.symptoms):
                self._errors[pair] = failure_outcome("harness-error", outcome.detail)
            doubts.append(is_error or (outcome.verdict == "broken-stack" and not is_fresh))
            return not doubts[-1]

        saves = loads = 0
        # There are two pools, so that no load shares a parent process with its save.
        with self._pool() as pool:
            for pair, ending in self._run(pool, place, self._missing_saves(saving), "save"):
                if is_trusted(pair, ending.outcome):
                    self.archive.add_save(pair.subject, pair.saver, ending.outcome, ending.saved)
                    saves += 1
                if ending.saved:
                    discard(ending.saved)
        with self._pool() as pool:
            tried: set[Pair] = set()
            for _ in ("whole", "parts"):
                tried.update(ready := [pair for pair in self._possible_loads(loading) if pair not in tried])
                for pair, ending in self._run(pool, place, ready, "load"):
                    if is_trusted(pair, ending.outcome):
                        self.archive.add_load(pair.subject, pair.saver, pair.loader, ending.outcome)
                        loads += 1
        return saves, loads, any(doubts)

    def _pool(self) -> Pool:
        self._raise_if_stopped()
        self._pools.add(pool := Pool(self.timeout, JOBS))
        return pool

    def _raise_if_stopped(self) -> None:
        if self.stopped.is_set():
            raise HarnessError("the sweep was stopped")

    def _run(
        self, pool: Pool, place: Environment | Outcome, pairs: list[Pair], action: Action
    ) -> Iterator[tuple[Pair, Ending]]:
        if isinstance(place, Outcome):
            return ((pair, Ending(place)) for pair in pairs)
        return Evaluator(pool, {place.label: place}).run((pair, self._history(pair, action)) for pair in pairs)

    def _history(self, pair: Pair, action: Action) -> History:
        """Return a pair's save or its load alone. A load gets a copy, so that nothing can change the archive."""
        whole = pair.subject.history(pair.saver.label, pair.loader.label)
        start = self.archive.checkpoint(pair.subject, pair.saver) if action == "load" else None
        conduct = replace(whole.conduct, read_only=False, bulk="small")
        return History(whole.id, (whole.steps[ACTIONS.index(action)],), conduct, start)
