"""Turn what the visits of one axis have measured into a batch of the store."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from compat.findings.clusters import ExpectedFindings
from compat.findings.known import known_findings
from compat.findings.parts import parts_hit, subjects_for_parts, verdict_of
from compat.model.files import revise
from compat.model.measurements import (
    Batch,
    Heading,
    Misfit,
    Place,
    SweptRelease,
    Table,
    Verdicts,
    fold_own_table,
    fold_table,
)
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.verdicts import NOT_MEASURED, Outcome, Symptom
from compat.subjects.setups import TrainingSubject
from compat.subjects.subject import Trial
from compat.worker.messages import shorten_error
from compat.workflows.assembly import describe_run
from compat.workflows.sweep.archive import Member
from compat.workflows.sweep.axes import RESIZES, Axis
from compat.workflows.sweep.visits import Pair, Visits


@dataclass
class Tabulator:
    axis: Axis
    members: Sequence[Member]
    visits: Visits
    examples: dict[str, Pair] = field(default_factory=dict)  # for each finding, the first pair that shows it

    def __post_init__(self) -> None:
        self._known = ExpectedFindings({m.label: m.info for m in self.members}, list(known_findings().values()))

    def batch(self, classes: Mapping[TrainingSubject, Mapping[Member, Member]], misfits: Sequence[Misfit]) -> Batch:
        """For each subject, `classes` gives the first member of each member's class."""
        tables = list(itertools.starmap(self._table, classes.items()))
        tables += map(self._own_table, self.axis.subjects(*RESIZES) if classes else self.axis.subjects("same"))
        return Batch(
            library=self.axis.package,
            date=describe_run().started,
            stacks={member.label: self._describe_stack(member) for member in self.members},
            tables=tuple(sorted(tables, key=lambda table: self.axis.workloads.index(table.workload))),
            releases=tuple(map(self._describe_release, self.members)),
            misfits=tuple(misfits),
        )

    def _table(self, subject: TrainingSubject, first_of: Mapping[Member, Member]) -> Table:
        """Fill each saver's row from the first of its class."""
        measured: dict[Place, Verdicts] = {}
        outcomes = functools.cache(self._outcomes)
        made: dict[object, Verdicts] = {}
        for (row, saver), (column, loader) in itertools.product(enumerate(self.members), repeat=2):
            found = outcomes(Pair(subject, first_of.get(saver, saver), loader))
            # A finding's rule goes by the versions of the release that saved, and not of the first of its class.
            is_failure = any(each.symptoms for each in found.values())
            entries = self._known.entries(Trial(subject, saver.label, loader.label)) if is_failure else ()
            if (key := (*map(id, found.values()), *(entry.id for entry in entries))) not in made:
                made[key] = self._verdicts(Pair(subject, saver, loader), found)
            measured[row, column] = made[key]
        return fold_table(_heading(subject), len(self.members), measured)

    def _own_table(self, subject: TrainingSubject) -> Table:
        pairs = (Pair(subject, member, member) for member in self.members)
        return fold_own_table(
            _heading(subject),
            [self._verdicts(p, self._outcomes(p)) if can_be_resized(p, self.visits) else None for p in pairs],
        )

    def _outcomes(self, pair: Pair) -> dict[str, Outcome]:
        """Return the outcome that decides each part."""
        subjects = subjects_for_parts(pair.subject, self.visits.outcome(pair))
        return {part: self.visits.outcome(replace(pair, subject=subject)) for part, subject in subjects.items()}

    def _verdicts(self, pair: Pair, outcomes: Mapping[str, Outcome]) -> Verdicts:
        by_part = {part: outcomes[part] for part in pair.subject.parts()}
        parts = {part: verdict_of(part, each) for part, each in by_part.items()}
        if (whole := list(by_part.values())[-1]).verdict in NOT_MEASURED:
            # Without their numbers, the releases that fail alike share a row.
            own = re.compile(
                "|".join(re.escape(f"{self.axis.package} {m.version} ") for m in (pair.saver, pair.loader))
            )
            return Verdicts(parts=parts, detail=shorten_error(own.sub("this release ", whole.detail), 300))
        is_alone = len(by_part) == 1  # then its next output counts too, although no part stands for it
        symptoms = [s for part, each in by_part.items() for s in each.symptoms if is_alone or part in parts_hit(s)]
        if pair.subject.setup and pair.subject.setup.model:  # as in a run, its error is the finding
            symptoms = list(whole.symptoms)
        explained = {symptom: self._findings_behind(symptom, pair) for symptom in symptoms}
        self.examples |= {name: pair for names in explained.values() for name in names if name not in self.examples}
        return Verdicts(
            parts=parts,
            findings=tuple(sorted({name for names in explained.values() for name in names})),
            unlisted=tuple(sorted({symptom.fingerprint for symptom, names in explained.items() if not names})),
        )

    def _findings_behind(self, symptom: Symptom, pair: Pair) -> list[str]:
        """Several findings can stand behind one error, as when Flax has renamed more than one thing."""
        entries = self._known.entries(Trial(pair.subject, pair.saver.label, pair.loader.label))
        return [entry.id for entry in entries if entry.describes(symptom, pair.subject.features())]

    def _describe_stack(self, member: Member) -> StackInfo:
        """Keep only the packages that bear on checkpoints, since the others would make up most of the store."""
        axis, versions = self.axis, member.resolution.versions
        names = (*axis.others, *RUNTIMES[axis.framework].suspects)
        packages = {axis.package: member.version} | {name: versions[name] for name in names if name in versions}
        return StackInfo(python=member.stack.python, packages=packages, framework=axis.framework)

    def _describe_release(self, member: Member) -> SweptRelease:
        own = [self.visits.outcome(Pair(subject, member, member)) for subject in self.axis.subjects("same")]
        return SweptRelease(
            version=member.version,
            day=str(member.release and member.release.day),
            yanked=bool(member.release and member.release.yanked),
            broken=shorten_error(own[0].detail, 1000) if all(each.verdict == "broken-stack" for each in own) else "",
            requires=self.visits.archive.requirements(member),
        )


def can_be_resized(pair: Pair, visits: Visits) -> bool:
    """Ranks that have lost their weights on the same devices may disagree, and then a resize has nothing to expect."""
    setup = pair.subject.setup
    if not setup or setup.move not in RESIZES:
        return True
    unmoved = TrainingSubject(revise(setup, move="same", load_on=setup.save_on))
    return verdict_of("weights", visits.outcome(replace(pair, subject=unmoved))) != "corrupt"


def _heading(subject: TrainingSubject) -> Heading:
    fields = subject.setup.model_dump(include={"workload", "move", "save_on", "load_on"})
    return Heading(model=subject.setup.model, **fields)
