"""Write the Markdown documents: summary.md for a run, and releases.md for the sweeps."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from packaging.version import Version

from compat.answers.question import release_in
from compat.model.measurements import Measurements, Span, Table
from compat.model.results import Finding, Results
from compat.model.wording import join_with_and
from compat.report.cells import axes, describe_cells
from compat.report.contents import Report
from compat.report.fault_table import fault_table
from compat.report.loss_chart import loss_table
from compat.report.rehearsal_data import RehearsalView
from compat.report.templates import xml_safe
from compat.report.trainer_table import trainer_table
from compat.report.words import stack_title, version_lines
from compat.stacks.catalog import as_pins, public_versions
from compat.subjects.workloads import catalog
from compat.worker.messages import shorten_error

MOST_STEPS_LISTED = 20
News = tuple[str, dict[str, str]]  # a heading, and facts by their names


def summary_markdown(report: Report) -> str:
    if report.results.rehearsal:
        return "\n\n".join(_rehearsal_blocks(RehearsalView(report.results, report.results.rehearsal))) + "\n"
    results, cells = report.results, report.grid
    (saves, loads), order = axes(results), list(results.stacks)
    rows = [["save ↓ load →", *map(escape, loads)]]
    for save in saves:
        marks = (f"{cell.mark} {cell.note}" if (cell := cells.get((save, load))) else "" for load in loads)
        rows.append([escape(save), *marks])
    lines = ["# ckpt-compat"]
    if news := list(news_of(report)):
        lines += ["", "## Unexpected findings", ""]
    for heading, facts in news:
        lines.append(f"- {escape(heading)}")
        lines += [f"  - {name}: {escape(text)}" for name, text in facts.items() if text]
    if not (results.is_fault_run or results.has_only_trainers):
        lines += ["", "## The grid", "", *table_lines(rows), "", report.caption]
    if results.faults:
        fault_rows = [list(map(escape, row)) for row in fault_table(results)]
        lines += ["", "## Kills and damage", "", *table_lines(fault_rows)]
    if results.trainers:
        lines += ["", "## Real trainers", "", _text_table(trainer_table(results.trainers))]
    sections = {
        "Missing cells": [describe_cells(results.unfinished, order)] if results.unfinished else [],
        "Harness errors": list(dict.fromkeys(r.detail for r in results.results if r.verdict == "harness-error"))[:10],
        "Since the previous run": [f"{change.change}: {change.title}" for change in results.changes],
        "Stale expectations": [f"{stale.id}: {describe_cells(stale.cells, order)}" for stale in results.stale],
        "Expected findings": [f"{each.verdict}: {each.title}" for each in results.findings if each.expected],
        "Models that could not be measured": _unmeasured_models(results),
        "Stacks": list(version_lines(results)),
    }
    for heading, items in sections.items():
        lines += ["", f"## {heading}", "", *(f"- {escape(item)}" for item in items)] if items else []
    return "\n".join(lines) + "\n"


def _unmeasured_models(results: Results) -> list[str]:
    """List the models without a verdict within a stack, each with its reason."""
    within = (each for each in results.results if each.model and each.save == each.load)
    return list(dict.fromkeys(f"{r.load}, {r.model}: {r.detail}" for r in within if r.verdict == "unsupported"))


def _rehearsal_blocks(view: RehearsalView) -> Iterator[str]:
    rehearsal = view.rehearsal
    yield "# ckpt-compat: does my run resume?"
    yield f"**{view.answer}**. {escape(' '.join([rehearsal.summary, *view.notes]))}"
    yield _text_table([[part[field] for part in view.parts] for field in ("title", "said")])
    if view.differences:
        yield "## What does not come back"
    for each in view.differences:
        name = f"**{each['lost']}**{' (allowed)' * each['is_allowed']}"
        yield f"- {name}, at {each['place']}: {escape(each['detail'])}"
        yield from [f"  {escape(each['cure'])}"] if each["cure"] else []
    if rehearsal.output:
        yield from ("## The command's last lines", _fenced(rehearsal.output))
    for each in view.known:
        yield f"This error matches the known finding `{each['id']}`: {escape(each['title'])}"
        yield _bullets([each["reason"], f"When: {each['range']}", *each["cures"], each["advice"], each["upstream"]])
    headings, *steps = loss_table(rehearsal)
    if steps:
        # The steps just after the save are the ones that tell.
        before = sum(int(row[0].replace(",", "")) < (rehearsal.saved_at or 0) for row in steps)
        listed = steps if len(steps) <= MOST_STEPS_LISTED else steps[max(before - 2, 0) :][:MOST_STEPS_LISTED]
        yield from ("## The loss at each step", _text_table([headings, *listed]))
        yield from [f"The page has all {len(steps):,} steps."] if listed != steps else []
    if view.kills:
        kills = [[kill["before"], kill["said"], kill["detail"]] for kill in view.kills]
        yield from ("## Kills", view.survival, _text_table([["Killed before", "The run", "The restart"], *kills]))
    if rehearsal.remarks:
        yield from ("## Remarks", _bullets(rehearsal.remarks))
    yield "## What ran"
    for title, command in (("The first run:", rehearsal.start), ("The restart:", rehearsal.restart)):
        yield from (title, _fenced(command)) if command else ()
    yield _text_table([["", "Saved with", "Resumed with"], *view.versions])
    yield from [_bullets(view.stack_notes)] if view.stack_notes else []


def _text_table(rows: list[list[str]]) -> str:
    return "\n".join(table_lines([list(map(escape, row)) for row in rows]))


def _bullets(items: Iterable[str | None]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items if item)


def _fenced(text: str) -> str:
    """Put the text in a code block that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{xml_safe(text).rstrip()}\n{fence}"


