"""Run jobs side by side. The pool owns every worker and temporary file of a run, and keeps groups warm."""

import contextlib
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from compat.judge.errors import error_signature
from compat.model.errors import HarnessError
from compat.model.runtimes import RUNTIMES
from compat.model.topology import Topology, processes
from compat.processes.folders import quick_place, scratch_folder
from compat.processes.group import Group, Reply, Server
from compat.stacks.environments import Environment
from compat.worker.failures import failure
from compat.worker.faults.watcher import Watch
from compat.worker.messages import Failure, Job, WatchedJob

T = TypeVar("T")
R = TypeVar("R")
IDLE_RANKS = 10
START_ATTEMPTS = 3  # another program can take a port between our choosing and binding it
START_SECONDS = 300
NEARLY_FULL_BYTES = 4 << 20


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Yield the results in the order of the items. Ctrl-C does not wait for the calls that are running."""
    executor = ThreadPoolExecutor(threads)
    try:
        yield from executor.map(function, items)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def in_background(function: Callable[[], R]) -> Iterator[Callable[[], R]]:
    """Call the function in a thread, and give the block a function that waits for its result."""
    executor = ThreadPoolExecutor(1)
    try:
        yield executor.submit(function).result
    finally:
        executor.shutdown(wait=False)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_jobs() -> int:
    """Return more jobs than there are cores, because a job mostly waits for its peers or the disk."""
    return min(2 * cores(), 16)


@dataclass(frozen=True)
class GroupKey:
    environment: Environment
    frameworks: tuple[str, ...]
    topology: Topology
    # This is the step's number. Two steps share no rank, and no parent, whose hash seed decides the order of every set.
    position: int
    # This is the kind of call. Trainers and trees keep to their own ranks, since each changes its process's settings.
    calls: str = ""

    @property
    def early_imports(self) -> tuple[str, ...]:
        """Return what many ranks would import, one by one. A reader of a user's checkpoint names its own modules."""
        frameworks = () if self.calls == "recipe" else self.frameworks
        return tuple(name for framework in frameworks for name in RUNTIMES[framework].early_imports)


@dataclass(frozen=True)
class Work:
    """One group does these jobs in turn."""

    jobs: Sequence[Job]
    prepare: Callable[[], None]  # makes their directories, anew for each try
    preload: tuple[str, ...] = ()
    shares_ranks: bool = False  # with earlier and later work


