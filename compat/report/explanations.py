"""Word what explains an error: the one cause that is sure, or else each that it may be, and how to tell."""

from collections.abc import Iterable, Iterator
from typing import Any

from compat.findings.common_errors import CommonError, Explanation, explanations
from compat.findings.known import advice_for, workaround_of
from compat.findings.recognition import Match
from compat.model.files import MATRIX
from compat.report.words import NATURES, cure_sentences, range_in_words
from compat.subjects.workloads import SEALING_CODE

NO_MATCH = (
    "No known cause matches. If a checkpoint does not load, `ckpt-compat check PATH` says whether its files are whole."
)


def known_matches(matches: Iterable[Match]) -> list[tuple[Match, Explanation]]:
    """Leave out a stored match that this release does not know."""
    return [(match, explanations()[match.id]) for match in matches if match.id in explanations()]


def advice_of(entry: Explanation) -> str:
    return entry.advice if isinstance(entry, CommonError) else advice_for(entry)


def match_lines(matches: Iterable[Match]) -> Iterator[str]:
    found = known_matches(matches)
    for match, entry in found:
        if match.sure:
            yield f"This error matches {_name_of(entry)}: {entry.title}"
            yield from _details(entry)
    if doubtful := [entry for match, entry in found if not match.sure]:
        yield "The error's words do not settle its cause." + " It may be one of these:" * bool(doubtful[1:])
    for entry in doubtful:
        yield f"It may be {_name_of(entry)}: {entry.title}"
        yield f"  How to tell: {entry.tell or 'see whether what follows is true of your job.'}"
        yield from _details(entry)


def matches_as_json(matches: Iterable[Match]) -> dict[str, Any]:
    fields = {"title", "reason", "tell", "upstream"}
    return {
        "matches": [
            {"id": match.id, "sure": match.sure, **entry.model_dump(include=fields), "advice": advice_of(entry)}
            for match, entry in known_matches(matches)
        ]
    }


def _name_of(entry: Explanation) -> str:
    if isinstance(entry, CommonError):
        return f"the common error {entry.id}"
    return f"the known finding {entry.id} ({NATURES[entry.nature]})"


def _details(entry: Explanation) -> Iterator[str]:
    yield f"  Why: {entry.reason}"
    if isinstance(entry, CommonError):
        yield f"  What to do: {entry.advice}"
        yield from [f"  Someone else met it: {entry.upstream}"] * bool(entry.upstream)
        return
    yield f"  When: {range_in_words(entry)}"
    yield from (f"  {line}" for line in cure_sentences(entry))
    if workaround := workaround_of(entry):
        yield f"  Workaround: {workaround.advice}"
        yield f"  Its code, as it was tested: {MATRIX / workaround.file}"
    elif entry.needs_a_fault:
        yield "  Workaround: resume from the step before it. `ckpt-compat check PATH` says which steps are whole."
        yield f"  To prevent it: {advice_for(entry)} Its code, as it was tested: {SEALING_CODE}"
    elif entry.advice:
        yield f"  Advice, not tested: {entry.advice}"
    yield from [f"  Upstream: {entry.upstream}"] * bool(entry.upstream)
