"""Build the page's card for each finding of a run, and for each known finding that a question can lead to."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from packaging.version import Version

from compat.answers.question import release_in
from compat.findings import logs
from compat.findings.common_errors import CommonError, Explanation, common_errors
from compat.findings.expectations import Expectation
from compat.findings.known import KnownFinding, advice_for, known_findings
from compat.findings.recognition import WORD, error_patterns, patterns_of_new_finding, sure_patterns, usual_words
from compat.findings.script import download_pieces, unpinned_findings
from compat.model.files import revise
from compat.model.history import ACTIONS
from compat.model.libraries import libraries
from compat.model.numbering import Numbering
from compat.model.results import Cell, Finding, Results, StackInfo
from compat.model.topology import describe_topology
from compat.report.cells import describe_cells
from compat.report.contents import Report
from compat.report.releases import describe_series
from compat.report.words import (
    MOVE_RULES,
    cure_sentences,
    cure_words,
    range_in_words,
    stack_title,
    state_of,
    state_of_finding,
)
from compat.subjects.subject import SCRIPT
from compat.subjects.trees.source import render
from compat.subjects.workloads import catalog

# The search also finds a finding by the words that people use for its kind of change.
DOWNGRADE_WORDS = "rollback roll back downgrade older"
UPGRADE_WORDS = "upgrade update newer"
RESIZE_WORDS = "resize reshard resharding elastic topology world size ranks devices gpus"
DIRECTION_WORDS = {"processes:fewer": "fewer shrink smaller", "processes:more": "more grow larger"}
FAULT_WORDS = {
    "fault:kill": "preempted preemption pre-empted killed sigkill sigterm interrupted evicted crashed spot timeout oom",
    "fault:full-disk": "full disk quota space",
    "fault:damage": "damaged corrupted corruption truncated bitrot",
}
SEARCHED_LENGTH = 300  # of an example's detail
HEADLINE_FIELDS = ("id", "title", "state", "advice", "hasWorkaround", "cures", "cured")
EXAMPLE_FIELDS = ("example", "workaround", "report", "measuredRange")
# Scripts are split here, because many share their functions and the page holds each function once.
BETWEEN_DEFINITIONS = "\n\n\n"


def finding_parts(report: Report) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return the headlines, which every page may show, and the parts that hold the rest of each card."""
    texts, definitions = Numbering(), Numbering()
    releases = _known_releases(report)
    cards = _cards(report, releases, texts)
    examples = {
        "cards": [{name: card.pop(name) for name in EXAMPLE_FIELDS if name in card} for card in cards],
        "texts": [[definitions[each] for each in str(text).split(BETWEEN_DEFINITIONS)] for text in texts],
        "definitions": list(definitions),
    }
    headlines = [{name: value for name in HEADLINE_FIELDS if (value := card.pop(name, None))} for card in cards]
    matching = {"patterns": logs.PATTERNS | {"word": WORD}, "limits": logs.LIMITS}
    return headlines, {"findings": {"cards": cards, "releases": releases, "logs": matching}, "examples": examples}


def _cards(report: Report, releases: Mapping[str, list[str]], texts: Mapping[str, int]) -> list[dict[str, Any]]:
    """A card refers to a file by its number in `texts`, since many findings share files."""
    results, entries = report.results, known_findings()
    seen = {finding.id: finding for finding in results.findings}
    seen |= {finding.id: finding for finding in unpinned_findings(report.measurements, seen)}
    resembled = set().union(*(r.resembles for r in results.results), *(f.resembles for f in results.findings))
    newest = _newest_stacks(report, releases)
    cards = []
    for name in dict.fromkeys([*seen, *entries]):
        finding, entry = seen.get(name), entries.get(name)
        # An expectation of the user's may have the same id as a known finding, and must not get its description.
        is_ours = entry and (not finding or finding.nature or finding.reason == entry.reason)
        card = _known_fields(entry, report) | _filter_fields(entry, releases, newest) if entry and is_ours else {}
        card |= _run_fields(finding, card, report, texts) if finding else {}
        is_listed = name in seen or name in resembled or bool(report.measurements.sweeps)
        cards.append(card | {"listed": is_listed})
    common = (entry for entry in common_errors().values() if entry.id not in seen)
    return [*cards, *(_common_error_card(entry) | {"listed": entry.id in resembled} for entry in common)]


def _common_error_card(entry: CommonError) -> dict[str, Any]:
    fixed = {"expected": True, "nature": "common", "verdict": "load-error", "state": "load-error"}
    own = entry.model_dump(include={"id", "title", "reason", "advice", "upstream"})
    return own | fixed | _matching_fields(entry) | {"range": "any versions", "where": ""}


