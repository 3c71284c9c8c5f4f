"""Sweep libraries: walk through the releases of each, and let every release load one checkpoint of every class."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from compat.findings.known import known_findings
from compat.model.errors import HarnessError
from compat.model.files import revise
from compat.model.measurements import Batch, FindingRange, Measurements, add_batch
from compat.model.runtimes import RUNTIMES
from compat.planning.request import Say
from compat.stacks.releases import release_stack
from compat.stacks.rotation import RotatingEnvironment
from compat.subjects.workloads import catalog
from compat.workflows.sweep.archive import Archive, Member, resolve_members
from compat.workflows.sweep.axes import RESIZES, Axis
from compat.workflows.sweep.classes import Classes
from compat.workflows.sweep.edges import Edges
from compat.workflows.sweep.ranges import lines_of, lines_through, ranges_of
from compat.workflows.sweep.tables import Tabulator, can_be_resized
from compat.workflows.sweep.trials import Trials
from compat.workflows.sweep.visits import Pair, Visits
from compat.workflows.sweep.walk import Walk

# With this much disk, two libraries are swept at once: a second torch fits beside the archive.
SIDE_BY_SIDE_BYTES = 8e9
EDGES = {"oldest": Edges.beside_the_oldest, "newest": Edges.beside_the_newest}


@dataclass(frozen=True)
class SweepResult:
    axis: str
    batch: Batch | None  # None for a shard, which only fills its archive
    saves: int
    loads: int
    harness_errors: Sequence[str]
    edge: str = ""  # empty for the walk

    @property
    def unlisted(self) -> list[str]:
        """List the symptoms that no known finding accounts for."""
        tables = self.batch.tables if self.batch and not self.edge else ()
        return sorted({symptom for table in tables for each in table.verdicts for symptom in each.unlisted})


@dataclass(frozen=True)
class _Waiting:
    """Axes begin in their order, but one of another framework goes first, since two copies of torch fill the disk."""

    axes: list[Axis]
    _running: list[str] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def take(self) -> Iterator[Axis]:
        with self._lock:
            self.axes.remove(axis := min(self.axes, key=lambda each: each.framework in self._running))
            self._running.append(axis.framework)
        try:
            yield axis
        finally:
            self._running.remove(axis.framework)


@dataclass(frozen=True)
class Sweeper:
    folder: Path
    budget: float
    shard: tuple[int, int]
    with_findings: bool
    timeout: float
    say: Say

    def run(self, axes: Sequence[Axis], stored: Measurements) -> Iterator[SweepResult]:
        """Yield each axis as soon as it is walked, and again with each of its edges, which need the other axes too."""
        ours = axes[self.shard[0] - 1 :: self.shard[1]]
        with self._lock():
            archive = Archive(self.folder / "archive", "{}-of-{}".format(*self.shard))
            archive.keep_within(self.budget)
            for swept in self._in_lanes(archive, ours, self.sweep):
                stored = add_batch(stored, swept.batch) if swept.batch else stored
                yield swept
            with_edges = [each for each in ours if self.shard[1] == 1 and not each.library.is_foundation]
            for edge in EDGES:
                for swept in self._in_lanes(archive, with_edges, functools.partial(self._try_edge, edge, stored)):
                    stored = add_batch(stored, swept.batch) if swept.batch else stored
                    yield swept

    def _try_edge(self, edge: str, stored: Measurements, axis: Axis, visits: Visits) -> SweepResult:
        batch = EDGES[edge](Edges(Trials(axis, visits), stored, self._locks))
        return SweepResult(axis.name, batch, visits.saves, visits.loads, visits.harness_errors(), edge)

    def _in_lanes(
        self, archive: Archive, axes: Sequence[Axis], work: Callable[[Axis, Visits], SweepResult]
    ) -> Iterator[SweepResult]:
        lanes, stopped = 2 if self.budget >= SIDE_BY_SIDE_BYTES else 1, threading.Event()
        with contextlib.ExitStack() as ending:
            free = queue.SimpleQueue[RotatingEnvironment]()
            for number in range(lanes):
                free.put(environment := RotatingEnvironment(self.folder / f"lane-{number}", self.folder / "shared"))
                ending.callback(environment.clear)
            begun: list[Visits] = []
            waiting = _Waiting(list(axes))

            def work_in_a_lane() -> SweepResult:
                begun.append(visits := Visits(archive, free.get(), self.timeout, self.say, stopped))
                try:
                    with waiting.take() as axis:
                        return work(axis, visits)
                finally:
                    visits.leave()
                    free.put(visits.environment)

            executor = ending.enter_context(ThreadPoolExecutor(lanes))
            ending.callback(_stop, begun, stopped)
            ending.callback(executor.shutdown, wait=False, cancel_futures=True)
            yield from (future.result() for future in as_completed([executor.submit(work_in_a_lane) for _ in axes]))

    def sweep(self, axis: Axis, visits: Visits) -> SweepResult:
        self.say(f"Sweeping {len(axis.releases)} releases of {axis.name}")
        walk, members = Walk(axis, Trials(axis, visits), self._locks), list[Member]()
        # A foundation writes no checkpoint, so the walk alone finds all that is asked of it.
        subjects = [] if axis.library.is_foundation else [*axis.subjects("same"), *axis.models]
        resizes = axis.subjects(*RESIZES) if subjects else []
        classes = [
            Classes(each, visits.archive, catalog().workloads[str(each.setup.workload)].never_read) for each in subjects
        ]

        def loads_of(member: Member) -> Iterator[Pair]:
            return (Pair(each.subject, first, member) for each in classes for first in each.firsts)

        for member in walk.members():
            members.append(member)
            own = (Pair(subject, member, member) for subject in (*subjects, *resizes))
            visits.measure(pair for pair in own if can_be_resized(pair, visits))
            for each in classes:
                each.add(member)
            visits.measure(loads_of(member))
        if classes:
            counts = ", ".join(f"{len(each.firsts)} of {each.subject.id.removesuffix('-same')}" for each in classes)
            self.say(f"Classes of checkpoint in {axis.name}: {counts}")
        visits.measure(pair for member in members for pair in loads_of(member))
        tabulator = Tabulator(axis, members, visits)
        batch = tabulator.batch(
            {subject: each.first_of for subject, each in zip(subjects, classes, strict=True)}, walk.misfits
        )
        batch = revise(batch, working=walk.trials.working(apart_from=members))
        if self.with_findings and axis.package == RUNTIMES[axis.framework].lead_package:
            batch = revise(batch, ranges=self._ranges(axis, tabulator.examples, visits))
        errors = visits.harness_errors()
        return SweepResult(axis.name, batch if self.shard[1] == 1 else None, visits.saves, visits.loads, errors)

    def _ranges(self, axis: Axis, examples: dict[str, Pair], visits: Visits) -> dict[str, FindingRange]:
        """Follow each finding's own subject through the releases that the named stacks go by, each as of its day."""
        stacks = ((release_stack(axis.package, release), release) for release in axis.releases)
        lines = lines_of(axis.framework, list(known_findings().values()), self._locks)
        for name in examples.keys() - {line.entry.id for line in lines}:
            lines += lines_through(known_findings()[name], examples[name])
        return ranges_of(axis.package, lines, resolve_members(stacks, self._locks), visits, self._locks)

    @property
    def _locks(self) -> Path:
        return self.folder / "locks"

    def _lock(self) -> contextlib.AbstractContextManager[object]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise HarnessError("another sweep is using this cache; give this one its own CKPT_COMPAT_CACHE") from error


def _stop(begun: Sequence[Visits], stopped: threading.Event) -> None:
    stopped.set()
    for visits in begun:
        visits.leave()
