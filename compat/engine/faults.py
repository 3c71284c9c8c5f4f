"""Run one program with a fault at one point after another, and judge each restart."""

import contextlib
import filecmp
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from compat.engine.evaluate import Evaluator
from compat.engine.failures import broken_contract
from compat.engine.sites import Caller, CallError, Site, Sites, State, directory_in
from compat.judge.mixtures import mixture
from compat.judge.ranks import judge
from compat.model.faults import FaultHistory, Survey
from compat.model.topology import processes
from compat.model.verdicts import NOT_MEASURED, Outcome, Symptom, Verdict
from compat.worker.faults import failings
from compat.worker.faults.copies import copy_job
from compat.worker.faults.harms import do_harm, names_under
from compat.worker.faults.points import Point
from compat.worker.faults.watching import Operation, Watch
from compat.worker.wire import shortened

ERROR_LENGTH = 240  # of the many refusals, and of each of ours
NOT_WOKEN = "signals interrupt the calls that we hold, and the save does not end once we make such calls begin again"
HARMS_DONE = {
    "remove": "removed {name}",
    "empty": "emptied {name}",
    "cut": "cut {name} to {offset} bytes",
    "flip": "flipped a bit in byte {offset} of {name}",
    "zero": "zeroed {length} bytes of {name} from byte {offset}",
    "swap": "swapped {name} for that of step 2",
}


class DisturbedError(Exception):
    """A signal ended the wait of a call that we held, so the save got an error that only we could cause."""