class Pool:
    def __init__(
        self, timeout: float, jobs: int, start_timeout: float = START_SECONDS, compiled: Path | None = None
    ) -> None:
        """JAX's compiled programs last as long as the pool, unless `compiled` gives them a folder."""
        self.timeout, self.jobs, self._start_timeout = timeout, jobs, start_timeout
        self._folders = contextlib.ExitStack()
        self.scratch = self._folders.enter_context(scratch_folder())
        # This is for generated cases only. Anyone's own checkpoint may be too large for memory.
        self.quick_scratch = self._folders.enter_context(scratch_folder(quick_place()))
        self._compiled = compiled or self.scratch / "compiled"
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(jobs)
        self._servers: dict[tuple[Environment, tuple[str, ...], int], Server] = {}
        self._idle: list[tuple[GroupKey, Group]] = []
        self._refusals: dict[GroupKey, Failure] = {}
        self._confirmed: set[tuple[Environment, str, str]] = set()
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
        # Holding every slot means that no job is still writing. They are released so that waiting jobs can fail.
        taken = sum(self._slots.acquire(timeout=2) for _ in range(self.jobs))
        self._folders.close()
        for _ in range(taken):
            self._slots.release()

    def run(self, key: GroupKey, work: Work) -> list[Reply]:
        """Return a reply for each job, up to the first that fails."""
        with self._slots:
            try:
                *earlier, last = self._run(key, work, self._take_idle(key) if work.shares_ranks else None)
                if last.failure and last.status in ("error", "crash") and self._is_full():
                    last = Reply(failure("harness-error", f"the temporary disk is full: {last.failure['error']}"))
            except (HarnessError, OSError) as error:
                return [Reply(failure("harness-error", str(error)))]
            return [*earlier, last]

    def run_watched(self, key: GroupKey, job: WatchedJob, watch: Watch, preload: tuple[str, ...]) -> Reply:
        """Run the job in ranks of its own, and never a second time."""
        with self._slots:
            try:
                self._check_open()
                group = self._start(key, preload)
                return group.run_watched(job, watch, self.timeout) if isinstance(group, Group) else Reply(group)
            except (HarnessError, OSError) as error:
                return Reply(failure("harness-error", str(error)))

    def warm_up(self, key: GroupKey) -> None:
        """Import ahead of the first job. If that fails, the job will say so."""
        with contextlib.suppress(HarnessError, OSError):
            self._server(key).preload(key.early_imports)

    def _run(self, key: GroupKey, work: Work, used: Group | None) -> list[Reply]:
        self._check_open()
        work.prepare()
        group = used or self._start(key, work.preload)
        if not isinstance(group, Group):
            return [Reply(group)]
        replies = []
        for job in work.jobs:
            replies.append(last := group.run(job, self.timeout))
            if last.failure:
                break
        if last.failure and self._is_in_doubt(key, job, last.failure, reused=used is not None):
            group.stop()
            return self._run(key, work, None)
        if work.shares_ranks and _is_in_step(group, job, last):
            self._keep_idle(key, group)
        else:
            group.stop()
        return replies

    def _is_in_doubt(self, key: GroupKey, job: Job, failed: Failure, reused: bool) -> bool:
        """Return whether a failure must be seen again in new ranks before it counts.

        What earlier jobs left in a process can make a library fail, and an idle process may have been killed.
        """
        if failed["status"] == "error" and job["do"] == "call":
            call = job["call"]
            code = call["format"] if call["kind"] == "tree" else call["module"]
            error = (key.environment, code, error_signature(failed["error"]))
            if not reused:
                self._confirmed.add(error)
            return error not in self._confirmed
        return reused and failed["status"] in ("crash", "harness-error")

    def _start(self, key: GroupKey, preload: tuple[str, ...]) -> Group | Failure:
        if key in self._refusals:
            return self._refusals[key]
        # Code of ours that starts no framework still imports one, so it needs no parent of its own.
        server = self._server(
            replace(key, frameworks=key.environment.frameworks) if preload and not key.frameworks else key
        )
        imported = server.preload((*key.early_imports, *preload))
        if imported["status"] != "ok":
            refusal: Failure = {**imported, "during": "import", "origin": ""}
            return self._refusals.setdefault(key, refusal) if refusal["status"] == "broken-stack" else refusal
        for _ in range(START_ATTEMPTS):
            group = Group(server, key.topology, self.scratch)
            if not (failed := group.start(key.frameworks, self._start_timeout).failure):
                return group
            group.stop()
            if failed["status"] in ("unsupported", "broken-stack"):
                return self._refusals.setdefault(key, failed)
            refusal = _start_failure(failed, key.topology)
        return self._refusals.setdefault(key, refusal)

    def _is_full(self) -> bool:
        return any(shutil.disk_usage(folder).free < NEARLY_FULL_BYTES for folder in (self.scratch, self.quick_scratch))

    def _check_open(self) -> None:
        if self.closed:
            raise HarnessError("the run was stopped")

    def _server(self, key: GroupKey) -> Server:
        with self._lock:
            self._check_open()
            server = self._servers.get((key.environment, key.frameworks, key.position))
            if server is None or not server.alive:
                server = Server(key.environment, key.frameworks, self.scratch, self._compiled, self._start_timeout)
                self._servers[key.environment, key.frameworks, key.position] = server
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


def _start_failure(failed: Failure, topology: Topology) -> Failure:
    """Blame the stack only if a single process fails to start, since that needs neither us nor the network."""
    is_broken = processes(topology) == 1 and failed["status"] in ("error", "crash")
    error = f"{failed['error']} (while starting {topology})"
    return {**failed, "status": "broken-stack" if is_broken else "harness-error", "error": error, "during": "start"}


def _is_in_step(group: Group, job: Job, reply: Reply) -> bool:
    """Return whether the ranks can serve again. After a failure they may be out of step, or still writing."""
    if reply.status == "error":
        return reply.unanimous and (group.size == 1 or (job["do"] == "call" and job["call"]["action"] == "load"))
    return reply.status == "ok" or (reply.status == "unsupported" and reply.unanimous)
