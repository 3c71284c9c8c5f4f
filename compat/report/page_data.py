"""All that the page shows, as compact JSON. Whatever can be worked out beforehand is worked out here."""

import re
from collections import defaultdict
from typing import Any

from compat.judge.errors import error_signature
from compat.model.history import ACTIONS
from compat.model.results import Cell, Finding, Result, Results, StackInfo
from compat.model.verdicts import COMPARED, FAILURES
from compat.report import page_subjects as subjects
from compat.report.cells import LABELS, MARKS, CellSummary, axes, describe_cells, summarise
from compat.report.tables import feature_table, guard_table
from compat.subjects.trees.source import render

ERROR_WORDINGS = 12


class _Numbering(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]


def page_data(results: Results) -> dict[str, Any]:
    by_cell: dict[Cell, list[Result]] = defaultdict(list)
    for result in results.results:
        by_cell[result.save or "", result.load].append(result)
    numbers, outcomes = _Numbering(), _Numbering()
    described: list[dict[str, Any]] = []
    cells = []
    for cell, summary in summarise(results).items():
        across = len({results.stacks[label].framework for label in cell} - {None}) > 1
        rows, paths = [], defaultdict(list)
        for result in by_cell[cell]:
            number = numbers[result.case, result.save_on, result.load_on, across]
            if number == len(described):
                described.append(subjects.describe(result, results.cases.get(result.case), across))
            rows += [
                number,
                outcomes["refused" if result.is_refusal else result.verdict, result.detail, result.findings],
            ]
            for path in described[number]["paths"]:
                paths[path].append(result)
        chips = {path: _chip(paths[path], summary) for path in subjects.PATHS if path in paths}
        history = [past.cells.get(cell[0], {}).get(cell[1], "missing") for past in results.history]
        shown = {"state": summary.state, "score": summary.score, "finished": summary.finished, "history": history}
        groups = {name: [f.id for f in getattr(summary, name)] for name in ("breaks", "reshards", "never_worked")}
        cells.append({"save": cell[0], "load": cell[1], "rows": rows, "chips": chips, **shown, **groups})
    order, wordings = list(results.stacks), _wordings(results)
    return {
        "run": results.run.model_dump(exclude={"cells", "finished"}) | {"results": len(results.results)},
        "stacks": [_stack(label, info) for label, info in results.stacks.items()],
        "axes": axes(results),
        "labels": LABELS | {"refused": "refused, as it should be"},
        "marks": MARKS | {"refused": MARKS["pass"]},
        "paths": subjects.PATHS,
        "subjects": described,
        "outcomes": list(outcomes),
        "cells": cells,
        "findings": [_finding(finding, results, wordings[finding.id]) for finding in results.findings],
        "features": feature_table(results),
        "guards": guard_table(results),
        "changes": [{**c.model_dump(exclude={"cells"}), "where": _where(c.cells, order)} for c in results.changes],
        "stale": [{"id": stale.id, "where": _where(stale.cells, order)} for stale in results.stale],
        "history": [past.started for past in results.history],
        "drift": [row.model_dump() for row in results.drift],
        "checks": [result.model_dump() for result in results.results if result.save is None],
    }


def _where(cells: tuple[Cell, ...], order: list[str]) -> str:
    return describe_cells(list(cells), list(dict.fromkeys([*order, *(label for cell in cells for label in cell)])))


def _stack(label: str, info: StackInfo) -> dict[str, Any]:
    return {
        "label": label,
        "framework": info.framework,
        "lead": info.lead,
        "leadTitle": info.runtime and info.runtime.lead_title,
        "namedByVersion": bool(re.fullmatch(r"[\d.]+", label.removeprefix(info.framework or ""))),
        "oneDevice": info.runtime and not info.runtime.several_devices,
        "summary": "; ".join([info.summary, *info.notes]),
        "error": info.error,
    }


def _chip(results: list[Result], summary: CellSummary) -> str:
    """The worst that the change of stack or of topology does on one path."""
    moved = {finding.id: finding.verdict for finding in (*summary.breaks, *summary.reshards)}
    if verdicts := [moved[name] for result in results for name in result.findings if name in moved]:
        return min(verdicts, key=FAILURES.index)
    # Our own failures, and those that no finding accounts for.
    unexplained = {result.verdict for result in results if not result.findings}
    return next((verdict for verdict in (*FAILURES, "harness-error", "pass") if verdict in unexplained), "unsupported")


def _wordings(results: Results) -> dict[str, dict[str, str]]:
    """One message for each way in which a finding's error is worded, for the search."""
    wordings: dict[str, dict[str, str]] = defaultdict(dict)
    for detail, names in dict.fromkeys((r.detail, r.findings) for r in results.results if r.verdict not in COMPARED):
        for name in names:
            if len(wordings[name]) < ERROR_WORDINGS:
                wordings[name].setdefault(error_signature(detail), detail)
    return wordings


def _finding(finding: Finding, results: Results, wordings: dict[str, str]) -> dict[str, Any]:
    order = list(results.stacks)
    case = results.cases.get(finding.example.case)
    return {
        **finding.model_dump(exclude={"occurrences"}),
        "where": describe_cells([place.cell for place in finding.occurrences], order),
        "places": [[p.save, p.load, p.cause, p.workaround, p.by_the_move] for p in finding.occurrences],
        "verified": describe_cells([place.cell for place in finding.occurrences if place.workaround == "pass"], order),
        "source": case
        and "\n".join(render(case, *pair).text for pair in zip(ACTIONS, ("saved", "target"), strict=True)),
        "route": case and case.route,
        "wordings": list(wordings.values()),
    }