class FaultRun:
    """`survey` comes first. It raises CallError if the program fails even when nothing strikes."""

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

    def stopped(self, point: Point, position: int) -> Outcome:
        try:
            return self._stopped(point, position)
        except DisturbedError:
            return self._stopped(point, position)

    def _survey(self) -> Survey:
        sites = self._sites.add(), self._sites.add()
        self._home, self._later = sites[0], directory_in(self._caller.new_folder() / "job")
        with self._caller.passing_folder() as scratch:
            with self._sites.borrowed(self._home) as site:
                self._control(site.first, 1, site.directory, scratch / "1")
            with self._sites.borrowed(self._home) as site:
                started = time.monotonic()
                self._second, operations = self._second_step(site, self._later.parents[1])
                # A rank that outlives its peer gets longer than the whole save took.
                self._patience = 1 + 1.5 * (time.monotonic() - started)
                copy_job(site.directory.parent, self._later.parent)
                if self._history.stops:
                    self._control(self._second, 2, site.directory, scratch / "2")
            listings = [operations, self._same_again(sites[1], scratch / "3")] if self._history.stops else []
            self._is_movable = self._loads_elsewhere(scratch / "4")
        return Survey(listings, [directory_in(site.kept) for site in sites], self._later, self._home.first.ranks)

    def _stopped(self, point: Point, position: int) -> Outcome:
        """Threads need not do the same in every run. If the point never comes, the operation at its position does."""
        for each in (point, replace(point, what="", nth=position)):
            with self._sites.borrowed() as site, self._caller.passing_folder() as scratch:
                watch, failure = Watch(site.directory, each, self._patience, self._restarting), None
                try:
                    self._watched_save(site, scratch / "stopped", watch)
                except CallError as error:
                    failure = error.outcome
                if watch.struck:
                    what = each.what or watch.struck.what
                    outcome = self._restart(site, scratch, each, claims_success=not failure)
                    cause = _stop_in_words(each, what, processes(self._history.save.topology))
                    return _after(cause + (_reaction(failure) if each.how == "full-disk" else ""), outcome)
                if failure:
                    return Outcome("harness-error", f"step 2 failed before the point `{point.what}`: {failure.detail}")
        return Outcome("unsupported", f"this time the save was over before rank {point.rank} {point.what}")

    def damaged(self, point: Point, examine: Callable[[Path], object]) -> Outcome:
        """`examine` sees the damaged folder before the load does."""
        with self._caller.passing_folder() as scratch, self._first_step(scratch) as directory:
            name = f"`{point.what}`" + (f" (number {point.nth} by size)" if point.nth > 1 else "")
            done = HARMS_DONE[point.how].format(name=name, offset=point.offset, length=point.length)
            do_harm(directory, point, self._later)
            is_second = point.how == "swap" and _is_all_of(directory, self._later)
            examine(directory)
            try:
                loaded = self._caller.load(self._history.load, directory, scratch)
            except CallError as error:
                return _after(done, _refusal(error.outcome))
            if not (wrong := self._wrong(self._home.first, loaded)):
                return _after(done, Outcome("pass", "step 1 came back"))
            if self._wrong(self._second, loaded):
                text = mixture(self._home.first.ranks, self._second.ranks, loaded.ranks) or wrong[0].text
            elif is_second:
                return _after(done, Outcome("unsupported", "that is step 2 whole, since no other file differs"))
            else:
                text = "step 2 came back"
            return _after(done, _failing("corrupt", failings.UNNOTICED, text))

    def _second_step(self, site: Site, records: Path) -> tuple[State, list[Operation]]:
        watch = Watch(site.directory, restarting=self._restarting) if self._history.stops else None
        second = self._watched_save(site, records, watch)
        if not self._differ(site.first, second):
            raise self._slip("save returns the same state for steps 1 and 2, so a mixture of them could not be seen")
        if watch and not watch.done:
            raise self._slip("the save of step 2 changes no file in its directory")
        return second, watch.done if watch else []

    def _watched_save(self, site: Site, records: Path, watch: Watch | None) -> State:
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

    def _same_again(self, other: Site, scratch: Path) -> list[Operation]:
        """A killed save returns nothing, so what it would have returned must be known from one that was not."""
        with self._sites.borrowed(other) as site:
            second, operations = self._second_step(site, scratch)
        if differing := self._differ(self._second, second):
            raise self._slip(f"save must give the same state each time that it saves step 2 ({differing}); seed it")
        return operations

    def _differ(self, one: State, other: State) -> str:
        outcome = judge(one.ranks, other.ranks, [None] * len(other.ranks), other.rules)
        return outcome.symptoms[0].text if outcome.verdict == "corrupt" else ""

    def _slip(self, message: str) -> CallError:
        return CallError(broken_contract(self._history.conduct, message))

    def _control(self, saved: State, step: int, directory: Path, scratch: Path) -> None:
        self._comes_back(saved, step, directory, scratch / "loaded")
        if self._history.again:
            saved = self._caller.save(self._history.again, step + 1, directory, scratch / "again")
            self._comes_back(saved, step + 1, directory, scratch / "back")

    def _comes_back(self, saved: State, step: int, directory: Path, records: Path) -> None:
        outcome = self._caller.judged(saved, self._caller.load(self._history.load, directory, records), self._across)
        if outcome.verdict not in ("pass", "changed"):
            raise CallError(replace(outcome, detail=f"step {step} does not come back: {outcome.detail}"))
        self._usual |= {(symptom.signature, symptom.path) for symptom in outcome.symptoms}

    def _loads_elsewhere(self, scratch: Path) -> bool:
        copy_job(self._home.kept, scratch / "job")
        try:
            loaded = self._caller.load(self._history.load, directory_in(scratch / "job"), scratch)
        except CallError:
            return False
        return not self._wrong(self._home.first, loaded)

    @contextlib.contextmanager
    def _first_step(self, scratch: Path) -> Iterator[Path]:
        """A copy, so that several can be damaged at once, unless it loads only where it was saved."""
        if self._is_movable:
            copy_job(self._home.kept, scratch / "job")
            yield directory_in(scratch / "job")
        else:
            with self._sites.borrowed(self._home) as site:
                yield site.directory

    def _wrong(self, saved: State, loaded: State) -> list[Symptom]:
        symptoms = self._caller.judged(saved, loaded, self._across).symptoms
        return [symptom for symptom in symptoms if (symptom.signature, symptom.path) not in self._usual]

    def _restart(self, site: Site, scratch: Path, point: Point, claims_success: bool) -> Outcome:
        directory = site.directory
        try:
            loaded = self._caller.load(self._history.load, directory, scratch / "loaded")
        except CallError as error:
            return self._failed(error.outcome, failings.LOST, "step 1 is lost too")
        wrong = [self._wrong(saved, loaded) for saved in (site.first, self._second)]
        if all(wrong):
            nearest = min((1, 2), key=lambda step: len(wrong[step - 1]))
            text = mixture(site.first.ranks, self._second.ranks, loaded.ranks)
            text = text or f"neither step came back. Against step {nearest}, {wrong[nearest - 1][0].text}"
            return _failing("corrupt", failings.MIXED, text)
        step = 2 if wrong[0] else 1
        if claims_success and step == 1:
            return _failing("corrupt", failings.UNSAID, "step 1 came back")
        is_killed = point.how != "full-disk"
        return (is_killed and self._next_save(step, directory, scratch)) or Outcome("pass", f"step {step} came back")

    def _next_save(self, step: int, directory: Path, scratch: Path) -> Outcome | None:
        """Nothing if all is well."""
        if not self._history.again:
            return None
        came = f"step {step} came back, but"
        try:
            saved = self._caller.save(self._history.again, step + 1, directory, scratch / "again")
        except CallError as error:
            return self._failed(error.outcome, failings.BLOCKED, f"{came} the save of step {step + 1} then fails")
        try:
            wrong = self._wrong(saved, self._caller.load(self._history.load, directory, scratch / "back"))
        except CallError as error:
            return self._failed(error.outcome, failings.NOT_BACK, f"{came} step {step + 1}, saved next, does not load")
        text = f"{came} step {step + 1}, saved next, does not: {wrong[0].text}" if wrong else ""
        return _failing("corrupt", failings.NOT_BACK, text) if wrong else None

    def _failed(self, outcome: Outcome, signature: str, meaning: str) -> Outcome:
        if outcome.verdict in NOT_MEASURED:
            return Outcome(outcome.verdict, outcome.detail)
        error = shortened(outcome.detail, ERROR_LENGTH) if self._history.conduct.ours else outcome.detail
        return replace(_failing(outcome.verdict, signature, f"{meaning} ({error})"), traceback=outcome.traceback)


