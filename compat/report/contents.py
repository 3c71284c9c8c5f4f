"""Work out the answers that a report shows, once, so that all of its documents agree."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from compat.answers.answer import Answer, by_workload, worst
from compat.answers.answerer import Answerer
from compat.answers.question import StackSide, moves_between, pairs_of
from compat.model.measurements import NO_MEASUREMENTS, Measurements, add_batch, batch_of_run
from compat.model.results import Cell, Results
from compat.model.setup import Move
from compat.report.cells import CellSummary, summarise
from compat.report.words import LABELS, MARKS, MOVES
from compat.subjects.workloads import catalog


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

    @functools.cached_property
    def answers(self) -> Callable[[Cell, Move], dict[str, Answer]]:
        return functools.cache(self._find_answers)

    def _find_answers(self, cell: Cell, move: Move) -> dict[str, Answer]:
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
