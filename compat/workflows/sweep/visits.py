"""Measure many pairs with one environment: go up through the stacks, and then down again.

On the way up, a stack saves and loads all that has been saved so far. On the way down, it loads the rest.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from compat.engine.evaluate import Evaluator
from compat.engine.steps import Ending, discard
from compat.findings.parts import subjects_for_parts
from compat.judge.errors import failure_outcome
from compat.model.errors import HarnessError
from compat.model.history import ACTIONS, History
from compat.model.verdicts import Outcome
from compat.processes.pool import Pool
from compat.processes.scrub import scrub
from compat.stacks.environments import Environment
from compat.stacks.rotation import RotatingEnvironment
from compat.stacks.uv import BrokenStackError
from compat.subjects.subject import Subject
from compat.worker.messages import Action
from compat.workflows.sweep.archive import Archive, Member, save_key


@dataclass(frozen=True)
class Pair:
    subject: Subject
    saver: Member
    loader: Member


@dataclass(frozen=True)
class _Stay:
    """The environment is this member for now, and its ranks are warm."""

    member: Member
    place: Environment | Outcome  # or why it could not become that
    pool: Pool


@dataclass
class Visits:
    archive: Archive
    environment: RotatingEnvironment
    timeout: float
    say: Callable[[str], None]
    stopped: threading.Event = field(default_factory=threading.Event)
    saves: int = 0
    loads: int = 0
    # Harness errors are not archived, so the next sweep tries again.
    _errors: dict[Pair, Outcome] = field(default_factory=dict)
    _stay: _Stay | None = None

    def outcome(self, pair: Pair) -> Outcome:
        known = self.archive.outcome(pair.subject, pair.saver, pair.loader) or self._errors.get(pair)
        return known or failure_outcome("harness-error", "it was not measured")

    def measure(self, pairs: Iterable[Pair]) -> None:
        by_saver: dict[Member, list[Pair]] = defaultdict(list)
        by_loader: dict[Member, list[Pair]] = defaultdict(list)
        for pair in (pair for pair in dict.fromkeys(pairs) if pair not in self._errors and any(self._unmeasured(pair))):
            by_saver[pair.saver].append(pair)
            by_loader[pair.loader].append(pair)
        members = sorted({*by_saver, *by_loader}, key=lambda member: member.order)
        savers = [member for member in members if self._missing_saves(by_saver[member])]
        for member in (*savers, *reversed(members)):
            self._visit(member, by_saver[member], by_loader[member])

    def harness_errors(self) -> list[str]:
        """List the errors of ours or of the machine that a second try did not mend."""
        left = (outcome for pair, outcome in self._errors.items() if any(self._unmeasured(pair)))
        return list(dict.fromkeys(outcome.detail for outcome in left))

    def leave(self) -> None:
        """End the processes of the member that was visited last."""
        stay, self._stay = self._stay, None
        if stay:
            stay.pool.__exit__()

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

    def _visit(self, member: Member, saving: list[Pair], loading: list[Pair]) -> None:
        """A stack counts as broken only once an environment that was made for it alone has failed too."""
        for afresh in (False, True):
            if not (self._missing_saves(saving) or self._possible_loads(loading)):
                return
            saves, loads, is_in_doubt = self._work(self._enter(member, afresh), saving, loading)
            self.saves, self.loads = self.saves + saves, self.loads + loads
            self.say(f"{member.label}: {saves} saves and {loads} loads")
            if not is_in_doubt:
                return

    def _enter(self, member: Member, afresh: bool) -> _Stay:
        if self.stopped.is_set():
            raise HarnessError("the sweep was stopped")
        if (stay := self._stay) and stay.member.key == member.key and not afresh:
            return stay
        self.leave()
        place: Environment | Outcome
        try:
            place = self.environment.become(member.stack, member.resolution, afresh)
            if member.release:
                package = member.label.partition("==")[0]
                self.archive.add_requirements(member, self.environment.requirements_of(package))
        except (BrokenStackError, HarnessError, OSError) as error:
            is_broken = isinstance(error, BrokenStackError)
            place = failure_outcome("broken-stack" if is_broken else "harness-error", scrub(str(error)))
        pool = Pool(self.timeout, jobs=1, compiled=self.environment.compiled)  # more jobs would each start ranks
        self._stay = stay = _Stay(member, place, pool)
        return stay

    def _work(self, stay: _Stay, saving: list[Pair], loading: list[Pair]) -> tuple[int, int, bool]:
        """Return how many saves and loads were archived, and whether any was not."""
        doubts = []

        def is_trusted(pair: Pair, outcome: Outcome) -> bool:
            # A busy machine can outlast the timeout, and the archive would hold that against the library for good.
            if is_error := outcome.verdict == "harness-error" or any(symptom.hung for symptom in outcome.symptoms):
                self._errors[pair] = failure_outcome("harness-error", outcome.detail)
            doubts.append(is_error or (outcome.verdict == "broken-stack" and not self.environment.is_fresh))
            return not doubts[-1]

        saves = loads = 0
        for pair, ending in self._run(stay, self._missing_saves(saving), "save"):
            if is_trusted(pair, ending.outcome):
                self.archive.add_save(pair.subject, pair.saver, ending.outcome, ending.saved)
                saves += 1
            if ending.saved:
                discard(ending.saved)
        tried: set[Pair] = set()
        for _ in ("whole", "parts"):
            tried.update(ready := [pair for pair in self._possible_loads(loading) if pair not in tried])
            for pair, ending in self._run(stay, ready, "load"):
                if is_trusted(pair, ending.outcome):
                    self.archive.add_load(pair.subject, pair.saver, pair.loader, ending.outcome)
                    loads += 1
        return saves, loads, any(doubts)

    def _run(self, stay: _Stay, pairs: list[Pair], action: Action) -> Iterator[tuple[Pair, Ending]]:
        if isinstance(stay.place, Outcome):
            return ((pair, Ending(stay.place)) for pair in pairs)
        histories = {pair: self._history(pair, action) for pair in pairs}
        # Ranks serve several trainers, so the parent must have imported what all of them need before it forks.
        preload = tuple(dict.fromkeys(name for each in histories.values() for name in each.steps[0].preload))

        def here(history: History) -> History:
            step = replace(history.steps[0], stack="")
            control = step.control and replace(step.control, stack="")
            step = replace(step, control=control, preload=preload if history.conduct.ours else step.preload)
            return replace(history, steps=(step,))

        return Evaluator(stay.pool, {"": stay.place}).run((pair, here(each)) for pair, each in histories.items())

    def _history(self, pair: Pair, action: Action) -> History:
        """Return a pair's save or its load alone. A load gets a copy, so that nothing can change the archive."""
        whole = pair.subject.history(pair.saver.label, pair.loader.label)
        start = self.archive.checkpoint(pair.subject, pair.saver) if action == "load" else None
        # A workload's own setups have none of the hazards for which a trainer may need new ranks.
        is_workload = bool(pair.subject.setup and pair.subject.setup.workload)
        conduct = replace(whole.conduct, read_only=False, bulk="small", tidy=whole.conduct.tidy or is_workload)
        return History(whole.id, (whole.steps[ACTIONS.index(action)],), conduct, start)
