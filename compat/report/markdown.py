"""Write the Markdown documents: summary.md for a run, and releases.md for the sweeps."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from packaging.version import Version

from compat.answers.question import release_in
from compat.model.measurements import Batch, FindingRange, FindingSeries, Measurements, Span, Table, Verdicts
from compat.model.results import Finding, Results
from compat.model.wording import join_with_and
from compat.report.cells import axes, describe_cells
from compat.report.contents import Numbering, Report
from compat.report.documents import xml_safe
from compat.report.fault_table import fault_table
from compat.report.loss_chart import loss_table
from compat.report.rehearsal_data import RehearsalView
from compat.report.trainer_table import trainer_table
from compat.report.words import stack_title, version_lines
from compat.worker.messages import shorten_error

INTRODUCTION = """# Every release against every release

Each release, with the companions of its day, saved the weights and the training state of a small model. Every release
then loaded what every release had saved. Rows save and columns load, and neighbours that behave alike are one range.
✓ means that both came back bit for bit. A number refers to the notes under the tables.
"""
SIDES = {"both": "saved and loaded by", "load": "saved by `{}` and loaded by", "save": "loaded by `{}` and saved by"}
MOST_STEPS_LISTED = 20
News = tuple[str, dict[str, str]]  # a heading, and facts by their names


def summary_markdown(report: Report) -> str:
    if report.results.rehearsal:
        return "\n\n".join(_rehearsal_blocks(RehearsalView(report.results, report.results.rehearsal))) + "\n"
    results, cells = report.results, report.grid
    (saves, loads), order = axes(results), list(results.stacks)
    rows = [["save ↓ load →", *map(_escape, loads)]]
    for save in saves:
        marks = (f"{cell.mark} {cell.note}" if (cell := cells.get((save, load))) else "" for load in loads)
        rows.append([_escape(save), *marks])
    lines = ["# ckpt-compat"]
    if news := list(news_of(report)):
        lines += ["", "## Unexpected findings", ""]
    for heading, facts in news:
        lines.append(f"- {_escape(heading)}")
        lines += [f"  - {name}: {_escape(text)}" for name, text in facts.items() if text]
    if not (results.is_fault_run or results.has_only_trainers):
        lines += ["", "## The grid", "", *_table(rows), "", report.caption]
    if results.faults:
        fault_rows = [list(map(_escape, row)) for row in fault_table(results)]
        lines += ["", "## Kills and damage", "", *_table(fault_rows)]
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
        lines += ["", f"## {heading}", "", *(f"- {_escape(item)}" for item in items)] if items else []
    return "\n".join(lines) + "\n"


def _unmeasured_models(results: Results) -> list[str]:
    """List the models without a verdict within a stack, each with its reason."""
    within = (each for each in results.results if each.model and each.save == each.load)
    return list(dict.fromkeys(f"{r.load}, {r.model}: {r.detail}" for r in within if r.verdict == "unsupported"))


def _rehearsal_blocks(view: RehearsalView) -> Iterator[str]:
    rehearsal = view.rehearsal
    yield "# ckpt-compat: does my run resume?"
    yield f"**{view.answer}**. {_escape(' '.join([rehearsal.summary, *view.notes]))}"
    yield _text_table([[part[field] for part in view.parts] for field in ("title", "said")])
    if view.differences:
        yield "## What does not come back"
    for each in view.differences:
        name = f"**{each['lost']}**{' (allowed)' * each['is_allowed']}"
        yield f"- {name}, at {each['place']}: {_escape(each['detail'])}"
        yield from [f"  {_escape(each['cure'])}"] if each["cure"] else []
    if rehearsal.output:
        yield from ("## The command's last lines", _fenced(rehearsal.output))
    for each in view.known:
        yield f"This error matches the known finding `{each['id']}`: {_escape(each['title'])}"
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
    return "\n".join(_table([list(map(_escape, row)) for row in rows]))


def _bullets(items: Iterable[str | None]) -> str:
    return "\n".join(f"- {_escape(item)}" for item in items if item)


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
    for library, sweep in measurements.sweeps.items():
        found: dict[tuple[str, str], list[tuple[Span, Span, str]]] = defaultdict(list)
        for table in sweep.tables:
            on = f"--workload {table.workload} --save-on {table.save_on} --load-on {table.load_on}"
            for row, cells in zip(sweep.spans(table.rows), table.cells, strict=True):
                for column, cell in zip(sweep.spans(table.columns), cells, strict=True):
                    for symptom in () if cell is None else table.verdicts[cell].unlisted:
                        found[symptom, table.workload].append((row, column, on))
        for (symptom, workload), blocks in found.items():
            spans = (f"saved by {_span(row)}, loaded by {_span(column)}" for row, column, _ in blocks)
            row, column, on = blocks[-1]
            command = f"ckpt-compat run --save {library}=={row[1]} --load {library}=={column[1]} {on}"
            facts = {"Package": f"{library}, or a companion of its day", "Range": "; ".join(dict.fromkeys(spans))}
            yield f"{workload}, in the sweep: {symptom}", facts | {"Script": f"{command} writes it"}


def releases_markdown(measurements: Measurements) -> str:
    return "\n".join([INTRODUCTION, *(line for each in measurements.sweeps.values() for line in _sweep_lines(each))])


def describe_packages(versions: dict[str, str]) -> str:
    names = " and ".join(f"{name} {version}" for name, version in versions.items())
    return names if len(versions) == 1 else f"{names}, which cannot be moved apart"


def _sweep_lines(sweep: Batch) -> Iterator[str]:
    first, last = sweep.releases[0].version, sweep.releases[-1].version
    yield f"## {sweep.library}\n"
    yield f"{len(sweep.releases)} releases, from {first} to {last}, measured on {sweep.date[:10]}.\n"
    for release in (release for release in sweep.releases if release.broken):
        yield f"- {release.version} does not install or import as of {release.day}: {_escape(release.broken)}\n"
    notes = Numbering()
    alike: dict[str, list[Table]] = defaultdict(list)
    for table in sweep.tables:
        alike[table.model_dump_json(exclude={"move", "save_on", "load_on"})].append(table)
    for table, *others in alike.values():
        moves = ", and ".join(f"from {each.save_on} to {each.load_on}" for each in (table, *others))
        yield f"### {', '.join(filter(None, (table.workload, table.model, moves)))}\n"
        rows = [["", *map(_span, sweep.spans(table.columns))]]
        for span, cells in zip(sweep.spans(table.rows), table.cells, strict=True):
            texts = ["Not measured." if cell is None else _note(table.verdicts[cell]) for cell in cells]
            rows.append([f"**{_span(span)}**", *(str(notes[text] + 1) if text else "✓" for text in texts)])
        yield from (*_table(rows), "")
    yield from (f"{number + 1}. {text}" for text, number in notes.items())
    if sweep.ranges:
        yield f"\n### The findings that depend on the version of {sweep.library}\n"
        yield from (line for name, found in sweep.ranges.items() for line in _finding_lines(name, found))
    yield ""


def _note(verdicts: Verdicts) -> str:
    if set(verdicts.parts.values()) == {"pass"}:
        return ""
    parts = ", ".join(f"{part}: {verdict}" for part, verdict in verdicts.parts.items())
    others = filter(None, [*verdicts.unlisted, verdicts.detail])
    causes = [*(f"`{name}`" for name in verdicts.findings), *map(_escape, others)]
    return f"{parts.capitalize()}. {'; '.join(causes)}"


def _finding_lines(name: str, found: FindingRange) -> Iterator[str]:
    yield f"- `{name}`" + ("" if found.series else ": no release shows it without a library that the sweep leaves out")
    for each in found.boundaries:
        change = f"{'comes' if each.comes else 'goes'} between {each.before} and {each.after}"
        side = "" if each.moving == "both" else f" on the side that {each.moving}s"
        yield f"  - It {change}{side}. Responsible: **{describe_packages(each.responsible)}**"
    yield from (f"  - {_describe_series(each)}" for each in found.series)


def _describe_series(series: FindingSeries) -> str:
    unclear = f". It cannot tell in {', '.join(map(_span, series.unclear))}" if series.unclear else ""
    return f"It shows when {SIDES[series.moving].format(series.other)} {', '.join(map(_span, series.shows))}{unclear}"


def _span(span: Span) -> str:
    return " to ".join(dict.fromkeys(span))


def _table(rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])]


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~!$@:])", r"\\\1", " ".join(xml_safe(text).split()))
