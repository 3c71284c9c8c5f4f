"""Work out a workload's composed answer for every combination of releases, so that a page can look it up.

There are billions of combinations, but an answer rests on little: what each axis measured between its two releases,
and which findings' ranges admit them. That is the pair's signature. A diagram takes one signature for each library,
and ends at the answers.
"""

import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from compat.answers.answer import Answer
from compat.answers.answerer import Answerer
from compat.answers.axes import Stop
from compat.answers.composing import Cell
from compat.answers.concluding import answer_of_composition, blank_answer, unmeasured_answer
from compat.answers.fit import Trouble
from compat.answers.rules import Situation
from compat.findings.expectations import Where
from compat.findings.known import known_findings, variants_of
from compat.model.history import ACTIONS
from compat.model.libraries import foundations
from compat.model.numbering import Numbering
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move

TROUBLE = "{trouble}"  # stands for the sentence that says why two libraries of a side may not work together
# The libraries of both sides work together, two of them fail together, or two were never seen together.
TROUBLES = ((), (Trouble(TROUBLE, "resolve"),), (Trouble(TROUBLE, None),))
# An ending has the answer for each of TROUBLES, and then those again for versions that one axis had all at once.
Ending = tuple[Answer, ...]


@dataclass(frozen=True)
class Signature:
    save: Stop  # this and `load` are one of the pairs that have it
    load: Stop
    cells: tuple[list[Cell], list[Cell]]
    admitted: int  # a bit for each block of a finding's range that admits the pair
    admitted_unchanged: int  # the same for the saving release on both sides


@dataclass(frozen=True)
class Diagram:
    signatures: list[list[list[int]]]  # for each library, the signature of each row with each row
    root: int


def admitting_bits(blocks: Sequence[Where], versions: StackInfo) -> tuple[int, int]:
    """Return a bit for each block that admits these versions on the side that saves, and on the side that loads."""
    save, load = (sum(each.admits(action, versions) << n for n, each in enumerate(blocks)) for action in ACTIONS)
    return save, load


def bits_of_release(blocks: Sequence[Where], stop: Stop) -> tuple[int, int]:
    versions = StackInfo(packages={stop.library: stop.release.version})
    return admitting_bits([each.about(stop.library) for each in blocks], versions)


class Tabulator:
    def __init__(self, answerer: Answerer, workload: str, framework: str) -> None:
        self._workload, self._framework, axes = workload, framework, answerer.axes(framework)
        self._composer, self._rules = answerer.composer(workload, framework), answerer.rules(workload)
        self.libraries = [*self._composer.libraries, *(name for name in foundations() if name in axes.stops)]
        counting = self._rules.deciding | variants_of(workload).keys()
        own = [(name, block) for name, block in self._rules.blocks if name in counting]
        self.beyond = list(dict.fromkeys(name for name, block in own if self._needs_another_package(block)))
        self._blocks = [(name, block) for name, block in own if block.packages <= set(self.libraries)]
        self._ordinary = sum(known_findings()[name].ordinary << n for n, (name, _) in enumerate(self._blocks))
        self._bits = functools.cache(functools.partial(bits_of_release, [block for _, block in self._blocks]))
        self._covered = functools.cache(self._findings_with)
        self.rows = {name: self._rows_of(axes.stops[name]) for name in self.libraries}
        self.nodes, self.endings = Numbering(), Numbering()  # a node lists nodes, or at the last library endings
        self._concluded: dict[Hashable, int] = {}

    def diagram(self, move: Move) -> Diagram:
        tables, levels = zip(*(self._signatures(name, move) for name in self.libraries), strict=True)
        ended: dict[Hashable, int] = {}
        readings = Numbering()

        @functools.cache
        def read(covering: frozenset[str]) -> list[list[int]]:
            return [[readings[self._read(each, covering, move)] for each in level] for level in levels]

        def descend(path: tuple[int, ...], admitted: int, unchanged: int) -> int:
            if len(path) < len(levels):
                following = (
                    descend((*path, n), admitted & each.admitted, unchanged & each.admitted_unchanged)
                    for n, each in enumerate(levels[len(path)])
                )
                return self.nodes[tuple(following)]
            covering = self._covered(admitted)
            key = covering, self._covered(unchanged), *map(list.__getitem__, read(covering), path)
            if key not in ended:
                ended[key] = self._ending([level[n] for level, n in zip(levels, path, strict=True)], move, key[:2])
            return ended[key]

        return Diagram(list(tables), descend((), -1, -1))

    def _needs_another_package(self, block: Where) -> bool:
        """Say whether a block names a package that is no library of this workload, nor of another framework's."""
        others = block.packages - set(self.libraries)
        return bool(others) and others.isdisjoint(RUNTIMES)

    def _rows_of(self, stops: Sequence[Stop]) -> dict[Stop, int]:
        """Give the same row to the releases that have the same signature with any other."""
        tables, rows = stops[0].batch.tables_of(self._workload), Numbering()
        return {
            stop: rows[
                tuple(table.locate(stop.position, stop.position) for table in tables),
                admitting_bits([block for _, block in self._rules.blocks], stop.versions),
                self._bits(stop),
            ]
            for stop in stops
        }

    def _signatures(self, library: str, move: Move) -> tuple[list[list[int]], list[Signature]]:
        stops = list({row: stop for stop, row in self.rows[library].items()}.values())
        numbers, found = Numbering(), {}

        def number_of(save: Stop, load: Stop) -> int:
            cells = self._composer.cells(save, load, move) if library in self._composer.libraries else ([], [])
            (saving, unchanged), (_, loading) = self._bits(save), self._bits(load)
            each = Signature(save, load, cells, saving & loading, saving & unchanged & self._ordinary)
            measured = tuple(tuple((id(cell.verdicts), cell.examined) for cell in some) for some in cells)
            found[number := numbers[measured, each.admitted, each.admitted_unchanged]] = each
            return number

        return [[number_of(save, load) for load in stops] for save in stops], list(found.values())

    def _findings_with(self, bits: int) -> frozenset[str]:
        return frozenset(name for n, (name, _) in enumerate(self._blocks) if bits >> n & 1)

    def _read(self, signature: Signature, covering: frozenset[str], move: Move) -> Hashable:
        """The cells are read with the devices held still, and again with the findings of the move."""
        possible = (self._rules.findings_of_move(self._framework, self._framework, each) for each in ("same", move))
        return tuple(
            tuple(self._composer.reading(cell, covering & findings) for cell in some)
            for findings, some in itertools.product(possible, signature.cells)
        )

    def _ending(self, signatures: Sequence[Signature], move: Move, covered: Hashable) -> int:
        save, load = (
            StackInfo(packages={stop.library: stop.release.version for stop in stops}, framework=self._framework)
            for stops in zip(*((each.save, each.load) for each in signatures), strict=True)
        )
        asked, blank, rules = Situation(save, load, move), blank_answer(self._workload, move), self._rules
        composition = self._composer.compose(asked)

        def answer(is_exact: bool, troubles: Sequence[Trouble]) -> Answer:
            if not composition:
                return rules.with_risks(unmeasured_answer(blank, rules, asked), asked)
            found = answer_of_composition(blank, replace(composition, is_exact=is_exact), rules, asked, troubles)
            return found if found.is_absent else rules.with_risks(found, asked)

        key = move, covered, composition and (repr(composition.by_move), composition.moved_alone)
        if key not in self._concluded:
            ending = tuple(itertools.starmap(answer, itertools.product((False, True), TROUBLES)))
            self._concluded[key] = self.endings[ending]
        return self._concluded[key]
