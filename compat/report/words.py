"""The one word for each verdict and answer, and the plain words for moves, rules and ranges. All outputs use these."""

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Literal

from packaging.requirements import Requirement

from compat.answers.answer import STORED, Answer
from compat.findings.expected import Expectation, Where, shipped_expectations
from compat.model.history import ACTIONS
from compat.model.locations import MATRIX
from compat.model.results import Finding, Nature, Occurrence, Result, Results, StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
from compat.model.topology import Topology, in_words
from compat.model.verdicts import GOES_ON_DIFFERENTLY
from compat.stacks.projects.builds import DRIVER
from compat.subjects.scenarios.built_in import Workaround, built_in
from compat.subjects.subject import FAULT
from compat.subjects.training.catalog import catalog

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


Basis = Literal["here", "class", "unknown"]
PART_NAMES = {"weights": "the weights", "training": "the training state"}
GOES_ON = {"yes": "the run goes on as if it had never stopped", "no": "the run goes on differently"}
ALSO = {
    "rollback": "A rollback, where the run began with the versions that now resume it,",
    "resplit": "Resuming with the state split otherwise over the same devices",
}
CONVERT_IT = "Convert it for the stack that loads it"
CAUSE_SENTENCES = {
    "version": "It works within each of the two stacks, so the change of versions is the cause.",
    "topology": "It works while the devices stay the same, so the change of devices is the cause.",
    "both": "It takes the change of versions and the change of devices together.",
}
FRAME = re.compile(r'File "([^"]+)", line (\d+), in .*\n +(.*)')
ALSO_WORDS = {"no": "does not work", "care": "needs care", "unknown": "was not measured"}


def sentence(answer: Answer) -> str:
    words = dict(answer.parts)
    holding, failing, open_parts = (
        [part for part in STORED if words.get(part) == word] for word in ("yes", "no", "unknown")
    )
    clauses = [f"{_names(holding)} come back"] if holding else []
    if failing:
        how = f" ({LABELS[answer.failure]})" if answer.failure else ""
        verb = "does not" if failing == ["training"] else "do not"
        clauses.append(f"but {_names(failing)} {verb}{how}" if holding else f"{_names(failing)} {verb} come back{how}")
    elif not open_parts and (going := GOES_ON.get(words.get("continuation", ""))):
        clauses.append(f"{'and' if words['continuation'] == 'yes' else 'but'} {going}")
    # A variant is worth a sentence only where our own trainer gets as far as the part that it breaks.
    variants = (risk.variant for risk in answer.risks)
    risks = [each.says.rstrip(".") for each in variants if each.breaks in holding or (holding and not failing)]
    ours = "with our model and trainer, " if risks or answer.unmeasured else ""
    said = [ours + ", ".join(clauses)] if clauses else []
    if answer.gap and not failing and "unknown" in words.values():
        what = "the rest is not known" if open_parts else "how the run goes on is not known"
        said.append(f"{what if holding else 'not known'}: {answer.gap.rstrip('.')}")
    said += risks
    if not failing:
        said += [f"{ALSO[move]} {ALSO_WORDS[w]}" for move, w in answer.also if w not in ("yes", answer.own_word)]
    if answer.findings and not risks and set(words.values()) == {"yes"} and answer.own_word == "care":
        said.append("But many trainers do something that ours does not, and then meet the following")
    if answer.unmeasured and answer.word != "no":
        said.append(f"What this change does to {listed(answer.unmeasured)} was not measured")
    return " ".join(f"{each[0].upper()}{each[1:]}." for each in said)


def measured_with(workload: str | None = None) -> str:
    """Say in one line what the answers for a workload, or for all of them, were measured with."""
    described = catalog().workloads[workload] if workload else None
    if described and "training" not in described.parts:
        return f"Measured with our own save and load code and {described.model}, not with yours."
    model = described.model if described else "tiny models"
    return f"Measured with our own trainer{'' if described else 's'}, {model} and a fixed global batch."


def basis_of(answer: Answer, on: tuple[Topology, Topology] | None) -> Basis:
    if not answer.measured_on:
        return "unknown"
    return "here" if on in (None, answer.measured_on) else "class"


