"""What the verdicts of each cell come to, and cells in words."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from compat.model.results import Cell, Finding, Result, Results
from compat.model.runtimes import RUNTIMES
from compat.model.verdicts import FAILURES, Verdict
from compat.report.words import state_of_finding


@dataclass
class CellSummary:
    counts: Counter[Verdict] = field(default_factory=Counter)  # without guard rails and workarounds
    breaks: list[Finding] = field(default_factory=list)  # works until the stack changes, or is unexpected
    reshards: list[Finding] = field(default_factory=list)  # works until the topology changes
    never_worked: list[Finding] = field(default_factory=list)
    finished: bool = True

    @property
    def state(self) -> str:
        """The worst that the change of stack does. A cell that did not finish is never shown as passing."""
        mostly_refused = self.counts["load-error"] > self.counts.total() / 2
        if mostly_refused and any(finding.verdict == "load-error" for finding in self.breaks):
            return "load-error"  # which matters more than what happens to the little that loads
        if self.breaks:
            return min((finding.verdict for finding in self.breaks), key=FAILURES.index)
        if not self.finished or not self.counts:
            return "missing"
        if self.counts["harness-error"]:
            return "harness-error"
        # A failure that no finding accounts for cannot be put down to something else.
        if self.counts["pass"] and (self.reshards or self.never_worked or not any(self.counts[v] for v in FAILURES)):
            return "pass"
        return next((verdict for verdict in FAILURES if self.counts[verdict]), "unsupported")

    @property
    def shown_state(self) -> str:
        states = {state_of_finding(finding) for finding in self.breaks}
        return (
            "diverges" if self.state == "corrupt" and "diverges" in states and "corrupt" not in states else self.state
        )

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
        is_apart = finding.guard or (finding.is_of_a_fault and not results.is_of_faults)
        for place in () if is_apart else finding.occurrences:
            summary = cells.setdefault(place.cell, CellSummary())
            if not finding.expected or (place.by_the_move and place.cause != "topology"):
                summary.breaks.append(finding)
            else:
                (summary.reshards if place.by_the_move else summary.never_worked).append(finding)
    return cells


def by_topologies(summary: CellSummary, results: Iterable[Result]) -> dict[tuple[str | None, str], CellSummary]:
    """The results of one cell. Here a finding that needs the change of topology counts too."""
    parts: dict[tuple[str | None, str], CellSummary] = {}
    for result in (result for result in results if result.is_counted):
        part = parts.setdefault((result.save_on, result.load_on), CellSummary(finished=summary.finished))
        part.counts["pass" if result.is_refusal else result.verdict] += 1
        for ours, theirs in (
            (part.breaks, summary.breaks + summary.reshards),
            (part.never_worked, summary.never_worked),
        ):
            ours += [finding for finding in theirs if finding.id in result.findings and finding not in ours]
    return parts


def axes(results: Results) -> tuple[list[str], list[str]]:
    saves, loads = ({cell[side] for cell in results.cells} for side in (0, 1))
    return [label for label in results.stacks if label in saves], [label for label in results.stacks if label in loads]


def blocks(cells: list[Cell], order: list[str]) -> list[tuple[list[str], list[str]]]:
    """The cells as rectangles: savers that fail with the same loaders go together."""
    by_loads: dict[tuple[str, ...], list[str]] = {}
    for save in order:
        if loads := tuple(load for load in order if (save, load) in cells):
            by_loads.setdefault(loads, []).append(save)
    return [(saves, list(loads)) for loads, saves in by_loads.items()]


def runs_of(labels: list[str], order: list[str]) -> list[list[str]]:
    """Adjacent stacks go together."""
    runs: list[list[str]] = []
    for label in labels:
        adjacent = runs and order.index(label) == order.index(runs[-1][-1]) + 1
        if adjacent and _series(label) == _series(runs[-1][-1]):
            runs[-1].append(label)
        else:
            runs.append([label])
    return runs


def _series(label: str) -> str:
    """The framework that a stack's name begins with, if any."""
    return next(filter(label.startswith, RUNTIMES), "")


def describe_cells(cells: list[Cell], order: list[str], name: Callable[[str], str] = str) -> str:
    def spans(labels: list[str]) -> str:
        return ", ".join(" to ".join(map(name, dict.fromkeys((run[0], run[-1])))) for run in runs_of(labels, order))

    return "; ".join(f"saved by {spans(saves)}, loaded by {spans(loads)}" for saves, loads in blocks(cells, order))
