"""Collect what every page needs at once: the run, its stacks and cells, the workloads, the libraries and the words."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from compat.answers.question import release_in
from compat.model.libraries import libraries, watched_packages
from compat.model.results import Cell, Result, StackInfo
from compat.model.runtimes import RUNTIMES
from compat.report.cells import CellSummary, axes, by_topologies
from compat.report.contents import Report
from compat.report.site.findings import where_in_words
from compat.report.words import LABELS, MARKS, MOVES, NATURES, dividing_sentence, stack_title
from compat.subjects.registries import workloads_with_models
from compat.subjects.workloads import catalog


def overview(report: Report) -> dict[str, Any]:
    results = report.results
    by_cell: dict[Cell, list[Result]] = defaultdict(list)
    for result in results.results:
        by_cell[result.save or "", result.load].append(result)
    watched = {name: each for framework in RUNTIMES for name, each in watched_packages(framework).items()}
    return {
        "run": results.run.model_dump(exclude={"cells", "finished"}) | {"results": len(results.results)},
        "stacks": [_stack(report, label, info) for label, info in results.stacks.items()],
        "runtimes": {
            name: {"severalDevices": each.several_devices, "dividing": dividing_sentence(name, "{count}")}
            for name, each in RUNTIMES.items()
        },
        "axes": axes(results),
        "labels": LABELS | {"refused": "refused, as it should be"},
        "marks": MARKS | {"refused": MARKS["pass"]},
        "moves": catalog().moves,
        "moveNames": MOVES,
        "usualMove": report.move,
        "natures": NATURES,
        "workloads": list(map(_workload, report.workloads)),
        "libraries": {
            name: each.model_dump(include={"title", "aliases", "nicknames", "frameworks"})
            for name, each in libraries().items()
        },
        "unmeasured": [name for name, each in watched.items() if not (each.is_measured or each.measured_as)],
        "cells": [_cell(report, cell, by_cell[cell]) for cell in report.summaries],
        "changes": [c.model_dump() | {"cells": where_in_words(c.cells, results)} for c in results.changes],
        "stale": [{"id": stale.id, "where": where_in_words(stale.cells, results)} for stale in results.stale],
        "history": [past.started for past in results.history],
        "checks": [result.model_dump() for result in results.results if result.save is None],
        "has": {
            "faults": bool(results.faults),
            "trainers": bool(results.trainers),
            "features": bool(results.cases),
            "libraries": bool(report.measurements.sweeps or results.drift),
            "models": any(table.model for table in report.measurements.run.tables),
        },
    }


def _workload(name: str) -> dict[str, Any]:
    described = catalog().workloads[name]
    frameworks = [each for each in RUNTIMES if name in catalog().workloads_between(each, each)]
    return {
        "name": name,
        "title": described.title,
        "nicknames": described.nicknames,
        "libraries": described.libraries,
        "shardsThrough": described.shards_through,
        "restsOn": {framework: described.rests_on(framework) for framework in frameworks},
        "hasModels": name in workloads_with_models(),
    }


def _stack(report: Report, label: str, info: StackInfo) -> dict[str, Any]:
    return {
        "label": label,
        "title": stack_title(label, info),
        "frameworks": [side.framework for side in report.answerer.sides if side.reference == label],
        "framework": info.framework,
        "versions": {name: version for name in libraries() if (version := release_in(info, name))},
        "summary": "; ".join([info.summary, *info.notes]),
        "error": info.error,
    }


def _cell(report: Report, cell: Cell, results: Sequence[Result]) -> dict[str, Any]:
    """Describe a cell by each workload's answer for each move, or by a summary of its verdicts if it has no answers."""
    summary, moves = report.summaries[cell], report.moves(cell)
    words: dict[str, list[str]] = defaultdict(list)
    for move in moves:
        for name, answer in report.answers(cell, move).items():
            words[name].append("unsupported" if answer.is_absent else answer.word)
    pairs = {} if words else by_topologies(summary, results)
    shown = {move: report.cell_mark(cell, move) for move in (report.move, *moves)}
    return {
        "save": cell[0],
        "load": cell[1],
        "moves": moves,
        "words": words,
        "shown": {move: [each.state, each.note] for move, each in shown.items()},
        "hasResults": bool(results),
        "history": [past.cells.get(cell[0], {}).get(cell[1], "missing") for past in report.results.history],
        "unexpected": [finding.id for finding in summary.breaks if not finding.expected],
        "summary": None if words else _summary(summary),
        "byTopologies": {f"{save_on} {load_on}": _summary(each) for (save_on, load_on), each in pairs.items()},
    }


def _summary(summary: CellSummary) -> dict[str, Any]:
    groups = {name: [f.id for f in getattr(summary, name)] for name in ("breaks", "reshards", "never_worked")}
    return {"state": summary.shown_state, "score": summary.score, "sentence": summary.sentence, **groups}
