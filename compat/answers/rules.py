"""What the rules of the known findings add to a measurement. A finding applies by its rule, not by a sample."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace

from compat.answers.answer import STORED, Answer, Risk, part_words
from compat.findings.expected import shipped_expectations
from compat.findings.known import variants_of
from compat.model.evidence import Evidence
from compat.model.results import StackInfo
from compat.model.setup import Move, Part
from compat.model.sweep import Sweep
from compat.model.verdicts import NOT_MEASURED, SILENT
from compat.stacks.catalog import package_name
from compat.subjects.subject import topology_features
from compat.subjects.training.catalog import catalog
from compat.worker.messages import Action


@dataclass(frozen=True)
class Situation:
    """All that a rule looks at."""

    save: StackInfo
    load: StackInfo
    move: Move


class Rules:
    """Those that bear on one workload."""

    def __init__(self, workload: str, evidence: Evidence, sweep: Sweep) -> None:
        self._workload, self._evidence = workload, evidence
        shown = {name for each in evidence.measurements if each.workload == workload for name in each.findings}
        for family in sweep.families.values():
            used = {n for table in family.tables if table.workload == workload for row in table.cells for n in row}
            shown |= {name for position in used for name in family.answers[position].findings}
        about_whole_saves = (entry for entry in shipped_expectations().values() if not entry.is_of_a_fault)
        self.entries = [entry for entry in about_whole_saves if workload in entry.workloads or entry.id in shown]
        # Only what the workload itself has shown, or what its ordinary user meets, can decide its answer.
        self._deciding = {entry.id for entry in self.entries if entry.id in shown or entry.ordinary}
        self._blocks = [(entry.id, block) for entry in self.entries for block in entry.where]
        self._packages = sorted(
            {package_name(text) for _, block in self._blocks for text in (*block.save, *block.load)}
        )
        self._admitted: dict[Hashable, frozenset[int]] = {}
        self._allowing = functools.cache(self._find_allowing)
        self._always_breaks = functools.cache(self._find_what_it_always_breaks)

    def covering(self, situation: Situation) -> list[str]:
        """The findings whose rules cover it."""
        blocks = self.admitted("save", situation.save) & self.admitted("load", situation.load)
        allowing = self._allowing(f"{situation.save.framework}-{situation.load.framework}", situation.move)
        return [name for name in dict.fromkeys(self._blocks[n][0] for n in sorted(blocks)) if name in allowing]

    def deciding(self, situation: Situation) -> list[str]:
        return [name for name in self.covering(situation) if name in self._deciding]

    def with_risks(self, answer: Answer, asked: Situation) -> Answer:
        """Add the variants whose findings cover the situation. They cast no doubt on what our trainer showed."""
        covering, entries = self.covering(asked), shipped_expectations()
        risks = tuple(
            Risk(name, variant, loses_state=entries[name].verdict in SILENT and variant.breaks in STORED)
            for name, variant in variants_of(self._workload).items()
            if name in covering
        )
        losses = (risk.finding for risk in risks if risk.loses_state)
        findings = dict.fromkeys([*losses, *answer.findings, *(risk.finding for risk in risks)])
        return replace(answer, risks=risks, findings=tuple(findings))

    def admitted(self, action: Action, versions: StackInfo) -> frozenset[int]:
        """The blocks of the rules that admit these versions on that side, by their positions."""
        key = action, versions.python, *map(versions.packages.get, self._packages)
        if key not in self._admitted:
            blocks = enumerate(self._blocks)
            self._admitted[key] = frozenset(n for n, (_, block) in blocks if block.admits(action, versions))
        return self._admitted[key]

    def _find_allowing(self, family: str, move: Move) -> set[str]:
        moves = catalog().moves[family]
        features = frozenset(topology_features(*moves.get(move, moves["same"])))
        return {entry.id for entry in self.entries if entry.allows_move(features)}

    def apply(self, answer: Answer, asked: Situation, measured: Situation) -> Answer:
        here, there = set(self.deciding(asked)), set(self.deciding(measured))
        answer = self._in_doubt(answer, (there - here) & set(answer.findings), here - there, here & there)
        words, findings = dict(answer.parts), list(answer.findings)
        at_home = self.deciding(Situation(asked.save, asked.save, "same"))
        for entry in map(shipped_expectations().__getitem__, self.deciding(asked)):
            open_parts = [part for part in self._always_breaks(entry.id) if words[part] == "unknown"]
            if entry.first_changed:  # its range is exact, so it holds where nothing was measured
                words |= dict.fromkeys(open_parts, "no")
            if open_parts or entry.id not in there or (entry.ordinary and entry.id not in at_home):
                findings.append(entry.id)
        if "no" in map(words.get, STORED) and dict(answer.parts).get("continuation") == "unknown":
            # A run that cannot load its state never goes on. Those findings stay: they come next, after a way out.
            words["continuation"] = "unknown"
        failure = answer.failure if "no" in words.values() else None
        return replace(answer, parts=tuple(words.items()), findings=tuple(dict.fromkeys(findings)), failure=failure)

    def _in_doubt(self, answer: Answer, gone: set[str], come: set[str], lasting: set[str]) -> Answer:
        """A result holds for other companions only if no finding lies between those and the measured ones."""
        if not (gone or come):
            return answer
        words = dict(answer.parts)
        # A finding can hide a failure of any part, unless the parts that it breaks are known.
        doubted = {"continuation", *(part for name in gone | come for part in self._always_breaks(name) or words)}
        doubted -= {part for name in lasting for part in self._always_breaks(name)}
        return replace(
            answer,
            parts=tuple((part, "unknown" if part in doubted else word) for part, word in answer.parts),
            findings=tuple(name for name in answer.findings if name not in gone),
            gap="a known finding lies between your versions and the measured ones",
        )

    def _find_what_it_always_breaks(self, finding: str) -> tuple[Part, ...]:
        """The parts that failed in every measurement that its rule covers."""
        entry, stacks = shipped_expectations()[finding], self._evidence.stacks
        covered = [
            each
            for save, row in self._evidence.cells.items()
            for load in row
            if entry.covers(stacks[save], stacks[load])
            for each in self._evidence.in_cell(save, load, self._workload)
            if each.move != "rollback" and each.parts and not set(each.parts.values()) & set(NOT_MEASURED)
            if finding in self.covering(Situation(stacks[save], stacks[load], each.move))
        ]
        if not any(finding in each.findings for each in covered):
            return ()
        parts = catalog().workloads[self._workload].parts
        words = [part_words(each.parts, parts) for each in covered]
        # A run that could not load says nothing of how it would have gone on.
        return tuple(part for part in parts if {each[part] for each in words} - {"unknown"} == {"no"})
