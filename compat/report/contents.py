"""Work out the answers that a report shows, once, so that all of its documents agree."""

import functools
import json
from dataclasses import dataclass
from typing import Any

from compat.answers.answer import STORED, Answer, best_first, by_workload, part_words, worst
from compat.answers.answerer import Answerer
from compat.answers.question import StackSide, moves_between, pairs_of
from compat.model.libraries import library_named
from compat.model.measurements import NO_MEASUREMENTS, Batch, Measurements, Table, add_batch, batch_of_run
from compat.model.results import Cell, Results
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
from compat.report.cells import CellSummary, summarise
from compat.report.words import LABELS, MARKS, MOVES, answer_sentence, basis_sentence, measured_with, stack_title
from compat.subjects.workloads import catalog

LEADS = {runtime.lead_package for runtime in RUNTIMES.values()}
FAMILIES = [(save, load) for save in RUNTIMES for load in RUNTIMES]


class Numbering(dict[Any, int]):
    """Give each value the next number when it is first looked up, so that a document can hold it only once."""

    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]


@dataclass(frozen=True)
class CellMark:
    """A cell is drawn in the colour of its state, with a note beside its mark."""

    state: str
    note: str

    @property
    def mark(self) -> str:
        return MARKS[self.state]


@dataclass(frozen=True)
class Report:
    results: Results
    stored: Measurements = NO_MEASUREMENTS  # what the report's folder held before

    @functools.cached_property
    def measurements(self) -> Measurements:
        return self.stored if self.results.rehearsal else add_batch(self.stored, batch_of_run(self.results))

    @functools.cached_property
    def answerer(self) -> Answerer:
        return Answerer(self.measurements)

    @functools.cached_property
    def summaries(self) -> dict[Cell, CellSummary]:
        return summarise(self.results)

    @functools.cached_property
    def workloads(self) -> list[str]:
        """List the workloads of the run. Without any, its cells show verdicts and not answers."""
        measured = {each.workload for each in self.measurements.run.tables}
        return [name for name in catalog().workloads if name in measured]

    @functools.cached_property
    def move(self) -> Move:
        """Return the move that the grid is drawn for, until its reader chooses another."""
        measured = {each.move for each in self.measurements.run.tables}
        return next((move for move in MOVES if move in measured and move != "rollback"), "same")

    def pairs(self, cell: Cell) -> list[tuple[StackSide, StackSide]]:
        saves, loads = ([side for side in self.answerer.sides if side.reference == label] for label in cell)
        return pairs_of(saves, loads)

    def moves(self, cell: Cell) -> tuple[Move, ...]:
        return tuple(dict.fromkeys(move for save, load in self.pairs(cell) for move in moves_between(save, load)))

    def answers(self, cell: Cell, move: Move) -> dict[str, Answer]:
        return by_workload(
            self.answerer.answer(name, save, load, move if move in moves_between(save, load) else "same")
            for save, load in self.pairs(cell)
            for name in catalog().workloads_between(save.framework, load.framework)
            if name in self.workloads
        )

    def cell_mark(self, cell: Cell, move: Move | None = None) -> CellMark:
        """Return the worst workload's answer and name, or else the worst verdict and how many results pass."""
        summary = self.summaries[cell]
        if summary.finished and (answer := worst(self.answers(cell, move or self.move).values())):
            return CellMark(answer.word, "" if answer.word == "yes" else answer.workload)
        return CellMark(summary.shown_state, summary.score)

    @functools.cached_property
    def grid(self) -> dict[Cell, CellMark]:
        return {cell: self.cell_mark(cell) for cell in self.summaries}

    @property
    def caption(self) -> str:
        states = {each.state for each in self.grid.values()}
        legend = ", ".join(f"{MARKS[state]} {label}" for state, label in LABELS.items() if state in states)
        if self.workloads:
            return f"The answer for the worst workload, and its name, on {MOVES[self.move]} ({legend})."
        return f"The worst that each change of stack does ({legend}), and how many of its results pass."