def _matching_fields(entry: Explanation) -> dict[str, Any]:
    """Return what the page's search needs to rank an entry as `recognition.rank` does."""
    patterns = list(dict.fromkeys([*error_patterns(entry), *sure_patterns(entry)]))
    usual = " ".join(sorted(usual_words(entry.id))) if patterns else ""
    return {"patterns": patterns, "sure": sure_patterns(entry), "tell": entry.tell, "usual": usual}


def where_in_words(cells: Sequence[Cell], results: Results, about: Sequence[str] = ()) -> str:
    """A stack is named after its lead library, so its releases of the libraries in `about` stand beside that name."""

    def name(label: str) -> str:
        stack = results.stacks.get(label, StackInfo())
        lead = stack.runtime and stack.runtime.lead_package
        others = [f"{each} {version}" for each in about if each != lead and (version := release_in(stack, each))]
        return _title(label, results) + (f" ({', '.join(others)})" if others else "")

    return describe_cells(cells, list(dict.fromkeys([*results.stacks, *itertools.chain(*cells)])), name)


def _known_fields(entry: KnownFinding, report: Report) -> dict[str, Any]:
    """Return the fields of a card that come from the finding's folder in matrix/."""
    cures = zip(entry.convert, (sentence.partition(": ") for sentence in cure_sentences(entry)), strict=True)
    return entry.finding_fields | {
        "verdict": entry.verdict,
        "state": state_of(entry.verdict, entry.is_in_continuation),
        "range": range_in_words(entry),
        "measuredRange": _measured_range(entry, report),
        "advice": advice_for(entry),
        "hasWorkaround": bool(entry.workaround),
        "needsFault": entry.needs_a_fault,
        "cures": [
            {"words": words, "fittingWords": cure_words(cure), "command": line} for cure, (words, _, line) in cures
        ],
        "workloads": entry.workloads,
        "words": " ".join(dict.fromkeys(_search_words(entry, [side.versions for side in report.answerer.sides]))),
        **_matching_fields(entry),
    }


def _measured_range(entry: KnownFinding, report: Report) -> list[str]:
    """Say in which releases the sweep has seen it, or else why the sweep cannot tell."""
    if not (sweeps := report.measurements.sweeps.values()):
        return []
    series = ((sweep, each) for sweep in sweeps if entry.id in sweep.ranges for each in sweep.ranges[entry.id].series)
    if found := [f"{sweep.axis}: {describe_series(each).replace('`', '')}." for sweep, each in series]:
        return found
    if entry.needs_a_fault:
        return ["Kills and damage are tried in a few named stacks, and not in each release."]
    if any(entry.id in table.findings for sweep in sweeps for table in sweep.tables):
        return ["Each release was tried. The page of its workload has the table of them."]
    return ["It has not been tried in each release, so its range rests on the stacks in which it was seen."]


def _filter_fields(entry: KnownFinding, releases: Mapping[str, list[str]], newest: list[StackInfo]) -> dict[str, Any]:
    """Each of its libraries has a 1 for each known release with which it can occur."""
    workloads = (catalog().workloads[name].libraries[0] for name in entry.workloads)
    names = dict.fromkeys([*sorted(entry.packages & libraries().keys()), *workloads])
    pairs = itertools.product(newest, repeat=2)
    return {
        "libraries": {name: _involved(entry, name, releases.get(name, [])) for name in names},
        "isPresent": any(itertools.starmap(entry.covers, pairs)),
    }


def _involved(entry: KnownFinding, library: str, releases: Sequence[str]) -> str:
    blocks = [block.about(library) for block in entry.where] if releases else []
    limits = [(block, action) for block in blocks for action in ACTIONS if getattr(block, action)]
    stacks = (_only(library, version) for version in releases)
    return "".join("01"[not limits or any(block.admits(action, each) for block, action in limits)] for each in stacks)


@functools.cache
def _only(library: str, version: str) -> StackInfo:
    return StackInfo(packages={library: version})


def _known_releases(report: Report) -> dict[str, list[str]]:
    stacks = [stack for batch in report.measurements.batches for stack in batch.stacks.values()]
    found = {name: {version for each in stacks if (version := release_in(each, name))} for name in libraries()}
    return {name: sorted(versions, key=Version) for name, versions in found.items() if versions}


