"""This is the format of results.json. docs/formats.md describes it, and its JSON Schema is made from these classes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from compat.model.case import Case
from compat.model.faults import Fault
from compat.model.files import Frozen, is_blank, read_json, write_text
from compat.model.migrations import migrate_results
from compat.model.rehearsal import Rehearsal
from compat.model.runtimes import MAIN_PACKAGES, RUNTIMES, Runtime, frameworks_in
from compat.model.setup import Move, Part, Setup
from compat.model.topology import Topology
from compat.model.trainers import TrainerOutcome
from compat.model.verdicts import COMPARED, FAILURES, Verdict, Word

RESULTS, COMPRESSED = "results.json", "results.json.xz"
Kind = Literal["case", "scenario", "guard", "check", "setup", "kill", "damage", "rehearsal"]
Cause = Literal["version", "topology", "both", "stack", "save", "export", "load", "stop", "damage", "undetermined"]
Cell = tuple[str, str]
# A finding is a library's bug (stored as `fault`), a change made on purpose, or a design that catches people out.
Nature = Literal["fault", "announced", "pitfall"]
# A pair of hazards fails in a way of its own, passes, or loads with only the losses that one of the two has alone.
# It is hidden if the stack cannot run it, or if it stops at the error that one of the two has alone.
PairState = Literal["fail", "pass", "as-alone", "hidden"]


class StackInfo(Frozen):
    python: str | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    framework: str | None = None
    error: str | None = Field(default=None, description="Why the stack could not be built")
    used: tuple[str, ...] = Field(default=(), exclude_if=is_blank, description="The packages that the run's code names")
    notes: tuple[str, ...] = Field(default=(), exclude_if=is_blank, description="What was chosen or changed for it")

    @property
    def runtime(self) -> Runtime | None:
        return RUNTIMES.get(self.framework or next(iter(frameworks_in(self.packages)), ""))

    @property
    def lead(self) -> str:
        """Return the version that stands for the stack."""
        return self.packages.get(self.runtime.lead_package, "") if self.runtime else ""

    @property
    def title(self) -> str:
        """Return what people call the stack, such as `Orbax 0.6.4`."""
        return f"{self.runtime.lead_title} {self.lead.partition('+')[0]}" if self.runtime and self.lead else ""

    @property
    def summary(self) -> str:
        names = dict.fromkeys([*MAIN_PACKAGES, *self.used])
        versions = [f"{name} {self.packages[name]}" for name in names if name in self.packages]
        return ", ".join([*versions, f"Python {self.python or '?'}"])


class Result(Frozen):
    save: str | None
    load: str
    save_on: Topology | None
    load_on: Topology
    kind: Kind
    case: str
    verdict: Verdict
    detail: str = ""
    route: str = Field(default="", description="The formats of a case that crosses frameworks")
    findings: tuple[str, ...] = ()
    workaround: bool = Field(default=False, description="A try of a finding's workaround. If it fails, it is not shown")
    workload: str | None = Field(default=None, exclude_if=is_blank)
    model: str = Field(default="", exclude_if=is_blank, description="Of a workload, if not its trainer's own")
    move: Move | None = Field(default=None, exclude_if=is_blank, description="Of a workload")
    parts: dict[Part, Verdict] = Field(default_factory=dict, exclude_if=is_blank, description="Of a workload")
    resembles: tuple[str, ...] = Field(default=(), exclude_if=is_blank, description="Known findings with its error")
    is_sure: bool = Field(default=False, exclude_if=is_blank, description="The first that it resembles is its cause")
    checked: Verdict | None = Field(default=None, exclude_if=is_blank, description="What `check` says of a damage")

    @property
    def key(self) -> tuple[str | None, ...]:
        return self.save, self.load, self.save_on, self.load_on, self.case

    @property
    def is_counted(self) -> bool:
        """Return whether it counts in a cell's score. Guard rails and workarounds are shown apart."""
        return self.kind != "guard" and not self.workaround

    @property
    def is_refusal(self) -> bool:
        """Return whether a load rightly refused a wrong target or damaged files, with no finding behind it."""
        return self.kind in ("guard", "damage") and self.verdict == "load-error" and not self.findings


