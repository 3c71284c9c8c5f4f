"""Tell which known findings a user's own error resembles. That never changes a verdict or the exit status."""

import functools
import re
from collections.abc import Iterator

from compat.findings.expectations import Expectation, Where
from compat.findings.known import known_findings
from compat.judge.errors import error_signature
from compat.model.files import revise
from compat.model.results import Example, Finding, Result, Results, StackInfo
from compat.model.topology import Topology
from compat.model.verdicts import SILENT, Verdict
from compat.subjects.subject import topology_features

# This matches the source lines under a frame of a traceback, which can quote an error that was never raised.
# The page's search uses this too, so it keeps to what JavaScript understands.
SOURCE_LINES = r'(^(.*)File ".*", line \d+.*$)(?:\n\2  .*$)+'


def error_patterns(entry: Expectation) -> list[str]:
    """Return regular expressions, one of which matches the `searchable_text` of this finding's error."""
    if entry.errors or entry.verdict in SILENT:
        return [pattern.pattern for pattern in entry.errors]
    return [re.escape(quote) for quote in entry.symptom]


def patterns_of_new_finding(finding: Finding) -> list[str]:
    """Return a regular expression for the words of its error, without the keys and sizes in it."""
    if finding.verdict not in ("save-error", "load-error"):
        return []
    kind, _, message = error_signature(finding.example.detail).partition(": ")
    words = "".join(rf".{{0,400}}?{re.escape(each.strip())}" for each in message.split("…"))
    return [rf"\b{re.escape(kind)}\b{words}"]


def searchable_text(error: str) -> str:
    """Put an error or a whole traceback on one line, without its source lines."""
    return " ".join(re.sub(SOURCE_LINES, r"\1", error, flags=re.M).split())


@functools.lru_cache(maxsize=256)
def findings_matching(error: str) -> tuple[Expectation, ...]:
    """Return the known findings whose words the error has, whatever the versions."""
    text = searchable_text(error)
    return tuple(e for e in known_findings().values() if any(re.search(each, text) for each in error_patterns(e)))


def with_resemblances(results: Results) -> Results:
    """Give each unexpected error in the results the ids of the known findings that it resembles."""
    findings = [
        f if f.expected else revise(f, resembles=tuple(_matching_ids(f.verdict, f.example, results)))
        for f in results.findings
    ]
    unexplained = {r.key for r in results.results if r.verdict != "pass" and r.is_counted and not r.findings}
    rows = [
        revise(r, resembles=tuple(_matching_ids(r.verdict, r, results))) if r.key in unexplained else r
        for r in results.results
    ]
    return revise(results, findings=tuple(findings), results=tuple(rows))


def ids_matching_load_error(error: str, load: StackInfo) -> Iterator[str]:
    """Match the error of a load when nothing is known of the stack that saved the checkpoint."""
    for entry in findings_matching(error):
        if entry.verdict == "load-error" and any(block.admits("load", load) for block in entry.where):
            yield entry.id


def _matching_ids(verdict: Verdict, seen: Example | Result, results: Results) -> Iterator[str]:
    if verdict not in ("save-error", "load-error"):
        return
    error = f"{seen.traceback if isinstance(seen, Example) else ''}\n{seen.detail}"
    stacks = results.stacks.get(seen.save or ""), results.stacks[seen.load]
    yield from ids_matching(verdict, error, stacks, seen.save_on, seen.load_on)


def ids_matching(
    verdict: Verdict,
    error: str,
    stacks: tuple[StackInfo | None, StackInfo],
    save_on: Topology | None,
    load_on: Topology,
) -> Iterator[str]:
    """The versions and the topologies must fit too, as far as they are known. `check` does not know who saved."""
    save, load = stacks
    move = frozenset(topology_features(save_on, load_on)) if save_on else None

    def fits(block: Where) -> bool:
        return (not save or block.admits("save", save)) and (verdict == "save-error" or block.admits("load", load))

    for entry in findings_matching(error):
        if entry.verdict == verdict and any(map(fits, entry.where)) and (move is None or entry.allows_move(move)):
            yield entry.id
