"""Write a sweep as releases.json, and as releases.md for people."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from compat.model.files import write_text
from compat.model.sweep import Answer, Family, FindingRange, Series, Span, Sweep, Table, sweep_in
from compat.report.documents import plain
from compat.report.ownership import check_replaceable, is_document, is_sweep, stamped

INTRODUCTION = """# Every release against every release

Each release, with the companions of its day, saved the weights and the training state of a small model. Every release
then loaded what every release had saved. Rows save and columns load, and neighbours that behave alike are one range.
✓ means that both came back bit for bit. A number refers to the notes under the tables.
"""
SIDES = {
    "both": "saved and loaded by",
    "load": "saved by `{}` and loaded by",
    "save": "loaded by `{}` and saved by",
}


def check_folder(folder: Path) -> None:
    check_replaceable(folder / "releases.json", is_sweep)
    check_replaceable(folder / "releases.md", is_document)


def publish_family(folder: Path, package: str, family: Family) -> None:
    """The other families that the folder holds stay."""
    check_folder(folder)
    others = sweep_in(folder).families
    sweep = Sweep(families=dict(sorted({**others, package: family}.items())))
    write_text(folder / "releases.json", sweep.model_dump_json() + "\n")
    sections = (line for name, each in sweep.families.items() for line in _family(name, each))
    write_text(folder / "releases.md", stamped("\n".join([INTRODUCTION, *sections])))


def describe_packages(versions: dict[str, str]) -> str:
    names = " and ".join(f"{name} {version}" for name, version in versions.items())
    return names if len(versions) == 1 else f"{names}, which cannot be moved apart"


def _family(package: str, family: Family) -> Iterator[str]:
    first, last = family.releases[0].version, family.releases[-1].version
    yield f"## {package}\n"
    yield f"{len(family.releases)} releases, from {first} to {last}, measured on {family.finished[:10]}.\n"
    for release in (release for release in family.releases if release.broken):
        yield f"- {release.version} does not install or import as of {release.day}: {plain(release.broken)}\n"
    notes: dict[str, int] = {}
    alike: dict[object, list[Table]] = {}
    for table in family.tables:
        alike.setdefault((table.workload, table.rows, table.columns, table.cells), []).append(table)
    for table, *others in alike.values():
        moves = ", and ".join(f"from {each.save_on} to {each.load_on}" for each in (table, *others))
        yield f"### {table.workload}, {moves}\n"
        yield from (_row(["", *map(_span, table.columns)]), _row(["---"] * (1 + len(table.columns))))
        for span, cells in zip(table.rows, table.cells, strict=True):
            texts = [_note(family.answers[cell]) for cell in cells]
            yield _row([f"**{_span(span)}**", *(str(notes.setdefault(t, len(notes) + 1)) if t else "✓" for t in texts)])
        yield ""
    yield from (f"{number}. {text}" for text, number in notes.items())
    if family.findings:
        yield f"\n### The findings that depend on the version of {package}\n"
        yield from (line for name, found in family.findings.items() for line in _finding(name, found))
    yield ""


def _note(answer: Answer) -> str:
    if set(answer.parts.values()) == {"pass"}:
        return ""
    parts = ", ".join(f"{part}: {verdict}" for part, verdict in answer.parts.items())
    causes = [*(f"`{name}`" for name in answer.findings), *map(plain, filter(None, [*answer.unlisted, answer.detail]))]
    return f"{parts.capitalize()}. {'; '.join(causes)}"


def _finding(name: str, found: FindingRange) -> Iterator[str]:
    yield f"- `{name}`" + ("" if found.series else ": no release shows it without a library that the sweep leaves out")
    for each in found.boundaries:
        change = f"{'comes' if each.comes else 'goes'} between {each.before} and {each.after}"
        side = "" if each.moving == "both" else f" on the side that {each.moving}s"
        yield f"  - It {change}{side}. Responsible: **{describe_packages(each.responsible)}**"
    yield from (f"  - {_series(each)}" for each in found.series)


def _series(series: Series) -> str:
    unclear = f". It cannot tell in {', '.join(map(_span, series.unclear))}" if series.unclear else ""
    return f"It shows when {SIDES[series.moving].format(series.other)} {', '.join(map(_span, series.shows))}{unclear}"


def _span(span: Span) -> str:
    return " to ".join(dict.fromkeys(span))


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
