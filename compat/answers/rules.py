"""Apply the known findings to an answer. A finding holds throughout its range, and not only where it was measured."""

import functools
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace

from compat.answers.answer import STORED, Answer, Risk, part_words
from compat.findings.known import known_findings, variants_of
from compat.model.history import ACTIONS
from compat.model.measurements import Measurements
from compat.model.results import StackInfo
from compat.model.setup import PARTS, Move, Part
from compat.model.verdicts import NOT_MEASURED, SILENT
from compat.subjects.subject import topology_features
from compat.subjects.workloads import catalog
from compat.worker.messages import Action

FINDING_BETWEEN = "a known finding lies between your versions and the measured ones"


@dataclass(frozen=True)
class Situation:
    """The rule of a finding looks only at the versions on each side and at the move."""

    save: StackInfo
    load: StackInfo
    move: Move


class FindingRules:
    def __init__(self, workload: str, measurements: Measurements) -> None:
        self._workload, self._run = workload, measurements.run
        self._tables = [table for batch in measurements.batches for table in batch.tables_of(workload)]
        shown = {name for table in self._tables for name in table.findings}
        without_faults = (entry for entry in known_findings().values() if not entry.needs_a_fault)
        self._entries = [entry for entry in without_faults if workload in entry.workloads or entry.id in shown]
        # Only what the workload itself has shown, or what its ordinary user meets, can decide its answer.
        self.deciding = {entry.id for entry in self._entries if entry.id in shown or entry.ordinary}
        self.blocks = [(entry.id, block) for entry in self._entries for block in entry.where]
        self._packages = sorted({name for entry in self._entries for name in entry.packages})
        self._matching: dict[Hashable, frozenset[int]] = {}
        self.findings_of_move = functools.cache(self._find_findings_of_move)
        self._broken_parts = functools.cache(self._find_broken_parts)
        self.parts_lost_to = functools.cache(self._find_parts_lost_to)

    def findings_in(self, situation: Situation) -> list[str]:
        blocks = self.matching_blocks("save", situation.save) & self.matching_blocks("load", situation.load)
        possible = self.findings_of_move(situation.save.framework, situation.load.framework, situation.move)
        return [name for name in dict.fromkeys(self.blocks[n][0] for n in sorted(blocks)) if name in possible]

    def deciding_findings(self, situation: Situation) -> list[str]:
        return [name for name in self.findings_in(situation) if name in self.deciding]

    def with_risks(self, answer: Answer, asked: Situation) -> Answer:
        """Add the variants whose findings cover the situation. They cast no doubt on what our trainer showed."""
        covering, entries = self.findings_in(asked), known_findings()
        risks = tuple(
            Risk(name, variant, loses_state=entries[name].verdict in SILENT and variant.breaks in STORED)
            for name, variant in variants_of(self._workload).items()
            if name in covering
        )
        losses = (risk.finding for risk in risks if risk.loses_state)
        findings = dict.fromkeys([*losses, *answer.findings, *(risk.finding for risk in risks)])
        return replace(answer, risks=risks, findings=tuple(findings))

    def matching_blocks(self, action: Action, versions: StackInfo) -> frozenset[int]:
        """Return the positions of the `where` blocks that admit these versions on that side."""
        key = action, versions.python, *map(versions.packages.get, self._packages)
        if key not in self._matching:
            blocks = enumerate(self.blocks)
            self._matching[key] = frozenset(n for n, (_, block) in blocks if block.admits(action, versions))
        return self._matching[key]

    def _find_findings_of_move(self, save: str | None, load: str | None, move: Move) -> set[str]:
        moves = catalog().moves[f"{save}-{load}"]
        features = frozenset(topology_features(*moves.get(move, moves["same"])))
        return {entry.id for entry in self._entries if entry.allows_move(features)}

    def apply(self, answer: Answer, asked: Situation, measured: Situation) -> Answer:
        """Carry an answer over from the versions that were measured to those that were asked about."""
        if answer.conflict:
            return answer
        here, there = set(self.deciding_findings(asked)), set(self.deciding_findings(measured))
        answer = self._cast_doubt(answer, (there - here) & set(answer.findings), here - there, here & there)
        words, findings = dict(answer.parts), list(answer.findings)
        without_a_change = self.deciding_findings(Situation(asked.save, asked.save, "same"))
        for entry in map(known_findings().__getitem__, self.deciding_findings(asked)):
            open_parts = [part for part in self._broken_parts(entry.id) if words[part] == "unknown"]
            if entry.first_changed:  # its range is exact, so it holds where nothing was measured
                words |= dict.fromkeys(open_parts, "no")
            if open_parts or entry.id not in there or (entry.ordinary and entry.id not in without_a_change):
                findings.append(entry.id)
        if "no" in map(words.get, STORED) and dict(answer.parts).get("continuation") == "unknown":
            # A run that cannot load never goes on. The findings stay, since a user meets them after a workaround.
            words["continuation"] = "unknown"
        failure = answer.failure if "no" in words.values() else None
        return replace(answer, parts=tuple(words.items()), findings=tuple(dict.fromkeys(findings)), failure=failure)

    def _cast_doubt(self, answer: Answer, gone: set[str], come: set[str], lasting: set[str]) -> Answer:
        """Make parts unknown if findings have gone or come between the measured versions and those asked about."""
        if not (gone or come):
            return answer
        words = dict(answer.parts)
        # A finding can hide a failure of any part, unless the parts that it breaks are known.
        doubted = {"continuation", *(part for name in gone | come for part in self._broken_parts(name) or words)}
        doubted -= {part for name in lasting for part in self._broken_parts(name)}
        return replace(
            answer,
            parts=tuple((part, "unknown" if part in doubted else word) for part, word in answer.parts),
            findings=tuple(name for name in answer.findings if name not in gone),
            gap=FINDING_BETWEEN,
        )

    def _find_parts_lost_to(self, finding: str) -> tuple[Part, ...]:
        """Return the parts that failed wherever our trainer showed the finding."""
        showing = [set(each.lost) for table in self._tables for each in table.verdicts if finding in each.findings]
        return tuple(part for part in PARTS if showing and all(part in each for each in showing))

    def _find_broken_parts(self, finding: str) -> tuple[Part, ...]:
        """Return the parts that failed in every measurement of the run that the finding's rule covers."""
        stacks = list(self._run.stacks.values())
        blocks = {n for n, (name, _) in enumerate(self.blocks) if name == finding}
        saving, loading = ([blocks & self.matching_blocks(action, each) for each in stacks] for action in ACTIONS)
        covered = [
            each
            for table in self._run.tables_of(self._workload)  # a sweep does not measure every part
            if table.move != "rollback"
            for save, load in itertools.product(range(len(stacks)), repeat=2)
            if saving[save] & loading[load] and (each := table.at(save, load))
            if each.parts and set(each.parts.values()).isdisjoint(NOT_MEASURED)
            if finding in self.findings_of_move(stacks[save].framework, stacks[load].framework, table.move)
        ]
        if not any(finding in each.findings for each in covered):
            return () if covered else self.parts_lost_to(finding)  # no named stack has the releases that show it
        parts = catalog().workloads[self._workload].parts
        words = [part_words(each.parts, parts) for each in covered]
        # A run that could not load says nothing of how it would have gone on.
        return tuple(part for part in parts if {each[part] for each in words} - {"unknown"} == {"no"})
