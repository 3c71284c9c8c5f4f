"""Word the answers of `ask`, as text and as JSON, and give its exit status."""

import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from compat.answers.answer import Answer
from compat.answers.answerer import Answerer, UnmeasuredPackage, changed_between
from compat.answers.limits import Limit
from compat.answers.question import Question, StackSide
from compat.answers.stated import is_location
from compat.findings.expectations import Expectation
from compat.findings.known import advice_for, known_findings, workaround_of
from compat.model.history import ACTIONS
from compat.model.runtimes import RUNTIMES
from compat.model.setup import PARTS
from compat.model.topology import Topology, describe_topology, devices
from compat.model.wording import join_with_and
from compat.report.words import (
    LABELS,
    answer_sentence,
    basis_sentence,
    cure_sentences,
    dividing_sentence,
    measured_with,
)
from compat.subjects.workloads import catalog

INDENT = 11
WIDTH = 110
Limits = Mapping[Answer, Limit | None]
UnmeasuredByQuestion = list[tuple[UnmeasuredPackage, Question]]


def status_of(answers: Mapping[Answer, Question]) -> int:
    words = {answer.word for answer in answers}
    return 1 if "no" in words or words <= {"unknown"} or any(map(_is_unsafe, answers, answers.values())) else 0


def _is_unsafe(answer: Answer, question: Question) -> bool:
    """Say whether an unknown answer is one that the yes of another workload must not outweigh."""
    if answer.word != "unknown" or answer.is_absent:
        return False
    save, load = question.save, question.load
    libraries = *catalog().workloads[answer.workload].libraries, save.framework
    is_update = (save.is_own or load.is_own) and changed_between(save, load, libraries)
    return bool(is_update or answer.unmeasured or answer.model or any(risk.loses_state for risk in answer.risks))


def as_json(answerer: Answerer, answers: Mapping[Answer, Question], limits: Limits) -> dict[str, Any]:
    workloads = {
        answer.workload: {
            "answer": answer.word,
            **dict.fromkeys(PARTS),
            **answer.parts_with_risks,
            "findings": answer.findings,
            "edge_cases": answerer.edge_cases(answer, question.save, question.load),
            "available": not answer.is_absent,
            "move": answer.move,
            "basis": _basis(answer, question),
            "measured_on": answer.measured_on,
            "measured_with": _measured_with(answer) or None,
            "other_versions": answerer.other_versions(answer, question.save, question.load),
            "releases": {
                action: answerer.releases_of(answer.workload, getattr(question, action)) for action in ACTIONS
            },
            "limit": (limit := limits.get(answer)) and asdict(limit),
            "models": dict(answer.census) or None,
            "classes": answer.classes or None,
            "sentence": answer_sentence(answer),
        }
        for answer, question in answers.items()
    }
    unmeasured = {
        each.package: {
            "save": _describe_version(question.save, each.package),
            "load": _describe_version(question.load, each.package),
            "changed": each.changed,
            "affected": each.is_affected,
        }
        for each, question in _unmeasured_packages(answerer, answers)
    }
    return {"measured": answerer.measurements.batches[0].date, "workloads": workloads, "unmeasured": unmeasured}


