"""What a reader makes of a project's file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contents:
    lines: tuple[str, ...]  # as in a requirements file
    python: str | None = None
    notes: tuple[str, ...] = ()  # for the user: what is not quite as the file has it
