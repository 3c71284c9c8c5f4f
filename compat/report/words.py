"""The one word for each verdict and answer, and the plain words for moves, rules and ranges. All outputs use these."""

import re
from collections.abc import Iterable

from packaging.requirements import Requirement

from compat.findings.expected import Expectation, Where
from compat.model.history import ACTIONS
from compat.model.results import Finding, Nature, StackInfo
from compat.model.setup import Move
from compat.model.verdicts import GOES_ON_DIFFERENTLY
from compat.subjects.subject import FAULT

LABELS = {
    "yes": "yes",
    "care": "with care",
    "no": "no",
    "unknown": "unknown",
    "pass": "nothing breaks",
    "changed": "types change",
    "diverges": "goes on differently",
    "corrupt": "silently wrong",
    "save-error": "save fails",
    "load-error": "load fails",
    "crash": "crashes",
    "broken-stack": "does not install or import",
    "unsupported": "nothing compared",
    "harness-error": "failed on our side",
    "missing": "missing",
}
MARKS = dict.fromkeys(LABELS, "✗") | {
    **dict.fromkeys(("yes", "pass"), "✓"),
    **dict.fromkeys(("care", "changed", "diverges"), "≈"),
    **dict.fromkeys(("unknown", "harness-error", "missing"), "?"),
    "corrupt": "!",
    "unsupported": "\u2013",
}
MOVES: dict[Move, str] = {
    "same": "the same devices",
    "fewer": "fewer devices",
    "more": "more devices",
    "resplit": "the same devices, split otherwise",
    "rollback": "a rollback",
}
NATURES: dict[Nature, str] = {"fault": "library fault", "announced": "announced change", "pitfall": "pitfall"}
BOUNDS = {">=": "{} or later", ">": "after {}", "<=": "{} or earlier", "<": "before {}", "==": "{}", "!=": "but {}"}
MOVE_RULES = {
    "topology:changed": "the devices change",
    "devices:changed": "the number of devices changes",
    "processes:changed": "the number of ranks changes",
    "processes:fewer": "there are fewer ranks",
    "processes:more": "there are more ranks",
}
FAULT_RULES = {
    "fault:kill": "a save is killed",
    "fault:full-disk": "the disk is full",
    "fault:damage": "a file is damaged",
}


def state_of_finding(finding: Finding) -> str:
    """The words "silently wrong" are kept for stored state that comes back wrong."""
    return "diverges" if finding.continuation and finding.verdict == "corrupt" else finding.verdict


def state_of_result(verdict: str, detail: str) -> str:
    return "diverges" if verdict == "corrupt" and detail.startswith(GOES_ON_DIFFERENTLY) else verdict


def stack_title(label: str, info: StackInfo) -> str:
    """A bare `0.11` tells a reader nothing. A label that is no version is the user's own, and stays."""
    is_a_version = re.fullmatch(r"(torch|[\w-]+==)?[\d.]+", label)
    return info.title if info.title and is_a_version else f"{label} ({info.title})" if info.title else label


def range_in_words(entry: Expectation) -> str:
    """Such as `saved with torch 2.15.0 or later and loaded with torch before 2.15.0`."""
    moves = [MOVE_RULES[need] for need in entry.needs if need in MOVE_RULES]
    blocks, sides = [], [(block.save, block.load) for block in entry.where]
    for position, block in enumerate(entry.where):
        is_mirrored = block.save != block.load and (block.load, block.save) in sides
        if not (is_mirrored and sides.index((block.load, block.save)) < position):
            blocks.append(block_in_words(block) + ", or the other way round" * is_mirrored)
    moves += [
        " or ".join(FAULT_RULES[each] for each in need.split("|") if each in FAULT_RULES)
        for need in entry.needs
        if need.startswith(FAULT)
    ]
    return ("; or ".join(blocks) or "any versions") + "".join(f", when {move}" for move in moves)


def block_in_words(block: Where) -> str:
    save, load = (_requirements(getattr(block, action)) for action in ACTIONS)
    sides = [f"{verb} with {text}" for verb, text in (("saved", save), ("loaded", load)) if text]
    return f"saved and loaded with {save}" if save == load and save else ", and ".join(sides)


def printable(text: str) -> str:
    """A key or an error cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def listed(names: Iterable[str]) -> str:
    *others, last = list(names) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def _requirements(texts: Iterable[str]) -> str:
    words = []
    for requirement in map(Requirement, texts):
        lowest_first = sorted(requirement.specifier, key=lambda each: (">" not in each.operator, str(each)))
        bounds = " and ".join(BOUNDS.get(s.operator, s.operator + "{}").format(s.version) for s in lowest_first)
        name = "Python" if requirement.name == "python" else requirement.name
        words.append(f"{name} {bounds.replace(' or later and ', ' or later but ')}" if bounds else f"any {name}")
    return listed(words)
