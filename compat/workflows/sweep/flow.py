"""The flow of `releases`: resolve each family's releases, measure what the archive lacks, and fold the answers."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from compat.findings.clusters import Known
from compat.findings.known import known_findings
from compat.model.errors import HarnessError, UsageError
from compat.model.runtimes import RUNTIMES
from compat.model.sweep import Family, SweptRelease
from compat.planning.preparation import Say
from compat.planning.shards import cells_of_shard
from compat.processes.pool import cores
from compat.stacks.environments import disk_needed
from compat.stacks.releases import release_stack, releases
from compat.subjects.subject import Subject
from compat.worker.wire import shortened
from compat.workflows.assembly import describe_run
from compat.workflows.sweep.archive import Archive
from compat.workflows.sweep.members import Member, resolved
from compat.workflows.sweep.ranges import lines_of, lines_through, ranges_of
from compat.workflows.sweep.tables import folded_tables, swept_subjects, table_pairs, version_of
from compat.workflows.sweep.visits import Pair, Visits

# With this much, a torch environment can change while two small ones do, beside the archive.
SIDE_BY_SIDE_BYTES = 12e9
SMALL_ENVIRONMENT_BYTES = 2e9


@dataclass(frozen=True)
class Swept:
    package: str
    family: Family | None  # a shard has only a part of one
    saves: int
    loads: int
    lost: Sequence[str]  # faults of ours or of the machine


def chosen_releases(requirements: Sequence[str]) -> dict[str, SpecifierSet]:
    """By framework."""
    leads = {runtime.lead_package: name for name, runtime in RUNTIMES.items()}
    chosen = {}
    for text in requirements or leads:
        try:
            requirement = Requirement(text)
            framework = leads[canonicalize_name(requirement.name)]
        except (InvalidRequirement, KeyError) as error:
            raise UsageError(f"{text!r} is not {' or '.join(leads)}, with or without a range such as >=2.6") from error
        if framework in chosen:
            raise UsageError(f"{requirement.name} is given twice; give one range, such as '>=2.6,<2.9'")
        chosen[framework] = requirement.specifier & f">={RUNTIMES[framework].first_release}"
    return chosen


@dataclass(frozen=True)
class Sweeper:
    folder: Path
    budget: float
    shard: tuple[int, int]
    with_findings: bool
    timeout: float
    say: Say

    def run(self, chosen: dict[str, SpecifierSet]) -> Iterator[Swept]:
        """Each family as soon as it is done."""
        members = {framework: self._releases(framework, wanted) for framework, wanted in chosen.items()}
        is_roomy = self.budget >= SIDE_BY_SIDE_BYTES
        with self._held(), contextlib.ExitStack() as ending:
            archive = Archive(self.folder / "archive", "{}-of-{}".format(*self.shard))
            executor, futures = ending.enter_context(ThreadPoolExecutor(len(chosen) if is_roomy else 1)), []
            for framework, some in members.items():
                is_small = all(disk_needed(member.resolution) < SMALL_ENVIRONMENT_BYTES for member in some)
                lanes = min(2, cores()) if is_roomy and is_small else 1
                visits = Visits(archive, self.folder / framework, lanes, self.budget, self.timeout, self.say)
                futures.append(executor.submit(self._family, framework, some, visits))
                ending.callback(visits.stop)
            yield from (future.result() for future in as_completed(futures))

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise HarnessError("another sweep is using this cache; give this one its own CKPT_COMPAT_CACHE") from error
        with held:
            yield

    def _releases(self, framework: str, wanted: SpecifierSet) -> list[Member]:
        package = RUNTIMES[framework].lead_package
        found = [each for each in releases(package) if each.version in wanted and not each.version.is_prerelease]
        if not found:
            raise UsageError(f"{package} has no release {wanted}")
        self.say(f"Resolving {len(found)} releases of {package}, each as of its own day")
        return resolved(((release_stack(package, release), release) for release in found), self.folder / "locks")

    def _family(self, framework: str, members: list[Member], visits: Visits) -> Swept:
        package, subjects, entries = (
            RUNTIMES[framework].lead_package,
            swept_subjects(framework),
            list(known_findings().values()),
        )
        lines = lines_of(framework, entries, self.folder / "locks") if self.with_findings else []
        pairs = [*table_pairs(subjects, members), *(line.pair(member) for line in lines for member in members)]
        family = None
        with contextlib.closing(visits):
            visits.measure(self._share(pairs))
            if self.shard[1] == 1:
                known = Known({member.label: member.info for member in members}, entries)
                answers, tables, examples = folded_tables(subjects, members, visits.outcome, known)
                others = examples.keys() - {line.entry.id for line in lines} if self.with_findings else ()
                lines += [line for e in entries if e.id in others for line in lines_through(e, examples[e.id])]
                ranges = ranges_of(package, lines, members, visits, self.folder / "locks")
                family = Family(
                    finished=describe_run().started,
                    releases=tuple(_described(member, framework, subjects, visits) for member in members),
                    answers=tuple(answers),
                    tables=tuple(tables),
                    findings=ranges,
                )
        return Swept(package, family, visits.saves, visits.loads, visits.faults())

    def _share(self, pairs: list[Pair]) -> list[Pair]:
        members = sorted({pair.saver for pair in pairs}, key=lambda member: (str(member.stack.cutoff), member.label))
        cells = [(pair.saver.label, pair.loader.label) for pair in pairs]
        ours = set(cells_of_shard([member.label for member in members], cells, *self.shard))
        return [pair for pair, cell in zip(pairs, cells, strict=True) if cell in ours]


def _described(member: Member, framework: str, subjects: Sequence[Subject], visits: Visits) -> SweptRelease:
    own = [visits.outcome(Pair(subject, member, member)) for subject in subjects]
    versions = member.resolution.versions
    return SweptRelease(
        version=version_of(member),
        day=str(member.release and member.release.day),
        python=str(member.stack.python),
        packages={name: versions[name] for name in RUNTIMES[framework].suspects if name in versions},
        yanked=bool(member.release and member.release.yanked),
        broken=shortened(own[0].detail, 1000) if all(outcome.verdict == "broken-stack" for outcome in own) else "",
    )
