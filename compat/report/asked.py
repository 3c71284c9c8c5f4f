"""What `ask` prints, as text and as JSON."""

import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from compat.answers.answer import Answer
from compat.answers.answerer import Answerer
from compat.answers.question import Question
from compat.answers.sides import Side
from compat.answers.stated import is_location
from compat.answers.unmeasured import Unmeasured, changed_between
from compat.findings.expected import Expectation, shipped_expectations
from compat.model.runtimes import RUNTIMES
from compat.model.setup import PARTS
from compat.model.topology import Topology, in_words
from compat.report.sentences import basis_of, basis_sentence, cure_sentences, measured_with, sentence, workaround_of
from compat.report.words import LABELS, listed
from compat.subjects.training.catalog import catalog

INDENT = 11
WIDTH = 110


def status_of(answers: Mapping[Answer, Question]) -> int:
    words = {answer.word for answer in answers}
    return 1 if "no" in words or words <= {"unknown"} or any(map(_is_unsafe, answers, answers.values())) else 0


def _is_unsafe(answer: Answer, asked: Question) -> bool:
    """Say whether an unknown answer is one that the yes of another workload must not outweigh."""
    if answer.word != "unknown" or answer.is_absent:
        return False
    libraries = *catalog().workloads[answer.workload].libraries, asked.save.framework
    is_update = (asked.save.is_own or asked.load.is_own) and changed_between(asked.save, asked.load, libraries)
    return bool(is_update or answer.unmeasured or any(risk.loses_state for risk in answer.risks))


def as_json(answerer: Answerer, answers: Mapping[Answer, Question]) -> dict[str, Any]:
    workloads = {
        answer.workload: {
            "answer": answer.word,
            **dict.fromkeys(PARTS),
            **answer.parts_with_risks,
            "findings": answer.findings,
            "edge_cases": answerer.edge_cases(answer, asked.save, asked.load),
            "available": not answer.is_absent,
            "move": answer.move,
            "basis": basis_of(answer, asked.on),
            "measured_on": answer.measured_on,
            "measured_with": measured_with(answer.workload) if _rests_on_a_run(answer) else None,
            "other_versions": answerer.other_versions(answer.workload, asked.save, asked.load),
            "sentence": sentence(answer),
        }
        for answer, asked in answers.items()
    }
    unmeasured = {
        each.package: {
            "save": _version(asked.save, each.package),
            "load": _version(asked.load, each.package),
            "changed": each.changed,
            "affected": each.is_affected,
        }
        for each, asked in _unmeasured(answerer, answers)
    }
    return {"measured": answerer.evidence.started, "workloads": workloads, "unmeasured": unmeasured}


def as_lines(answerer: Answerer, answers: Mapping[Answer, Question], edge_cases: bool) -> Iterator[str]:
    for asked in dict.fromkeys(answers.values()):
        save_on, load_on = asked.on or (None, None)
        same = "" if asked.on else ", on the same devices"
        yield f"Saved with {_side(asked.save, save_on)}, resumed with {_side(asked.load, load_on)}{same}:"
    edges: set[str] = set()
    for answer, asked in answers.items():
        yield ""
        yield f"{LABELS[answer.word]:{INDENT}}{catalog().workloads[answer.workload].title} [{answer.workload}]"
        yield from _answer_lines(answerer, answer, asked)
        edges.update(found := answerer.edge_cases(answer, asked.save, asked.load))
        yield from _finding_lines(answerer, found if edge_cases else (), asked, "Edge case: ")
    if edges and not edge_cases:
        count, them = (f"{len(edges)} edge cases need", "them") if len(edges) > 1 else ("1 edge case needs", "it")
        yield f"\n{count} something unusual in the state or the code. --edge-cases lists {them}."
    yield from _unmeasured_lines(_unmeasured(answerer, answers))
    # Our own workloads cannot measure what a package of the user's does.
    if unknown := [a for a in answers if replace(a, unmeasured=()).word == "unknown" and not a.is_absent]:
        asked = answers[unknown[0]]
        command = ["ckpt-compat", "run", "--save", asked.save.reference, "--load", asked.load.reference]
        command += [f"--workload={answer.workload}" for answer in unknown]
        yield "\nTo measure what is unknown, run this, and ask again with --results reports/local:"
        yield shlex.join(command)


def _unmeasured(answerer: Answerer, answers: Mapping[Answer, Question]) -> list[tuple[Unmeasured, Question]]:
    questions = dict.fromkeys(answers.values())
    return [(each, asked) for asked in questions for each in answerer.unmeasured(asked.save, asked.load, asked.move)]


