"""An expectation describes a known failure. That failure still runs and shows, but it keeps the exit status at 0."""

import builtins
import functools
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from compat.model.files import Frozen, OneOrMore, read_toml
from compat.model.history import ACTIONS
from compat.model.migrations import migrate_need
from compat.model.results import Nature, StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.setup import MODEL, Move
from compat.model.verdicts import FAILURES, SILENT, Symptom
from compat.stacks.catalog import package_name, pinned_stacks
from compat.subjects.subject import FAULT, PITFALL, Features
from compat.worker.messages import Action

_requirement = functools.cache(Requirement)
Range = Annotated[str, AfterValidator(lambda text: str(_requirement(text)))]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Link = Annotated[str, StringConstraints(pattern=r"^https://\S+$")]
SHORTEST_SYMPTOM = 10
MOVE_PREFIXES = ("topology:", "devices:", "processes:")
# These features say which fault hit a save, and not whose save it was.
FAULT_PREFIXES = (FAULT, "harm:", "at:")
# Nearly every case has these features.
UNIVERSAL = ("leaf:array", "dtype:float32", "dtype:int32", "mode:abstract", "mode:concrete", "values:edge", "in:nested")
USUAL_FORMATS = (
    *("standard", "pytree", "manager", "asynchronous", "torch_file"),
    *(name for runtime in RUNTIMES.values() for name in (runtime.usual_format, runtime.export_format)),
)
# So many subjects have these features that they cannot tell a known failure from a new one.
COMMON = (
    *UNIVERSAL,
    PITFALL,
    *(f"{action}-format:{name}" for action in ACTIONS for name in USUAL_FORMATS),
    *(f"{action}:{name}" for action in ACTIONS for name in ("on-mesh", "sharded", "replicated", "one-device")),
    *(f"{action}:many-{name}" for action in ACTIONS for name in ("devices", "processes")),
    *(f"{name}:{move}" for name in ("topology", "devices", "processes") for move in ("changed", "fewer", "more")),
    *(f"move:{move}" for move in get_args(Move)),
)
WILDCARD = re.compile(r"[*?]|\[!?.[^\]]*\]")
SHORTEST_LITERAL = 3  # A pattern that begins with a wildcard must spell out this many characters in a row.
ERROR_TYPES = [name for name, kind in vars(builtins).items() if isinstance(kind, type) and issubclass(kind, Exception)]
# These stand in for the releases of a package that no pinned stack holds.
EXTREME_VERSIONS = ("0.0.1", "99")


class Where(Frozen):
    """A block of the grid has the requirements that each of its two stacks must meet. `python` counts as a package."""

    save: OneOrMore[Range] = ()
    load: OneOrMore[Range] = ()

    def holds(self, save: StackInfo, load: StackInfo) -> bool:
        return self.admits("save", save) and self.admits("load", load)

    def admits(self, action: Action, stack: StackInfo) -> bool:
        return all(_meets(stack, text) for text in getattr(self, action))

    @property
    def packages(self) -> set[str]:
        return {_package_in(text) for text in (*self.save, *self.load)}

    def about(self, package: str) -> "Where":
        """Return only what it asks of one package."""
        save, load = (tuple(text for text in some if _package_in(text) == package) for some in (self.save, self.load))
        return Where.model_construct(save=save, load=load)


class Cure(Where):
    """With these options, `convert` gets round a finding within this block of its range."""

    options: Text


