"""What a reader makes of a project's file."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from compat.model.errors import UsageError
from compat.model.files import read_text
from compat.stacks.catalog import Origin


@dataclass(frozen=True)
class Contents:
    lines: tuple[str, ...]  # as in a requirements file
    python: str | None = None
    notes: tuple[str, ...] = ()  # for the user: what is not quite as the file has it
    origins: tuple[Origin, ...] = ()
    alternatives: tuple[tuple[str, ...], ...] = ()
    indexes: tuple[str, ...] = ()


def python_for(path: Path, allowed: str) -> str | None:
    """That of a .python-version beside the file, or else one of those allowed."""
    file = path.with_name(".python-version")
    chosen = re.search(r"^[^#\n]*?(3\.\d+)", read_text(file), re.M) if file.is_file() else None
    return chosen[1] if chosen else nearest_python(path, allowed)


def nearest_python(path: Path, allowed: str) -> str | None:
    """Return the allowed Python that is nearest to ours, or None if ours will do. Poetry's syntax includes pip's."""
    from poetry.core.constraints.version import Version, parse_constraint  # it is slow to import

    try:
        constraint = parse_constraint(allowed.strip().replace("===", "==") or "*")
    except ValueError as error:
        raise UsageError(f"{path}: cannot read the Python {allowed!r}; write it as >=3.11") from error
    if constraint.allows(Version.from_parts(*sys.version_info[:3])):
        return None
    ours = sys.version_info.minor
    for minor in sorted(range(9, ours + 6), key=lambda minor: abs(minor - ours)):
        if any(constraint.allows(Version.from_parts(3, minor, patch)) for patch in range(40)):
            return f"3.{minor}"
    raise UsageError(f"{path} asks for Python {allowed}, and a stack needs 3.9 or later")
