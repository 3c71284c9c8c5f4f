"""The page's two tables by stack: what each can hold, and what each loader does with a wrong target."""

from collections import defaultdict
from typing import Any

from compat.findings.expected import has_feature
from compat.model.results import Results
from compat.model.verdicts import FAILURES
from compat.subjects.trees.features import case_features
from compat.subjects.trees.values import KEY_WORDS

FEATURE_KINDS = ("dtype", "leaf", "scalar", "shape", "key", "in", "mode", "save-format", "save-option")
Table = dict[str, dict[str, dict[str, Any]]]


def feature_table(results: Results) -> Table:
    """Within one stack. A failure counts against a feature only if its finding needs that feature."""
    findings = {finding.id: finding for finding in results.findings}
    table: Table = defaultdict(dict)
    for result in results.results:
        if result.save != result.load or result.kind != "case" or result.case not in results.cases:
            continue
        for feature in case_features(results.cases[result.case]):
            if feature.partition(":")[0] not in FEATURE_KINDS or feature.removeprefix("dtype:") in KEY_WORDS:
                continue
            entry = table[feature].setdefault(result.load, {"state": "unsupported", "passed": 0, "failed": 0})
            alone = frozenset([feature])
            blamed = [
                findings[n] for n in result.findings if any(has_feature(alone, need) for need in findings[n].needs)
            ]
            if result.verdict == "pass":
                entry["passed"] += 1
                entry["state"] = "pass" if entry["state"] == "unsupported" else entry["state"]
            elif blamed:
                entry["failed"] += 1
                _note_worst(entry, blamed[0].verdict, blamed[0].id)
            elif result.verdict != "unsupported":
                entry["masked"] = True
    return {
        feature: table[feature]
        for feature in sorted(table, key=lambda f: (FEATURE_KINDS.index(f.partition(":")[0]), f))
    }


def guard_table(results: Results) -> Table:
    guards = {finding.id: finding for finding in results.findings if finding.guard}
    table: Table = defaultdict(dict)
    for result in results.results:
        case = results.cases.get(result.case)
        silent = [guards[name] for name in result.findings if name in guards]
        if case and case.guard and (result.is_refusal or silent):
            entry = table[case.guard].setdefault(result.load, {"state": "pass", "passed": 0, "failed": 0})
            entry["failed" if silent else "passed"] += 1
            if silent:
                _note_worst(entry, silent[0].verdict, silent[0].id)
    return dict(sorted(table.items()))


def _note_worst(entry: dict[str, Any], verdict: Any, finding: str) -> None:
    if entry["state"] not in FAILURES or FAILURES.index(verdict) < FAILURES.index(entry["state"]):
        entry.update(state=verdict, finding=finding)