def as_lines(answerer: Answerer, answers: Mapping[Answer, Question], limits: Limits, edge_cases: bool) -> Iterator[str]:
    for question in dict.fromkeys(answers.values()):
        save_on, load_on = question.on or (None, None)
        same = "" if question.on else ", on the same devices"
        saved, resumed = _describe_side(question.save, save_on), _describe_side(question.load, load_on)
        yield f"Saved with {saved}, resumed with {resumed}{same}:"
    edges: set[str] = set()
    for answer, question in answers.items():
        yield ""
        yield f"{LABELS[answer.word]:{INDENT}}{catalog().workloads[answer.workload].title} [{answer.workload}]"
        yield from _answer_lines(answerer, answer, question, limits.get(answer))
        edges.update(found := answerer.edge_cases(answer, question.save, question.load))
        yield from _finding_lines(answerer, found if edge_cases else (), question, "Edge case: ")
    if edges and not edge_cases:
        count, them = (f"{len(edges)} edge cases need", "them") if len(edges) > 1 else ("1 edge case needs", "it")
        yield f"\n{count} something unusual in the state or the code. --edge-cases lists {them}."
    yield from _unmeasured_lines(_unmeasured_packages(answerer, answers))
    # Our own workloads cannot measure what a package of the user's does.
    if unknown := [a for a in answers if replace(a, unmeasured=()).word == "unknown" and not a.is_absent]:
        question = answers[unknown[0]]
        command = ["ckpt-compat", "run", "--save", question.save.reference, "--load", question.load.reference]
        command += [f"--workload={answer.workload}" for answer in unknown]
        command += [f"--model={unknown[0].model}"] if unknown[0].model else []
        yield "\nTo measure what is unknown, ask again with --measure. For a whole report, run:"
        yield shlex.join(command)


def _unmeasured_packages(answerer: Answerer, answers: Mapping[Answer, Question]) -> UnmeasuredByQuestion:
    questions = dict.fromkeys(answers.values())
    return [(each, q) for q in questions for each in answerer.unmeasured_packages(q.save, q.load, q.move)]


def _unmeasured_lines(found: UnmeasuredByQuestion) -> Iterator[str]:
    if found:
        yield "\nThese packages bear on checkpoints, and no measurement covers them:"
    for each, question in found:
        changes = [_describe_change(name, question) for name in each.changed if name != each.package]
        changes += ["the devices change"] * each.is_resized
        own = _describe_change(each.package, question) if each.package in each.changed else ""
        own = own or f"{each.package} stays at {_describe_version(question.save, each.package)}"
        yield from wrap("; ".join([own, *changes]) + ".", "- ", indent=0)
    if affected := [question for each, question in found if each.is_affected]:
        yield "To measure them, put your own save and load code into a scenario, and run:"
        stacks = "--save", affected[0].save.reference, "--load", affected[0].load.reference
        yield shlex.join(["ckpt-compat", "run", *stacks, "--scenario", "resume.py"])


def _describe_change(package: str, question: Question) -> str:
    before, after = _describe_version(question.save, package), _describe_version(question.load, package)
    if before and after:
        return f"{package} goes from {before} to {after}" if before != after else f"{package} ({after}) can change"
    return f"{package} ({before or after}) is only on the side that {'saves' if before else 'resumes'}"


def _describe_version(side: StackSide, package: str) -> str | None:
    """Describe what a side states of a package. A URL is never shown, since it can hold a password."""
    stated = side.stated(package)
    return stated if stated is None else "a URL or path" if is_location(stated) else stated or "any version"


def _basis(answer: Answer, question: Question) -> str:
    """Tell whether an answer was measured on the question's topologies, or only for the same class of move."""
    if answer.is_composed and answer.word != "unknown":
        return "composed"
    if not answer.measured_on:
        return "unknown"
    measured_on = ("1x1", "1x1") if answer.classes and not answer.is_own_model else answer.measured_on
    return "here" if question.on in (None, measured_on) else "class"


def _measured_with(answer: Answer) -> str:
    return (
        measured_with(answer.workload, answer.classes)
        if answer.measured_on or (answer.word == "no" and not answer.conflict)
        else ""
    )


def _answer_lines(answerer: Answerer, answer: Answer, question: Question, limit: Limit | None) -> Iterator[str]:
    basis = basis_sentence(answer, _basis(answer, question), (question.save.framework, question.load.framework))
    others = answer.measured_on and answerer.other_versions(answer, question.save, question.load)
    yield from wrap(
        _describe_releases(answerer, answer, question) if answer.is_composed else _describe_library(answer, question)
    )
    yield from wrap(answer_sentence(answer))
    yield from wrap(_dividing(answer, question))
    yield from wrap(_limit_sentence(limit) if limit else "")
    yield from wrap(basis + (f" That was with {join_with_and(others)}." if others else ""))
    yield from wrap(_measured_with(answer))
    yield from _finding_lines(answerer, answer.findings, question)