class Expectation(Frozen):
    """docs/formats.md describes the fields."""

    id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
    title: Text
    reason: Text
    verdict: Annotated[
        Literal["changed", "corrupt", "save-error", "load-error", "crash", "broken-stack"],
        BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value),
    ]
    symptom: OneOrMore[str] = Field(min_length=1)
    needs: OneOrMore[str] = ()
    paths: OneOrMore[str] = ()
    where: tuple[Where, ...] = (Where(),)
    flaky: bool = False
    workaround: str | None = None
    upstream: Link | None = None
    first_changed: str | None = None
    nature: Nature | None = None
    workloads: OneOrMore[str] = ()
    ordinary: bool = False
    errors: OneOrMore[re.Pattern[str]] = ()
    convert: tuple[Cure, ...] = ()
    seen_with: tuple[str, str] | None = None

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if min(map(len, self.symptom)) < SHORTEST_SYMPTOM:
            raise ValueError(f"{self.id} is too wide: quote at least {SHORTEST_SYMPTOM} characters of the symptom")
        # A stricter rule here would refuse files that users have stored. `warning` has the stricter rules.
        fits_all = all(has_feature(frozenset(UNIVERSAL), need) for need in self.needs)
        if fits_all and (self.verdict in SILENT or not self._each_block_has(lambda r: _requirement(r).specifier)):
            raise ValueError(self._too_wide_message())
        return self

    @property
    def finding_fields(self) -> dict[str, object]:
        """Return the fields that a finding of a run takes from its expectation."""
        fields = ("id", "title", "reason", "nature", "upstream", "first_changed")
        return {name: getattr(self, name) for name in fields} | {"expected": True}

    @property
    def is_in_continuation(self) -> bool:
        """Say whether it excuses only what the run does next, and nothing that was stored."""
        return bool(self.paths) and all(path.startswith("next_") for path in self.paths)

    @property
    def warning(self) -> str | None:
        """Say why the expectation could hide a new bug, if it could. Such an expectation applies to nothing."""
        if bare := next(filter(_is_only_an_error_type, self.symptom), None):
            return f"{self.id} is too wide: {bare!r} fits any error of its type; quote the error's own words"
        if any(all(map(_is_specific, need.split("|"))) for need in self.needs):
            return None
        is_narrow = self._quotes_an_error and self._each_block_has(_excludes_a_pinned_version)
        return None if is_narrow else self._too_wide_message()

    def _each_block_has(self, is_bounded: Callable[[str], object]) -> bool:
        return all(any(map(is_bounded, (*block.save, *block.load))) for block in self.where)

    @property
    def _quotes_an_error(self) -> bool:
        """Any other symptom is in our own few words, which are the same whatever the cause."""
        return self.verdict not in (*SILENT, "crash") and not self.needs_a_fault

    def _too_wide_message(self) -> str:
        other = ", or the versions in `where`" if self._quotes_an_error else ""
        return f"{self.id} is too wide: name its scenario or the feature behind it in `needs`{other}"

    @property
    def packages(self) -> set[str]:
        """Return the packages that its range names."""
        return {name for block in self.where for name in block.packages}

    def covers(self, save: StackInfo, load: StackInfo) -> bool:
        return any(block.holds(save, load) for block in self.where)

    def describes(self, symptom: Symptom, features: Features) -> bool:
        return self.quotes(symptom) and self.applies_to(features)

    def quotes(self, symptom: Symptom) -> bool:
        """Return whether this is the expected symptom, whichever subject had it."""
        # The text of a silent symptom holds the user's keys, and a key could look like the quote.
        texts = [symptom.signature, *(() if symptom.verdict in SILENT else (symptom.fingerprint, symptom.text))]
        return (
            symptom.verdict == self.verdict
            and any(quote in text for quote in self.symptom for text in texts)
            and (not self.paths or any(fnmatchcase("/".join(symptom.path), glob) for glob in self.paths))
        )

    def applies_to(self, features: Features) -> bool:
        has_fault = any(feature.startswith(FAULT) for feature in features)
        fits = has_fault == self.needs_a_fault and all(has_feature(features, need) for need in self.needs)
        return fits and not self.warning

    @property
    def needs_a_fault(self) -> bool:
        """Return whether it needs a kill, a full disk or damage. No other expectation can excuse what those do."""
        return any(need.startswith(FAULT) for need in self.needs)

    @property
    def needs_a_model(self) -> bool:
        """Return whether only some of the models in a registry show it."""
        return any(need.startswith((f"registry:{MODEL}", f"hazard:{MODEL}=")) for need in self.needs)

    def allows_move(self, features: Features) -> bool:
        """Check only the needs about the move. The others are about the user's code, which a question does not show."""
        rules = (need for need in self.needs if all(each.startswith(MOVE_PREFIXES) for each in need.split("|")))
        return all(has_feature(features, need) for need in rules)


class ExpectationsFile(Frozen):
    format: Literal[1, 2] = 2
    finding: tuple[Expectation, ...] = ()

    @model_validator(mode="after")
    def _check_ids(self) -> Self:
        ids = [entry.id for entry in self.finding]
        if twice := next((name for name in ids if ids.count(name) > 1), None):
            raise ValueError(f"two findings have the id {twice}")
        return self


def read_expectations(path: Path) -> tuple[Expectation, ...]:
    entries = read_toml(path, ExpectationsFile).finding
    return tuple(entry.model_copy(update={"needs": tuple(map(migrate_need, entry.needs))}) for entry in entries)


def read_own_expectations(paths: Iterable[Path], warn: Callable[[str], object]) -> list[Expectation]:
    """Read the user's files, and warn of each expectation that is too wide."""
    found = [(path, entry) for path in paths for entry in read_expectations(path)]
    for path, entry in found:
        if entry.warning:
            warn(f"{path}: {entry.warning}. As it is, it excuses nothing")
    return [entry for _, entry in found]


def has_feature(features: Features, need: str) -> bool:
    """Most needs have no wildcard, and matching one would compile an expression for it."""
    return any(
        any(fnmatchcase(feature, choice) for feature in features) if WILDCARD.search(choice) else choice in features
        for choice in need.split("|")
    )


def _meets(stack: StackInfo, requirement: str) -> bool:
    name = _package_in(requirement)
    version = stack.python if name == "python" else stack.packages.get(name)
    return version is not None and _allows(requirement, version)


_package_in = functools.cache(package_name)


@functools.cache
def _allows(requirement: str, version: str) -> bool:
    return _requirement(requirement).specifier.contains(version, prereleases=True)


def _is_specific(pattern: str) -> bool:
    """Return whether one alternative of a need names a scenario, a trainer or an uncommon feature."""
    kind, _, name = pattern.partition(":")
    names_a_fault = any(fnmatchcase(prefix, f"{kind}:") for prefix in FAULT_PREFIXES)
    if names_a_fault or any(fnmatchcase(feature, pattern) for feature in COMMON):
        return False
    start, *rest = WILDCARD.split(name)
    return bool(start) or any(len(part) >= SHORTEST_LITERAL for part in rest)


def _is_only_an_error_type(quote: str) -> bool:
    """Return whether a quote holds no more than a verdict and one of Python's own types of error."""
    words = re.sub(r"^\W+|\W+$", "", quote)
    return any(words in f"{verdict}: {name}" for verdict in FAILURES for name in ERROR_TYPES)


@functools.cache
def _excludes_a_pinned_version(requirement: str) -> bool:
    """Only its bounds count, since `!=` leaves out too little."""
    bounds = SpecifierSet(",".join(str(each) for each in Requirement(requirement).specifier if each.operator != "!="))
    versions = _pinned_versions().get(package_name(requirement), EXTREME_VERSIONS)
    return not all(bounds.contains(version, prereleases=True) for version in versions)


@functools.cache
def _pinned_versions() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for stack in pinned_stacks():
        pins = [f"python=={stack.python}", *stack.companions]
        for name, version in (*stack.locked_versions.items(), *(pin.split("==") for pin in pins)):
            found.setdefault(package_name(name), set()).add(version)
    return found
