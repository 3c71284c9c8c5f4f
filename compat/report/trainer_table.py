"""Word the table of third-party trainers, and tell which of them got a better or a worse answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compat.model.rehearsal import Lost, Rehearsal
from compat.model.results import Change
from compat.model.trainers import TrainerOutcome
from compat.model.verdicts import Word
from compat.model.wording import join_with_and
from compat.report.words import LABELS, MARKS
from compat.worker.messages import shorten_error

LOST_WORDS: dict[Lost, str] = {
    "weights": "the weights",
    "optimizer": "the optimiser's state",
    "schedule": "the schedule",
    "data": "the position in the data",
    "random": "the random state",
    "other": "some other state",
}
HEADINGS = ("Trainer", "Version", "Can it resume?", "What is lost", "Date")
BEST_FIRST: tuple[Word, ...] = ("yes", "care", "no")
ERROR_LINE = re.compile(r"(?m)^[\w.]+(?:Error|Exception): .*")
UNCONFIRMED = "This answer has not been confirmed without rehearse."


@dataclass(frozen=True)
class TrainerRow:
    name: str
    title: str
    version: str
    libraries: str
    answer: Word
    lost: str
    date: str
    facts: dict[str, str]
    output: str


def trainer_row(outcome: TrainerOutcome) -> TrainerRow:
    found = outcome.rehearsal
    libraries = outcome.libraries | ({"Python": outcome.python} if outcome.python else {})
    is_unconfirmed = not outcome.confirmed and found.answer != "unknown"
    facts = {
        "Answer": found.summary,
        "Seen": " ".join(f"{loss.detail[:1].upper()}{loss.detail[1:]}" for loss in found.differences),
        "Remarks": " ".join(found.remarks),
        "Confirmed": outcome.confirmed,
        "First run": found.start,
        "Restart": found.restart,
    }
    return TrainerRow(
        name=outcome.name,
        title=outcome.title,
        version=_release(outcome),
        libraries=", ".join(f"{name} {version}" for name, version in libraries.items()),
        answer=found.answer,
        lost=f"{_lost_in_words(found)} {UNCONFIRMED}" if is_unconfirmed else _lost_in_words(found),
        date=str(outcome.date),
        facts=facts,
        output=found.output,
    )


def trainer_table(outcomes: Sequence[TrainerOutcome]) -> list[list[str]]:
    """Return the headings and the rows as plain text."""
    table = [list(HEADINGS)]
    for row in map(trainer_row, outcomes):
        versions = f"{row.version} ({row.libraries})" if row.libraries else row.version
        table.append([row.title, versions, f"{MARKS[row.answer]} {LABELS[row.answer]}", row.lost, row.date])
    return table


def _release(outcome: TrainerOutcome) -> str:
    return f"{outcome.package} {outcome.version}".strip()


def _lost_in_words(found: Rehearsal) -> str:
    if found.answer == "yes":
        return "Nothing."
    if found.lost and found.answer != "unknown":
        return f"{join_with_and(LOST_WORDS[name] for name in found.lost).capitalize()}."
    errors = ERROR_LINE.findall(found.output) or found.output.splitlines()
    return f"{found.summary} {shorten_error(errors[-1].partition('. ')[0], 240)}" if errors else found.summary


def trainer_changes(old: Sequence[TrainerOutcome], new: Sequence[TrainerOutcome]) -> Iterator[Change]:
    """Yield a change for each trainer that has an answer in both runs, and a worse or a better one now."""
    before = _answered(old)
    for name, now in _answered(new).items():
        if not (was := before.get(name)):
            continue
        is_worse, is_better = _is_worse(now.rehearsal, was.rehearsal), _is_worse(was.rehearsal, now.rehearsal)
        if is_worse or is_better:
            title = f"{now.title}: {_answer_in_words(was.rehearsal)} became {_answer_in_words(now.rehearsal)}"
            title += f", {_versions_changed(was, now)}"
            yield Change(change="new" if is_worse else "fixed", title=title, cells=(), trainer=name)


def trainers_not_compared(old: Sequence[TrainerOutcome], new: Sequence[TrainerOutcome]) -> list[str]:
    """Return the trainers that had an answer, and now have none."""
    return [name for name in _answered(old) if name not in _answered(new)]


def _answered(outcomes: Sequence[TrainerOutcome]) -> dict[str, TrainerOutcome]:
    return {each.name: each for each in outcomes if each.rehearsal.answer != "unknown"}


def _is_worse(one: Rehearsal, other: Rehearsal) -> bool:
    if one.answer != other.answer:
        return BEST_FIRST.index(one.answer) > BEST_FIRST.index(other.answer)
    return bool(_all_lost(one) - _all_lost(other))


def _all_lost(found: Rehearsal) -> set[Lost]:
    """Return what is lost. A restart that fails names no loss, and yet it loses everything."""
    return set(LOST_WORDS if found.answer == "no" and not found.lost else found.lost)


def _answer_in_words(found: Rehearsal) -> str:
    return LABELS[found.answer] + (f" ({join_with_and(found.lost)} lost)" if found.lost else "")


def _versions_changed(was: TrainerOutcome, now: TrainerOutcome) -> str:
    old, new = ({each.package: each.version} | each.libraries for each in (was, now))
    changed = [f"{name} {old[name]} to {new[name]}" for name in new if old.get(name, new[name]) != new[name]]
    return f"from {join_with_and(changed)}" if changed else f"with {_release(now)} and its main libraries unchanged"
