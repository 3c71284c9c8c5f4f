"""The format of releases.json: what every release makes of every other's checkpoints. docs/formats.md describes it."""

import functools
from pathlib import Path
from typing import Literal

from packaging.version import Version
from pydantic import Field

from compat.model.files import Frozen, is_blank, read_json
from compat.model.setup import Move, Part
from compat.model.topology import Topology
from compat.model.verdicts import Verdict

# The first and the last of some neighbouring releases.
Span = tuple[str, str]
Moving = Literal["both", "load", "save"]


class SweptRelease(Frozen):
    version: str
    day: str
    python: str
    packages: dict[str, str] = Field(default_factory=dict)  # those of its companions that bear on checkpoints
    yanked: bool = Field(default=False, exclude_if=is_blank)
    broken: str = Field(default="", exclude_if=is_blank)  # why it does not install or import on its own day


class Answer(Frozen):
    parts: dict[Part, Verdict]
    findings: tuple[str, ...] = Field(default=(), exclude_if=is_blank)
    unlisted: tuple[str, ...] = Field(default=(), exclude_if=is_blank)  # faults that no known finding accounts for
    detail: str = Field(default="", exclude_if=is_blank)  # why it could not be measured


class Table(Frozen):
    """Rows save and columns load. Each cell is the position of an answer in its family's list."""

    workload: str
    move: Move
    save_on: Topology
    load_on: Topology
    rows: tuple[Span, ...]
    columns: tuple[Span, ...]
    cells: tuple[tuple[int, ...], ...]


class Series(Frozen):
    """A finding's case with each release on the `moving` side, and the stack `other` on the other."""

    moving: Moving
    other: str | None = Field(default=None, exclude_if=is_blank)
    shows: tuple[Span, ...]
    unclear: tuple[Span, ...] = Field(default=(), exclude_if=is_blank)  # it did not get far enough to tell


class Boundary(Frozen):
    before: str
    after: str
    moving: Moving
    comes: bool  # or else it goes
    responsible: dict[str, str]


class FindingRange(Frozen):
    series: tuple[Series, ...]
    boundaries: tuple[Boundary, ...]


class Family(Frozen):
    finished: str
    releases: tuple[SweptRelease, ...]
    answers: tuple[Answer, ...]
    tables: tuple[Table, ...]
    findings: dict[str, FindingRange] = Field(default_factory=dict)

    def answer(self, table: Table, save: str, load: str) -> Answer:
        """For two of its `releases`."""
        return self.answers[table.cells[span_of(table.rows, save)][span_of(table.columns, load)]]


class Sweep(Frozen):
    format: Literal[1] = 1
    families: dict[str, Family]  # by the package that stands for each


NO_SWEEP = Sweep(families={})


@functools.cache
def span_of(spans: tuple[Span, ...], release: str) -> int:
    return next(n for n, (first, last) in enumerate(spans) if Version(first) <= Version(release) <= Version(last))


def sweep_in(folder: Path) -> Sweep:
    """The one that lies beside a report, which its answers then draw on."""
    file = folder / "releases.json"
    return read_sweep(file) if file.is_file() and file.stat().st_size else NO_SWEEP


def read_sweep(path: Path) -> Sweep:
    return read_json(path, Sweep)
