"""Known findings. They still run and still show; they only keep the exit status at 0."""

import functools
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.requirements import Requirement
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from compat.findings.width import UNIVERSAL, is_a_range, is_only_a_type, singles_out
from compat.model.files import Frozen, OneOrMore, read_toml
from compat.model.locations import MATRIX
from compat.model.results import Nature, StackInfo
from compat.model.verdicts import SILENT, Symptom
from compat.stacks.catalog import package_name
from compat.subjects.subject import FAULT, Features
from compat.worker.messages import Action

Range = Annotated[str, AfterValidator(lambda text: str(Requirement(text)))]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
SHORTEST_SYMPTOM = 10
ABOUT_THE_MOVE = ("topology:", "devices:", "processes:")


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
        # Only what every release refused is refused, so that stored files still open. See `warning` for the rest.
        has_versions = all(any(Requirement(r).specifier for r in (*b.save, *b.load)) for b in self.where)
        fits_all = all(has_feature(frozenset(UNIVERSAL), need) for need in self.needs)
        if fits_all and (self.verdict in SILENT or not has_versions):
            raise ValueError(self._too_wide())
        return self

    @property
    def described(self) -> dict[str, object]:
        """The fields that a finding takes from its entry."""
        fields = ("id", "title", "reason", "nature", "upstream", "first_changed")
        return {name: getattr(self, name) for name in fields} | {"expected": True}

    @property
    def warning(self) -> str | None:
        """Say why the entry could hide a new fault, if it could. Such an entry applies to nothing."""
        if bare := next(filter(is_only_a_type, self.symptom), None):
            return f"{self.id} is too wide: {bare!r} fits any error of its type; quote the error's own words"
        if any(map(singles_out, self.needs)):
            return None
        has_range = all(any(map(is_a_range, (*block.save, *block.load))) for block in self.where)
        return None if has_range and self._quotes_an_error else self._too_wide()

    @property
    def _quotes_an_error(self) -> bool:
        """Other symptoms are in our own few words, which are the same whatever the cause."""
        return self.verdict not in (*SILENT, "crash") and not self.is_of_a_fault

    def _too_wide(self) -> str:
        other = ", or the versions in `where`" if self._quotes_an_error else ""
        return f"{self.id} is too wide: name its scenario or the feature behind it in `needs`{other}"

    def covers(self, save: StackInfo, load: StackInfo) -> bool:
        return any(block.holds(save, load) for block in self.where)

    def describes(self, symptom: Symptom, features: Features) -> bool:
        return self.quotes(symptom) and self.applies_to(features)

    def quotes(self, symptom: Symptom) -> bool:
        """Whether this is its symptom, whatever case or scenario had it."""
        # The text of a silent symptom holds the user's keys, which must not be mistaken for it.
        texts = (
            [symptom.signature] if symptom.verdict in SILENT else [symptom.signature, symptom.fingerprint, symptom.text]
        )
        return (
            symptom.verdict == self.verdict
            and any(quote in text for quote in self.symptom for text in texts)
            and (not self.paths or any(fnmatchcase("/".join(symptom.path), glob) for glob in self.paths))
        )

    def applies_to(self, features: Features) -> bool:
        is_struck = any(feature.startswith(FAULT) for feature in features)
        fits = is_struck == self.is_of_a_fault and all(has_feature(features, need) for need in self.needs)
        return fits and not self.warning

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
            warn(f"{path}: {entry.warning}. As it is, it excuses nothing")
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
