"""Conclude an answer from a composition, and from whether the libraries on each side work together."""

from collections.abc import Sequence
from dataclasses import replace

from compat.answers.answer import Answer, answer_from_verdicts
from compat.answers.composing import Composition
from compat.answers.fit import Trouble
from compat.answers.rules import FindingRules, Situation
from compat.findings.known import known_findings
from compat.model.setup import Move
from compat.subjects.workloads import catalog


def blank_answer(workload: str, move: Move) -> Answer:
    return Answer(workload, move, tuple((part, "unknown") for part in catalog().workloads[workload].parts))


def unmeasured_answer(blank: Answer, rules: FindingRules, asked: Situation) -> Answer:
    gap = f"it was not measured between these releases of {catalog().workloads[blank.workload].libraries[0]}"
    return replace(blank, findings=tuple(rules.deciding_findings(asked)), gap=gap)


def answer_of_composition(
    blank: Answer, composition: Composition, rules: FindingRules, asked: Situation, troubles: Sequence[Trouble]
) -> Answer:
    """The `troubles` of the two sides count only if these very versions were not measured."""
    if (answer := answer_from_verdicts(blank, composition.by_move, None)).is_absent:
        return answer
    findings, troubles = tuple(rules.deciding_findings(asked)), () if composition.is_measured else troubles
    unknown = replace(blank, findings=findings, is_composed=True)
    stopping = tuple(name for name in findings if known_findings()[name].stops_every_run)
    conflicts = [*(each.sentence for each in troubles if each.stage), *(known_findings()[n].title for n in stopping)]
    if conflicts:
        return replace(unknown.with_conflict(conflicts[0]), findings=stopping)
    answer = replace(rules.apply(answer, asked, asked), is_composed=not composition.is_measured)
    if troubles and not answer.lost:
        return replace(unknown, findings=answer.findings, gap=troubles[0].sentence)
    return replace(answer, blamed=composition.blamed)
