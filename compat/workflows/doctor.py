"""Find the stage at which a stack fails, and search by date for the newest versions that work."""

import datetime
import itertools
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from compat.engine.evaluate import Evaluator
from compat.model.case import Case, Node, Side
from compat.model.errors import HarnessError, UsageError
from compat.model.runtimes import MAIN_PACKAGES, RUNTIMES, usual_formats
from compat.model.secrets import conceal
from compat.processes.pool import Pool
from compat.processes.scrub import scrub
from compat.stacks import uv
from compat.stacks.catalog import Stack, end_of, package_name
from compat.stacks.environments import Environment, process_environment, temporary_environment
from compat.stacks.releases import releases
from compat.stacks.requirements import lines_of, requirement_in
from compat.subjects.subject import Trial
from compat.subjects.trees.subject import TreeSubject
from compat.worker.messages import shorten_error

STAGES = ("resolve", "install", "import", "backend", "save", "load")
ALSO_IMPORTED = tuple(name for runtime in RUNTIMES.values() for name in runtime.other_imports)
HALVINGS = 4
TWINS = {"jax": "jaxlib", "jaxlib": "jax"}


@dataclass(frozen=True)
class Examination:
    failed: str | None = None
    error: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    skipped: tuple[str, ...] = ()


def examine(stack: Stack, timeout: float, resolution: uv.Resolution | None = None) -> Examination:
    """Take a stack's base through each stage. An environment that is built only for this is removed again."""
    stage = "resolve"
    try:
        if not (stack.interpreter or resolution):
            resolution = uv.resolve(stack, uv.find_python(stack.python))
        stage = "install"
        with temporary_environment(stack, resolution) as environment:
            failed, error = _run_stages(environment, timeout)
    except uv.BrokenStackError as broken:
        return Examination(stage, scrub(str(broken)))
    skipped = ["resolve", "install"] if stack.interpreter else []
    if not environment.frameworks:
        skipped += ["backend"]
    if not any(runtime.lead_package in environment.packages for runtime in RUNTIMES.values()):
        skipped += ["save", "load"]
    return Examination(failed, error, environment.packages, environment.python, tuple(skipped))


def _run_stages(environment: Environment, timeout: float) -> tuple[str | None, str]:
    with Pool(timeout, 1, start_timeout=timeout) as pool:
        evaluator = Evaluator(pool, {environment.label: environment})
        for framework in environment.frameworks:
            outcome = evaluator.outcome(Trial(_smallest_case(framework), environment.label, environment.label))
            if outcome.verdict == "harness-error":
                raise HarnessError(outcome.detail)
            if outcome.verdict not in ("pass", "unsupported"):
                during = outcome.symptoms[0].during
                if outcome.verdict == "broken-stack":
                    return "backend" if during == "start" else "import", outcome.detail
                return "save" if during == "save" else "load", outcome.detail
    return _import_others(environment, timeout)


def _smallest_case(framework: str) -> TreeSubject:
    save, load = (Side(format=name) for name in usual_formats(framework, framework))
    tree = Node(kind="dict", children=(Node(key="weights", shape=(4,)),))
    return TreeSubject(Case(tree=tree, save=save, load=load, mode="concrete"))


