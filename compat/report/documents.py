"""Render a report as its documents: index.html, grid.svg and junit.xml."""

from collections import defaultdict
from dataclasses import dataclass
from xml.etree import ElementTree

from compat.findings.recognition import hints_of
from compat.model.rehearsal import Rehearsal
from compat.model.results import Result
from compat.model.setup import Move
from compat.model.verdicts import Word
from compat.report.cells import axes
from compat.report.contents import Report
from compat.report.explanations import match_lines
from compat.report.rehearsal_checks import checks_of
from compat.report.rehearsal_data import RehearsalView
from compat.report.site import one_file
from compat.report.templates import PAGE, template, xml_safe
from compat.report.words import LABELS, MARKS, MOVES
from compat.subjects.workloads import catalog

# The layout of grid.svg, in pixels. LEFT and TOP leave room for a panel's labels.
WIDTH, STEP, LEFT, TOP, GAP = 940, 20, 68, 88, 20
BARS: tuple[Move, ...] = ("fewer", "more", "resplit")


@dataclass(frozen=True)
class Square:
    save: str
    load: str
    row: int
    column: int
    word: str
    bars: dict[Move, Word]  # the moves whose answer differs from `word`


@dataclass(frozen=True)
class Panel:
    """A panel is one workload's small grid in grid.svg."""

    workload: str
    title: str
    x: int
    y: int
    saves: list[str]
    loads: list[str]
    squares: list[Square]

    @property
    def bottom(self) -> int:
        return self.y + TOP + STEP * len(self.saves)


def page(report: Report) -> str:
    if rehearsal := report.results.rehearsal:
        style = "\n".join((PAGE / name).read_text(encoding="utf-8") for name in ("style.css", "rehearsal.css"))
        shown = RehearsalView(report.results, rehearsal).template_data
        return xml_safe(template("rehearsal.html").render(shown, style=style))
    return one_file(report)


def svg(report: Report) -> str:
    known = {"stacks": report.results.stacks, "labels": LABELS, "marks": MARKS}
    if rehearsal := report.results.rehearsal:
        text = template("rehearsal.svg").render(RehearsalView(report.results, rehearsal).template_data)
    elif report.workloads:
        layout = {"WIDTH": WIDTH, "STEP": STEP, "LEFT": LEFT, "TOP": TOP, "BARS": BARS}
        text = template("workloads.svg").render(known, panels=_panels(report), layout=layout, move=MOVES[report.move])
    else:
        (saves, loads), shown = axes(report.results), {each.state for each in report.grid.values()}
        legend = [(state, MARKS[state], label) for state, label in LABELS.items() if state in shown]
        text = template("grid.svg").render(known, cells=report.grid, saves=saves, loads=loads, legend=legend)
    return xml_safe(text) + "\n"


def opening_svg(report: Report) -> str:
    """Draw only the workload that a site's grid opens on, large enough for a README."""
    if not report.workloads:
        return svg(report)
    known = {"stacks": report.results.stacks, "labels": LABELS, "marks": MARKS, "move": MOVES[report.move]}
    return xml_safe(template("opening.svg").render(known, panel=_panels(report)[0])) + "\n"


def _panels(report: Report) -> list[Panel]:
    """Lay the panels out in rows. Workloads with the same stacks share a row, as far as they fit."""
    answers = {
        cell: {move: report.answers(cell, move) for move in (report.move, *report.moves(cell))} for cell in report.grid
    }
    found: list[Panel] = []
    x, y = 14, 70
    for name in report.workloads:
        cells = [cell for cell in answers if name in answers[cell][report.move]]
        saves, loads = axes(report.results, cells)
        squares = []
        for save, load in cells:
            words = {move: by_name[name].word for move, by_name in answers[save, load].items()}
            word = "unsupported" if answers[save, load][report.move][name].is_absent else words[report.move]
            bars = {move: words[move] for move in BARS if words.get(move, word) != word != "unsupported"}
            squares.append(Square(save, load, saves.index(save), loads.index(load), word, bars))
        width = max(LEFT + STEP * len(loads), 260) + GAP
        if found and (x + width - GAP > WIDTH or found[-1].saves != saves):
            x, y = 14, max(panel.bottom for panel in found) + GAP
        found.append(Panel(name, catalog().workloads[name].title, x, y, saves, loads, squares))
        x += width
    return found


def junit(report: Report) -> str:
    """Return JUnit XML in which an unexpected finding fails, and an expected one is skipped with its reason."""
    results = report.results
    if results.rehearsal:
        return _rehearsal_junit(results.rehearsal, results.run.seconds)
    unexpected = {finding.id for finding in results.findings if not finding.expected}
    known = {finding.id for finding in results.findings if finding.expected}
    by_cell: dict[str, list[Result]] = defaultdict(list)
    for result in results.results:
        by_cell[f"{result.save or 'file'} to {result.load}"].append(result)
    root = ElementTree.Element("testsuites", name="ckpt-compat")
    unfinished = [f"{save} to {load}" for save, load in results.unfinished]
    for name in dict.fromkeys([*by_cell, *unfinished]):
        suite = ElementTree.SubElement(root, "testsuite", name=name)
        for result in by_cell[name]:
            title = f"{result.case} {result.save_on or ''} to {result.load_on}"
            test = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
            excused = known.intersection(result.findings) and not unexpected.intersection(result.findings)
            tag = "skipped" if excused or result.verdict == "unsupported" or result.workaround else "failure"
            if result.verdict != "pass" and not result.is_refusal:
                tag = "error" if result.verdict == "harness-error" else tag
                ElementTree.SubElement(test, tag, message=f"{result.verdict}: {result.detail}")
        if name in unfinished:
            test = ElementTree.SubElement(suite, "testcase", classname=name, name="the cell ran to its end")
            ElementTree.SubElement(test, "error", message="results are missing")
    return _with_counts(root)


def _rehearsal_junit(rehearsal: Rehearsal, seconds: float) -> str:
    root = ElementTree.Element("testsuites", name="ckpt-compat")
    suite = ElementTree.SubElement(root, "testsuite", name="rehearsal", time=f"{seconds:.3f}")
    context = [f"start: {rehearsal.start}", f"restart: {rehearsal.restart}", rehearsal.output]
    context += match_lines(hints_of([rehearsal]))
    for check in checks_of(rehearsal):
        test = ElementTree.SubElement(suite, "testcase", classname="rehearsal", name=check.name)
        if check.fails:
            failure = ElementTree.SubElement(test, "failure", message=check.detail)
            failure.text = "\n".join(filter(None, [check.detail, *context]))
        elif check.excuse:
            ElementTree.SubElement(test, "skipped", message=f"{check.excuse}: {check.detail}")
    return _with_counts(root)


def _with_counts(root: ElementTree.Element) -> str:
    """Count the outcomes in each suite, and return the document."""
    for suite in root:
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(count, str(len(suite.findall(f".//{tag}"))))
    return xml_safe(ElementTree.tostring(root, encoding="unicode")) + "\n"
