"""The grid and the findings, for a terminal or a CI log."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from compat.model.results import Finding, Results
from compat.model.setup import PARTS
from compat.model.verdicts import COMPARED
from compat.report.cells import axes, describe_cells, legend_text, summarise
from compat.report.versions import version_lines

COLOURS = {"pass": "green", "changed": "yellow", "corrupt": "bold white on red", "unsupported": "dim", "missing": "dim"}
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console() -> Console:
    """Keys and errors are text: no markup, and no emoji codes."""
    plain = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not plain.is_terminal:
        plain.width = 260
    return plain


def printable(text: str) -> str:
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    console().print(table, soft_wrap=False)


def finding_lines(finding: Finding, results: Results) -> list[str]:
    causes = ", ".join(dict.fromkeys(place.cause for place in finding.occurrences))
    tags = {"flaky": finding.flaky, "guard rail": finding.guard, "pitfall": finding.pitfall}
    notes = [tag for tag, holds in tags.items() if holds]
    notes.append(f"cause: {causes}")
    lines = [f"{finding.verdict}: {finding.title} [{', '.join(notes)}]"]
    if not finding.expected:
        example = finding.example
        move = f"{example.save} on {example.save_on} -> {example.load} on {example.load_on}"
        lines.append(f"    {move}: {example.detail[:600]}")
        if len(results.cells) > 1:
            lines.append(f"    {describe_cells([place.cell for place in finding.occurrences], list(results.stacks))}")
    return lines


def print_loads(results: Results, folder: Path) -> None:
    """The results of loading one checkpoint in several places."""
    rows = ((r.load, results.stacks[r.load].summary, r.load_on, r.verdict, r.detail) for r in results.results)
    print_table(("Stack", "Versions", "On", "Verdict", "Detail"), rows)
    for line in version_lines(results):
        console().print(printable(line))
    console().print(f"Report: {folder / 'index.html'}")


def _print_workloads(results: Results) -> None:
    """Moves with the same verdicts share a row."""
    moves: dict[tuple[str, ...], list[str]] = {}
    for result in results.results:
        if result.workload and result.parts:
            verdicts = (result.parts.get(part, "-") for part in PARTS)
            moves.setdefault((result.workload, *verdicts), []).append(str(result.move))
    if moves:
        rows = ((name, ", ".join(moves[name, *verdicts]), *verdicts) for name, *verdicts in moves)
        print_table(("Workload", "Moves", *(part.capitalize() for part in PARTS)), rows)


def print_results(results: Results, folder: Path) -> None:
    out, cells = console(), summarise(results)
    saves, loads = axes(results)
    for line in version_lines(results):
        out.print(printable(line))
    shown = {cell: Text(f"{c.mark} {c.score}", COLOURS.get(c.state, "red")) for cell, c in cells.items()}
    print_table(("save \\ load", *loads), ([save, *(shown.get((save, load), "") for load in loads)] for save in saves))
    out.print(f"The worst that each change of stack does ({legend_text(cells)}), and how many of its results pass.")
    if len(cells) == 1:
        _print_workloads(results)
    for expected, heading in ((True, "Expected findings"), (False, "UNEXPECTED FINDINGS")):
        if chosen := [finding for finding in results.findings if finding.expected == expected]:
            out.print(f"\n{heading} ({len(chosen)})", style="bold")
        for finding in chosen:
            lines = finding_lines(finding, results)
            if not expected and finding.example.files:
                lines.append(f"    script: {folder / 'findings' / finding.id}")
            out.print(printable("\n".join(f"  {line}" for line in lines)))
    for stale in results.stale:
        out.print(
            f"Stale expectation {stale.id}: no match when {describe_cells(list(stale.cells), list(results.stacks))}"
        )
    verdict = "unsupported" if all(r.verdict == "unsupported" for r in results.results) else "harness-error"
    for detail, count in Counter(r.detail for r in results.results if r.verdict == verdict).most_common(10):
        out.print(printable(f"{verdict} ({count} results): {detail}"), style="red")
    counts = Counter("refused as it should be" if r.is_refusal else r.verdict for r in results.results)
    totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    out.print(f"\n{len(results.results)} results in {results.run.seconds:.0f} s: {totals or 'none'}")
    if not any(result.verdict in COMPARED for result in results.results):
        out.print("Nothing could be compared.")
    out.print(f"Report: {folder / 'index.html'}")
