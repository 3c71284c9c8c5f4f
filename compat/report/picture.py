"""Lay out the picture of a run with workloads: a small grid for each, side by side."""

from dataclasses import dataclass

from compat.model.results import Word
from compat.model.setup import Move
from compat.report.cells import axes
from compat.report.drawn import Report
from compat.subjects.training.catalog import catalog

WIDTH = 940
STEP = 20  # from one cell to the next
LEFT, TOP, GAP = 68, 88, 20  # around the cells of a panel, for its labels
BARS: tuple[Move, ...] = ("fewer", "more", "resplit")


@dataclass(frozen=True)
class Square:
    save: str
    load: str
    row: int
    column: int
    word: str
    bars: dict[Move, Word]  # the moves that get another answer


@dataclass(frozen=True)
class Panel:
    workload: str
    title: str
    x: int
    y: int
    saves: list[str]
    loads: list[str]
    squares: list[Square]

    @property
    def bottom(self) -> int:
        return self.y + TOP + STEP * len(self.saves)


def panels(report: Report) -> list[Panel]:
    """Each row of panels holds workloads with the same stacks, as far as they fit."""
    answers = {
        cell: {move: report.answers(cell, move) for move in (report.move, *report.moves(cell))} for cell in report.grid
    }
    found: list[Panel] = []
    x, y = 14, 70
    for name in report.workloads:
        cells = [cell for cell in answers if name in answers[cell][report.move]]
        saves, loads = ([k for k in axis if k in {c[n] for c in cells}] for n, axis in enumerate(axes(report.results)))
        squares = []
        for save, load in cells:
            words = {move: by_name[name].word for move, by_name in answers[save, load].items()}
            word = "unsupported" if answers[save, load][report.move][name].is_absent else words[report.move]
            bars = {move: words[move] for move in BARS if words.get(move, word) != word != "unsupported"}
            squares.append(Square(save, load, saves.index(save), loads.index(load), word, bars))
        width = max(LEFT + STEP * len(loads), 260) + GAP
        if found and (x + width - GAP > WIDTH or found[-1].saves != saves):
            x, y = 14, max(panel.bottom for panel in found) + GAP
        found.append(Panel(name, catalog().workloads[name].title, x, y, saves, loads, squares))
        x += width
    return found