def _newest_stacks(report: Report, releases: Mapping[str, list[str]]) -> list[StackInfo]:
    """Return the run's last stack of each framework, with the newest measured release of each of its libraries."""
    newest = {name: versions[-1] for name, versions in releases.items()}
    last = {side.framework: side.versions for side in report.answerer.sides}.values()
    return [revise(each, packages={n: newest.get(n, v) for n, v in each.packages.items()}) for each in last]


def _search_words(entry: Expectation, stacks: list[StackInfo]) -> Iterator[str]:
    yield from entry.symptom
    yield from (words for fault, words in FAULT_WORDS.items() if any(fault in need for need in entry.needs))
    for name in entry.workloads:
        yield from (name, catalog().workloads[name].title, *catalog().workloads[name].nicknames)
    for need in (need for need in entry.needs if need in MOVE_RULES):
        yield f"{RESIZE_WORDS} {DIRECTION_WORDS.get(need, ' '.join(DIRECTION_WORDS.values()))}"
    for save, load in itertools.permutations((stack for stack in stacks if stack.lead), 2):
        if save.framework == load.framework and entry.covers(save, load) and not entry.covers(save, save):
            yield UPGRADE_WORDS if Version(load.lead) > Version(save.lead) else DOWNGRADE_WORDS


def _run_fields(finding: Finding, known: dict[str, Any], report: Report, texts: Mapping[str, int]) -> dict[str, Any]:
    results, cells = report.results, {cell: n for n, cell in enumerate(report.summaries)}
    example, case = finding.example, results.cases.get(finding.example.case)
    nature = finding.nature or known.get("nature")
    move = " → ".join(_place(getattr(example, a), getattr(example, f"{a}_on"), results) for a in ACTIONS)
    about = sorted(known_findings()[finding.id].packages & libraries().keys()) if known else []
    worded_today = {"title", "reason"} & known.keys()  # as in `ask`, a known finding keeps today's words
    stored = finding.model_dump(exclude={"occurrences", "example", "workaround", "needs", "signature", *worded_today})
    return stored | {
        "nature": nature,
        "upstream": finding.upstream or known.get("upstream"),
        "state": state_of_finding(finding),
        "patterns": known.get("patterns") or patterns_of_new_finding(finding),
        "where": where_in_words([place.cell for place in finding.occurrences], results, about),
        "causes": list(dict.fromkeys(place.cause for place in finding.occurrences)),
        "cured": [cells[p.cell] for p in finding.occurrences if p.workaround == "pass" and p.cell in cells],
        "detail": example.detail[:SEARCHED_LENGTH],
        "verified": where_in_words([p.cell for p in finding.occurrences if p.workaround == "pass"], results, about),
        "workaround": {name: texts[text] for name, text in finding.workaround.items()},
        "example": {
            **example.model_dump(include={"save", "load", "detail", "traceback"}),
            "move": move,
            "files": {name: texts[text] for name, text in example.files.items()},
            "download": [texts[piece] for piece in download_pieces(example)] if example.commands else [],
            "source": case
            and not example.short
            and "\n".join(render(case, *pair).text for pair in zip(ACTIONS, ("saved", "target"), strict=True)),
        },
        "report": nature == "fault" and SCRIPT in example.files and _bug_report(finding, known.get("range"), results),
    }


def _bug_report(finding: Finding, known_range: str | None, results: Results) -> str | None:
    """Write a bug report in Markdown, ready to file, unless the bug is already reported."""
    if finding.upstream:
        return None
    example = finding.example
    versions = [
        f"- {verb} with {info.summary if (info := results.stacks.get(label)) else label}"
        for verb, label in (("Saved", example.save), ("Loaded", example.load))
    ]
    sections = [
        f"# {finding.title}",
        finding.reason,
        *([f"It shows when {known_range}."] if known_range else []),
        f"## To reproduce\n\nSave this as `{SCRIPT}`:",
        f"```python\n{example.files[SCRIPT].rstrip()}\n```",
        "```sh\n{}\n```".format("\n".join(example.commands)),
        "## Expected\n\nThe state comes back as it was saved.",
        "## Seen\n\nThe last command fails. A case of the same kind gave:",
        f"```\n{example.detail}\n```",
        "## Versions\n\n{}\n- {}, on the CPU".format("\n".join(versions), results.run.platform or "Linux"),
    ]
    return "\n\n".join(sections) + "\n"


def _title(label: str, results: Results) -> str:
    return stack_title(label, results.stacks[label]) if label in results.stacks else label.replace("==", " ")


def _place(label: str, topology: str, results: Results) -> str:
    runtime = results.stacks[label].runtime if label in results.stacks else None
    return _title(label, results) + (f" on {describe_topology(topology, runtime.several_devices)}" if runtime else "")
