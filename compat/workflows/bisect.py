"""Find the first release at which a symptom comes or goes, with each release resolved as of its own date."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from compat.engine.evaluate import Evaluator
from compat.findings.expectations import Expectation
from compat.findings.known import known_findings
from compat.model.errors import HarnessError, UsageError
from compat.model.history import ACTIONS
from compat.model.verdicts import COMPARED, Outcome
from compat.planning.config import read_config
from compat.planning.request import Say, build_stacks, chosen_stacks
from compat.processes.pool import Pool
from compat.stacks.catalog import Stack
from compat.stacks.environments import Environment, temporary_environment
from compat.stacks.references import with_extras
from compat.stacks.releases import Release, release_of, release_stack, releases
from compat.stacks.uv import BrokenStackError, find_python, resolve
from compat.subjects.setups import TrainingSubject
from compat.subjects.stored import built_in_scenarios, stored_subjects
from compat.subjects.subject import Subject, Trial
from compat.subjects.trees.subject import read_case
from compat.subjects.workloads import catalog
from compat.worker.messages import Action, shorten_error
from compat.workflows.responsible import ResolvedStack, responsible_packages

UNTRIED = {
    "broken-stack": "it does not install or import; another --python may do",
    "unsupported": "it lacks something that the test needs",
}


@dataclass(frozen=True)
class FirstChange:
    before: Release
    after: Release
    skipped: Sequence[Release]  # they lie just before `after`, so one of these may be the real first
    is_changed: Callable[[Outcome], bool | None]  # it says whether an outcome is like `after`'s, or gives None


def candidates(package: str, good: str, bad: str, say: Say) -> list[Release]:
    """Return the releases to try, in the order of their versions, whichever end is the good one."""
    first, last = sorted((release_of(package, good), release_of(package, bad)), key=lambda release: release.version)
    if first == last:
        raise UsageError("GOOD and BAD are the same release")
    inside = [r for r in releases(package) if first.version < r.version < last.version and not r.version.is_prerelease]
    for release in inside:
        if release.yanked:
            say(f"{package} {release.version}: skipped, because it was yanked")
    return [first, *(release for release in inside if not release.yanked), last]


@dataclass(frozen=True)
class Bisection:
    package: str
    subject: Subject
    python: str
    extras: Sequence[str]
    timeout: float
    show: Say  # it prints each release's outcome
    say: Say  # it prints progress

    def search(
        self, good: str, bad: str, still: Action | None, fixed: str | None, finding: str | None
    ) -> tuple[FirstChange, dict[str, str]] | None:
        """Return the first change and the responsible packages. The side `still` stays in `fixed`, or else at GOOD."""
        ordered = candidates(self.package, good, bad, self.show)
        known = known_findings().get(Path(finding or "").name)
        with contextlib.ExitStack() as held:
            sides: dict[Action, Environment] = {}
            if still and fixed:
                [sides[still]] = build_stacks(chosen_stacks(read_config(None), [fixed])[0][:1], self.say)
            elif still:
                stack = self._stack(release_of(self.package, good))
                try:
                    sides[still] = held.enter_context(temporary_environment(stack))
                except BrokenStackError as error:
                    raise UsageError(f"{self.package} {good} does not install: {error}") from error

            def at(release: Release) -> Outcome:
                return self._try(self._stack(release), f"{self.package} {release.version}, as of {release.day}", sides)

            change = first_change(ordered, release_of(self.package, bad), at, known)
            return (change, self._responsible(change, sides)) if change else None

    def _responsible(self, change: FirstChange, fixed: Mapping[Action, Environment]) -> dict[str, str]:
        def probe(stack: Stack) -> bool | None:
            name = f"{self.package} {change.before.version}, moved to {stack.label.replace('==', ' ')}"
            return change.is_changed(self._try(stack, name, fixed))

        stacks = (self._stack(release) for release in (change.before, change.after))
        before, after = (ResolvedStack.of(each, resolve(each, find_python(each.python)).versions) for each in stacks)
        return responsible_packages(canonicalize_name(self.package), before, after, probe)

    def _stack(self, release: Release) -> Stack:
        return with_extras(release_stack(self.package, release, self.python), self.extras)

    def _try(self, stack: Stack, name: str, fixed: Mapping[Action, Environment]) -> Outcome:
        try:
            with temporary_environment(stack) as environment, Pool(self.timeout, 2) as pool:
                sides: dict[str, Environment] = {action: fixed.get(action, environment) for action in ACTIONS}
                outcome = Evaluator(pool, sides).outcome(Trial(self.subject, *ACTIONS))
        except BrokenStackError as error:
            outcome = Outcome("broken-stack", str(error))
        if outcome.verdict == "harness-error":
            raise HarnessError(outcome.detail)
        why = UNTRIED.get(outcome.verdict)
        shown = f"skipped, because {why}:" if why else outcome.verdict
        self.show(f"{name}: {shown} {shorten_error(outcome.detail, 140)}".rstrip())
        return outcome


def finding_subject(finding: str) -> Subject:
    """Return the subject that shows a known finding, or the finding whose folder this is."""
    if (file := Path(finding) / "case.json").is_file():
        return read_case(file)
    if found := finding_subjects(finding):
        return found[0]
    raise UsageError(
        f"{finding} is neither a known finding nor a folder with a case.json; for a scenario, use --scenario"
    )


def finding_subjects(finding: str) -> list[Subject]:
    """Return a known finding's stored subject, or else the scenarios and workloads that it names."""
    if stored := stored_subjects().get(finding):
        return [stored]
    runs: list[Subject] = [run for name, entry in built_in_scenarios().items() for run in entry.runs(name)]
    runs += (TrainingSubject(setup) for family in catalog().moves for setup in catalog().workload_setups(family))
    known = known_findings().get(finding)
    return [run for run in runs if known and known.applies_to(run.features())]


