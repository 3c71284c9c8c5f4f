"""Store all that runs and sweeps have measured in measurements.json, which docs/formats.md describes."""

import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from compat.model.errors import UsageError
from compat.model.files import Frozen, is_blank, read_json, revise, write_text
from compat.model.libraries import libraries
from compat.model.migrations import migrate_measurements
from compat.model.results import Results, StackInfo
from compat.model.setup import Move, Part
from compat.model.topology import Topology
from compat.model.verdicts import NOT_MEASURED, Verdict

STORE = "measurements.json"
# Earlier releases kept a run's measurements in the first, and the sweep's in the second.
EARLIER_RUN, EARLIER_SWEEP = "answers.json", "releases.json"
# With these verdicts, a part does not come back.
LOSSES: tuple[Verdict, ...] = ("corrupt", "save-error", "load-error", "crash")

Span = tuple[str, str]  # the first and the last of some neighbouring releases
Moving = Literal["both", "load", "save"]
Place = tuple[int, int]  # the positions of the saving and the loading stack in their batch


class Verdicts(Frozen):
    """One measurement gives a verdict for each part, and the findings that it showed."""

    parts: dict[Part, Verdict]  # empty if the run was interrupted before it told the parts apart
    findings: tuple[str, ...] = Field(default=(), exclude_if=is_blank)
    unlisted: tuple[str, ...] = Field(default=(), exclude_if=is_blank)  # symptoms that no finding accounts for
    detail: str = Field(default="", exclude_if=is_blank)  # why it could not be measured

    @property
    def lost(self) -> list[Part]:
        return [part for part, verdict in self.parts.items() if verdict in LOSSES]


class Heading(NamedTuple):
    workload: str
    model: str
    move: Move
    save_on: Topology
    load_on: Topology


class Table(Frozen):
    """A table holds one workload, model and move for all pairs of a batch's stacks. Rows save and columns load.

    Neighbouring stacks that behave alike share a row or a column, so a hundred releases need about ten of each.
    """

    workload: str
    model: str = Field(default="", exclude_if=is_blank)  # empty for the one that the workload's trainer builds
    move: Move
    save_on: Topology
    load_on: Topology
    rows: tuple[int, ...]  # the position of the first stack of each
    columns: tuple[int, ...]
    cells: tuple[tuple[int | None, ...], ...]  # positions in `verdicts`, or None where nothing was measured
    verdicts: tuple[Verdicts, ...]
    # Each stack loaded only its own checkpoint. The table then has one column, which stands for the row's own stack.
    own_only: bool = Field(default=False, exclude_if=is_blank)

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if any(starts[:1] != (0,) or list(starts) != sorted(set(starts)) for starts in (self.rows, self.columns)):
            raise ValueError("rows and columns must begin with 0 and rise")
        if [len(row) for row in self.cells] != [len(self.columns)] * len(self.rows):
            raise ValueError("there must be one cell for each row and column")
        if not {cell for row in self.cells for cell in row} <= {None, *range(len(self.verdicts))}:
            raise ValueError("a cell names verdicts that are not listed")
        return self

    @property
    def heading(self) -> Heading:
        return Heading(self.workload, self.model, self.move, self.save_on, self.load_on)

    @property
    def findings(self) -> set[str]:
        return {name for each in self.verdicts for name in each.findings}

    def locate(self, save: int, load: int) -> tuple[int, int]:
        """Return the row and the column that hold the stacks at these positions."""
        return bisect_right(self.rows, save) - 1, bisect_right(self.columns, load) - 1

    def at(self, save: int, load: int) -> Verdicts | None:
        row, column = self.locate(save, load)
        cell = None if self.own_only and save != load else self.cells[row][column]
        return None if cell is None else self.verdicts[cell]

    def unfold(self, stacks: int) -> dict[Place, Verdicts]:
        places = itertools.product(range(stacks), range(stacks))
        return {place: verdicts for place in places if (verdicts := self.at(*place))}