def _import_others(environment: Environment, timeout: float) -> tuple[str | None, str]:
    if names := [name for name in ALSO_IMPORTED if name in environment.packages]:
        command = [str(environment.interpreter), "-c", f"import {', '.join(names)}"]
        variables = process_environment(environment.stack)
        try:
            done = subprocess.run(command, env=variables, cwd="/", capture_output=True, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return "import", f"Hang: importing {' and '.join(names)} took over {timeout:g} s"
        if done.returncode:
            return "import", scrub(done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}")
    return None, ""


@dataclass(frozen=True)
class Remedy:
    day: datetime.date
    examination: Examination
    moved: tuple[str, ...] = ()  # the pins that had to go
    urls: tuple[str, ...] = ()  # the pins that name a URL, for which a version would mean the public index

    @property
    def requirements(self) -> str:
        urls, versions = {package_name(pin): pin for pin in self.urls}, self.examination.versions
        pins = [urls.get(name, f"{name}=={version.partition('+')[0]}") for name, version in versions.items()]
        return "\n".join([f"# python: {self.examination.python}", f"# date: {self.day}", *pins, ""])


@dataclass
class DateSearch:
    python: str | None
    timeout: float
    say: Callable[[str], None]
    _seen: dict[str, Examination] = field(default_factory=dict)

    def remedy(self, pins: list[str]) -> Remedy | None:
        """Find versions that keep all the pins if those can work together, or else all but the fewest."""
        for moved in _sets_to_move(pins):
            kept = [package_name(pin) if pin in moved else pin for pin in pins]
            if moved:
                self.say(f"Trying without the pin {' and '.join(moved)}")
            if found := self._newest_working(kept, halvings=0 if moved else HALVINGS):
                urls = tuple(conceal(pin) for pin in kept if Requirement(pin).url)
                return Remedy(found.day, found.examination, moved, urls)
        return None

    def _newest_working(self, pins: list[str], halvings: int) -> Remedy | None:
        """Start on the day when the last pin appeared, which is the likeliest to work, and then halve towards today."""
        today = datetime.datetime.now(datetime.UTC).date()
        pinned = [day for pin in pins if (day := _day_of(pin))]
        first = max(pinned, default=today - datetime.timedelta(30))
        offsets = (0, 45) if pinned else (0, -150, -700)
        days = dict.fromkeys(min(first + datetime.timedelta(offset), today) for offset in offsets)
        good = next((day for day in days if not self._examine_as_of(pins, day).failed), None)
        if good is None:
            return None
        bad = today + datetime.timedelta(1)
        for _ in range(halvings):
            middle = good + (bad - good) / 2
            good, bad = (good, middle) if self._examine_as_of(pins, middle).failed else (middle, bad)
        return Remedy(good, self._examine_as_of(pins, good))

    def _examine_as_of(self, pins: list[str], day: datetime.date) -> Examination:
        stack = Stack(label="doctor", pins=tuple(pins), python=self.python, cutoff=end_of(day))
        try:
            resolution = uv.resolve(stack, uv.find_python(self.python))
        except uv.BrokenStackError as error:
            self.say(f"  as of {day}: does not resolve")
            return Examination("resolve", str(error))
        if (versions := repr(resolution.versions)) not in self._seen:
            self._seen[versions] = found = examine(stack, self.timeout, resolution)
            result = f"fails at {found.failed}: {shorten_error(found.error, 120)}" if found.failed else "works"
            self.say(f"  as of {day}: {result}")
        return self._seen[versions]


def pins_of(stack: Stack, held: dict[str, str]) -> list[str]:
    """Return the pins that the search must keep. Of an interpreter, the main libraries count as pinned."""
    if stack.interpreter:
        return [f"{name}=={held[name].partition('+')[0]}" for name in MAIN_PACKAGES if name in held]
    if stack.origins:  # the search would ask the public index for it
        raise UsageError(
            f"{stack.requirements}: the search by date cannot keep {stack.origins[0].package}, which has an index of "
            "its own; give the public packages in a requirements file"
        )
    pins = list(stack.pins)
    for line in stack.lines or (lines_of(stack.requirements) if stack.requirements else ()):
        if not (requirement := requirement_in(line)):
            raise UsageError(f"{stack.requirements}: the search by date cannot keep the line {line!r}; take it out")
        pins.append(str(requirement))
    return pins


def _day_of(pin: str) -> datetime.date | None:
    """Return the day of the newest release that a pin allows, or None if a range allows today's release."""
    requirement = Requirement(pin)
    if not requirement.specifier:
        return None
    known = [release for release in releases(requirement.name) if not release.version.is_prerelease]
    allowed = [release for release in known if release.version in requirement.specifier]
    return allowed[-1].day if allowed and ("==" in pin or allowed[-1] != known[-1]) else None


def _sets_to_move(pins: list[str]) -> Iterator[tuple[str, ...]]:
    """Yield the sets of pins to give up: none, then each library alone, and then all but one library.

    The oldest library comes first, so that the advice is an upgrade.
    """
    yield ()
    bound = [pin for pin in pins if Requirement(pin).specifier]
    suspects = [pin for pin in bound if package_name(pin) in (*MAIN_PACKAGES, "jaxlib", "numpy", "optax")] or bound
    groups = []
    for pin in sorted(suspects, key=lambda pin: _day_of(pin) or datetime.date.min):
        names = (package_name(pin), TWINS.get(package_name(pin)))
        groups.append(tuple(other for other in bound if package_name(other) in names))
    others = (tuple(pin for pin in bound if pin not in group) for group in reversed(groups))
    yield from (group for group in dict.fromkeys(itertools.chain(groups, others)) if group)
