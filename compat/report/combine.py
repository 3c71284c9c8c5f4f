"""Merge the shards of one run, and compare a run with an earlier one."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from compat.findings.explain import worst_first
from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.results import Cell, Change, Finding, Past, Result, Results, Stale
from compat.model.verdicts import FAILURES
from compat.report.drawn import Report

HISTORY = 30


def merge(parts: Mapping[str, Results]) -> Results:
    """The keys name the parts in messages."""
    (first_name, first), *_ = parts.items()
    stacks = dict(first.stacks)
    results: dict[tuple[str | None, ...], Result] = {}
    findings: dict[str, Finding] = {}
    stale: dict[str, dict[Cell, None]] = defaultdict(dict)
    for name, part in parts.items():
        if part.run.plan != first.run.plan:
            raise UsageError(f"{name} and {first_name} are of different runs; shards must share one plan (run --plan)")
        for label, info in part.stacks.items():
            known = stacks.setdefault(label, info)
            if known.packages and info.packages and known != info:
                raise UsageError(f"{name} ran other versions of stack {label} than the results before it")
            stacks[label] = info if info.packages or (info.error and not known.packages) else known
        for result in part.results:
            if results.setdefault(result.key, result).verdict != result.verdict:
                raise UsageError(f"{name} and an earlier file disagree on {result.case}; use `diff` to compare runs")
        for finding in part.findings:
            findings[finding.id] = _joined(findings.get(finding.id, finding), finding)
        for entry in part.stale:
            stale[entry.id] |= dict.fromkeys(entry.cells)
    runs = [part.run for part in parts.values()]
    finished = tuple(dict.fromkeys(cell for run in runs for cell in run.finished))
    return revise(
        first,
        run=revise(
            first.run, started=min(r.started for r in runs), seconds=sum(r.seconds for r in runs), finished=finished
        ),
        stacks=stacks,
        results=tuple(results.values()),
        findings=worst_first(list(findings.values())),
        stale=tuple(Stale(id=name, cells=tuple(cells)) for name, cells in stale.items()),
        cases={name: case for part in parts.values() for name, case in part.cases.items()},
        drift=tuple(dict.fromkeys(row for part in parts.values() for row in part.drift)),
        faults=tuple({tally.model_dump_json(): tally for part in parts.values() for tally in part.faults}.values()),
    )


def with_faults(results: Results, searched: Results) -> Results:
    """With the table and the findings of a run with `--fault`, in place of any earlier. Its single results stay out."""
    if not searched.is_of_faults:
        raise UsageError("--faults takes the results of a run with --fault")
    earlier = {finding.id for finding in results.findings if finding.is_of_a_fault}
    return revise(
        results,
        stacks=results.stacks | {label: info for label, info in searched.stacks.items() if label not in results.stacks},
        findings=worst_first([*(f for f in results.findings if f.id not in earlier), *searched.findings]),
        stale=(*results.stale, *searched.stale),
        faults=searched.faults,
    )


def _joined(one: Finding, other: Finding) -> Finding:
    return revise(
        one,
        occurrences=tuple({place.cell: place for place in (*one.occurrences, *other.occurrences)}.values()),
        pitfall=one.pitfall and other.pitfall,
        continuation=one.continuation and other.continuation,
        flaky=one.flaky or other.flaky,
        expected=one.expected and other.expected,
        workaround=one.workaround or other.workaround,
    )


def changes(old: Results, new: Results) -> tuple[Change, ...]:
    """Results are compared where both runs have them. Generated cases differ with the seed, so findings are too."""
    before = {result.key: result for result in old.results}
    findings = {finding.id: finding for finding in (*old.findings, *new.findings)}
    found: dict[tuple[Literal["new", "fixed", "flaky"], str, str | None], dict[Cell, None]] = defaultdict(dict)

    def note(change: Literal["new", "fixed"], names: tuple[str, ...], title: str, cell: Cell) -> None:
        for name in names:
            found["flaky" if findings[name].flaky else change, findings[name].title, name][cell] = None
        if not names:
            found[change, title, None][cell] = None

    standing: set[tuple[str, Cell]] = set()
    for result in new.results:
        earlier, cell = before.get(result.key), (result.save or "the file", result.load)
        if not earlier or (was := _badness(earlier)) is None:
            continue
        title = f"{result.case} from {result.save_on} to {result.load_on}: {earlier.verdict} became {result.verdict}"
        if result.verdict == "unsupported" and earlier.verdict in ("pass", "changed"):
            note("new", (), f"{earlier.verdict} became unsupported: {result.detail}", cell)
        elif (now := _badness(result)) is not None and now > was:
            note("new", result.findings, title, cell)
        elif was and now == 0:
            note("fixed", earlier.findings, title, cell)
        elif (earlier.verdict, earlier.detail) == (result.verdict, result.detail):
            # A later release can give the very same failure another id.
            standing.update((name, cell) for name in result.findings)
    seen = standing | {(finding.id, place.cell) for finding in old.findings for place in finding.occurrences}
    for finding in new.findings:
        for place in () if finding.expected else finding.occurrences:
            if (finding.id, place.cell) not in seen:
                note("new", (finding.id,), "", place.cell)
    ordered = sorted(found, key=lambda key: ("new", "flaky", "fixed").index(key[0]))
    return tuple(Change(change=key[0], title=key[1], finding=key[2], cells=tuple(found[key])) for key in ordered)


def _badness(result: Result) -> int | None:
    """None for a result that says nothing about a library."""
    if result.verdict == "pass" or result.is_refusal:
        return 0
    if result.verdict not in FAILURES:
        return None
    return {"changed": 1, "corrupt": 3}.get(result.verdict, 2)


def following(old: Results, new: Results) -> Results:
    """The new run, with what changed and with the old one added to its history."""
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for (save, load), shown in Report(old).grid.items():
        if shown.state != "missing":
            cells[save][load] = "corrupt" if shown.state == "diverges" else shown.state
    past = Past.model_validate({"started": old.run.started, "cells": cells})
    run = revise(new.run, previous=old.run.started)
    return revise(new, run=run, changes=changes(old, new), history=(*old.history, past)[-HISTORY:])