def fold_table(heading: Heading, stacks: int, measured: Mapping[Place, Verdicts]) -> Table:
    texts = {place: measured[place].model_dump_json() for place in sorted(measured)}
    distinct = {text: measured[place] for place, text in texts.items()}
    numbers = {text: number for number, text in enumerate(distinct)}
    cells = [[numbers.get(texts.get((save, load), "")) for load in range(stacks)] for save in range(stacks)]
    rows, columns = starts_of_ranges(cells), starts_of_ranges(list(zip(*cells, strict=True)))
    kept = tuple(tuple(cells[row][column] for column in columns) for row in rows)
    return Table(**heading._asdict(), rows=rows, columns=columns, cells=kept, verdicts=tuple(distinct.values()))


def fold_own_table(heading: Heading, measured: Sequence[Verdicts | None]) -> Table:
    """Make the table in which each stack has loaded only what it saved."""
    verdicts = tuple({each.model_dump_json(): each for each in measured if each}.values())
    rows = starts_of_ranges(measured)
    cells = tuple((verdicts.index(each) if (each := measured[row]) else None,) for row in rows)
    return Table(**heading._asdict(), rows=rows, columns=(0,), cells=cells, verdicts=verdicts, own_only=True)


def starts_of_ranges(values: Sequence[object]) -> tuple[int, ...]:
    """Return the position of each value that differs from the one before it."""
    return tuple(at for at, value in enumerate(values) if at == 0 or value != values[at - 1])


def spans_from(starts: Sequence[int], releases: Sequence[str]) -> list[Span]:
    return [(releases[start], releases[end - 1]) for start, end in itertools.pairwise([*starts, len(releases)])]


class SweptRelease(Frozen):
    version: str
    day: str
    yanked: bool = Field(default=False, exclude_if=is_blank)
    broken: str = Field(default="", exclude_if=is_blank)  # why it does not install or import, even as of its own day
    requires: dict[str, str] = Field(default_factory=dict, exclude_if=is_blank)  # what it asks of other libraries
    # These workloads failed beside newer releases of the other libraries, with which an earlier release works.
    outgrown: tuple[str, ...] = Field(default=(), exclude_if=is_blank)


class WorkingStack(Frozen):
    """With these releases, each of the workloads got the state of its own checkpoint back."""

    packages: dict[str, str]
    workloads: tuple[str, ...]


class Misfit(Frozen):
    """A release installs beside the release `fails_with` of another library, and the two do not work together."""

    release: str
    other: str
    fails_with: str
    works_with: str  # the next release of the other library, upwards or downwards
    workloads: tuple[str, ...]
    stage: Literal["import", "train", "save", "load"]
    error: str


class FindingSeries(Frozen):
    """A finding's subject ran with each release on the `moving` side, and with the stack `other` on the other."""

    moving: Moving
    other: str | None = Field(default=None, exclude_if=is_blank)
    shows: tuple[Span, ...]
    unclear: tuple[Span, ...] = Field(default=(), exclude_if=is_blank)  # it did not get far enough to tell


class FindingBoundary(Frozen):
    before: str
    after: str
    moving: Moving
    comes: bool  # or else it goes
    responsible: dict[str, str]


class FindingRange(Frozen):
    series: tuple[FindingSeries, ...]
    boundaries: tuple[FindingBoundary, ...]


class Batch(Frozen):
    """A batch holds what one run, or the sweep of one library, has measured. The next one of its kind replaces it."""

    library: str | None = Field(default=None, exclude_if=is_blank)  # the one that was swept, or None for a run
    date: str
    stacks: dict[str, StackInfo]
    tables: tuple[Table, ...] = ()
    # Only a run has these: by finding and saving stack, the loading stacks in which its workaround passed.
    cured: dict[str, dict[str, tuple[str, ...]]] = Field(default_factory=dict, exclude_if=is_blank)
    titles: dict[str, str] = Field(default_factory=dict, exclude_if=is_blank)  # of the findings in its tables
    # Only a sweep has these: the release of each stack, in the same order, its misfits, and the range of each finding.
    releases: tuple[SweptRelease, ...] = Field(default=(), exclude_if=is_blank)
    misfits: tuple[Misfit, ...] = Field(default=(), exclude_if=is_blank)
    working: tuple[WorkingStack, ...] = Field(default=(), exclude_if=is_blank)  # tried besides its `stacks`
    ranges: dict[str, FindingRange] = Field(default_factory=dict, exclude_if=is_blank)

    @model_validator(mode="after")
    def _check_stacks(self) -> Self:
        if any(max(*table.rows, *table.columns) >= len(self.stacks) for table in self.tables):
            raise ValueError("a table names a stack that is not listed")
        if self.library and not 0 < len(self.releases) == len(self.stacks):
            raise ValueError("a sweep must list one release for each of its stacks")
        return self

    @property
    def framework(self) -> str:
        """Return the framework of a sweep."""
        return str(next(iter(self.stacks.values())).framework)

    @property
    def axis(self) -> str | None:
        """Return the name of a sweep, or None for a run."""
        return self.library and axis_name(self.library, self.framework)

    def spans(self, starts: Sequence[int]) -> list[Span]:
        """Return the releases of a sweep that each of these rows or columns holds."""
        return spans_from(starts, [release.version for release in self.releases])

    def tables_of(self, workload: str, model: str = "") -> list[Table]:
        return [table for table in self.tables if (table.workload, table.model) == (workload, model)]


