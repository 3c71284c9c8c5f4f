"""Merge the shards of one run, and compare a run with an earlier one."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from compat.findings.explain import worst_first
from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.results import Cell, Change, Finding, Past, Result, Results, Stale
from compat.model.verdicts import FAILURES
from compat.report.contents import Report
from compat.report.trainer_table import trainer_changes

HISTORY_LENGTH = 30


def merge_shards(shards: Mapping[str, Results]) -> Results:
    """Merge the results of one plan. The keys name the shards in error messages."""
    (first_name, first), *_ = shards.items()
    if len(shards) > 1:
        _refuse_rehearsals("merged with other results", *shards.values())
    stacks = dict(first.stacks)
    results: dict[tuple[str | None, ...], Result] = {}
    findings: dict[str, Finding] = {}
    stale: dict[str, dict[Cell, None]] = defaultdict(dict)
    for name, shard in shards.items():
        if shard.run.plan != first.run.plan:
            raise UsageError(f"{name} and {first_name} are of different runs; shards must share one plan (run --plan)")
        for label, info in shard.stacks.items():
            known = stacks.setdefault(label, info)
            if known.packages and info.packages and known != info:
                raise UsageError(f"{name} ran other versions of stack {label} than the results before it")
            stacks[label] = info if info.packages or (info.error and not known.packages) else known
        for result in shard.results:
            if results.setdefault(result.key, result).verdict != result.verdict:
                raise UsageError(f"{name} and an earlier file disagree on {result.case}; use `diff` to compare runs")
        for finding in shard.findings:
            findings[finding.id] = _merge_findings(findings.get(finding.id, finding), finding)
        for entry in shard.stale:
            stale[entry.id] |= dict.fromkeys(entry.cells)
    runs = [shard.run for shard in shards.values()]
    finished = tuple(dict.fromkeys(cell for run in runs for cell in run.finished))
    started, seconds = min(run.started for run in runs), sum(run.seconds for run in runs)
    return revise(
        first,
        run=revise(first.run, started=started, seconds=seconds, finished=finished),
        stacks=stacks,
        results=tuple(results.values()),
        findings=worst_first(list(findings.values())),
        stale=tuple(Stale(id=name, cells=tuple(cells)) for name, cells in stale.items()),
        cases={name: case for shard in shards.values() for name, case in shard.cases.items()},
        drift=tuple(dict.fromkeys(row for shard in shards.values() for row in shard.drift)),
        faults=tuple({tally.model_dump_json(): tally for shard in shards.values() for tally in shard.faults}.values()),
        trainers=tuple({each.name: each for shard in shards.values() for each in shard.trainers}.values()),
        pairs=tuple({tally.model_dump_json(): tally for shard in shards.values() for tally in shard.pairs}.values()),
    )


def with_faults(results: Results, fault_run: Results) -> Results:
    """Replace the table of faults and its findings by those of a run with `--fault`, without its single results."""
    _refuse_rehearsals("used with --faults", results, fault_run)
    if not fault_run.is_fault_run:
        raise UsageError("--faults takes the results of a run with --fault")
    earlier = {finding.id for finding in results.findings if finding.needs_a_fault}
    return revise(
        results,
        stacks=results.stacks
        | {label: info for label, info in fault_run.stacks.items() if label not in results.stacks},
        findings=worst_first([*(f for f in results.findings if f.id not in earlier), *fault_run.findings]),
        stale=(*results.stale, *fault_run.stale),
        faults=fault_run.faults,
    )


def with_trainers(results: Results, rehearsed: Results) -> Results:
    """Replace the table of third-party trainers by that of other results."""
    _refuse_rehearsals("used with --trainers", results, rehearsed)
    if not rehearsed.trainers:
        raise UsageError("--trainers takes the file that `ckpt-compat trainers` wrote")
    return revise(results, version=rehearsed.version, trainers=rehearsed.trainers)  # an earlier version has no table


def _refuse_rehearsals(use: str, *given: Results) -> None:
    if any(results.rehearsal for results in given):
        raise UsageError(f"the results of a rehearsal cannot be {use}; `ckpt-compat report RESULTS` draws them alone")


def _merge_findings(one: Finding, other: Finding) -> Finding:
    return revise(
        one,
        occurrences=tuple({place.cell: place for place in (*one.occurrences, *other.occurrences)}.values()),
        pitfall=one.pitfall and other.pitfall,
        continuation=one.continuation and other.continuation,
        flaky=one.flaky or other.flaky,
        expected=one.expected and other.expected,
        workaround=one.workaround or other.workaround,
    )


def changes_between(old: Results, new: Results) -> tuple[Change, ...]:
    """Compare the results that both runs have, and also their findings, since another seed gives other cases."""
    _refuse_rehearsals("compared with other results", old, new)
    before = {result.key: result for result in old.results}
    findings = {finding.id: finding for finding in (*old.findings, *new.findings)}
    found: dict[tuple[Literal["new", "fixed", "flaky"], str, str | None], dict[Cell, None]] = defaultdict(dict)

    def note(change: Literal["new", "fixed"], names: tuple[str, ...], title: str, cell: Cell) -> None:
        for name in names:
            found["flaky" if findings[name].flaky else change, findings[name].title, name][cell] = None
        if not names:
            found[change, title, None][cell] = None

    unchanged: set[tuple[str, Cell]] = set()
    for result in new.results:
        earlier, cell = before.get(result.key), (result.save or "the file", result.load)
        if not earlier or (was := _severity(earlier)) is None:
            continue
        title = f"{result.case} from {result.save_on} to {result.load_on}: {earlier.verdict} became {result.verdict}"
        if result.verdict == "unsupported" and earlier.verdict in ("pass", "changed"):
            note("new", (), f"{earlier.verdict} became unsupported: {result.detail}", cell)
        elif (now := _severity(result)) is not None and now > was:
            note("new", result.findings, title, cell)
        elif was and now == 0:
            note("fixed", earlier.findings, title, cell)
        elif (earlier.verdict, earlier.detail) == (result.verdict, result.detail):
            # A later release of ckpt-compat can give the same failure another id.
            unchanged.update((name, cell) for name in result.findings)
    seen = unchanged | {(finding.id, place.cell) for finding in old.findings for place in finding.occurrences}
    for finding in new.findings:
        for place in () if finding.expected else finding.occurrences:
            if (finding.id, place.cell) not in seen:
                note("new", (finding.id,), "", place.cell)
    changes = [Change(change=key[0], title=key[1], finding=key[2], cells=tuple(found[key])) for key in found]
    changes += trainer_changes(old.trainers, new.trainers)
    return tuple(sorted(changes, key=lambda each: ("new", "flaky", "fixed").index(each.change)))


def _severity(result: Result) -> int | None:
    """Rank a result from 0 for a pass, or return None if it says nothing about a library."""
    if result.verdict == "pass" or result.is_refusal:
        return 0
    if result.verdict not in FAILURES:
        return None
    return {"changed": 1, "corrupt": 3}.get(result.verdict, 2)


def with_history(old: Results, new: Results) -> Results:
    """Return the new run with what has changed since the old one, which joins its history."""
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for (save, load), shown in Report(old).grid.items():
        if shown.state != "missing":
            cells[save][load] = "corrupt" if shown.state == "diverges" else shown.state
    past = Past.model_validate({"started": old.run.started, "cells": cells})
    run = revise(new.run, previous=old.run.started)
    return revise(new, run=run, changes=changes_between(old, new), history=(*old.history, past)[-HISTORY_LENGTH:])