def _reaction(failure: Outcome | None) -> str:
    """Of a save to its full disk."""
    if not failure:
        return ", and the save raised no error"
    return ", and the save did not end" if any(symptom.hung for symptom in failure.symptoms) else ""


def _refusal(outcome: Outcome) -> Outcome:
    if outcome.verdict == "crash":
        return replace(_failing("crash", failings.FATAL, outcome.detail), traceback=outcome.traceback)
    return Outcome(outcome.verdict, shortened(outcome.detail, ERROR_LENGTH))


def _is_all_of(swapped: Path, later: Path) -> bool:
    names = names_under(swapped)
    return len(names) == 1 or filecmp.cmpfiles(swapped, later, names, shallow=False)[0] == names


def _failing(verdict: Verdict, signature: str, text: str) -> Outcome:
    return Outcome(verdict, text, (Symptom(verdict, signature, text),))


def _after(cause: str, outcome: Outcome) -> Outcome:
    detail = f"{cause}: {outcome.detail}"
    return replace(outcome, detail=detail, symptoms=tuple(replace(each, text=detail) for each in outcome.symptoms))


def _stop_in_words(point: Point, what: str, ranks: int) -> str:
    what += f" (time {point.nth})" if point.what and point.nth > 1 else ""
    if point.how == "full-disk":
        return f"filled the disk before rank {point.rank} {what}"
    if point.how == "kill-all":
        return f"killed all {ranks} ranks before rank {point.rank} {what}"
    return f"killed rank {point.rank} before it {what}"
