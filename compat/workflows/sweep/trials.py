"""Let a stack resume from its own checkpoint, and remember what worked, since it shows which releases fit together."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from compat.answers.answer import STORED
from compat.answers.axes import Versions
from compat.findings.parts import subjects_for_parts, verdict_of
from compat.model.libraries import libraries
from compat.model.measurements import Misfit, WorkingStack
from compat.model.verdicts import COMPARED, Outcome
from compat.worker.failures import NOT_AVAILABLE
from compat.worker.messages import shorten_error
from compat.workflows.sweep.archive import Member
from compat.workflows.sweep.axes import Axis
from compat.workflows.sweep.visits import Pair, Visits

Failures = dict[str, Outcome]  # by workload
STAGES: dict[str, Literal["import", "train", "save"]] = {
    "broken-stack": "import",
    "unsupported": "train",
    "save-error": "save",
}


@dataclass
class Trials:
    axis: Axis
    visits: Visits
    _worked: dict[tuple[tuple[str, str], ...], set[str]] = field(default_factory=lambda: defaultdict(set))

    def failures(self, member: Member, among: Collection[str] | None = None) -> Failures:
        """Return the workloads that a member cannot resume from its own checkpoint, or whose state it loses."""
        subjects = [each for each in self.axis.subjects("same") if among is None or each.setup.workload in among]
        self.visits.measure(pairs := [Pair(subject, member, member) for subject in subjects])
        found = {}
        for subject, whole in zip(subjects, map(self.visits.outcome, pairs), strict=True):
            stored = (each for each in subjects_for_parts(subject, whole).items() if each[0] in STORED)
            verdicts = {verdict_of(part, self.visits.outcome(Pair(each, member, member))) for part, each in stored}
            if verdicts - {"pass", "changed"} or whole.verdict not in COMPARED:
                found[str(subject.setup.workload)] = whole
            else:
                self._worked[self._libraries_in(member)].add(str(subject.setup.workload))
        return found

    def working(self, apart_from: Iterable[Member] = ()) -> tuple[WorkingStack, ...]:
        known = set(map(self._libraries_in, apart_from))
        new = (each for each in self._worked.items() if each[0] not in known)
        return tuple(WorkingStack(packages=dict(versions), workloads=tuple(sorted(names))) for versions, names in new)

    def _libraries_in(self, member: Member) -> tuple[tuple[str, str], ...]:
        versions = member.resolution.versions
        return tuple((name, versions[name]) for name in (self.axis.package, *self.axis.others) if name in versions)


def misfit_of(release: str, other: str, failing: Versions, works_with: str, failures: Failures) -> Misfit:
    outcome = next(iter(failures.values()))
    return Misfit(
        release=release,
        other=other,
        fails_with=failing[other],
        works_with=works_with,
        workloads=tuple(sorted(failures)),
        stage=STAGES.get(outcome.verdict, "load"),
        error=shorten_error(outcome.detail, 300),
    )


def failures_for_users(failures: Failures) -> Failures:
    return {workload: outcome for workload, outcome in failures.items() if would_fail_for_users(outcome)}


def would_fail_for_users(outcome: Outcome) -> bool:
    """Say whether a failure is neither ours nor this machine's, and not a mere lack of the workload."""
    ours = (quote for each in libraries().values() for quote in each.errors_without_a_gpu)
    is_ours = outcome.verdict == "harness-error" or any(quote in outcome.detail for quote in ours)
    return not (is_ours or outcome.detail.endswith(NOT_AVAILABLE))