def first_change(
    ordered: Sequence[Release], bad: Release, outcome_of: Callable[[Release], Outcome], known: Expectation | None = None
) -> FirstChange | None:
    """Follow the symptoms that only BAD has, or else those that only GOOD has. Return None if there are none.

    A release that cannot show them, as when it fails earlier and in another way, is passed over. All the wordings of a
    `known` finding are one symptom.
    """

    def symptoms(outcome: Outcome) -> set[object]:
        return {known.id if known and known.quotes(s) else (s.fingerprint, s.path) for s in outcome.symptoms}

    left, skipped = list(ordered), []
    ends = {release: outcome_of(release) for release in (left[0], left[-1])}
    for release, outcome in ends.items():
        if outcome.verdict in UNTRIED:
            raise UsageError(f"{release.version} cannot be an end, because {UNTRIED[outcome.verdict]}")
    [good] = ends.keys() - {bad}
    in_bad, in_good = symptoms(ends[bad]), symptoms(ends[good])
    sought = {known.id} if known and known.id in in_bad ^ in_good else in_bad - in_good or in_good - in_bad
    if not sought:
        return None
    first_has_it = bool(sought & symptoms(ends[left[0]]))

    def is_changed(outcome: Outcome) -> bool | None:
        has_it = bool(sought & symptoms(outcome))
        is_like_an_end = any(end.shows(each.fingerprint) for each in outcome.symptoms for end in ends.values())
        can_tell = has_it or outcome.verdict in COMPARED or is_like_an_end
        return has_it != first_has_it if can_tell else None

    while len(left) > 2:
        middle = len(left) // 2
        changed = is_changed(outcome_of(left[middle]))
        if changed is None:
            skipped.append(left.pop(middle))
        else:
            left = left[: middle + 1] if changed else left[middle:]
    between = [each for each in skipped if left[0].version < each.version < left[1].version]
    return FirstChange(left[0], left[1], between, is_changed)
