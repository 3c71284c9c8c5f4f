"""Decide whether the parts of an expectation single out one fault, or would fit a new one just as well."""

import builtins
import functools
import re
from fnmatch import fnmatchcase
from typing import get_args

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from compat.model.history import ACTIONS
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
from compat.model.verdicts import FAILURES
from compat.stacks.catalog import package_name, pinned_stacks
from compat.subjects.subject import FAULT, PITFALL

# Nearly every case has these.
UNIVERSAL = ("leaf:array", "dtype:float32", "dtype:int32", "mode:abstract", "mode:concrete", "values:edge", "in:nested")
USUAL_FORMATS = (
    *("standard", "pytree", "manager", "asynchronous", "torch_file"),
    *(name for runtime in RUNTIMES.values() for name in (runtime.usual_format, runtime.export_format)),
)
COMMON = (
    *UNIVERSAL,
    PITFALL,
    *(f"{action}-format:{name}" for action in ACTIONS for name in USUAL_FORMATS),
    *(f"{action}:{name}" for action in ACTIONS for name in ("on-mesh", "sharded", "replicated", "one-device")),
    *(f"{action}:many-{name}" for action in ACTIONS for name in ("devices", "processes")),
    *(f"{name}:{move}" for name in ("topology", "devices", "processes") for move in ("changed", "fewer", "more")),
    *(f"move:{move}" for move in get_args(Move)),
)
# These say how a save was struck, and not whose save it was.
OF_A_STRIKE = (FAULT, "harm:", "at:")
WILDCARD = re.compile(r"[*?]|\[!?.[^\]]*\]")
SHORTEST_PART = 3  # of a name, in a pattern that leaves its beginning open
ERROR_TYPES = [name for name, kind in vars(builtins).items() if isinstance(kind, type) and issubclass(kind, Exception)]
# What stands in for the releases of a package that no pinned stack holds.
FAR_APART = ("0.0.1", "99")


def singles_out(need: str) -> bool:
    """Return whether every alternative of a need names a scenario, a trainer or an uncommon feature."""
    return all(map(_is_specific, need.split("|")))


def _is_specific(pattern: str) -> bool:
    kind, _, name = pattern.partition(":")
    is_of_a_strike = any(fnmatchcase(prefix, f"{kind}:") for prefix in OF_A_STRIKE)
    if is_of_a_strike or any(fnmatchcase(feature, pattern) for feature in COMMON):
        return False
    start, *rest = WILDCARD.split(name)
    return bool(start) or any(len(part) >= SHORTEST_PART for part in rest)


def is_only_a_type(quote: str) -> bool:
    """Return whether a quote holds no more than a verdict and one of Python's own types of error."""
    words = re.sub(r"^\W+|\W+$", "", quote)
    return any(words in f"{verdict}: {name}" for verdict in FAILURES for name in ERROR_TYPES)


@functools.cache
def is_a_range(requirement: str) -> bool:
    """Return whether the bounds of a requirement leave out a version that a pinned stack holds."""
    bounds = SpecifierSet(",".join(str(each) for each in Requirement(requirement).specifier if each.operator != "!="))
    versions = _pinned_versions().get(package_name(requirement), FAR_APART)
    return not all(bounds.contains(version, prereleases=True) for version in versions)


@functools.cache
def _pinned_versions() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for stack in pinned_stacks():
        pins = [f"python=={stack.python}", *stack.companions]
        for name, version in (*stack.locked_versions.items(), *(pin.split("==") for pin in pins)):
            found.setdefault(package_name(name), set()).add(version)
    return found
