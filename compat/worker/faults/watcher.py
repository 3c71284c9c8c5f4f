"""Let the file operations of a save go one by one, and strike before one of them."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import os
import select
import signal
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from .file_calls import HeldCall, next_held
from .points import Point

FROM_ELSEWHERE = " from another folder"
TICK_SECONDS = 0.02
QUIET_TICKS = 4  # in which no thread of any rank runs, before the next rank has its turn
LONGEST_TURN_SECONDS = 5  # without an operation, for a rank that waits by spinning


@dataclasses.dataclass(frozen=True)
class WatchedRank:
    pid: int  # which leads a process group
    listener: int
    ending: int  # a descriptor that can be read once it has finished or died


@dataclasses.dataclass(frozen=True)
class Operation:
    rank: int
    what: str
    takes_space: bool
    blind_spot: str  # what it lets the save do unseen, if anything


class Watch:
    """Ranks take turns, each for as long as it can go on, so that their operations come in one order in every run.

    Operations count if they lie in `directory` or beside it. Once the fault has struck, the ranks that live go on
    freely. Those that outlive a peer are given up when they have done nothing to a file for `patience` seconds.

    A signal can end a call's wait with EINTR, which a real file operation never gives: on any kernel until we have
    fetched the call, and before Linux 5.19 after that too. The watch is then `disturbed`, and the save must be done
    again with `restarting`. That is not the default, since it also keeps a signal from ending the save's own waits.
    """

    def __init__(
        self, directory: Path, point: Point | None = None, patience: float = 0, restarting: bool = False
    ) -> None:
        self.directory, self.point, self.patience, self.restarting = directory, point, patience, restarting
        self.disturbed = False
        self._tickets: dict[int, int] = {}
        self.done: list[Operation] = []
        self.struck: Operation | None = None
        self._held: list[tuple[int, HeldCall]] = []
        self._turn = self._quiet = self._fitting = 0
        self._last = time.monotonic()

    def follow(self, ranks: Sequence[WatchedRank], timeout: float) -> None:
        listeners = {rank.listener: number for number, rank in enumerate(ranks)}
        running, poll = {rank.ending for rank in ranks}, select.poll()
        for descriptor in (*listeners, *running):
            poll.register(descriptor, select.POLLIN)
        deadline, tick = time.monotonic() + timeout, 0.0
        while running and time.monotonic() < deadline:
            is_abandoned = self.struck and (len(running) < len(ranks) or self._is_killed(self.struck.rank))
            if is_abandoned and time.monotonic() > self._last + self.patience:
                return
            for descriptor, event in poll.poll(1000 * TICK_SECONDS):
                if descriptor in running or not event & select.POLLIN:
                    self._last = time.monotonic()
                    running.discard(descriptor)
                    poll.unregister(descriptor)
                else:
                    self._fetch(listeners[descriptor], descriptor)
            self._let_go(ranks)
            if self._held and time.monotonic() > tick:
                tick = time.monotonic() + TICK_SECONDS
                self._pass_the_turn(ranks)

    def _fetch(self, rank: int, listener: int) -> None:
        call = next_held(listener)
        if not call or call.ticket != self._tickets.get(rank, call.ticket - 1) + 1:
            self._note_interruption(rank)
        if not call:
            return
        self._tickets[rank] = call.ticket
        if call.handler and self.restarting:
            call.make_restartable()
        if any(self.directory.parent in path.parents for path in call.paths) or (call.blind_spot and not call.paths):
            self._held.append((rank, call))
        else:
            self._release(rank, call)

    def _release(self, rank: int, call: HeldCall, error: int = 0) -> bool:
        if not (was_waiting := call.let_go(error)):
            self._note_interruption(rank)
        return was_waiting

    def _note_interruption(self, rank: int) -> None:
        self.disturbed |= not self.restarting and not self._is_killed(rank)

    def _let_go(self, ranks: Sequence[WatchedRank]) -> None:
        for rank, call in [each for each in self._held if self.struck or each[0] == self._turn]:
            self._held.remove((rank, call))
            self._last, self._quiet = time.monotonic(), 0
            if self._is_killed(rank):
                continue
            if call.changes_nothing:
                self._release(rank, call)
                continue
            names = " to ".join(map(self._name, call.paths)) if call.verb == "renamed" else self._names(call.paths)
            operation = Operation(rank, f"{call.verb} {names}".strip(), call.takes_space, call.blind_spot)
            fits = bool(self.point and rank == self.point.rank and self.point.fits(operation.what))
            if self.point and fits and not self.struck and self._fitting + 1 == self.point.nth:
                self._strike(operation, ranks)
            is_refused = self.point and self.struck and self.point.how == "full-disk" and operation.takes_space
            if not self._is_killed(rank) and self._release(rank, call, errno.ENOSPC if is_refused else 0):
                self.done.append(operation)
                self._fitting += fits

    def _names(self, paths: Sequence[Path]) -> str:
        return " and ".join(dict.fromkeys(self._name(path) for path in paths if self.directory.parent in path.parents))

    def _name(self, path: Path) -> str:
        is_near = self.directory.parent in path.parents
        return f"`{os.path.relpath(path, self.directory)}`" if is_near else f"`{path.name}`{FROM_ELSEWHERE}"

    def _strike(self, operation: Operation, ranks: Sequence[WatchedRank]) -> None:
        time.sleep(TICK_SECONDS)  # for what other threads were just allowed to do
        self.struck = operation
        for number, rank in enumerate(ranks):
            if self._is_killed(number):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(rank.pid, signal.SIGKILL)

    def _is_killed(self, rank: int) -> bool:
        if not (self.point and self.struck):
            return False
        return self.point.how == "kill-all" or (self.point.how == "kill" and rank == self.point.rank)

    def _pass_the_turn(self, ranks: Sequence[WatchedRank]) -> None:
        waiting = {str(call.thread) for _, call in self._held}  # in a killable wait, they seem to wait for the disk
        self._quiet += not any(is_running(rank.pid, waiting) for rank in ranks)
        if self._quiet >= QUIET_TICKS or time.monotonic() > self._last + LONGEST_TURN_SECONDS:
            self._turn = min(rank for rank, _ in self._held)


def is_running(pid: int, left_out: Collection[str]) -> bool:
    """Return whether one of the process's threads computes, or waits for a core or for the disk."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        threads = (each for each in Path(f"/proc/{pid}/task").iterdir() if each.name not in left_out)
        return any((thread / "stat").read_bytes().rpartition(b") ")[2][:1] in b"RD" for thread in threads)
    return Path(f"/proc/{pid}").exists()  # then a thread has just ended
