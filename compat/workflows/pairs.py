"""Run the planned searches for pairs of hazards, round by round."""

from collections.abc import Iterable, Iterator

from compat.engine.journal import Journal
from compat.model.results import Cell, PairTally
from compat.model.verdicts import Outcome
from compat.report.terminal import Progress
from compat.subjects.pairs import PairSearch, Row
from compat.subjects.setups import TrainingSubject
from compat.subjects.subject import Trial


def search_pairs(
    searches: Iterable[tuple[PairSearch, Cell]],
    seed: int,
    outcomes: dict[Trial, Outcome],
    journal: Journal,
    progress: Progress,
) -> tuple[PairTally, ...]:
    """Add each row that runs to `outcomes`, and return how each trainer's pairs fared in each cell."""
    rows: dict[tuple[PairSearch, Cell], dict[Row, Outcome]] = {key: {} for key in searches}
    every: list[Iterator[list[Row]]] = [search.rounds(seen, seed) for (search, _), seen in rows.items()]
    for due in zip(*every, strict=True):
        trials = {
            (search, cell, row): Trial(TrainingSubject(search.setup(row)), *cell)
            for (search, cell), some in zip(rows, due, strict=True)
            for row in some
        }
        if fresh := [trial for trial in dict.fromkeys(trials.values()) if trial not in outcomes]:
            outcomes.update(progress.track("A round of pairs of hazards", journal.evaluate(fresh), len(fresh)))
        for (search, cell, row), trial in trials.items():
            rows[search, cell][row] = outcomes[trial]
    return tuple(search.tally(cell, seen) for (search, cell), seen in rows.items())
