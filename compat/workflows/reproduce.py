"""The flow of `reproduce`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from compat.findings.elsewhere import findings_seen_elsewhere
from compat.findings.reproduce import reproduce
from compat.model.errors import UsageError
from compat.model.results import Finding, read_results
from compat.model.sweep import sweep_in
from compat.planning.config import read_config
from compat.planning.preparation import Say, built
from compat.planning.request import chosen_stacks
from compat.processes.pool import cores
from compat.processes.threads import in_threads
from compat.stacks.environments import Environment
from compat.stacks.references import is_reference


def reproduce_findings(
    results_file: Path, names: Sequence[str], own_stacks: Sequence[str], downloads: bool, say: Say
) -> Iterator[tuple[str, bool, str]]:
    """For each of these findings, or of all that the page has: its id, whether its script shows it, and its output."""
    seen = {finding.id: finding for finding in read_results(results_file).findings}
    others = findings_seen_elsewhere(sweep_in(results_file if results_file.is_dir() else results_file.parent), seen)
    findings = {finding.id: finding for finding in (*seen.values(), *others) if finding.example.files}
    if unknown := [name for name in names if name not in findings]:
        raise UsageError(f"{results_file} has no finding {unknown[0]} with a script")
    chosen = [findings[name] for name in names or findings]
    environments = None if downloads else _environments(chosen, own_stacks, say)
    return in_threads(lambda finding: (finding.id, *reproduce(finding, environments)), chosen, cores())


def _environments(findings: Sequence[Finding], own_stacks: Sequence[str], say: Say) -> dict[str, Environment]:
    config = read_config(None)
    [given] = chosen_stacks(config, own_stacks)
    labels = {label for f in findings for label in (f.example.save, f.example.load)} - {stack.label for stack in given}
    if unnamed := sorted(label for label in labels if not is_reference(label, config.own_stacks)):
        raise UsageError(f"stack {unnamed[0]} has no name here; give the path that the run had with --stack")
    [named] = chosen_stacks(config, sorted(labels))
    return {environment.label: environment for environment in built([*given, *named], say)}
