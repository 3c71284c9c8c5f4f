"""Tell which known findings an error of someone's own resembles. It never changes a verdict or a status."""

import functools
import re
from collections.abc import Iterator

from compat.findings.expected import Expectation, Where, shipped_expectations
from compat.judge.errors import error_signature
from compat.model.files import revise
from compat.model.results import Example, Finding, Result, Results, StackInfo
from compat.model.verdicts import SILENT, Verdict
from compat.subjects.subject import topology_features

# Under each frame of a traceback stand its source and markers. They can quote an error that was never raised.
# The page's search uses this too, so it keeps to what JavaScript understands.
SOURCE_LINES = r'(^(.*)File ".*", line \d+.*$)(?:\n\2  .*$)+'


def error_patterns(entry: Expectation) -> list[str]:
    """Regular expressions, of which one matches the `searchable` text of an error that is this finding's."""
    if entry.errors or entry.verdict in SILENT:
        return [pattern.pattern for pattern in entry.errors]
    return [re.escape(quote) for quote in entry.symptom]


def pattern_of_unknown(finding: Finding) -> list[str]:
    """As `error_patterns`, for one without an entry of ours: the words of its message that name no key or size."""
    if finding.verdict not in ("save-error", "load-error"):
        return []
    kind, _, message = error_signature(finding.example.detail).partition(": ")
    return [
        rf"\b{re.escape(kind)}\b" + "".join(rf".{{0,400}}?{re.escape(each.strip())}" for each in message.split("…"))
    ]


def searchable(error: str) -> str:
    """An error or a whole traceback, on one line."""
    return " ".join(re.sub(SOURCE_LINES, r"\1", error, flags=re.M).split())


@functools.lru_cache(maxsize=256)
def entries_quoting(error: str) -> tuple[Expectation, ...]:
    text = searchable(error)
    return tuple(e for e in shipped_expectations().values() if any(re.search(each, text) for each in error_patterns(e)))


def recognised(results: Results) -> Results:
    """The same results, in which each error that no expectation accounts for names the findings that it resembles."""
    findings = [
        f if f.expected else revise(f, resembles=tuple(_resembling(f.verdict, f.example, results)))
        for f in results.findings
    ]
    unexplained = {r.key for r in results.results if r.verdict != "pass" and r.is_counted and not r.findings}
    rows = [
        revise(r, resembles=tuple(_resembling(r.verdict, r, results))) if r.key in unexplained else r
        for r in results.results
    ]
    return revise(results, findings=tuple(findings), results=tuple(rows))


def resembling_load(error: str, load: StackInfo) -> Iterator[str]:
    """For a load of a checkpoint whose writer is not known."""
    for entry in entries_quoting(error):
        if entry.verdict == "load-error" and any(block.admits("load", load) for block in entry.where):
            yield entry.id


def _resembling(verdict: Verdict, seen: Example | Result, results: Results) -> Iterator[str]:
    """The versions and the topologies must fit too, as far as they are known. `check` does not know who saved."""
    if verdict not in ("save-error", "load-error"):
        return
    save, load = results.stacks.get(seen.save or ""), results.stacks[seen.load]
    move = frozenset(topology_features(seen.save_on, seen.load_on)) if seen.save_on else None

    def fits(block: Where) -> bool:
        return (not save or block.admits("save", save)) and (verdict == "save-error" or block.admits("load", load))

    for entry in entries_quoting(f"{seen.traceback if isinstance(seen, Example) else ''}\n{seen.detail}"):
        if entry.verdict == verdict and any(map(fits, entry.where)) and (move is None or entry.allows_move(move)):
            yield entry.id