class Measurements(Frozen):
    format: Literal[1] = 1
    batches: tuple[Batch, ...]  # the run comes first, since it measures the most parts and moves

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        return migrate_measurements(data) if isinstance(data, dict) else data

    @property
    def run(self) -> Batch:
        return next((batch for batch in self.batches if not batch.library), Batch(date="", stacks={}))

    @property
    def sweeps(self) -> dict[str, Batch]:
        return {axis: batch for batch in self.batches if (axis := batch.axis)}


NO_MEASUREMENTS = Measurements(batches=())


def store_of(batches: Iterable[Batch]) -> Measurements:
    """Keep the last batch of each kind, and put them in order."""
    latest = {batch.axis or "": batch for batch in batches}
    return Measurements(batches=tuple(latest[axis] for axis in sorted(latest)))


def add_batch(measurements: Measurements, batch: Batch) -> Measurements:
    """Put a run or a sweep in the place of the one before it. A sweep without the findings' ranges keeps the last."""
    if (earlier := measurements.sweeps.get(batch.axis or "")) and not batch.ranges:
        batch = revise(batch, ranges=earlier.ranges)
    return store_of([*measurements.batches, batch])


def axis_name(library: str, framework: str) -> str:
    """Name the sweep of a library. One that runs on two frameworks has two, such as `keras` and `keras on torch`."""
    described = libraries().get(library)
    return f"{library} on {framework}" if described and framework in described.frameworks[1:] else library


def batch_of_run(results: Results) -> Batch:
    positions = {label: position for position, label in enumerate(results.stacks)}
    measured: dict[Heading, dict[Place, Verdicts]] = defaultdict(dict)
    for result in results.results:
        if result.workload and result.move and result.save and result.save_on:
            heading = Heading(result.workload, result.model, result.move, result.save_on, result.load_on)
            detail = result.detail if result.verdict in NOT_MEASURED else ""
            verdicts = Verdicts(parts=result.parts, findings=result.findings, detail=detail)
            measured[heading][positions[result.save], positions[result.load]] = verdicts
    tables = tuple(fold_table(heading, len(positions), each) for heading, each in measured.items())
    cured: dict[str, dict[str, tuple[str, ...]]] = defaultdict(lambda: defaultdict(tuple))
    for finding in results.findings:
        for place in (place for place in finding.occurrences if place.workaround == "pass"):
            cured[finding.id][place.save] += (place.load,)
    shown = {name for table in tables for name in table.findings}
    return Batch(
        date=results.run.started,
        stacks={label: revise(info, used=(), notes=()) for label, info in results.stacks.items()},
        tables=tables,
        cured=cured,
        titles={finding.id: finding.title for finding in results.findings if finding.id in shown},
    )


def read_measurements(folder: Path, strict: bool = False) -> Measurements:
    """Read the folder's store, and the files of earlier releases beside it. The latest batch of each kind counts.

    Unless `strict`, a file with one of the earlier names that does not open is taken to be the user's own.
    """
    batches: list[Batch] = []
    for file in (folder / name for name in (EARLIER_RUN, EARLIER_SWEEP, STORE)):
        try:
            batches += read_json(file, Measurements).batches if file.is_file() and file.stat().st_size else ()
        except UsageError:
            if strict or file.name == STORE:
                raise
    return store_of(sorted(batches, key=lambda batch: batch.date))


def write_measurements(folder: Path, measurements: Measurements) -> None:
    write_text(folder / STORE, measurements.model_dump_json() + "\n")
