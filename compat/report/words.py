"""Put verdicts, answers, findings and versions into words, so that the terminal and the page say the same."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import Requirement

from compat.answers.answer import STORED, Answer, Census, Loss
from compat.findings.expectations import Cure, Expectation, Where
from compat.model.history import ACTIONS
from compat.model.libraries import libraries
from compat.model.results import Finding, Nature, Occurrence, Result, Results, StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
from compat.model.topology import describe_topology
from compat.model.verdicts import GOES_ON_DIFFERENTLY
from compat.model.wording import count_of, join_with_and
from compat.stacks.requirements import DRIVER
from compat.subjects.subject import FAULT
from compat.subjects.workloads import catalog
from compat.worker.messages import CAUSED_BY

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
NATURES: dict[Nature, str] = {"fault": "library bug", "announced": "announced change", "pitfall": "pitfall"}
BOUNDS = {">=": "{} or later", ">": "after {}", "<=": "{} or earlier", "<": "before {}", "==": "{}"}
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
PART_NAMES = {"weights": "the weights", "training": "the training state"}
CONTINUATION_WORDS = {"yes": "the run goes on as if it had never stopped", "no": "the run goes on differently"}
MODEL_LOSSES: dict[Loss, tuple[str, str]] = {
    "weights": ("loses weights with no error", "lose weights with no error"),
    "error": ("fails with an error", "fail with an error"),
    "training": ("loses training state with no error", "lose training state with no error"),
    "continuation": ("goes on differently", "go on differently"),
    "nothing": ("loses nothing", "lose nothing"),
}
OTHER_MOVES = {
    "rollback": "A rollback, where the run began with the versions that now resume it,",
    "resplit": "Resuming with the state split otherwise over the same devices",
}
OTHER_MOVE_WORDS = {"no": "does not work", "care": "needs care", "unknown": "was not measured"}
CAUSE_SENTENCES = {
    "version": "It works within each of the two stacks, so the change of versions is the cause.",
    "topology": "It works while the devices stay the same, so the change of devices is the cause.",
    "both": "It takes the change of versions and the change of devices together.",
}
FRAME = re.compile(r'File "([^"]+)", line (\d+), in .*\n +(.*)')
UNBUILT = re.compile(r"Failed to build `(\S+)`|No solution found .*? Because (\S+) has no usable wheels")
FEW_CHANGES = 6
MOST_CELLS_WITH_CHANGES = 4  # a larger run lists only each stack's own versions


def state_of(verdict: str, is_in_continuation: bool) -> str:
    """Return the verdict, or `diverges` if all that was stored comes back, which is not "silently wrong"."""
    return "diverges" if verdict == "corrupt" and is_in_continuation else verdict


def state_of_finding(finding: Finding) -> str:
    return state_of(finding.verdict, finding.continuation)


def state_of_result(verdict: str, detail: str) -> str:
    return state_of(verdict, detail.startswith(GOES_ON_DIFFERENTLY))


def stack_title(label: str, info: StackInfo) -> str:
    """Return `Orbax 0.11.40` for `0.11`. A label that is not a version is the user's own, so it stays."""
    lead = info.runtime.lead_package if info.runtime else ""
    is_a_version = re.fullmatch(rf"(torch|{lead}==)?[\d.]+", label)
    return info.title if info.title and is_a_version else f"{label} ({info.title})" if info.title else label


def range_in_words(entry: Expectation) -> str:
    """Say when a finding occurs, as in `saved with torch 2.15.0 or later, and loaded with torch before 2.15.0`."""
    moves = [MOVE_RULES[need] for need in entry.needs if need in MOVE_RULES]
    blocks, sides = [], [(block.save, block.load) for block in entry.where]
    for position, block in enumerate(entry.where):
        is_mirrored = block.save != block.load and (block.load, block.save) in sides
        if not (is_mirrored and sides.index((block.load, block.save)) < position):
            blocks.append(versions_in_words(block) + ", or the other way round" * is_mirrored)
    moves += [
        " or ".join(FAULT_RULES[each] for each in need.split("|") if each in FAULT_RULES)
        for need in entry.needs
        if need.startswith(FAULT)
    ]
    return ("; or ".join(blocks) or "any versions") + "".join(f", when {move}" for move in moves)


def versions_in_words(block: Where) -> str:
    requirements = (map(Requirement, getattr(block, action)) for action in ACTIONS)
    save, load = (join_with_and(map(_requirement_in_words, each)) for each in requirements)
    sides = [f"{verb} with {text}" for verb, text in (("saved", save), ("loaded", load)) if text]
    return f"saved and loaded with {save}" if save == load and save else ", and ".join(sides)


