"""Own every worker process and temporary file of a run, and keep warm groups for the next job."""

import contextlib
import os
import shutil
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from compat.errors import HarnessError
from compat.judge.errors import error_signature
from compat.running.folders import Fill, make_empty
from compat.running.group import Group, Reply
from compat.running.scratch import quick_place, scratch_folder
from compat.running.server import Server
from compat.stacks.environments import Environment
from compat.topology import Topology, processes
from compat.worker.wire import Message

IDLE_RANKS = 10
START_ATTEMPTS = 3  # another program can take a port between our choosing and binding it
START_SECONDS = 300
STARTING = "while starting"
NEARLY_FULL_BYTES = 4 << 20


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_jobs() -> int:
    """More than the cores, because a job spends much of its time waiting on its peers or the disk."""
    return min(2 * cores(), 16)


@dataclass(frozen=True)
class GroupKey:
    environment: Environment
    frameworks: tuple[str, ...]
    topology: Topology
    # Saves and loads share no rank, and no parent either, whose hash seed decides the order of every set.
    step: str


class Pool:
    def __init__(self, timeout: float, jobs: int, start_timeout: float = START_SECONDS) -> None:
        self.timeout, self.jobs, self._start_timeout = timeout, jobs, start_timeout
        self._folders = contextlib.ExitStack()
        self.scratch = self._folders.enter_context(scratch_folder())
        # For generated cases only. Anyone's own checkpoint may be too large for memory.
        self.quick_scratch = self._folders.enter_context(scratch_folder(quick_place()))
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(jobs)
        self._servers: dict[tuple[Environment, tuple[str, ...], str], Server] = {}
        self._idle: list[tuple[GroupKey, Group]] = []
        self._refusals: dict[GroupKey, Reply] = {}
        self._confirmed: set[tuple[Environment, str | None, str]] = set()
        self.closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.closed = True
        for server in self._servers.values():
            server.hang_up()
        for server in self._servers.values():
            server.close()
        # Holding every slot means that no job is still writing. A job that waits for one must get to fail.
        taken = sum(self._slots.acquire(timeout=2) for _ in range(self.jobs))
        self._folders.close()
        for _ in range(taken):
            self._slots.release()

    def run(self, key: GroupKey, job: Message, fill: Fill = make_empty) -> Reply:
        """Run a job on every rank. `fill` makes its directory, anew for each try."""
        with self._slots:
            try:
                reply = self._run(key, job, fill, self._take_idle(key) if job["do"] == "case" else None)
                if reply.status in ("error", "crash") and self._is_full():
                    return replace(reply, status="harness-error", error=f"the temporary disk is full: {reply.error}")
            except (HarnessError, OSError) as error:
                return Reply("harness-error", str(error))
            return reply

    def warm_up(self, key: GroupKey) -> None:
        """Import ahead of the first job. If that fails, the job will say so."""
        with contextlib.suppress(HarnessError, OSError):
            self._server(key).preload(())

    def _run(self, key: GroupKey, job: Message, fill: Fill, used: Group | None) -> Reply:
        self._check_open()
        fill(Path(job["directory"]))
        group = used or self._start(key, job.get("preload", ()))
        if isinstance(group, Reply):
            return group
        reply = group.run(job, self.timeout)
        if reply.status == "ok" and job["do"] == "scenario" and job["step"] == "save":
            reply = _after_exit(group, job, reply, self.timeout)
        if used and reply.status == "harness-error":  # it may have been killed while it was idle
            group.stop()
            return self._run(key, job, fill, None)
        if reply.status in ("error", "crash"):
            failure = (key.environment, job.get("format"), error_signature(reply.error))
            # What earlier jobs left in a process can make a library fail, so a new error needs new ranks.
            if used and (reply.status == "crash" or failure not in self._confirmed):
                group.stop()
                return self._run(key, job, fill, None)
            self._confirmed.add(failure)
        if job["do"] == "case" and _is_in_step(group, job, reply):
            self._keep_idle(key, group)
        else:
            group.stop()
        return reply

    def _start(self, key: GroupKey, preload: tuple[str, ...]) -> Group | Reply:
        if key in self._refusals:
            return self._refusals[key]
        server = self._server(key)
        imported = server.preload(preload)
        if imported["status"] != "ok":
            reply = Reply(imported["status"], imported["error"], imported["traceback"])
            return self._refusals.setdefault(key, reply) if reply.status == "broken-stack" else reply
        for _ in range(START_ATTEMPTS):
            group = Group(server, key.topology, self.scratch)
            reply = group.start(key.frameworks, self._start_timeout)
            if reply.status == "ok":
                return group
            group.stop()
            if reply.status in ("unsupported", "broken-stack"):
                break
        else:
            # Alone, a process needs nothing from us or the network to start its backend.
            stack_fault = processes(key.topology) == 1 and reply.status in ("error", "crash")
            status = "broken-stack" if stack_fault else "harness-error"
            reply = replace(reply, status=status, error=f"{reply.error} ({STARTING} {key.topology})")
        self._refusals[key] = reply
        return reply

    def _is_full(self) -> bool:
        return any(shutil.disk_usage(folder).free < NEARLY_FULL_BYTES for folder in (self.scratch, self.quick_scratch))

    def _check_open(self) -> None:
        if self.closed:
            raise HarnessError("the run was stopped")

    def _server(self, key: GroupKey) -> Server:
        with self._lock:
            self._check_open()
            server = self._servers.get((key.environment, key.frameworks, key.step))
            if server is None or not server.alive:
                server = Server(key.environment, key.frameworks, self.scratch, self._start_timeout)
                self._servers[key.environment, key.frameworks, key.step] = server
            return server

    def _take_idle(self, key: GroupKey) -> Group | None:
        with self._lock:
            position = next((n for n, (other, _) in enumerate(self._idle) if other == key), None)
            return None if position is None else self._idle.pop(position)[1]

    def _keep_idle(self, key: GroupKey, group: Group) -> None:
        evicted = []
        with self._lock:
            self._idle.append((key, group))
            while len(self._idle) > self.jobs and sum(idle.size for _, idle in self._idle) > IDLE_RANKS:
                evicted.append(self._idle.pop(0)[1])
        for old in evicted:
            with contextlib.suppress(HarnessError):
                old.stop()


def _after_exit(group: Group, job: Message, saved: Reply, timeout: float) -> Reply:
    """A save is over when its program would be, since a thread or an exit handler may still be writing."""
    ended = group.run({"do": "exit", "file": job["file"]}, timeout)
    return saved if ended.status == "ok" else replace(ended, error=f"{ended.error} (at exit, after save had returned)")


def _is_in_step(group: Group, job: Message, reply: Reply) -> bool:
    """After a failure, ranks may be at different points of their protocol, and a save may still be writing."""
    if reply.status == "error":
        return reply.unanimous and (group.size == 1 or job["step"] == "load")
    return reply.status == "ok" or (reply.status == "unsupported" and reply.unanimous)