class Occurrence(Frozen):
    """This is a finding in one cell."""

    save: str
    load: str
    cause: Cause = "undetermined"
    fails_within: tuple[str, ...] = Field(default=(), description="The stacks in which it does not work even unmoved")
    workaround: Verdict | None = None
    controls: str = Field(default="", exclude_if=is_blank, description="If the cause is undetermined, what they showed")

    @property
    def cell(self) -> Cell:
        return self.save, self.load

    @property
    def is_caused_by_move(self) -> bool:
        """Return whether the subject works until the stack or the topology changes."""
        return self.save not in self.fails_within


class Example(Frozen):
    """This is the smallest subject that shows a finding, with the way to see it without this project."""

    save: str
    load: str
    save_on: Topology
    load_on: Topology
    case: str
    detail: str
    traceback: str = ""
    files: dict[str, str] = Field(default_factory=dict)
    commands: tuple[str, ...] = ()
    shows: tuple[str, ...] = Field(default=(), description="A script that reproduces the finding prints one of these")
    rollback: bool = Field(default=False, exclude_if=is_blank, description="Its commands begin in the loading stack")
    setup: Setup | None = Field(default=None, exclude_if=is_blank, description="If it is a training setup")
    short: bool = Field(default=False, exclude_if=is_blank, description="Its script was written for the finding")


class Finding(Frozen):
    id: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")
    title: str
    verdict: Verdict
    signature: str
    needs: tuple[str, ...] = ()
    guard: bool = False
    expected: bool = False
    flaky: bool = False
    pitfall: bool = Field(default=False, exclude_if=is_blank, description="Only an undocumented use shows it")
    nature: Nature | None = Field(default=None, exclude_if=is_blank, description="Of a known finding")
    continuation: bool = Field(default=False, exclude_if=is_blank, description="All that was stored comes back")
    resembles: tuple[str, ...] = Field(default=(), exclude_if=is_blank, description="Known findings with its error")
    is_sure: bool = Field(default=False, exclude_if=is_blank, description="The first that it resembles is its cause")
    reason: str = ""
    upstream: str | None = Field(default=None, pattern=r"^https://\S+$")
    first_changed: str | None = None
    example: Example
    occurrences: tuple[Occurrence, ...]
    workaround: dict[str, str] = Field(default_factory=dict, description="The files that ran, the main one first")

    @property
    def needs_a_fault(self) -> bool:
        """Return whether it takes a kill, a full disk or a damaged file to show it."""
        return any(place.cause in ("stop", "damage") for place in self.occurrences)


class Tally(Frozen):
    """This counts what one fault did to one program's save, in one cell."""

    name: str
    workload: str | None = None
    save: str
    load: str
    save_on: Topology
    load_on: Topology
    fault: Fault
    saves_again: bool = Field(default=False, description="Whether the save after each kill was tried too")
    points: int = Field(description="All that there are. If `verdicts` counts fewer, those were sampled")
    verdicts: dict[Verdict, int]
    unnoticed: tuple[str, ...] = Field(default=(), description="The harms after which a load went wrong")
    unchecked: tuple[str, ...] | None = Field(default=None, description="Those that `check` passed. Null if not run")
    findings: tuple[str, ...] = ()
    detail: str = Field(default="", description="Why not all of its points could be tried")
    caveats: tuple[str, ...] = Field(default=(), exclude_if=is_blank, description="What a pass does not vouch for")


class PairTally(Frozen):
    """This counts how the pairs of one trainer's hazards fared in one cell. A resize counts as a hazard."""

    trainer: str
    save: str
    load: str
    allowed: int = Field(description="If `states` counts fewer, a harness error left the others open")
    states: dict[PairState, int]

    @property
    def examined(self) -> int:
        return sum(count for state, count in self.states.items() if state != "hidden")

    @property
    def left_open(self) -> int:
        return self.allowed - sum(self.states.values())


class Stale(Frozen):
    """This expectation matched nothing in cells where it should have."""

    id: str
    cells: tuple[Cell, ...]


class Change(Frozen):
    change: Literal["new", "fixed", "flaky"]
    title: str
    finding: str | None = None
    cells: tuple[Cell, ...]
    trainer: str | None = Field(default=None, exclude_if=is_blank, description="A third-party one, which has no cells")


class Past(Frozen):
    """This holds an earlier run's worst answer in each cell, or its worst verdict where it had no workloads."""

    started: str
    cells: dict[str, dict[str, Verdict | Word]]


