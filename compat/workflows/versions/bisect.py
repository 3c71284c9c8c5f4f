"""Find the first release at which a symptom comes or goes. Each release is resolved as of its own date."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from compat.engine.evaluate import Evaluator
from compat.findings.expected import Expectation, read_expectations
from compat.model.errors import HarnessError, UsageError
from compat.model.history import ACTIONS
from compat.model.runtimes import RUNTIMES
from compat.model.verdicts import COMPARED, Outcome
from compat.planning.config import read_config
from compat.planning.preparation import Say, built
from compat.planning.request import chosen_stacks
from compat.processes.pool import Pool
from compat.stacks.catalog import Stack, end_of, with_extras
from compat.stacks.environments import Environment, borrowed
from compat.stacks.releases import Release, release_of, releases
from compat.stacks.uv import BrokenStackError
from compat.subjects.scenarios.built_in import built_in
from compat.subjects.stored import stored_subjects
from compat.subjects.subject import Subject, Trial
from compat.subjects.training.catalog import catalog
from compat.subjects.training.subject import TrainingSubject
from compat.subjects.trees.subject import read_case
from compat.worker.messages import Action

# What is installed beside a package, in the versions of that release's day.
BESIDE = {package: runtime.beside for runtime in RUNTIMES.values() for package in runtime.family}
UNTRIED = {
    "broken-stack": "it does not install or import; another --python may do",
    "unsupported": "it lacks something that the test needs",
}


@dataclass(frozen=True)
class Boundary:
    after: Release
    skipped: Sequence[Release]  # just before it, so one of these may be the real first


def candidates(package: str, good: str, bad: str, say: Say) -> list[Release]:
    """In the order of their versions, whichever end is the good one."""
    first, last = sorted((release_of(package, good), release_of(package, bad)), key=lambda release: release.version)
    if first == last:
        raise UsageError("GOOD and BAD are the same release")
    inside = [r for r in releases(package) if first.version < r.version < last.version and not r.version.is_prerelease]
    for release in inside:
        if release.yanked:
            say(f"{package} {release.version}: skipped, because it was yanked")
    return [first, *(release for release in inside if not release.yanked), last]


def release_stack(package: str, release: Release, python: str) -> Stack:
    pins = (f"{package}=={release.version}", *BESIDE.get(canonicalize_name(package), ()))
    return Stack(label=f"{package}-{release.version}", pins=pins, python=python, cutoff=end_of(release.day))


@dataclass(frozen=True)
class Bisection:
    package: str
    subject: Subject
    python: str
    extras: Sequence[str]
    timeout: float
    show: Say  # for each release's outcome
    say: Say  # for progress

    def search(
        self, good: str, bad: str, still: Action | None, fixed: str | None, finding: str | None
    ) -> Boundary | None:
        """The side `still` does not move. It stays in the stack `fixed`, or else at GOOD."""
        ordered = candidates(self.package, good, bad, self.show)
        known = next((entry for entry in read_expectations() if entry.id == Path(finding or "").name), None)
        with contextlib.ExitStack() as held:
            sides: dict[Action, Environment] = {}
            if still and fixed:
                [sides[still]] = built(chosen_stacks(read_config(None), [fixed])[0][:1], self.say)
            elif still:
                try:
                    sides[still] = held.enter_context(borrowed(self._stack(release_of(self.package, good))))
                except BrokenStackError as error:
                    raise UsageError(f"{self.package} {good} does not install: {error}") from error
            return first_change(ordered, release_of(self.package, bad), lambda each: self._try(each, sides), known)

    def _stack(self, release: Release) -> Stack:
        return with_extras(release_stack(self.package, release, self.python), self.extras)

    def _try(self, release: Release, fixed: Mapping[Action, Environment]) -> Outcome:
        try:
            with borrowed(self._stack(release)) as environment, Pool(self.timeout, 2) as pool:
                sides: dict[str, Environment] = {action: fixed.get(action, environment) for action in ACTIONS}
                outcome = Evaluator(pool, sides).outcome(Trial(self.subject, *ACTIONS))
        except BrokenStackError as error:
            outcome = Outcome("broken-stack", str(error))
        if outcome.verdict == "harness-error":
            raise HarnessError(outcome.detail)
        why = UNTRIED.get(outcome.verdict)
        shown = f"skipped, because {why}:" if why else outcome.verdict
        self.show(f"{self.package} {release.version}, as of {release.day}: {shown} {outcome.detail[:140]}".rstrip())
        return outcome


def finding_subject(finding: str) -> Subject:
    """What shows a known finding, or the one whose folder this is."""
    if (file := Path(finding) / "case.json").is_file():
        return read_case(file)
    if stored := stored_subjects().get(finding):
        return stored
    runs: list[Subject] = [run for name, entry in built_in().scenarios.items() for run in entry.runs(name)]
    runs += (TrainingSubject(setup) for family in catalog().moves for setup in catalog().workload_setups(family))
    for known in read_expectations():
        if known.id == finding and (fitting := [run for run in runs if known.applies_to(run.features())]):
            return fitting[0]
    raise UsageError(
        f"{finding} is neither a known finding nor a folder with a case.json; for a scenario, use --scenario"
    )


def first_change(
    ordered: Sequence[Release], bad: Release, outcome_of: Callable[[Release], Outcome], known: Expectation | None = None
) -> Boundary | None:
    """Follow the symptoms that only BAD has, or else those that only GOOD has. None if there are none.

    A release that cannot show them, as when it fails earlier and in another way, is passed over. All the wordings of a
    `known` finding are one symptom.
    """

    def symptoms(outcome: Outcome) -> set[object]:
        return {known.id if known and known.quotes(s) else (s.fault, s.path) for s in outcome.symptoms}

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
    while len(left) > 2:
        middle = len(left) // 2
        outcome = outcome_of(left[middle])
        has_it = bool(sought & symptoms(outcome))
        if not has_it and outcome.verdict not in COMPARED and not _is_like_an_end(outcome, ends.values()):
            skipped.append(left.pop(middle))
        else:
            left = left[middle:] if has_it == first_has_it else left[: middle + 1]
    return Boundary(left[1], [each for each in skipped if left[0].version < each.version < left[1].version])


def _is_like_an_end(outcome: Outcome, ends: Iterable[Outcome]) -> bool:
    return any(end.shows(symptom.fault) for symptom in outcome.symptoms for end in ends)
