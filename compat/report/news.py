"""What is new in a run, for the top of its summary: each finding with its package, its range and its script."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from packaging.version import Version

from compat.model.results import Finding, Results
from compat.model.sweep import Span, Sweep
from compat.report.cells import describe_cells
from compat.report.words import listed, stack_title
from compat.worker.wire import shortened

News = tuple[str, dict[str, str]]  # a heading, and facts by their names


def news_of(results: Results, sweep: Sweep) -> Iterator[News]:
    for finding in (finding for finding in results.findings if not finding.expected):
        cells = [place.cell for place in finding.occurrences]
        facts = {
            "Seen": shortened(finding.example.detail, 300),
            "Package": _suspects(finding, results),
            "Range": describe_cells(cells, list(results.stacks), lambda each: stack_title(each, results.stacks[each])),
            "Script": f"findings/{finding.id}/reproduce.py" if finding.example.files else "",
        }
        yield f"{finding.verdict}: {finding.title}", facts
    yield from _of_the_sweep(sweep)


def _suspects(finding: Finding, results: Results) -> str:
    """What changed in the first stack that has it, on a side on which an earlier stack does not."""
    seen = {place.cell for place in finding.occurrences}
    clean = set(results.run.finished) - seen
    stacks = {label: info for label, info in results.stacks.items() if info.runtime and info.lead}
    order = sorted(stacks, key=lambda label: (str(stacks[label].runtime), Version(stacks[label].lead)))
    for before, after in itertools.pairwise(order):
        old, new = stacks[before], stacks[after]
        without = {tuple(before if label == after else label for label in cell) for cell in seen if after in cell}
        if new.runtime and old.runtime == new.runtime and without & clean:
            script = "".join(finding.example.files.values())
            names = dict.fromkeys([*new.runtime.suspects, *(name for name in new.used if name in script)])
            versions = (
                (name, *(each.packages.get(name, "none").partition("+")[0] for each in (old, new))) for name in names
            )
            changes = [f"{name} ({one} to {other})" for name, one, other in versions if one != other]
            return f"{'one of ' if len(changes) > 1 else ''}{listed(changes)}"
    return ""


def _of_the_sweep(sweep: Sweep) -> Iterator[News]:
    for package, family in sweep.families.items():
        found: dict[tuple[str, str], list[tuple[Span, Span, str]]] = defaultdict(list)
        for table in family.tables:
            on = f"--workload {table.workload} --save-on {table.save_on} --load-on {table.load_on}"
            for row, cells in zip(table.rows, table.cells, strict=True):
                for column, cell in zip(table.columns, cells, strict=True):
                    for fault in family.answers[cell].unlisted:
                        found[fault, table.workload].append((row, column, on))
        for (fault, workload), blocks in found.items():
            spans = (f"saved by {_span(row)}, loaded by {_span(column)}" for row, column, _ in blocks)
            row, column, on = blocks[-1]
            command = f"ckpt-compat run --save {package}=={row[1]} --load {package}=={column[1]} {on}"
            facts = {"Package": f"{package}, or a companion of its day", "Range": "; ".join(dict.fromkeys(spans))}
            yield f"{workload}, in the sweep: {fault}", facts | {"Script": f"{command} writes it"}


def _span(span: Span) -> str:
    return " to ".join(dict.fromkeys(span))