class Drift(Frozen):
    """This says whether a set of versions works at all. `stage` is the one that failed."""

    group: Literal["pair", "floating"]
    row: str
    column: str
    stage: str | None = None
    detail: str = ""


class Run(Frozen):
    plan: str = ""
    seed: int | None = None
    started: str = ""
    seconds: float = 0
    platform: str = ""
    version: str = ""
    cells: tuple[Cell, ...] = Field(default=(), description="All that the plan holds. One without results is missing")
    finished: tuple[Cell, ...] = Field(default=(), description="The cells that ran to their end")
    previous: str | None = Field(default=None, description="When the run that `changes` refers to started")


class Results(Frozen):
    version: Literal[1, 2, 3] = Field(default=3, alias="schema")
    run: Run = Run()
    stacks: dict[str, StackInfo]
    results: tuple[Result, ...]
    findings: tuple[Finding, ...] = ()
    stale: tuple[Stale, ...] = ()
    cases: dict[str, Case] = Field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    history: tuple[Past, ...] = ()
    drift: tuple[Drift, ...] = ()
    faults: tuple[Tally, ...] = Field(default=(), exclude_if=is_blank)
    trainers: tuple[TrainerOutcome, ...] = Field(default=(), exclude_if=is_blank)
    pairs: tuple[PairTally, ...] = Field(default=(), exclude_if=is_blank)
    rehearsal: Rehearsal | None = Field(default=None, exclude_if=is_blank, description="What `rehearse` found out")

    @model_validator(mode="before")
    @classmethod
    def _check_kind(cls, data: Any) -> Any:
        if isinstance(data, dict) and not {"stacks", "results"} <= data.keys():
            raise ValueError("this is not a results.json of ckpt-compat")
        return migrate_results(data) if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        used = {label for result in self.results for label in (result.save, result.load) if label is not None}
        used |= {label for finding in self.findings for place in finding.occurrences for label in place.cell}
        used |= {label for tally in self.faults for label in (tally.save, tally.load)}
        if unknown := sorted(used.union(*self.run.cells) - self.stacks.keys()):
            raise ValueError(f"stack {unknown[0]} is used but not listed under stacks")
        if unknown := sorted({name for r in self.results for name in r.findings} - {f.id for f in self.findings}):
            raise ValueError(f"finding {unknown[0]} is used but not listed under findings")
        return self

    @property
    def cells(self) -> list[Cell]:
        return list(dict.fromkeys([*self.run.cells, *((r.save, r.load) for r in self.results if r.save is not None)]))

    @property
    def is_fault_run(self) -> bool:
        """Return whether it is a run with `--fault`, and not a grid that also shows the tallies of one."""
        return bool(self.faults) and not any(result.move or result.kind == "case" for result in self.results)

    @property
    def has_only_trainers(self) -> bool:
        return bool(self.trainers) and not (self.results or self.run.cells or self.drift or self.faults)

    @property
    def unfinished(self) -> list[Cell]:
        return [cell for cell in self.run.cells if cell not in self.run.finished]


def results_file(folder: Path) -> Path:
    """Return the file of a run's folder, or the compressed one of a site's."""
    return folder / (COMPRESSED if (folder / COMPRESSED).exists() and not (folder / RESULTS).exists() else RESULTS)


def read_results(path: Path) -> Results:
    return read_json(results_file(path) if path.is_dir() else path, Results)


def write_results(path: Path, results: Results) -> None:
    write_text(path, results.model_dump_json() + "\n")


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Results.model_json_schema()}


def exit_status(results: Results, fail_on: Collection[str] = FAILURES) -> int:
    if results.rehearsal:
        return 0 if results.rehearsal.is_accepted else 1
    if any("harness-error" in (result.verdict, result.checked) for result in results.results):
        return 3
    unexpected = [finding.verdict for finding in results.findings if not finding.expected]
    # `check` and `verify` have results without findings.
    unexpected += [r.verdict for r in results.results if not (r.findings or r.is_refusal or r.workaround)]
    if any(verdict in fail_on for verdict in unexpected):
        return 1
    return 0 if has_tested_something(results) else 1


def has_tested_something(results: Results) -> bool:
    """Return whether a state was compared, or a fault struck."""
    return any(
        result.verdict in COMPARED or (result.kind in ("kill", "damage") and result.verdict in FAILURES)
        for result in results.results
    )
