"""The exit status that results give."""

from collections.abc import Collection

from compat.model.results import Results
from compat.model.verdicts import COMPARED, FAILURES


def exit_status(results: Results, fail_on: Collection[str] = FAILURES) -> int:
    if any("harness-error" in (result.verdict, result.checked) for result in results.results):
        return 3
    unexpected = [finding.verdict for finding in results.findings if not finding.expected]
    # `check` and `verify` have results without findings.
    unexpected += [r.verdict for r in results.results if not (r.findings or r.is_refusal or r.workaround)]
    if any(verdict in fail_on for verdict in unexpected):
        return 1
    return 0 if says_something(results) else 1


def says_something(results: Results) -> bool:
    """Whether a state was compared, or a fault struck."""
    return any(
        result.verdict in COMPARED or (result.kind in ("kill", "damage") and result.verdict in FAILURES)
        for result in results.results
    )