def _dividing(answer: Answer, question: Question) -> str:
    """Sizes that divided among the old devices need not divide among the new ones."""
    before, after = map(devices, question.on) if question.on else (1, 1)
    is_due = before % after and answer.parts_with_risks["weights"] in ("yes", "care")
    return dividing_sentence(question.load.framework, str(after)) if is_due else ""


def _limit_sentence(limit: Limit) -> str:
    side, change = ("under", "upgrade") if limit.is_upgrade else ("above", "downgrade")
    if limit.then:
        care = " with care" * (limit.then == "care")
        return f"Keep {limit.library} {side} {limit.fails_from}, at {limit.last_good}, and this {change} works{care}."
    return (
        f"This begins with {limit.library} {limit.fails_from}, so keep it {side} that. "
        "That alone is not enough: another library has to stay too."
    )


def _describe_releases(answerer: Answerer, answer: Answer, question: Question) -> str:
    """Give each release that a composed answer rests on, and say which of them the user's files leave open."""
    sides = question.save, question.load
    before, after = (answerer.releases_of(answer.workload, side) for side in sides)
    moves = [f"{n} {v}" + (f" to {after[n]}" if after[n] != v else "") for n, v in before.items() if n in after]
    left_open = [name for name in before if any(side.is_own and not side.version_of(name) for side in sides)]
    assumed = f" Your files leave {join_with_and(left_open)} open, so that is as of their day." if left_open else ""
    return f"With {join_with_and(moves)}.{assumed}" if moves else ""


def _describe_library(answer: Answer, question: Question) -> str:
    """Give the versions of the workload's library, unless the question's heading already names it."""
    library = catalog().workloads[answer.workload].libraries[0]
    before, after = (side.version_of(library) for side in (question.save, question.load))
    is_named = library == RUNTIMES[question.save.framework].lead_package
    return f"From {library} {before} to {after}." if before and after and not is_named else ""


def _finding_lines(answerer: Answerer, names: Iterable[str], question: Question, kind: str = "") -> Iterator[str]:
    """List findings with their remedies. One that cures two is given once, so that nobody runs it twice."""
    first_with: dict[tuple[str, ...], str] = {}
    for name in names:
        entry = known_findings().get(name)
        title = entry.title if entry else answerer.measurements.run.titles.get(name, name)
        yield from wrap(f"{kind}{title} [{name}]", "- ")
        pair = question.save.versions, question.load.versions
        cures = list(cure_sentences(entry, pair, question.load.reference)) if entry else []
        remedy = tuple(_remedy_lines(answerer, entry, cures, question, is_edge=bool(kind))) if entry else ()
        first = first_with.setdefault(remedy, name) if cures or (entry and entry.workaround) else name
        yield from remedy if first == name else wrap(f"The way out of [{first}] covers this too.", "  ")


def _remedy_lines(
    answerer: Answerer, entry: Expectation, cures: list[str], question: Question, is_edge: bool
) -> Iterator[str]:
    for words, _, command in (cure.partition(": ") for cure in cures):
        yield from (*wrap(f"{words}:", "  "), f"{'':{INDENT + 4}}{command}")  # in one line, to be copied
    if workaround := workaround_of(entry):
        tested = "tested with" if answerer.is_cured(entry.id, question.save, question.load) else "not verified for"
        yield from wrap(f"Workaround, {tested} these versions: {workaround.advice}", "  ")
    elif not is_edge and not cures:
        advice = advice_for(entry)
        yield from wrap(
            f"{entry.reason} {f'Advice, not tested: {advice}' if advice else 'No workaround is known.'}", "  "
        )


def _describe_side(side: StackSide, on: Topology | None) -> str:
    return side.title + (f" on {describe_topology(on, RUNTIMES[side.framework].several_devices)}" if on else "")


def wrap(text: str, bullet: str = "", indent: int = INDENT) -> list[str]:
    first, rest = " " * indent + bullet, " " * (indent + len(bullet))
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
