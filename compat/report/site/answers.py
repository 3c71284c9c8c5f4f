"""Lay out every answer that the page can give for one workload. page/lookup.js reads these tables."""

import functools
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from compat.answers.answer import STORED, Answer
from compat.answers.axes import Stop
from compat.answers.fit import Trouble
from compat.answers.question import StackSide
from compat.answers.tabulating import Diagram, Tabulator, admitting_bits, bits_of_release
from compat.findings.known import known_findings
from compat.model.libraries import foundations
from compat.model.numbering import Numbering
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
from compat.report.contents import Report
from compat.report.site.bottom_line import bottom_line, divergences
from compat.report.site.models import ModelTables
from compat.report.words import answer_sentence, basis_sentence, brief_error, measured_with
from compat.subjects.registries import workloads_with_models
from compat.subjects.workloads import catalog


class AnswerTables:
    def __init__(self, report: Report, workload: str) -> None:
        self._report, self._answerer, self._workload = report, report.answerer, workload
        self._answers = Numbering()  # an answer is numbered together with the frameworks of its two sides
        self._rules = self._answerer.rules(workload)
        self._entries = [known_findings()[name] for name in dict.fromkeys(name for name, _ in self._rules.blocks)]
        self._blocks = [block for entry in self._entries for block in (*entry.where, *entry.convert)]
        self._models = ModelTables(self._answerer, workload) if workload in workloads_with_models() else None

    def data(self) -> dict[str, Any]:
        swept = [name for name in RUNTIMES if self._is_swept(name)]
        stacks = self._report.results.stacks
        tables = {
            "measured": dict(self._measured()),
            "composed": {framework: self._composed(framework) for framework in swept},
            "stackBits": {label: list(map(hex, admitting_bits(self._blocks, stacks[label]))) for label in stacks},
            "ranges": list(self._ranges()),
        }
        models = self._models and self._models.data(self._answers)
        answers, values = [self._fields(*each) for each in self._answers], Numbering()
        return tables | {
            "models": models,
            # Thousands of answers are made of a few hundred values, so each field is a position in `values`.
            "answers": [[values[json.dumps(value)] for value in answer.values()] for answer in answers],
            "fields": list(answers[0]) if answers else [],
            "values": list(map(json.loads, values)),
        }

    def _is_swept(self, framework: str) -> bool:
        has_it = self._workload in catalog().workloads_between(framework, framework)
        return has_it and self._answerer.composer(self._workload, framework).has_every_axis

    def _measured(self) -> Iterator[tuple[str, dict[Move, int]]]:
        """Yield the answer for each move between two stacks of the run."""
        report = self._report
        for cell in report.summaries:
            by_move = {move: report.answers(cell, move).get(self._workload) for move in report.moves(cell)}
            pairs = [
                each for each in report.pairs(cell) if self._workload in catalog().workloads_between(*_frameworks(each))
            ]
            numbers = {move: self._answers[answer, _frameworks(pairs[0])] for move, answer in by_move.items() if answer}
            if numbers and self._models:
                self._models.allow(*pairs[0], numbers.values())
            yield from [(json.dumps(cell, separators=(",", ":"), ensure_ascii=False), numbers)] * bool(numbers)

    def _composed(self, framework: str) -> dict[str, Any]:
        tabulator = Tabulator(self._answerer, self._workload, framework)
        diagrams = {move: tabulator.diagram(move) for move in catalog().moves[f"{framework}-{framework}"]}
        endings = [[self._answers[answer, (framework, framework)] for answer in each] for each in tabulator.endings]
        for diagram in diagrams.values() if self._models else ():
            self._allow_models(tabulator, diagram, endings)
        names, rows = tabulator.libraries, Numbering()
        libraries = [
            {
                "name": name,
                "isFoundation": name in foundations(),
                "releases": [self._release(stop, row, names) for stop, row in tabulator.rows[name].items()],
                "signatures": {move: [rows[tuple(r)] for r in each.signatures[n]] for move, each in diagrams.items()},
            }
            for n, name in enumerate(names)
        ]
        possible = sum((block.packages <= set(names)) << n for n, block in enumerate(self._blocks))
        troubles = Numbering({None: 0})
        pairs = {
            f"{one} {other}": [rows[row] for row in self._troubles(framework, one, other, troubles)]
            for one, other in itertools.combinations(names, 2)
        }
        return {
            "libraries": libraries,
            "resolving": self._answerer.axes(framework).in_resolving_order(names),
            "roots": {move: diagram.root for move, diagram in diagrams.items()},
            "nodes": list(tabulator.nodes),
            "endings": endings,
            "rows": list(rows),
            "pairs": pairs,
            "troubles": [each and {"sentence": each.sentence, "stage": each.stage} for each in troubles],
            "bits": hex(possible),
            "beyond": tabulator.beyond,
        }

    def _release(self, stop: Stop, row: int, names: list[str]) -> list[Any]:
        release, bits = stop.release, map(hex, bits_of_release(self._blocks, stop))
        is_offered = not release.yanked and not (release.broken and stop.library in foundations())
        beside = [stop.versions.packages.get(name, "").partition("+")[0] for name in names]
        return [release.version, release.day, int(is_offered), row, beside, *bits]

    def _troubles(self, framework: str, one: str, other: str, numbers: Numbering) -> Iterator[tuple[int, ...]]:
        """Yield, for each release of one library, its trouble beside each release of the other."""
        fit, stops = self._answerer.fit(self._workload, framework), self._answerer.axes(framework).stops
        firsts, seconds = ([stop.release.version for stop in stops[name]] for name in (one, other))
        for first in firsts:
            found = ((fit.trouble({one: first, other: second}), second) for second in seconds)
            yield tuple(numbers[each and _as_pattern(each, first, second)] for each, second in found)

    def _allow_models(self, tabulator: Tabulator, diagram: Diagram, endings: list[list[int]]) -> None:
        """Tell the models which answers each pair of releases of the workload's first library can end at."""
        assert self._models
        nodes = list(tabulator.nodes)

        @functools.cache
        def answers_under(node: int, depth: int) -> frozenset[int]:
            if depth == len(tabulator.libraries):
                return frozenset(endings[node])
            return frozenset().union(*(answers_under(each, depth + 1) for each in nodes[node]))

        rows = tabulator.rows[tabulator.libraries[0]]
        distinct = {(row, self._models.row_of(stop)): stop for stop, row in rows.items()}.values()
        for save, load in itertools.product(distinct, repeat=2):
            node = nodes[diagram.root][diagram.signatures[0][rows[save]][rows[load]]]
            self._models.allow(save, load, answers_under(node, 1))
        for stop in rows:
            self._models.row_of(stop)

    def _ranges(self) -> Iterator[dict[str, Any]]:
        """Yield each finding with the bits of its range, the bit of each cure, and the moves that it allows."""
        bits, families = (1 << n for n in itertools.count()), catalog().moves.items()
        for entry in self._entries:
            moves = (
                f"{family} {move}"
                for family, some in families
                for move in some
                if self._workload in catalog().workloads_between(*family.split("-"))
                if entry.id in self._rules.findings_of_move(*family.split("-"), move)
            )
            yield {
                "id": entry.id,
                "bits": hex(sum(next(bits) for _ in entry.where)),
                "cures": [hex(next(bits) * bool(cure.save)) for cure in entry.convert],  # 0 if it always applies
                "moves": ",".join(moves),
                "needsModel": entry.needs_a_model,
            }

    def _fields(self, answer: Answer, frameworks: tuple[str, str]) -> dict[str, Any]:
        return {
            "word": answer.word,
            "parts": answer.parts_with_risks,
            "partsOfSome": [part for part, word in answer.parts if answer.parts_with_risks[part] != word],
            "absent": answer.is_absent,
            "bottomLine": bottom_line(answer),
            "sentence": answer_sentence(answer),
            "measuredOn": answer.measured_on,
            "basis": [basis_sentence(answer, basis, frameworks) for basis in ("here", "class")],
            "measuredWith": measured_with(answer.workload, answer.classes),
            "findings": answer.findings,
            "divergences": divergences(answer),
            "isNoForSome": answer.word == "no" and all(dict(answer.parts).get(part, "yes") == "yes" for part in STORED),
            "hasModel": bool(answer.classes),
        }


def _frameworks(pair: tuple[StackSide, StackSide]) -> tuple[str, str]:
    return pair[0].framework, pair[1].framework


def _as_pattern(trouble: Trouble, *versions: str) -> Trouble:
    """Put {0} and {1} in place of the two releases, so that many pairs share one sentence."""
    sentence = brief_error(trouble.sentence)
    for n, version in enumerate(versions):
        sentence = re.sub(rf"(?<= ){re.escape(version)}(?!\.?\d)", f"{{{n}}}", sentence)
    return Trouble(sentence, trouble.stage)
