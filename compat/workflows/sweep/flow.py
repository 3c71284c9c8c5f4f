"""Sweep libraries: resolve their releases, measure what the archive lacks, and fold the verdicts into tables."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from compat.findings.clusters import ExpectedFindings
from compat.findings.known import known_findings
from compat.findings.parts import parts_hit, subjects_for_parts, verdict_of
from compat.model.errors import HarnessError, UsageError
from compat.model.libraries import Library, libraries
from compat.model.measurements import Batch, Heading, Place, SweptRelease, Table, Verdicts, fold_table
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Setup
from compat.model.verdicts import NOT_MEASURED
from compat.planning.plan import cells_of_shard
from compat.planning.request import Say
from compat.processes.pool import cores
from compat.stacks.environments import disk_needed
from compat.stacks.releases import release_stack, releases
from compat.subjects.setups import TrainingSubject
from compat.subjects.subject import Subject, Trial
from compat.subjects.workloads import catalog
from compat.worker.messages import shorten_error
from compat.workflows.assembly import describe_run
from compat.workflows.sweep.archive import Archive, Member, resolve_members
from compat.workflows.sweep.ranges import Line, lines_of, lines_through, ranges_of
from compat.workflows.sweep.visits import Pair, Visits

MOVES = ("same", "fewer")
# With this much disk, two libraries are swept at once: a torch environment and two small ones fit beside the archive.
SIDE_BY_SIDE_BYTES = 12e9
SMALL_ENVIRONMENT_BYTES = 2e9


@dataclass(frozen=True)
class SweepResult:
    library: str
    batch: Batch | None  # None for a shard, which measures only a part of one
    saves: int
    loads: int
    harness_errors: Sequence[str]

    @property
    def unlisted(self) -> list[str]:
        """List the symptoms that no known finding accounts for."""
        tables = self.batch.tables if self.batch else ()
        return sorted({symptom for table in tables for each in table.verdicts for symptom in each.unlisted})


def chosen_releases(requirements: Sequence[str]) -> dict[str, SpecifierSet]:
    """Return the range of releases to sweep for each library. Without requirements, take all that can be swept."""
    possible = dict.fromkeys(workload.libraries[0] for workload in catalog().workloads.values() if workload.swept)
    chosen = {}
    for text in requirements or possible:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            requirement = None
        if not requirement or (name := canonicalize_name(requirement.name)) not in possible:
            raise UsageError(f"{text!r} is not {' or '.join(possible)}, with or without a range such as >=2.6")
        if name in chosen:
            raise UsageError(f"{requirement.name} is given twice; give one range, such as '>=2.6,<2.9'")
        chosen[str(name)] = requirement.specifier & f">={libraries()[name].first_release}"
    return chosen


def swept_subjects(library: Library) -> list[TrainingSubject]:
    framework, workloads = library.frameworks[0], catalog().workloads
    names = {name for name, each in workloads.items() if each.swept and each.libraries[0] == library.package}
    setups = catalog().workload_setups(f"{framework}-{framework}")
    return [_shortest_subject(each) for each in setups if each.workload in names and each.move in MOVES]


def _shortest_subject(setup: Setup) -> TrainingSubject:
    """Take no step after the load, which would cost many times as much, unless the trainer cannot leave it out."""
    try:
        (subject := TrainingSubject(setup, last="training")).history("", "")
    except UsageError:  # its `save` does not take `upto`
        return TrainingSubject(setup)
    return subject


@dataclass(frozen=True)
class Sweeper:
    folder: Path
    budget: float
    shard: tuple[int, int]
    with_findings: bool
    timeout: float
    say: Say

    def run(self, chosen: dict[str, SpecifierSet]) -> Iterator[SweepResult]:
        """Yield the result of each library as soon as it is done."""
        members = {name: self._resolve(libraries()[name], wanted) for name, wanted in chosen.items()}
        is_roomy = self.budget >= SIDE_BY_SIDE_BYTES
        with self._lock(), contextlib.ExitStack() as ending:
            archive = Archive(self.folder / "archive", "{}-of-{}".format(*self.shard))
            executor, futures = ending.enter_context(ThreadPoolExecutor(2 if is_roomy else 1)), []
            for name, some in members.items():
                is_small = all(disk_needed(member.resolution) < SMALL_ENVIRONMENT_BYTES for member in some)
                lanes = min(2, cores()) if is_roomy and is_small else 1
                visits = Visits(archive, self.folder / name, lanes, self.budget, self.timeout, self.say)
                futures.append(executor.submit(self._sweep, libraries()[name], some, visits))
                ending.callback(visits.stop)
            yield from (future.result() for future in as_completed(futures))

    def _lock(self) -> contextlib.AbstractContextManager[object]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise HarnessError("another sweep is using this cache; give this one its own CKPT_COMPAT_CACHE") from error

    def _resolve(self, library: Library, wanted: SpecifierSet) -> list[Member]:
        package, framework = library.package, library.frameworks[0]
        found = [each for each in releases(package) if each.version in wanted and not each.version.is_prerelease]
        if not found:
            raise UsageError(f"{package} has no release {wanted}")
        self.say(f"Resolving {len(found)} releases of {package}, each as of its own day")
        stacks = ((release_stack(package, release, framework=framework), release) for release in found)
        return resolve_members(stacks, self.folder / "locks")

    def _sweep(self, library: Library, members: list[Member], visits: Visits) -> SweepResult:
        framework, subjects, lines = library.frameworks[0], swept_subjects(library), []
        # Every finding's own subject is followed through one library only: the one that the named stacks go by.
        if self.with_findings and RUNTIMES[framework].lead_package == library.package:
            lines = lines_of(framework, list(known_findings().values()), self.folder / "locks")
        pairs = list(itertools.starmap(Pair, itertools.product(subjects, members, members)))
        with contextlib.closing(visits):
            visits.measure(self._share([*pairs, *(line.pair(member) for line in lines for member in members)]))
            batch = self._batch(library, members, lines, visits) if self.shard[1] == 1 else None
        return SweepResult(library.package, batch, visits.saves, visits.loads, visits.harness_errors())

    def _batch(self, library: Library, members: list[Member], lines: list[Line], visits: Visits) -> Batch:
        subjects = swept_subjects(library)
        tables, examples = _fold_tables(subjects, members, visits)
        others = examples.keys() - {line.entry.id for line in lines} if self.with_findings else ()
        for entry in (entry for entry in known_findings().values() if entry.id in others):
            lines = [*lines, *lines_through(entry, examples[entry.id])]
        ranges = ranges_of(library.package, lines, members, visits, self.folder / "locks")
        return Batch(
            library=library.package,
            date=describe_run().started,
            stacks={member.label: _describe_stack(member, library, subjects) for member in members},
            tables=tuple(tables),
            releases=tuple(_describe_release(member, subjects, visits) for member in members),
            ranges=ranges,
        )

    def _share(self, pairs: list[Pair]) -> list[Pair]:
        members = sorted({pair.saver for pair in pairs}, key=lambda member: (str(member.stack.cutoff), member.label))
        cells = [(pair.saver.label, pair.loader.label) for pair in pairs]
        ours = set(cells_of_shard([member.label for member in members], cells, *self.shard))
        return [pair for pair, cell in zip(pairs, cells, strict=True) if cell in ours]


def _fold_tables(
    subjects: Sequence[TrainingSubject], members: Sequence[Member], visits: Visits
) -> tuple[list[Table], dict[str, Pair]]:
    """Return a table for each subject, and for each finding the first pair that shows it."""
    known = ExpectedFindings({member.label: member.info for member in members}, list(known_findings().values()))
    tables: list[Table] = []
    examples: dict[str, Pair] = {}
    for subject in subjects:
        measured: dict[Place, Verdicts] = {}
        for (row, saver), (column, loader) in itertools.product(enumerate(members), enumerate(members)):
            measured[row, column] = _verdicts(pair := Pair(subject, saver, loader), visits, known)
            examples |= {name: pair for name in measured[row, column].findings if name not in examples}
        fields = subject.setup.model_dump(include={"workload", "move", "save_on", "load_on"})
        tables.append(fold_table(Heading(model="", **fields), len(members), measured))
    return tables, examples


def _verdicts(pair: Pair, visits: Visits, known: ExpectedFindings) -> Verdicts:
    whole, trial = visits.outcome(pair), Trial(pair.subject, pair.saver.label, pair.loader.label)
    subjects = subjects_for_parts(pair.subject, whole)
    by_part = {part: visits.outcome(replace(pair, subject=subject)) for part, subject in subjects.items()}
    parts = {part: verdict_of(part, each) for part, each in by_part.items()}
    if whole.verdict in NOT_MEASURED:
        return Verdicts(parts=parts, detail=shorten_error(whole.detail, 300))
    symptoms = [symptom for part, each in by_part.items() for symptom in each.symptoms if part in parts_hit(symptom)]
    # Several findings can stand behind one error, as when Flax has renamed more than one thing.
    entries = {s: [e.id for e in known.entries(trial) if e.describes(s, pair.subject.features())] for s in symptoms}
    return Verdicts(
        parts=parts,
        findings=tuple(sorted({name for names in entries.values() for name in names})),
        unlisted=tuple(sorted({symptom.fingerprint for symptom, names in entries.items() if not names})),
    )


def _describe_stack(member: Member, library: Library, subjects: Sequence[TrainingSubject]) -> StackInfo:
    """Keep only the packages that bear on checkpoints, since the others would make up most of the store."""
    framework, versions = library.frameworks[0], member.resolution.versions
    names = [*RUNTIMES[framework].suspects, *(name for subject in subjects for name in sorted(subject.libraries))]
    packages = {library.package: member.version} | {n: versions[n] for n in (library.package, *names) if n in versions}
    return StackInfo(python=member.stack.python, packages=packages, framework=framework)


def _describe_release(member: Member, subjects: Sequence[Subject], visits: Visits) -> SweptRelease:
    own = [visits.outcome(Pair(subject, member, member)) for subject in subjects]
    return SweptRelease(
        version=member.version,
        day=str(member.release and member.release.day),
        yanked=bool(member.release and member.release.yanked),
        broken=shorten_error(own[0].detail, 1000) if all(outcome.verdict == "broken-stack" for outcome in own) else "",
    )
