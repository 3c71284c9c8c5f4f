"""Turn the verdicts of a workload's parts into an answer: yes, with care, no or unknown."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from compat.findings.known import Variant
from compat.model.measurements import Heading, Verdicts
from compat.model.setup import PARTS, Move, Part
from compat.model.topology import Topology
from compat.model.verdicts import NOT_MEASURED, Verdict, Word

PartWord = Literal["yes", "no", "unknown"]
WORST_FIRST: tuple[Word, ...] = ("no", "unknown", "care", "yes")
STORED: tuple[Part, ...] = ("weights", "training")
# A model's resume raises an error, or else this is the first part that it silently loses.
Loss = Literal["weights", "error", "training", "continuation", "unknown", "nothing"]
Census = tuple[tuple[Loss, int], ...]
NO_SUCH_MOVE = "this move was not measured"
NOT_THIS_MOVE = "this move was not measured for these releases"


@dataclass(frozen=True)
class Risk:
    """The finding of this variant of the workload applies to the versions and the move that were asked about."""

    finding: str
    variant: Variant
    loses_state: bool  # stored state comes back wrong, and nothing raises


@dataclass(frozen=True)
class Answer:
    """An answer holds for one workload, the versions on two sides, and a class of move."""

    workload: str
    move: Move
    parts: tuple[tuple[Part, PartWord], ...]  # for our own trainer
    findings: tuple[str, ...] = ()  # those that decide it
    failure: Verdict | None = None  # how the first part that does not hold fails, where that was seen
    measured_on: tuple[Topology, Topology] | None = None
    fails_unmoved: bool = False  # this move was not measured, and `measured_on` is a topology held still
    stand_ins: tuple[str, str] | None = None  # the titles of the measured stacks, if they are not the ones asked about
    also: tuple[tuple[Move, Word], ...] = ()  # other moves that keep the topology: a rollback, or another split
    also_findings: tuple[str, ...] = ()  # those of `findings` that only these show
    gap: str = ""  # why something was not measured
    is_composed: bool = False  # it was put together from the axes of several libraries
    conflict: str = ""  # which two libraries on one side do not work together
    blamed: tuple[str, ...] = field(default=(), compare=False)  # the libraries on whose axes it fails
    is_absent: bool = False  # these versions do not have the workload at all
    risks: tuple[Risk, ...] = ()
    unmeasured: tuple[str, ...] = ()  # the user's packages that no measurement covers, and that the change affects
    census: Census = ()  # how many types of model lose what, if no model was asked about
    model: str = ""  # the type that was asked about
    classes: tuple[str, ...] = ()  # those of that type that were measured
    is_own_model: bool = False  # they were measured as the workload's own model, and not apart in one process

    @property
    def parts_with_risks(self) -> dict[Part, Word]:
        """A part that holds for our trainer needs care if a variant fails loudly, and is a no if one loses it."""
        words: dict[Part, Word] = dict(self.parts)
        for risk in self.risks:
            if (part := risk.variant.breaks) and words[part] in ("yes", "care"):
                words[part] = "no" if risk.loses_state else "care"
        return words

    @property
    def lost(self) -> set[Part]:
        return {part for part, word in self.parts if word == "no" and part in STORED}

    @property
    def own_word(self) -> Word:
        """Return the answer of this move alone, without the moves in `also`."""
        return word_of(self.parts_with_risks, needs_care=bool(set(self.findings) - set(self.also_findings)))

    @property
    def word(self) -> Word:
        others = {word for _, word in self.also}
        word = word_of(self.parts_with_risks, needs_care=bool(self.findings or others & {"no", "care"}))
        is_open = (word == "yes" and "unknown" in others) or (word != "no" and self.unmeasured)
        return "unknown" if is_open else word

    def with_conflict(self, conflict: str) -> Self:
        """Return a no, because the libraries of one side do not work together."""
        words: dict[Part, PartWord] = {part: "no" if part in STORED else "unknown" for part, _ in self.parts}
        return replace(self, parts=tuple(words.items()), conflict=conflict)


def word_of(parts: Mapping[Part, Word], needs_care: bool) -> Word:
    stored = {parts[part] for part in STORED if part in parts}
    if not stored or stored & {"no", "unknown"}:
        return "no" if "no" in stored else "unknown"
    if needs_care or "care" in parts.values() or parts.get("continuation") == "no":
        return "care"
    return "unknown" if parts.get("continuation") == "unknown" else "yes"


def part_words(verdicts: Mapping[Part, Verdict], parts: Iterable[Part] = PARTS) -> dict[Part, PartWord]:
    """Say which parts hold. A run that could not load its state never went on, so its continuation is unknown."""
    words: dict[Part, PartWord] = {}
    for part in parts:
        verdict = verdicts.get(part, "unsupported")
        never_reached = part == "continuation" and "no" in words.values() and verdict != "corrupt"
        if verdict in NOT_MEASURED or never_reached:
            words[part] = "unknown"
        else:
            words[part] = "yes" if verdict in ("pass", "changed") else "no"
    return words


def answer_from_verdicts(
    blank: Answer, measured: Mapping[Heading, Verdicts], stand_ins: tuple[str, str] | None
) -> Answer:
    """Fill in an unknown answer from the measurements of all moves between two stacks."""
    parts = [part for part, _ in blank.parts]
    # Stacks that hold both frameworks measure a workload of both twice. The worse measurement counts.
    worst_last = sorted(measured, key=lambda each: -WORST_FIRST.index(_word_of_move(each, measured[each], parts)))
    by_move = {heading.move: heading for heading in worst_last}
    # That a move cannot run on CPUs does not mean that the versions lack the workload.
    has_other_move = blank.move != "same" and {blank.move, "same"} <= by_move.keys()
    is_refused = has_other_move and _is_unsupported(measured[by_move[blank.move]])
    refused = measured[by_move.pop(blank.move)] if is_refused else None
    if not (heading := by_move.get(blank.move) or by_move.get("same")):
        return replace(blank, gap=NO_SUCH_MOVE)
    verdicts = measured[heading]
    if set(verdicts.parts.values()) == {"broken-stack"}:
        return blank.with_conflict(f"one side does not install or import ({' '.join(verdicts.detail.split())})")
    words, gap = part_words(verdicts.parts, parts), ""
    failure = next((verdicts.parts[part] for part in parts if words[part] == "no"), None)
    if verdicts.detail or not verdicts.parts:
        gap = verdicts.detail or "the run was interrupted"
    elif heading.move != blank.move:  # what fails with the topology held still fails in every move
        words = {part: "no" if word == "no" else "unknown" for part, word in words.items()}
        gap = f"this move could not be measured ({refused.detail})" if refused else NOT_THIS_MOVE
    elif "unknown" in words.values() and not failure:
        gap = "no step was taken after the load with these releases"
    says_something = words["weights"] != "unknown" or "no" in map(words.get, STORED)
    answer = replace(
        blank,
        parts=tuple(words.items()),
        findings=verdicts.findings,
        failure=failure,
        measured_on=(heading.save_on, heading.load_on) if says_something else None,
        fails_unmoved=heading.move != blank.move,
        stand_ins=stand_ins,
        gap=gap,
        is_absent=_is_unsupported(verdicts),
    )
    return _merge_same_topology_moves(answer, measured) if blank.move == "same" else answer


def _merge_same_topology_moves(answer: Answer, measured: Mapping[Heading, Verdicts]) -> Answer:
    """Count a rollback and another split too, since two equal topologies do not tell those from a plain resume."""
    others = {
        heading: verdicts
        for heading, verdicts in measured.items()
        if heading.move != "same" and heading.save_on == heading.load_on and not _is_unsupported(verdicts)
    }
    parts = [part for part, _ in answer.parts]
    also = tuple((heading.move, _word_of_move(heading, verdicts, parts)) for heading, verdicts in others.items())
    shown = dict.fromkeys(name for verdicts in others.values() for name in verdicts.findings)
    added = tuple(name for name in shown if name not in answer.findings)
    return replace(answer, also=also, also_findings=added, findings=(*answer.findings, *added))


def _word_of_move(heading: Heading, verdicts: Verdicts, parts: list[Part]) -> Word:
    asked = [part for part in parts if part in STORED or heading.move != "rollback"]  # a rollback takes no step
    return word_of(part_words(verdicts.parts, asked), needs_care=bool(verdicts.findings))


def _is_unsupported(verdicts: Verdicts) -> bool:
    return set(verdicts.parts.values()) == {"unsupported"}


def worst(answers: Iterable[Answer]) -> Answer | None:
    """Return the worst answer among the workloads that the versions have."""
    return min((a for a in answers if not a.is_absent), key=lambda answer: WORST_FIRST.index(answer.word), default=None)


def by_workload(answers: Iterable[Answer]) -> dict[str, Answer]:
    """Keep the worse answer where a workload has two, as it can if the stacks hold both frameworks."""
    found: dict[str, Answer] = {}
    for answer in answers:
        found[answer.workload] = worst([found.get(answer.workload, answer), answer]) or answer
    return found


def best_first(answers: Iterable[Answer]) -> list[Answer]:
    """Sort the answers so that what works comes before what does not."""
    order = ("yes", "care", "no", "unknown")
    return sorted(
        answers, key=lambda a: (a.parts_with_risks["weights"] not in ("yes", "care"), a.is_absent, order.index(a.word))
    )