def _unmeasured_lines(found: list[tuple[Unmeasured, Question]]) -> Iterator[str]:
    if found:
        yield "\nThese packages bear on checkpoints, and no measurement covers them:"
    for each, asked in found:
        changes = [_change(name, asked) for name in each.changed if name != each.package]
        changes += ["the devices change"] * each.is_resized
        said = _change(each.package, asked) if each.package in each.changed else ""
        said = said or f"{each.package} stays at {_version(asked.save, each.package)}"
        yield from textwrap.wrap(
            "; ".join([said, *changes]) + ".",
            WIDTH,
            initial_indent="- ",
            subsequent_indent="  ",
            break_on_hyphens=False,
        )
    if affected := [asked for each, asked in found if each.is_affected]:
        yield "To measure them, put your own save and load code into a scenario, and run:"
        stacks = "--save", affected[0].save.reference, "--load", affected[0].load.reference
        yield shlex.join(["ckpt-compat", "run", *stacks, "--scenario", "resume.py"])


def _change(package: str, asked: Question) -> str:
    before, after = _version(asked.save, package), _version(asked.load, package)
    if before and after:
        return f"{package} goes from {before} to {after}" if before != after else f"{package} ({after}) can change"
    return f"{package} ({before or after}) is only on the side that {'saves' if before else 'resumes'}"


def _version(side: Side, package: str) -> str | None:
    """A URL is never shown, since it can hold a password."""
    stated = side.stated(package)
    return stated if stated is None else "a URL or path" if is_location(stated) else stated or "any version"


def _rests_on_a_run(answer: Answer) -> bool:
    return bool(answer.measured_on) or answer.word == "no"


def _answer_lines(answerer: Answerer, answer: Answer, asked: Question) -> Iterator[str]:
    basis = basis_sentence(answer, basis_of(answer, asked.on), (asked.save.framework, asked.load.framework))
    others = answer.measured_on and answerer.other_versions(answer.workload, asked.save, asked.load)
    yield from _wrapped(_own_library(answer, asked))
    yield from _wrapped(sentence(answer))
    yield from _wrapped(basis + (f" That was with {listed(others)}." if others else ""))
    yield from _wrapped(measured_with(answer.workload) if _rests_on_a_run(answer) else "")
    yield from _finding_lines(answerer, answer.findings, asked)


def _own_library(answer: Answer, asked: Question) -> str:
    """The heading of a question names Orbax or torch alone."""
    library = catalog().workloads[answer.workload].libraries[0]
    before, after = (side.version_of(library) for side in (asked.save, asked.load))
    is_named = library == RUNTIMES[asked.save.framework].lead_package
    return f"From {library} {before} to {after}." if before and after and not is_named else ""


def _finding_lines(answerer: Answerer, names: Iterable[str], asked: Question, kind: str = "") -> Iterator[str]:
    """A command that gets round two findings is given once, or it would read as one to run twice."""
    first_with: dict[tuple[str, ...], str] = {}
    for name in names:
        entry = shipped_expectations().get(name)
        title = entry.title if entry else answerer.evidence.titles.get(name, name)
        yield from _wrapped(f"{kind}{title} [{name}]", "- ")
        pair = asked.save.versions, asked.load.versions
        cures = list(cure_sentences(entry, pair, asked.load.reference)) if entry else []
        way = tuple(_way_out(answerer, entry, cures, asked, is_edge=bool(kind))) if entry else ()
        first = first_with.setdefault(way, name) if cures else name
        yield from way if first == name else _wrapped(f"The way out of [{first}] covers this too.", "  ")


def _way_out(answerer: Answerer, entry: Expectation, cures: list[str], asked: Question, is_edge: bool) -> Iterator[str]:
    for words, _, command in (cure.partition(": ") for cure in cures):
        yield from (*_wrapped(f"{words}:", "  "), f"{'':{INDENT + 4}}{command}")  # in one line, to be copied
    if workaround := workaround_of(entry):
        tested = "tested with" if answerer.is_cured(entry.id, asked.save, asked.load) else "not verified for"
        yield from _wrapped(f"Workaround, {tested} these versions: {workaround.advice}", "  ")
    elif not is_edge and not cures:
        yield from _wrapped(f"{entry.reason} No workaround is known.", "  ")


def _side(side: Side, on: Topology | None) -> str:
    return side.title + (f" on {in_words(on, RUNTIMES[side.framework].several_devices)}" if on else "")


def _wrapped(text: str, bullet: str = "") -> list[str]:
    first, rest = " " * INDENT + bullet, " " * (INDENT + len(bullet))
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
