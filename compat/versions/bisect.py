"""Find the first release at which a symptom comes or goes. Each release is resolved as of its own date."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from compat.errors import HarnessError, UsageError
from compat.expected import Expectation
from compat.running.evaluate import Evaluator
from compat.running.pool import Pool
from compat.stacks.catalog import Stack, end_of
from compat.stacks.environments import Environment, borrowed
from compat.stacks.uv import BrokenStackError
from compat.trials import Subject, Trial
from compat.verdicts import COMPARED, Outcome
from compat.versions.releases import Release, release_of, releases

JAX_PACKAGES = ("orbax-checkpoint", "jax[cpu]", "flax", "optax")
# What is installed beside a package, in the versions of that release's day.
BESIDE = {
    **dict.fromkeys(("orbax-checkpoint", "jax", "jaxlib", "flax", "optax", "tensorstore"), JAX_PACKAGES),
    **dict.fromkeys(("torch", "torchdata"), ("torch", "numpy")),
}
UNTRIED = {
    "broken-stack": "it does not install or import; another --python may do",
    "unsupported": "it lacks something that the test needs",
}


@dataclass(frozen=True)
class Change:
    after: Release
    skipped: Sequence[Release]  # just before it, so one of these may be the real first


def candidates(package: str, good: str, bad: str, say: Callable[[str], None]) -> list[Release]:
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


def outcome_in(stack: Stack, subject: Subject, fixed: Mapping[str, Environment], timeout: float) -> Outcome:
    """`fixed` holds the side that does not move, by its step."""
    try:
        with borrowed(stack) as environment, Pool(timeout, 2) as pool:
            sides = {step: fixed.get(step, environment) for step in ("save", "load")}
            outcome = Evaluator(pool, sides).outcome(Trial(subject, "save", "load"))
    except BrokenStackError as error:
        return Outcome("broken-stack", str(error))
    if outcome.verdict == "harness-error":
        raise HarnessError(outcome.detail)
    return outcome


def first_change(
    ordered: Sequence[Release], bad: Release, outcome_of: Callable[[Release], Outcome], known: Expectation | None = None
) -> Change | None:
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
    return Change(left[1], [each for each in skipped if left[0].version < each.version < left[1].version])


def _is_like_an_end(outcome: Outcome, ends: Iterable[Outcome]) -> bool:
    return any(end.shows(symptom.fault) for symptom in outcome.symptoms for end in ends)
