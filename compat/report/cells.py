"""Sum up the verdicts of each cell, and describe a set of cells in words."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from compat.model.results import Cell, Finding, Result, Results
from compat.model.runtimes import RUNTIMES
from compat.model.verdicts import FAILURES, Verdict
from compat.report.words import state_of_finding


@dataclass
class CellSummary:
    counts: Counter[Verdict] = field(default_factory=Counter)  # guard rails and workarounds are left out
    breaks: list[Finding] = field(default_factory=list)  # unexpected, or caused by the change of stack
    reshards: list[Finding] = field(default_factory=list)  # caused by the change of topology
    never_worked: list[Finding] = field(default_factory=list)
    finished: bool = True

    @property
    def state(self) -> str:
        """Return the worst verdict that the change of stack causes. An unfinished cell never passes."""
        mostly_refused = self.counts["load-error"] > self.counts.total() / 2
        if mostly_refused and any(finding.verdict == "load-error" for finding in self.breaks):
            return "load-error"  # this matters more than what happens to the few that load
        if self.breaks:
            return min((finding.verdict for finding in self.breaks), key=FAILURES.index)
        if not self.finished or not self.counts:
            return "missing"
        if self.counts["harness-error"]:
            return "harness-error"
        # The cell passes only if findings with another cause than the change of stack explain its failures.
        if self.counts["pass"] and (self.reshards or self.never_worked or not any(self.counts[v] for v in FAILURES)):
            return "pass"
        return next((verdict for verdict in FAILURES if self.counts[verdict]), "unsupported")

    @property
    def shown_state(self) -> str:
        is_lost = any(state_of_finding(finding) == "corrupt" for finding in self.breaks)
        return "diverges" if self.state == "corrupt" and self.breaks and not is_lost else self.state

    @property
    def score(self) -> str:
        ran = self.counts.total() - self.counts["unsupported"]
        return f"{self.counts['pass']}/{ran}" if ran else ""

    @property
    def sentence(self) -> str:
        if self.state == "missing":
            return "The run did not finish, so results are missing."
        ran, lost = self.counts.total() - self.counts["unsupported"], self.counts["harness-error"]
        text = f"{self.counts['pass']} of {ran} tests came back intact." if ran else "Nothing could be compared."
        return text + (f" {lost} failed on our side, so the answer is unknown." if lost else "")


def summarise(results: Results) -> dict[Cell, CellSummary]:
    unfinished = set(results.unfinished)
    cells = {cell: CellSummary(finished=cell not in unfinished) for cell in results.cells}
    for result in results.results:
        if result.save is not None and (result.is_counted or result.verdict == "harness-error"):
            cells[result.save, result.load].counts["pass" if result.is_refusal else result.verdict] += 1
    for finding in results.findings:
        is_apart = finding.guard or (finding.needs_a_fault and not results.is_fault_run)
        for place in () if is_apart else finding.occurrences:
            summary = cells.setdefault(place.cell, CellSummary())
            if not finding.expected or (place.is_caused_by_move and place.cause != "topology"):
                summary.breaks.append(finding)
            else:
                (summary.reshards if place.is_caused_by_move else summary.never_worked).append(finding)
    return cells


def by_topologies(summary: CellSummary, results: Iterable[Result]) -> dict[tuple[str | None, str], CellSummary]:
    """Split one cell's summary by pair of topologies. A finding that the topology causes then counts too."""
    pairs: dict[tuple[str | None, str], CellSummary] = {}
    caused = summary.breaks + summary.reshards
    for result in (result for result in results if result.is_counted):
        pair = pairs.setdefault((result.save_on, result.load_on), CellSummary(finished=summary.finished))
        pair.counts["pass" if result.is_refusal else result.verdict] += 1
        for ours, theirs in ((pair.breaks, caused), (pair.never_worked, summary.never_worked)):
            ours += [finding for finding in theirs if finding.id in result.findings and finding not in ours]
    return pairs


def axes(results: Results, cells: list[Cell] | None = None) -> tuple[list[str], list[str]]:
    """Return the stacks that save and the stacks that load, in all cells or in the given ones."""
    saves, loads = ({cell[side] for cell in (results.cells if cells is None else cells)} for side in (0, 1))
    return [label for label in results.stacks if label in saves], [label for label in results.stacks if label in loads]


def describe_cells(cells: Collection[Cell], order: list[str], name: Callable[[str], str] = str) -> str:
    """Return a text such as `saved by 0.4 to 0.6, loaded by 0.11`."""

    def spans(labels: Collection[str]) -> str:
        """Join the labels that follow each other in `order` and belong to one framework."""
        groups = itertools.groupby(order, lambda label: (label in labels, _framework_prefix(label)))
        chosen = (list(group) for (is_chosen, _), group in groups if is_chosen)
        return ", ".join(" to ".join(map(name, dict.fromkeys((each[0], each[-1])))) for each in chosen)

    by_loads: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for save in order:
        if loads := tuple(load for load in order if (save, load) in cells):
            by_loads[loads].append(save)
    return "; ".join(f"saved by {spans(saves)}, loaded by {spans(loads)}" for loads, saves in by_loads.items())


def _framework_prefix(label: str) -> str:
    return next(filter(label.startswith, RUNTIMES), "")
