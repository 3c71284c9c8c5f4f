"""Find the first release at which a verdict changes. Each release is resolved as of its own date."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from compat.errors import HarnessError, UsageError
from compat.running.evaluate import Evaluator
from compat.running.pool import Pool
from compat.stacks.catalog import Stack, end_of
from compat.stacks.environments import Environment, borrowed
from compat.stacks.uv import BrokenStackError
from compat.trials import Subject, Trial
from compat.verdicts import Outcome
from compat.versions.releases import Release, release_of, releases

JAX_PACKAGES = ("orbax-checkpoint", "jax[cpu]", "flax", "optax")
# What is installed beside a package, in the versions of that release's day.
BESIDE = {
    **dict.fromkeys(("orbax-checkpoint", "jax", "jaxlib", "flax", "optax", "tensorstore"), JAX_PACKAGES),
    **dict.fromkeys(("torch", "torchdata"), ("torch", "numpy")),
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


def first_change(ordered: Sequence[Release], verdict_of: Callable[[Release], str]) -> Change | None:
    """None if both ends agree. A release that does not install or import is passed over."""
    left, skipped = list(ordered), []
    ends = [verdict_of(left[0]), verdict_of(left[-1])]
    if "broken-stack" in ends:
        broken = left[0] if ends[0] == "broken-stack" else left[-1]
        raise UsageError(f"{broken.version} does not install or import, so it cannot be an end; try another --python")
    if ends[0] == ends[1]:
        return None
    while len(left) > 2:
        middle = len(left) // 2
        verdict = verdict_of(left[middle])
        if verdict == "broken-stack":
            skipped.append(left.pop(middle))
        else:
            left = left[middle:] if verdict == ends[0] else left[: middle + 1]
    return Change(left[1], [each for each in skipped if left[0].version < each.version < left[1].version])
