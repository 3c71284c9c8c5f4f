"""Known findings. They still run and still show; they only keep the exit status at 0."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.requirements import Requirement
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from compat.model.faults import FAULTS
from compat.model.files import Frozen, OneOrMore, read_toml
from compat.model.history import ACTIONS
from compat.model.locations import MATRIX
from compat.model.results import Nature, StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.verdicts import SILENT, Symptom
from compat.stacks.catalog import package_name
from compat.subjects.subject import FAULT, Features
from compat.worker.messages import Action

Range = Annotated[str, AfterValidator(lambda text: str(Requirement(text)))]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
SHORTEST_SYMPTOM = 10
ABOUT_THE_MOVE = ("topology:", "devices:", "processes:")
# Nearly every case has these, so they single out nothing.
UNIVERSAL = ("leaf:array", "dtype:float32", "dtype:int32", "mode:abstract", "mode:concrete", "values:edge", "in:nested")
USUAL_FORMATS = ("standard", *(name for r in RUNTIMES.values() for name in (r.usual_format, r.export_format)))
# Nor do the usual formats, placements and moves, or a pattern that fits a scenario or a trainer of any name.
COMMON = (
    *UNIVERSAL,
    *(f"{action}-format:{name}" for action in ACTIONS for name in USUAL_FORMATS),
    *(f"{action}:{name}" for action in ACTIONS for name in ("on-mesh", "sharded", "replicated", "one-device")),
    *(f"{action}:many-{name}" for action in ACTIONS for name in ("devices", "processes")),
    *(f"{name}:{move}" for name in ("topology", "devices", "processes") for move in ("changed", "fewer", "more")),
    *(f"{name}:\0\0\0" for name in ("scenario", "trainer", "workload", "hazard")),
    *(f"{FAULT}{name}" for name in FAULTS),
)


class Where(Frozen):
    """A block of the grid. Each side lists requirements that its stack must meet; `python` counts as a package."""

    save: OneOrMore[Range] = ()
    load: OneOrMore[Range] = ()

    def holds(self, save: StackInfo, load: StackInfo) -> bool:
        return self.admits("save", save) and self.admits("load", load)

    def admits(self, action: Action, stack: StackInfo) -> bool:
        return all(_meets(stack, text) for text in getattr(self, action))


class Cure(Where):
    """Options with which `convert` gets round a finding, within this block of its range."""

    options: Text


class Expectation(Frozen):
    id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
    title: Text
    reason: Text
    verdict: Annotated[
        Literal["changed", "corrupt", "save-error", "load-error", "crash", "broken-stack"],
        BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value),
    ]
    symptom: OneOrMore[str] = Field(min_length=1)  # any one of them
    needs: OneOrMore[str] = ()  # all of them; each may be `a|b`, with wildcards
    paths: OneOrMore[str] = ()
    where: tuple[Where, ...] = (Where(),)
    flaky: bool = False
    workaround: str | None = None
    upstream: Annotated[str, StringConstraints(pattern=r"^https://\S+$")] | None = None
    first_changed: str | None = None  # what `ckpt-compat bisect` printed
    # From format 2, for the answers and the page.
    nature: Nature | None = None
    workloads: OneOrMore[str] = ()  # whose users can meet it
    ordinary: bool = False  # so many of them do, that a move which brings it needs care
    errors: OneOrMore[re.Pattern[str]] = ()  # how it reads in other people's tracebacks, if not as `symptom`
    convert: tuple[Cure, ...] = ()
    seen_with: tuple[str, str] | None = None  # two stacks that show it, if no pinned ones do

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if min(map(len, self.symptom)) < SHORTEST_SYMPTOM:
            raise ValueError(f"{self.id} is too wide: quote at least {SHORTEST_SYMPTOM} characters of the symptom")
        if self._excuses_all(UNIVERSAL):
            raise ValueError(self._too_wide())
        return self

    @property
    def described(self) -> dict[str, object]:
        """The fields that a finding takes from its entry."""
        fields = ("id", "title", "reason", "nature", "upstream", "first_changed")
        return {name: getattr(self, name) for name in fields} | {"expected": True}

    @property
    def warning(self) -> str | None:
        """These are not refused, because a file that an earlier release read must stay readable."""
        return f"{self._too_wide()}. As it is, it can hide a new fault" if self._excuses_all(COMMON) else None

    def _excuses_all(self, common: Sequence[str]) -> bool:
        singles_out = any(not has_feature(frozenset(common), need) for need in self.needs)
        has_range = all(any(Requirement(r).specifier for r in (*b.save, *b.load)) for b in self.where)
        return not singles_out and (self.verdict in SILENT or not has_range)

    def _too_wide(self) -> str:
        other = "" if self.verdict in SILENT else ", or the versions in `where`"
        return f"{self.id} is too wide: name its scenario or the feature behind it in `needs`{other}"

    def covers(self, save: StackInfo, load: StackInfo) -> bool:
        return any(block.holds(save, load) for block in self.where)

    def describes(self, symptom: Symptom, features: Features) -> bool:
        return self.quotes(symptom) and self.applies_to(features)

    def quotes(self, symptom: Symptom) -> bool:
        """Whether this is its symptom, whatever case or scenario had it."""
        # The text of a silent symptom holds the user's keys, which must not be mistaken for it.
        texts = [symptom.signature] if symptom.verdict in SILENT else [symptom.signature, symptom.fault, symptom.text]
        return (
            symptom.verdict == self.verdict
            and any(quote in text for quote in self.symptom for text in texts)
            and (not self.paths or any(fnmatchcase("/".join(symptom.path), glob) for glob in self.paths))
        )

    def applies_to(self, features: Features) -> bool:
        is_struck = any(feature.startswith(FAULT) for feature in features)
        return is_struck == self.is_of_a_fault and all(has_feature(features, need) for need in self.needs)

    @property
    def is_of_a_fault(self) -> bool:
        """Whether it takes a kill, a full disk or a damage. Only such an entry can excuse what one of those does."""
        return any(need.startswith(FAULT) for need in self.needs)

    def allows_move(self, features: Features) -> bool:
        """Its other needs say what the user's code or state must hold, which no question tells."""
        rules = (need for need in self.needs if all(each.startswith(ABOUT_THE_MOVE) for each in need.split("|")))
        return all(has_feature(features, need) for need in rules)


