"""All that the documents of a report are drawn from, so that each shows the same."""

import functools
from dataclasses import dataclass

from compat.answers.answer import Answer, by_workload, worst
from compat.answers.answerer import Answerer, workloads_between
from compat.answers.sides import Side, moves_between, pairs_of
from compat.model.evidence import evidence_of
from compat.model.results import Cell, Results
from compat.model.setup import Move
from compat.model.sweep import NO_SWEEP, Sweep
from compat.report.cells import CellSummary, summarise
from compat.report.words import LABELS, MARKS, MOVES
from compat.subjects.training.catalog import catalog


@dataclass(frozen=True)
class Shown:
    """The colour of a cell, and the text beside its mark."""

    state: str
    note: str

    @property
    def mark(self) -> str:
        return MARKS[self.state]


@dataclass(frozen=True)
class Report:
    results: Results
    sweep: Sweep = NO_SWEEP

    @functools.cached_property
    def answerer(self) -> Answerer:
        return Answerer(evidence_of(self.results), self.sweep)

    @functools.cached_property
    def summaries(self) -> dict[Cell, CellSummary]:
        return summarise(self.results)

    @functools.cached_property
    def workloads(self) -> list[str]:
        """Those that the run has. Without any, its cells show verdicts and not answers."""
        measured = {each.workload for each in self.answerer.evidence.measurements}
        return [name for name in catalog().workloads if name in measured]

    @functools.cached_property
    def move(self) -> Move:
        """The one that a grid is drawn for, unless its reader chooses another."""
        measured = {each.move for each in self.answerer.evidence.measurements}
        return next((move for move in MOVES if move in measured and move != "rollback"), "same")

    def pairs(self, cell: Cell) -> list[tuple[Side, Side]]:
        saves, loads = ([side for side in self.answerer.sides if side.reference == label] for label in cell)
        return pairs_of(saves, loads)

    def moves(self, cell: Cell) -> tuple[Move, ...]:
        return tuple(dict.fromkeys(move for save, load in self.pairs(cell) for move in moves_between(save, load)))

    def answers(self, cell: Cell, move: Move) -> dict[str, Answer]:
        return by_workload(
            self.answerer.answer(name, save, load, move if move in moves_between(save, load) else "same")
            for save, load in self.pairs(cell)
            for name in workloads_between(save.framework, load.framework)
            if name in self.workloads
        )

    def shown(self, cell: Cell, move: Move | None = None) -> Shown:
        """The answer of the worst workload and its name, or else the worst verdict and how many results pass."""
        summary = self.summaries[cell]
        if summary.finished and (answer := worst(self.answers(cell, move or self.move).values())):
            return Shown(answer.word, "" if answer.word == "yes" else answer.workload)
        return Shown(summary.shown_state, summary.score)

    @functools.cached_property
    def grid(self) -> dict[Cell, Shown]:
        return {cell: self.shown(cell) for cell in self.summaries}

    @property
    def caption(self) -> str:
        states = {each.state for each in self.grid.values()}
        legend = ", ".join(f"{MARKS[state]} {label}" for state, label in LABELS.items() if state in states)
        if self.workloads:
            return f"The answer for the worst workload, and its name, on {MOVES[self.move]} ({legend})."
        return f"The worst that each change of stack does ({legend}), and how many of its results pass."