def basis_sentence(answer: Answer, basis: Basis, frameworks: tuple[str, str]) -> str:
    if not answer.measured_on:
        return "It follows from the measured range of a finding." if answer.word == "no" else ""
    before, after = (
        in_words(on, RUNTIMES[f].several_devices) for on, f in zip(answer.measured_on, frameworks, strict=True)
    )
    move = f"on {before}" if before == after else f"from {before} to {after}"
    beside = f", beside {listed(dict.fromkeys(answer.stand_ins))}" if answer.stand_ins else ""
    if answer.fails_unmoved:
        return f"It fails even when the devices stay the same, as measured {move}{beside}."
    return f"Measured {'here' if basis == 'here' else 'for this class of move'}, {move}{beside}."


def result_line(result: Result) -> str:
    move = f"from {result.save} on {result.save_on} to {result.load} on {result.load_on}"
    return printable(f"{result.case}: {result.verdict} {move}: {result.detail}")


def cause_lines(finding: Finding) -> Iterator[str]:
    """In plain words: what the controls of its example showed, and where in the scenario's own files it raised."""
    example = finding.example
    for place in (place for place in finding.occurrences if place.cell == (example.save, example.load)):
        if place.cause == "stack" and place.fails_within and finding.verdict != "save-error":
            blame = ", so neither a change of versions nor one of devices is needed for it" * is_at_home(place)
            yield f"It fails within {' and within '.join(place.fails_within)}, with nothing changed{blame}."
        elif place.cause in CAUSE_SENTENCES:
            yield CAUSE_SENTENCES[place.cause]
    if finding.flaky:
        yield "It did not fail in the same way each time."
    frames = [frame for frame in FRAME.findall(example.traceback) if frame[0] in example.files]
    if frames:
        yield "Raised under {}, line {}: {}".format(*frames[-1])


def is_at_home(place: Occurrence) -> bool:
    """Whether it fails in the stack that saved, too."""
    return place.cause == "stack" and place.save in place.fails_within


def workaround_of(entry: Expectation) -> Workaround | None:
    return built_in().workarounds.get(entry.workaround or "")


def cure_sentences(
    entry: Expectation, pair: tuple[StackInfo, StackInfo] | None = None, load: str = "STACK"
) -> Iterator[str]:
    """With a pair of stacks, only the command for that."""
    for cure in entry.convert:
        command = f"ckpt-compat convert OLD NEW --for {shlex.quote(load)} {cure.options}"
        if not cure.save or (pair and cure.holds(*pair)):
            yield f"{CONVERT_IT}: {command}"
        elif not pair:
            yield f"If it was {block_in_words(cure)}, convert it: {command}"


def resemblance_lines(names: Iterable[str]) -> Iterator[str]:
    """For an error of the user's own."""
    for entry in filter(None, map(shipped_expectations().get, dict.fromkeys(names))):
        kind = f" ({NATURES[entry.nature]})" if entry.nature else ""
        yield f"This error matches the known finding {entry.id}{kind}: {entry.title}"
        yield f"  Why: {entry.reason}"
        yield f"  When: {range_in_words(entry)}"
        yield from (f"  {line}" for line in cure_sentences(entry))
        workaround = workaround_of(entry)
        if workaround or not entry.convert:
            yield f"  Workaround: {workaround.advice if workaround else 'none is known.'}"
        if workaround:
            yield f"  Its code, as it was tested: {MATRIX / workaround.file}"
        if entry.upstream:
            yield f"  Upstream: {entry.upstream}"


def _names(parts: Iterable[str]) -> str:
    return listed(PART_NAMES[part] for part in parts)


MOST_CELLS = 4  # beyond these, each stack's own line has to do


def version_lines(results: Results, with_changes: bool = True) -> Iterator[str]:
    for label, info in results.stacks.items():
        if info.packages:
            yield f"{label}: {info.summary}"
        yield from (f"{label}: {note}" for note in info.notes)
    cells = [cell for cell in results.cells if cell[0] != cell[1]]
    for save, load in cells if with_changes and len(cells) <= MOST_CELLS else ():
        before, after = results.stacks[save].packages, results.stacks[load].packages
        names = [
            name for name in before if after.get(name, before[name]) != before[name] and not DRIVER.fullmatch(name)
        ]
        if names:
            yield f"From {save} to {load}, these change: " + ", ".join(f"{n} {before[n]} to {after[n]}" for n in names)