class ExpectedFile(Frozen):
    format: Literal[1, 2] = 2
    finding: tuple[Expectation, ...] = ()

    @model_validator(mode="after")
    def _check_ids(self) -> Self:
        ids = [entry.id for entry in self.finding]
        if twice := next((name for name in ids if ids.count(name) > 1), None):
            raise ValueError(f"two findings have the id {twice}")
        return self


def read_expectations(path: Path = MATRIX / "expected.toml") -> tuple[Expectation, ...]:
    return read_toml(path, ExpectedFile).finding


@functools.cache
def shipped_expectations() -> dict[str, Expectation]:
    return {entry.id: entry for entry in read_expectations()}


def read_own_expectations(paths: Iterable[Path], warn: Callable[[str], object]) -> list[Expectation]:
    found = [(path, entry) for path in paths for entry in read_expectations(path)]
    for path, entry in found:
        if entry.warning:
            warn(f"{path}: {entry.warning}")
    return [entry for _, entry in found]


def has_feature(features: Features, need: str) -> bool:
    return any(fnmatchcase(feature, choice) for choice in need.split("|") for feature in features)


def _meets(stack: StackInfo, text: str) -> bool:
    name = _package_in(text)
    version = stack.python if name == "python" else stack.packages.get(name)
    return version is not None and _allows(text, version)


_package_in = functools.cache(package_name)


@functools.cache
def _allows(text: str, version: str) -> bool:
    return Requirement(text).specifier.contains(version, prereleases=True)