def printable(text: str) -> str:
    """Escape control characters, so that a key or an error message cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _requirement_in_words(requirement: Requirement) -> str:
    lowest_first = sorted(requirement.specifier, key=lambda each: (">" not in each.operator, str(each)))
    limits = (BOUNDS.get(s.operator, s.operator + "{}").format(s.version) for s in lowest_first if s.operator != "!=")
    bounds = " and ".join(limits).replace(" or later and ", " or later but ")
    excluded = [each.version for each in lowest_first if each.operator == "!="]
    name = "Python" if requirement.name == "python" else requirement.name
    exceptions = f" (except {join_with_and(excluded)})" if excluded else ""
    return (f"{name} {bounds}" if bounds else f"any {name}") + exceptions


def answer_sentence(answer: Answer) -> str:
    """Explain an answer, beginning with what works."""
    if answer.conflict:
        return f"Nothing can be resumed: {brief_error(answer.conflict)}."
    words = dict(answer.parts)
    restored, failing, unknown_parts = (
        [part for part in STORED if words.get(part) == word] for word in ("yes", "no", "unknown")
    )
    clauses = [f"{_part_names(restored)} come back"] if restored else []
    if failing:
        how = f" ({LABELS[answer.failure]})" if answer.failure else ""
        verb = "does not" if failing == ["training"] else "do not"
        lost = _part_names(failing)
        clauses.append(f"but {lost} {verb}{how}" if restored else f"{lost} {verb} come back{how}")
    elif not unknown_parts and (goes_on := CONTINUATION_WORDS.get(words.get("continuation", ""))):
        clauses.append(f"{'and' if words['continuation'] == 'yes' else 'but'} {goes_on}")
    # Mention a variant only if our own trainer gets as far as the part that the variant breaks.
    variants = (risk.variant for risk in answer.risks)
    risks = [each.says.rstrip(".") for each in variants if each.breaks in restored or (restored and not failing)]
    scope = "with our model and trainer, " if risks or answer.unmeasured or answer.census else ""
    scope = f"with {answer.model}, " if answer.model else scope
    has_exception = answer.findings and not risks and set(words.values()) == {"yes"} and answer.own_word == "care"
    condition = "unless a finding applies to your job, " if has_exception and not answer.model else ""
    sentences = [condition + scope + ", ".join(clauses)] if clauses else []
    if answer.gap and not failing and "unknown" in words.values():
        what = "the rest is not known" if unknown_parts else "how the run goes on is not known"
        sentences.append(f"{what if restored else 'not known'}: {brief_error(answer.gap)}")
    sentences += risks
    if not failing:
        others = [(move, word) for move, word in answer.also if word not in ("yes", answer.own_word)]
        sentences += [f"{OTHER_MOVES[move]} {OTHER_MOVE_WORDS[word]}" for move, word in others]
    if has_exception and answer.model:
        sentences.append("But the following applies")
    if answer.census:
        sentences.append(census_sentence(answer.census))
    if answer.unmeasured and answer.word != "no":
        sentences.append(f"What this change does to {join_with_and(answer.unmeasured)} was not measured")
    return " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences)


def brief_error(text: str) -> str:
    """Keep the first cause of a stored error. Where its middle was cut out, keep the whole words before the cut."""
    start, cut, _ = text.partition(CAUSED_BY)[0].partition(" ... ")
    if unbuilt := UNBUILT.search(text):
        brief = f"{text[: unbuilt.start()]}{unbuilt[1] or unbuilt[2]} does not install here"
    else:
        brief = f"{start.rpartition(' ')[0]} …" if cut else start
    return brief.rstrip(".") + ")" * (brief.count("(") - brief.count(")"))


def dividing_sentence(framework: str, count: str) -> str:
    if RUNTIMES[framework].even_shards:
        return (
            f"Each dimension that is split over all devices must divide by {count}, and so must the batch. "
            "JAX refuses uneven shards, so replicate an array that does not divide."
        )
    return f"The global batch must divide among {count} ranks, or the run goes on with other batches."


def census_sentence(census: Census) -> str:
    counts = dict(census)
    unknown = counts.pop("unknown", 0)
    total = sum(counts.values())
    clauses = [f"{count} {MODEL_LOSSES[loss][count > 1]}" for loss, count in counts.items()]
    rest = f"; {unknown} more could not be measured" if unknown else ""
    return f"of {total} measured type{'s' * (total != 1)} of model, {join_with_and(clauses) or 'none is known'}{rest}"


def measured_with(workload: str, classes: Sequence[str]) -> str:
    """Say in one line what the answers for a workload were measured with."""
    described = catalog().workloads[workload]
    model = f"a tiny {join_with_and(classes)}" if classes else described.model
    if "training" not in described.parts:
        return f"Measured on CPUs with our own save and load code and {model}, not with yours."
    return f"Measured on CPUs with our own trainer, {model} and a fixed global batch."


def basis_sentence(answer: Answer, basis: str, frameworks: tuple[str, str]) -> str:
    if not answer.measured_on:
        return "It follows from the measured range of a finding." if answer.word == "no" and not answer.conflict else ""
    before, after = (
        describe_topology(on, RUNTIMES[f].several_devices) for on, f in zip(answer.measured_on, frameworks, strict=True)
    )
    move = f"on {before}" if before == after else f"from {before} to {after}"
    beside = f", beside {join_with_and(dict.fromkeys(answer.stand_ins))}" if answer.stand_ins else ""
    if answer.classes and not answer.is_own_model:
        return f"The model was measured in one process, and the workload's own model {move}{beside}."
    if answer.is_composed:
        return f"Not run as such, but composed from runs of each library's releases {move}, and known findings."
    if answer.fails_unmoved:
        return f"It fails even when the devices stay the same, as measured {move}{beside}."
    return f"Measured {'here' if basis == 'here' else 'for this class of move'}, {move}{beside}."


def result_line(result: Result) -> str:
    move = f"from {result.save} on {result.save_on} to {result.load} on {result.load_on}"
    return printable(f"{result.case}: {result.verdict} {move}: {result.detail}")


def cause_lines(finding: Finding) -> Iterator[str]:
    """Say what the controls of a finding's example showed, and where in the scenario's files it raised."""
    example = finding.example
    for place in (place for place in finding.occurrences if place.cell == (example.save, example.load)):
        if place.cause == "stack" and place.fails_within and finding.verdict != "save-error":
            is_unmoved = fails_in_saving_stack(place)
            blame = ", so neither a change of versions nor one of devices is needed for it" if is_unmoved else ""
            yield f"It fails within {' and within '.join(place.fails_within)}, with nothing changed{blame}."
        elif place.cause in CAUSE_SENTENCES:
            yield CAUSE_SENTENCES[place.cause]
        elif place.controls:
            yield f"The cause is undetermined: {place.controls}."
    if finding.flaky:
        yield "It did not fail in the same way each time."
    frames = [frame for frame in FRAME.findall(example.traceback) if frame[0] in example.files]
    if frames:
        yield "Raised under {}, line {}: {}".format(*frames[-1])


def fails_in_saving_stack(place: Occurrence) -> bool:
    return place.cause == "stack" and place.save in place.fails_within


def cure_sentences(
    entry: Expectation, pair: tuple[StackInfo, StackInfo] | None = None, load: str = "STACK"
) -> Iterator[str]:
    """Yield the `convert` commands that cure a finding, or only those that apply to `pair`."""
    for cure in entry.convert:
        command = f"ckpt-compat convert OLD NEW --for {shlex.quote(load)} {cure.options}"
        if not cure.save or (pair and cure.holds(*pair)):
            yield f"{cure_words(cure)}: {command}"
        elif not pair:
            words = cure_words(cure)
            yield f"If it was {versions_in_words(cure)}, {words[0].lower()}{words[1:]}: {command}"


def cure_words(cure: Cure) -> str:
    if "--like" in cure.options:
        return "Have the new code save any checkpoint, give its path as FRESH, and convert the old one"
    return "Convert it for the stack that loads it"


def _part_names(parts: Iterable[str]) -> str:
    return join_with_and(PART_NAMES[part] for part in parts)


def version_lines(results: Results, with_changes: bool = True, in_full: bool = False) -> Iterator[str]:
    """List the versions in each stack, and those that differ between the two sides of each cell.

    Unless `in_full`, only the changes of the libraries that checkpoints rest on, or that the code names, are spelt out.
    """
    for label, info in results.stacks.items():
        if info.packages:
            yield f"{label}: {info.summary}"
        yield from (f"{label}: {note}" for note in info.notes)
    cells = [cell for cell in results.cells if cell[0] != cell[1]]
    for save, load in cells if with_changes and len(cells) <= MOST_CELLS_WITH_CHANGES else ():
        before, after = results.stacks[save].packages, results.stacks[load].packages
        names = [
            name for name in before if after.get(name, before[name]) != before[name] and not DRIVER.fullmatch(name)
        ]
        main = {*libraries(), *results.stacks[save].used, *results.stacks[load].used}
        shown = [name for name in names if in_full or name in main or len(names) <= FEW_CHANGES]
        changes = [f"{name} {before[name]} to {after[name]}" for name in shown]
        others = len(names) - len(shown)
        if changes := changes + [f"{count_of(others, 'other package')}, which results.json lists"] * bool(others):
            yield f"From {save} to {load}, these change: {', '.join(changes)}"
