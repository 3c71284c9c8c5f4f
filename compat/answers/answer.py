"""An answer, and the rule that gives it from its parts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from compat.findings.known import Variant
from compat.model.results import Word
from compat.model.setup import PARTS, Move, Part
from compat.model.topology import Topology
from compat.model.verdicts import NOT_MEASURED, Verdict

PartWord = Literal["yes", "no", "unknown"]
WORST_FIRST: tuple[Word, ...] = ("no", "unknown", "care", "yes")
STORED: tuple[Part, ...] = ("weights", "training")


@dataclass(frozen=True)
class Risk:
    """A variant of the workload whose finding applies to the versions and the move that were asked about."""

    finding: str
    variant: Variant
    loses_state: bool  # stored state comes back wrong, and nothing raises


@dataclass(frozen=True)
class Answer:
    """For one workload, two sets of versions and a class of move."""

    workload: str
    move: Move
    parts: tuple[tuple[Part, PartWord], ...]  # for our own trainer
    findings: tuple[str, ...] = ()  # those that decide it
    failure: Verdict | None = None  # how the first part that does not hold fails, where that was seen
    measured_on: tuple[Topology, Topology] | None = None
    fails_unmoved: bool = False  # this move was not measured, and `measured_on` is a topology held still
    stand_ins: tuple[str, str] | None = (
        None  # the titles of what was measured, if they only share its library's release
    )
    also: tuple[tuple[Move, Word], ...] = ()  # other moves that keep the topology: a rollback, or another split
    also_findings: tuple[str, ...] = ()  # those of `findings` that only these show
    gap: str = ""  # why something was not measured
    is_absent: bool = False  # these versions do not have the workload at all
    risks: tuple[Risk, ...] = ()
    unmeasured: tuple[str, ...] = ()  # the user's packages that no measurement covers, and that the change affects

    @property
    def parts_with_risks(self) -> dict[Part, Word]:
        """A part that holds for our trainer needs care if a variant fails loudly, and is a no if one loses it."""
        words: dict[Part, Word] = dict(self.parts)
        for risk in self.risks:
            if (part := risk.variant.breaks) and words[part] in ("yes", "care"):
                words[part] = "no" if risk.loses_state else "care"
        return words

    @property
    def own_word(self) -> Word:
        """Without the other moves that count for it."""
        return word_of(self.parts_with_risks, needs_care=bool(set(self.findings) - set(self.also_findings)))

    @property
    def word(self) -> Word:
        others = {word for _, word in self.also}
        word = word_of(self.parts_with_risks, needs_care=bool(self.findings or others & {"no", "care"}))
        is_open = (word == "yes" and "unknown" in others) or (word != "no" and self.unmeasured)
        return "unknown" if is_open else word


def word_of(parts: Mapping[Part, Word], needs_care: bool) -> Word:
    stored = {parts[part] for part in STORED if part in parts}
    if not stored or stored & {"no", "unknown"}:
        return "no" if "no" in stored else "unknown"
    if needs_care or "care" in parts.values() or parts.get("continuation") == "no":
        return "care"
    return "unknown" if parts.get("continuation") == "unknown" else "yes"


def part_words(verdicts: Mapping[Part, Verdict], parts: Iterable[Part] = PARTS) -> dict[Part, PartWord]:
    """A run that could not load its state never went on, so that says nothing of its continuation."""
    words: dict[Part, PartWord] = {}
    for part in parts:
        verdict = verdicts.get(part, "unsupported")
        never_reached = part == "continuation" and "no" in words.values() and verdict != "corrupt"
        if verdict in NOT_MEASURED or never_reached:
            words[part] = "unknown"
        else:
            words[part] = "yes" if verdict in ("pass", "changed") else "no"
    return words


def worst(answers: Iterable[Answer]) -> Answer | None:
    """Of the workloads that the versions have."""
    return min((a for a in answers if not a.is_absent), key=lambda answer: WORST_FIRST.index(answer.word), default=None)


def by_workload(answers: Iterable[Answer]) -> dict[str, Answer]:
    """Stacks that hold both frameworks give two answers for a workload that both have. The worse one stands."""
    found: dict[str, Answer] = {}
    for answer in answers:
        found[answer.workload] = worst([found.get(answer.workload, answer), answer]) or answer
    return found


def best_first(answers: Iterable[Answer]) -> list[Answer]:
    """What works comes before what does not."""
    order = ("yes", "care", "no", "unknown")
    return sorted(
        answers, key=lambda a: (a.parts_with_risks["weights"] not in ("yes", "care"), a.is_absent, order.index(a.word))
    )
