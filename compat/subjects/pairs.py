"""Cover every allowed pair of a trainer's factors with a few wide setups, and run again what a failure hides.

A factor is a hazard or a resize. A row is a set of factors, and stands for one setup. Libraries for covering arrays
cannot be given the pairs that are still open, as each round needs, so the rows come from a greedy choice here.
"""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import get_args

from compat.model.case import Case
from compat.model.files import Frozen
from compat.model.results import Cell, PairState, PairTally
from compat.model.setup import Setup
from compat.model.verdicts import COMPARED, FAILURES, Outcome
from compat.subjects.workloads import Trainer, catalog

Row = frozenset[str]
PLAIN: Row = frozenset()
FEWER, MORE = "(fewer)", "(more)"
RESIZES = frozenset({FEWER, MORE})
WIDTHS = (12, 4, 2)  # the most factors that a row has in each round


class PairedCases(Frozen):
    """Generated trees need no search, since each pair of their hazards gets a case of its own."""

    cells: tuple[Cell, ...]
    cases: tuple[Case, ...]


class PairSearch(Frozen):
    """This plans the search of one trainer's pairs. Its rows are chosen in the run, since they depend on what fails."""

    trainer: str
    cells: tuple[Cell, ...]
    only: tuple[str, ...] = ()  # if given, each pair has one of these hazards

    @property
    def pairs(self) -> list[Row]:
        trainer = catalog().trainers[self.trainer]
        factors = [*trainer.hazards, *((FEWER, MORE) if trainer.resizes else ())]
        allowed = (frozenset(pair) for pair in itertools.combinations(factors, 2) if _can_meet(trainer, *pair))
        return [pair for pair in allowed if not self.only or pair.intersection(self.only)]

    def setup(self, row: Row) -> Setup:
        trainer = catalog().trainers[self.trainer]
        hazards = tuple(name for name in trainer.hazards if name in row)
        save_on = load_on = trainer.topologies[0]
        if FEWER in row:
            save_on, load_on = trainer.resizes["fewer"]
        elif MORE in row or any(trainer.hazards[name].resized for name in hazards):
            save_on, load_on = trainer.resizes["more"]
        return Setup(trainer=self.trainer, hazards=hazards, save_on=save_on, load_on=load_on)

    def first_rows(self) -> list[Row]:
        """Return the trainer as it is, and each factor alone. A wider row is judged against these."""
        return [PLAIN, *(frozenset({factor}) for factor in sorted(PLAIN.union(*self.pairs)))]

    def rounds(self, outcomes: Mapping[Row, Outcome], seed: int) -> Iterator[list[Row]]:
        """Yield the rows of each round. The caller adds their outcomes to `outcomes` before it asks for the next.

        A factor that fails alone, or leaves less to compare, would hide the other pairs of a row. So its pairs come
        last, in rows of their own.
        """
        yield self.first_rows()
        trainer, chance = catalog().trainers[self.trainer], random.Random(seed)
        plain = _marks(outcomes[PLAIN])
        apart = {factor for row, outcome in outcomes.items() if not _marks(outcome) <= plain for factor in row}
        apart |= {name for name, hazard in trainer.hazards.items() if hazard.apart}
        for is_apart, width in itertools.product((False, True), WIDTHS):
            states, groups = self.states(outcomes), defaultdict(list)
            for pair in self.pairs:
                if pair not in states and bool(pair & apart) == is_apart:
                    groups[pair & apart].append(pair)
            spoilers = {pair for pair, state in states.items() if state != "pass" and _is_new(pair, outcomes)}

            def fits(one: str, other: str, spoilers: set[Row] = spoilers) -> bool:
                return _can_meet(trainer, one, other) and frozenset({one, other}) not in spoilers

            yield [row for pairs in groups.values() for row in covering_rows(pairs, fits, width, chance)]

    def states(self, outcomes: Mapping[Row, Outcome]) -> dict[Row, PairState]:
        """Return the best that any row says of each pair. A pair that is still open is left out."""
        wanted, found = set(self.pairs), defaultdict[Row, set[PairState]](set)
        marks = {row: _marks(outcome) for row, outcome in outcomes.items()}
        for row, outcome in outcomes.items():
            for pair in wanted.intersection(map(frozenset, itertools.combinations(row, 2))):
                is_inherited = marks[row] <= set().union(*(marks.get(part, ()) for part in _parts_of(pair)))
                if state := _state_of(outcome, is_inherited, is_alone=row == pair):
                    found[pair].add(state)
        # A pair that fails by itself has failed, even if a third factor cures it.
        return {pair: min(states, key=get_args(PairState).index) for pair, states in found.items()}

    def tally(self, cell: Cell, outcomes: Mapping[Row, Outcome]) -> PairTally:
        states = Counter(self.states(outcomes).values())
        return PairTally(trainer=self.trainer, save=cell[0], load=cell[1], allowed=len(self.pairs), states=states)


def covering_rows(
    pairs: Iterable[Row], fits: Callable[[str, str], bool], width: int, chance: random.Random
) -> Iterator[Row]:
    """Yield rows of at most `width` factors that all fit each other, until each of the pairs has been in one."""
    partners: dict[str, set[str]] = defaultdict(set)
    for one, other in map(sorted, pairs):
        partners[one].add(other)
        partners[other].add(one)
    factors = sorted(partners)
    while any(partners.values()):
        chance.shuffle(factors)
        row = [max(factors, key=lambda factor: len(partners[factor]))]
        while len(row) < width and (factor := _best_addition(row, factors, partners, fits)):
            row.append(factor)
        for factor in row:
            partners[factor].difference_update(row)
        yield frozenset(row)


def _best_addition(
    row: Sequence[str], factors: Iterable[str], partners: Mapping[str, set[str]], fits: Callable[[str, str], bool]
) -> str | None:
    useful = (f for f in factors if f not in row and not partners[f].isdisjoint(row))
    fitting = [f for f in useful if all(other in partners[f] or fits(f, other) for other in row)]
    return max(fitting, key=lambda f: (len(partners[f].intersection(row)), len(partners[f])), default=None)


def _can_meet(trainer: Trainer, one: str, other: str) -> bool:
    resizes = RESIZES.intersection((one, other))
    return len(resizes) == 1 if resizes else trainer.can_combine(one, other)


def _parts_of(pair: Row) -> list[Row]:
    return [PLAIN, *(frozenset({factor}) for factor in pair)]


def _is_new(pair: Row, outcomes: Mapping[Row, Outcome]) -> bool:
    """Return whether a pair ran by itself, and went wrong in a way that neither of its factors does alone."""
    inherited = (_marks(outcomes[part]) for part in _parts_of(pair))
    return pair in outcomes and bool(_marks(outcomes[pair]).difference(*inherited))


def _marks(outcome: Outcome) -> set[tuple[str, ...]]:
    """Say what went wrong and in which container. The names of leaves are left out, since other hazards change them."""
    if outcome.symptoms or outcome.verdict == "pass":
        return {(each.fingerprint, *(each.path[:-1] or each.path)) for each in outcome.symptoms}
    return {(outcome.verdict,)}


def _state_of(outcome: Outcome, is_inherited: bool, is_alone: bool) -> PairState | None:
    """A row speaks for a pair only if it is that pair, or shows no more than the pair's two factors do alone."""
    if outcome.verdict == "harness-error" or not (is_inherited or is_alone):
        return None
    if outcome.verdict == "pass":
        return "pass"
    if not is_inherited and outcome.verdict in FAILURES:
        return "fail"
    return "as-alone" if outcome.verdict in COMPARED else "hidden"