def news_of(report: Report) -> Iterator[News]:
    """Yield each unexpected finding with its package, its range and its script."""
    results = report.results
    for finding in (finding for finding in results.findings if not finding.expected):
        cells = [place.cell for place in finding.occurrences]
        facts = {
            "Seen": shorten_error(finding.example.detail, 300),
            "Package": _suspect_packages(finding, results),
            "Range": describe_cells(cells, list(results.stacks), lambda each: stack_title(each, results.stacks[each])),
            "Script": f"findings/{finding.id}/reproduce.py" if finding.example.files else "",
        }
        yield f"{finding.verdict}: {finding.title}", facts
    yield from _sweep_news(report.measurements)


def _suspect_packages(finding: Finding, results: Results) -> str:
    """Name the packages that changed in the first stack that shows the finding where the one before does not."""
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
            versions = ((name, release_in(old, name) or "none", release_in(new, name) or "none") for name in names)
            changes = [f"{name} ({one} to {other})" for name, one, other in versions if one != other]
            return f"{'one of ' if len(changes) > 1 else ''}{join_with_and(changes)}"
    return ""


def _sweep_news(measurements: Measurements) -> Iterator[News]:
    """Yield each symptom of the sweeps that no known finding accounts for."""
    for sweep in measurements.sweeps.values():
        stacks, ranges, commands = list(sweep.stacks.values()), defaultdict(list), {}
        for table in sweep.tables:
            names = catalog().workloads[table.workload].rests_on(sweep.framework)
            for start, row, cells in zip(table.rows, sweep.spans(table.rows), table.cells, strict=True):
                columns = (
                    [(start, row)] if table.own_only else zip(table.columns, sweep.spans(table.columns), strict=True)
                )
                for (first, column), cell in zip(columns, cells, strict=True):
                    for symptom in () if cell is None else table.verdicts[cell].unlisted:
                        key = f"{table.workload}, in the sweep: {symptom}"
                        ranges[key].append(f"saved by {span_in_words(row)}, loaded by {span_in_words(column)}")
                        held = (public_versions(stacks[at].packages) for at in (start, first))
                        save, load = (",".join(as_pins({n: each[n] for n in names if n in each})) for each in held)
                        commands[key] = f"ckpt-compat run --save {save} --load {load} {_options_of(table)}"
        for heading, spans in ranges.items():
            facts = {
                "Package": f"{sweep.library}, or one that had to move with it",
                "Range": "; ".join(dict.fromkeys(spans)),
            }
            yield heading, facts | {"Script": f"{commands[heading]} writes it"}


def _options_of(table: Table) -> str:
    model = f" --model {table.model.partition('.')[0]}" if table.model else ""
    return f"--workload {table.workload}{model} --save-on {table.save_on} --load-on {table.load_on}"


def span_in_words(span: Span) -> str:
    return " to ".join(dict.fromkeys(span))


def table_lines(rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])]


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~!$@:])", r"\\\1", " ".join(xml_safe(text).split()))