def answer_data(report: Report) -> dict[str, Any]:
    """Work out every answer that the page can give, so that its script only looks them up."""
    numbered, values = Numbering(), Numbering()  # an answer is numbered with its edge cases and its two frameworks
    workloads = [_workload_data(report, name, numbered) for name in report.workloads]
    rank = {answer: n for n, answer in enumerate(best_first(answer for answer, _, _ in numbered))}
    answers = [
        {
            "word": answer.word,
            "parts": answer.parts_with_risks,
            "absent": answer.is_absent,
            "rank": rank[answer],
            "sentence": answer_sentence(answer),
            "measuredOn": answer.measured_on,
            "basis": [basis_sentence(answer, basis, frameworks) for basis in ("here", "class")],
            "findings": answer.findings,
            "edges": edges,
        }
        for answer, edges, frameworks in numbered
    ]
    return {
        "workloads": workloads,
        # Thousands of answers are made of a few hundred values, so each field is a position in `answerValues`.
        "answers": [[values[json.dumps(value)] for value in answer.values()] for answer in answers],
        "answerFields": list(answers[0]) if answers else [],
        "answerValues": list(map(json.loads, values)),
        "sides": [_side_data(side) for side in report.answerer.sides],
        "measuredWith": measured_with(),
        "moves": catalog().moves,
        "usualMove": report.move,
        "sweep": [
            _sweep_data(report, name, sweep) for name, sweep in report.measurements.sweeps.items() if name in LEADS
        ],
    }


def _workload_data(report: Report, name: str, numbered: Numbering) -> dict[str, Any]:
    """Tabulate a workload's answers. Releases that get the same answers share a row and a column."""
    answerer = report.answerer
    families = [family for family in FAMILIES if name in catalog().workloads_between(*family)]
    frameworks = {framework for family in families for framework in family}
    distinct = Numbering()
    rows = [distinct[side.framework in frameworks and answerer.cache_key(name, side)] for side in answerer.sides]
    representatives = [answerer.sides[rows.index(row)] for row in range(len(distinct))]

    def answers_by_move(save: StackSide, load: StackSide) -> list[int]:
        family = save.framework, load.framework
        answers = (answerer.answer(name, save, load, move) for move in moves_between(save, load) if family in families)
        return [numbered[a, tuple(answerer.edge_cases(a, save, load)), family] for a in answers]

    described = catalog().workloads[name]
    return {
        "name": name,
        "title": described.title,
        "libraries": described.libraries,
        "measuredWith": measured_with(name),
        "families": ["-".join(family) for family in families],
        "rows": rows,
        "table": [[answers_by_move(save, load) for load in representatives] for save in representatives],
    }


def _side_data(side: StackSide) -> dict[str, Any]:
    runtime = RUNTIMES[side.framework]
    libraries = [name for workload in catalog().workloads.values() for name in workload.libraries]
    names = dict.fromkeys([runtime.lead_package, *runtime.main_packages, *libraries])
    return {
        "reference": side.reference,
        "title": side.title if side.unlike_release else stack_title(side.reference, side.versions),
        "framework": side.framework,
        "versions": {name: version for name in names if (version := side.version_of(name))},
    }


def _sweep_data(report: Report, library: str, sweep: Batch) -> dict[str, Any]:
    """Lay out a sweep's pictures. They show only whether the state comes back."""
    labels, sides = list(sweep.stacks), report.answerer.sides
    references = {side.version_of(library): side.reference for side in sides if not side.unlike_release}
    positions = {release.version: at for at, release in enumerate(sweep.releases)}

    def band(first: str, last: str) -> list[str | int]:
        return [first, last, positions[last] - positions[first] + 1, references.get(last, labels[positions[last]])]

    def stored_state(table: Table, cell: int | None) -> str:
        words = part_words({} if cell is None else table.verdicts[cell].parts, STORED).values()
        return "no" if "no" in words else "unknown" if "unknown" in words else "loads"

    def picture(table: Table) -> dict[str, Any]:
        return {
            "workload": table.workload,
            "rows": [band(*span) for span in sweep.spans(table.rows)],
            "columns": [band(*span) for span in sweep.spans(table.columns)],
            "cells": [[stored_state(table, cell) for cell in row] for row in table.cells],
        }

    tables = [table for name in report.workloads for table in sweep.tables_of(name) if table.move == "same"]
    return {"title": library_named(library).title, "releases": len(labels), "pictures": list(map(picture, tables))}
