"""Tabulate what each stack can save and load, and which wrong targets each library refuses."""

from collections import defaultdict
from typing import Any

from compat.findings.expectations import has_feature
from compat.model.case import Case
from compat.model.libraries import libraries_of_modules
from compat.model.results import Results
from compat.model.verdicts import FAILURES
from compat.subjects.trees.features import case_features
from compat.subjects.trees.source import KEY_WORDS

FEATURE_KINDS = ("dtype", "leaf", "scalar", "shape", "key", "in", "mode", "save-format", "save-option")
StackTable = dict[str, dict[str, dict[str, Any]]]


def feature_table(results: Results) -> StackTable:
    """Tell which features each stack can save and load. A failure counts only if its finding needs the feature."""
    findings = {finding.id: finding for finding in results.findings}
    table: StackTable = defaultdict(dict)
    for result in results.results:
        if result.save != result.load or result.kind != "case" or result.case not in results.cases:
            continue
        shown = [findings[name] for name in result.findings]
        for feature in case_features(results.cases[result.case]):
            if feature.partition(":")[0] not in FEATURE_KINDS or feature.removeprefix("dtype:") in KEY_WORDS:
                continue
            entry = table[feature].setdefault(result.load, {"state": "unsupported", "passed": 0, "failed": 0})
            alone = frozenset([feature])
            blamed = [each for each in shown if any(has_feature(alone, need) for need in each.needs)]
            if result.verdict == "pass":
                entry["passed"] += 1
                entry["state"] = "pass" if entry["state"] == "unsupported" else entry["state"]
            elif blamed:
                entry["failed"] += 1
                _note_worst(entry, blamed[0].verdict, blamed[0].id)
            elif result.verdict != "unsupported":
                entry["masked"] = True
    in_order = sorted(table, key=lambda feature: (FEATURE_KINDS.index(feature.partition(":")[0]), feature))
    return {feature: table[feature] for feature in in_order}


def guard_tables(results: Results) -> dict[str, StackTable]:
    """Tell which wrong targets each stack refuses, by the library that loads."""
    guards = {finding.id: finding for finding in results.findings if finding.guard}
    tables: dict[str, StackTable] = defaultdict(lambda: defaultdict(dict))
    for result in results.results:
        case = results.cases.get(result.case)
        silent = [guards[name] for name in result.findings if name in guards]
        if case and case.guard and (result.is_refusal or silent):
            table = tables[_loading_library(case)]
            entry = table[case.guard].setdefault(result.load, {"state": "pass", "passed": 0, "failed": 0})
            entry["failed" if silent else "passed"] += 1
            if silent:
                _note_worst(entry, silent[0].verdict, silent[0].id)
    return {library: dict(sorted(table.items())) for library, table in tables.items()}


def _loading_library(case: Case) -> str:
    modules = [name.partition(".")[0] for name in case.load.tree_format.imports[:1]]
    return min(libraries_of_modules(modules), default=case.load.runtime.lead_package)


def _note_worst(entry: dict[str, Any], verdict: Any, finding: str) -> None:
    if entry["state"] not in FAILURES or FAILURES.index(verdict) < FAILURES.index(entry["state"]):
        entry.update(state=verdict, finding=finding)
