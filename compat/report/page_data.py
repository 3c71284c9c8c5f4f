"""All that the page shows, as compact JSON. Whatever can be worked out beforehand is worked out here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from compat.findings.recognition import SOURCE_LINES
from compat.model.results import Cell, Result, Results, StackInfo
from compat.model.runtimes import RUNTIMES
from compat.report import page_subjects as subjects
from compat.report.cells import CellSummary, axes, by_topologies
from compat.report.drawn import Report
from compat.report.numbering import Numbering
from compat.report.page_answers import answer_data
from compat.report.page_findings import finding_cards, where_in_words
from compat.report.sentences import summary_sentence
from compat.report.survival import COLUMNS, survival_rows
from compat.report.tables import feature_table, guard_table
from compat.report.words import LABELS, MARKS, MOVES, NATURES, stack_title, state_of_result
from compat.subjects.faults.ways import SAFE_CODE

BETWEEN_DEFINITIONS = "\n\n\n"  # most of those are the same in many scripts, and are held once


def page_data(report: Report) -> dict[str, Any]:
    results = report.results
    by_cell: dict[Cell, list[Result]] = defaultdict(list)
    for result in results.results:
        by_cell[result.save or "", result.load].append(result)
    numbers, outcomes, texts, parts = Numbering(), Numbering(), Numbering(), Numbering()
    described: list[dict[str, Any]] = []
    cells = []
    for cell in report.summaries:
        rows = []
        for result in by_cell[cell]:
            number = numbers[result.case, result.save_on, result.load_on]
            if number == len(described):
                described.append(subjects.describe(result, results.cases.get(result.case)))
            state = "refused" if result.is_refusal else state_of_result(result.verdict, result.detail)
            rows += [number, outcomes[state, result.detail, result.findings]]
        cells.append({"rows": rows, **_cell(report, cell, by_cell[cell])})
    findings = finding_cards(report, texts)
    return answer_data(report) | {
        "run": results.run.model_dump(exclude={"cells", "finished"}) | {"results": len(results.results)},
        "stacks": [_stack(label, info) for label, info in results.stacks.items()],
        "runtimes": {
            name: [each.lead_package, each.lead_title, each.several_devices] for name, each in RUNTIMES.items()
        },
        "axes": axes(results),
        "labels": LABELS | {"refused": "refused, as it should be", "loads": "weights and training state come back"},
        "marks": MARKS | dict.fromkeys(("refused", "loads"), MARKS["pass"]),
        "moveNames": MOVES,
        "natures": NATURES,
        "sourceLines": SOURCE_LINES,
        "subjects": described,
        "outcomes": list(outcomes),
        "cells": cells,
        "findings": findings,
        "texts": [[parts[part] for part in str(text).split(BETWEEN_DEFINITIONS)] for text in texts],
        "textParts": list(parts),
        "features": feature_table(results),
        "guards": guard_table(results),
        "changes": [c.model_dump() | {"cells": where_in_words(list(c.cells), results)} for c in results.changes],
        "stale": [{"id": stale.id, "where": where_in_words(list(stale.cells), results)} for stale in results.stale],
        "history": [past.started for past in results.history],
        "drift": [row.model_dump() for row in results.drift],
        "survival": _survival(results),
        "checks": [result.model_dump() for result in results.results if result.save is None],
    }


def _cell(report: Report, cell: Cell, results: Sequence[Result]) -> dict[str, Any]:
    """It has answers by move, or else a summary of its verdicts: for all topologies, and for each pair."""
    summary, has_answers = report.summaries[cell], bool(report.answers(cell, report.move))
    shown = {move: report.shown(cell, move) for move in (report.move, *report.moves(cell))}
    parts = {} if has_answers else by_topologies(summary, results)
    return {
        "save": cell[0],
        "load": cell[1],
        "finished": summary.finished,
        "shown": {move: [each.state, each.note] for move, each in shown.items()},
        "history": [past.cells.get(cell[0], {}).get(cell[1], "missing") for past in report.results.history],
        "unexpected": [finding.id for finding in summary.breaks if not finding.expected],
        "summary": None if has_answers else _summary(summary),
        "byTopologies": {f"{save_on} {load_on}": _summary(part) for (save_on, load_on), part in parts.items()},
    }


def _survival(results: Results) -> dict[str, Any]:
    rows = survival_rows(results)
    sealing = SAFE_CODE.read_text(encoding="utf-8") if any(row.safe for row in rows) else ""
    return {"rows": list(map(asdict, rows)), "columns": COLUMNS, "sealing": sealing}


def _summary(summary: CellSummary) -> dict[str, Any]:
    groups = {name: [f.id for f in getattr(summary, name)] for name in ("breaks", "reshards", "never_worked")}
    return {"state": summary.shown_state, "score": summary.score, "sentence": summary_sentence(summary), **groups}


def _stack(label: str, info: StackInfo) -> dict[str, Any]:
    return {
        "label": label,
        "title": stack_title(label, info),
        "framework": info.framework,
        "summary": "; ".join([info.summary, *info.notes]),
        "error": info.error,
    }
