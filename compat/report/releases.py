"""Write releases.md, which shows every axis of the sweep."""

from collections import defaultdict
from collections.abc import Iterator

from compat.answers.fit import STAGES
from compat.model.files import revise
from compat.model.libraries import libraries
from compat.model.measurements import (
    Batch,
    FindingRange,
    FindingSeries,
    Measurements,
    Misfit,
    Table,
    Verdicts,
    starts_of_ranges,
)
from compat.model.numbering import Numbering
from compat.report.markdown import escape, span_in_words, table_lines

INTRODUCTION = """# Every release against every release

Each library moves by itself, while the others stay as far as they allow. A release saves a small model's run, and loads
one checkpoint of each class that its library's releases write. Rows save and columns load, and neighbours that behave
alike are one range. ✓ means that the weights and the training state came back bit for bit, and that the next step was
the same. A number refers to the notes under the tables. `ckpt-compat ask` puts these tables together for a lock file.
"""
SIDES = {"both": "saved and loaded by", "load": "saved by `{}` and loaded by", "save": "loaded by `{}` and saved by"}


def releases_markdown(measurements: Measurements) -> str:
    return "\n".join([INTRODUCTION, *(line for each in measurements.sweeps.values() for line in _sweep_lines(each))])


def describe_packages(versions: dict[str, str]) -> str:
    names = " and ".join(f"{name} {version}" for name, version in versions.items())
    return names if len(versions) == 1 else f"{names}, which cannot be moved apart"


def _sweep_lines(sweep: Batch) -> Iterator[str]:
    first, last = sweep.releases[0].version, sweep.releases[-1].version
    yield f"## {sweep.axis}\n"
    yield f"{len(sweep.releases)} releases, from {first} to {last}, measured on {sweep.date[:10]}.\n"
    for release in (release for release in sweep.releases if release.broken):
        yield f"- {release.version} does not install or import as of {release.day}: {escape(release.broken)}\n"
    yield from _beside_lines(sweep)
    notes = Numbering()
    alike: dict[str, list[Table]] = defaultdict(list)
    for table in sweep.tables:
        alike[table.model_dump_json(exclude={"move", "save_on", "load_on"})].append(table)
    for table, *others in alike.values():
        moves = ", and ".join(f"from {each.save_on} to {each.load_on}" for each in (table, *others))
        yield f"### {', '.join(filter(None, (table.workload, table.model, moves)))}\n"
        rows = [["", *(["Its own checkpoint"] if table.own_only else map(span_in_words, sweep.spans(table.columns)))]]
        for span, cells in zip(sweep.spans(table.rows), table.cells, strict=True):
            texts = ["Not measured." if cell is None else _note(table.verdicts[cell]) for cell in cells]
            rows.append([f"**{span_in_words(span)}**", *(str(notes[text] + 1) if text else "✓" for text in texts)])
        yield from (*table_lines(rows), "")
    yield from (f"{number + 1}. {text}" for text, number in notes.items())
    if sweep.ranges:
        yield f"\n### The findings that depend on the version of {sweep.library}\n"
        yield from (line for name, found in sweep.ranges.items() for line in _finding_lines(name, found))
    yield ""


def _beside_lines(sweep: Batch) -> Iterator[str]:
    """Say where each other library had to move, and which pairs do not work together."""
    names = (name for name in libraries() if name != sweep.library)
    stacks = list(sweep.stacks.values())
    for name in (name for name in names if any(name in each.packages for each in stacks)):
        versions = [each.packages.get(name, "none") for each in stacks]
        steps = (f"{versions[at]} from {sweep.releases[at].version}" for at in starts_of_ranges(versions))
        yield f"- Beside it, {name} was {', '.join(steps)}."
    yield from (f"- **{what}**, {then}: {escape(error)}" for what, then, error in misfit_sentences(sweep))
    yield ""


def misfit_sentences(sweep: Batch) -> Iterator[tuple[str, str, str]]:
    """Yield which releases do not work together, which release does, and the error."""
    for each, same in _like_misfits(sweep).items():
        pair = f"{', '.join(dict.fromkeys(same))} and {each.other} {each.fails_with}"
        yield f"{pair} do not {STAGES[each.stage]} together", f"and {each.works_with} does", each.error


def _like_misfits(sweep: Batch) -> dict[Misfit, list[str]]:
    """Return the releases that have each misfit, since dozens can stop working at one place."""
    found: dict[Misfit, list[str]] = {}
    for each in sweep.misfits:
        found.setdefault(revise(each, release="", workloads=()), []).append(each.release)
    return found


def _note(verdicts: Verdicts) -> str:
    if set(verdicts.parts.values()) == {"pass"}:
        return ""
    parts = ", ".join(f"{part}: {verdict}" for part, verdict in verdicts.parts.items())
    others = filter(None, [*verdicts.unlisted, verdicts.detail])
    causes = [*(f"`{name}`" for name in verdicts.findings), *map(escape, others)]
    return f"{parts.capitalize()}. {'; '.join(causes)}"


def _finding_lines(name: str, found: FindingRange) -> Iterator[str]:
    yield f"- `{name}`" + ("" if found.series else ": no release shows it without a library that the sweep leaves out")
    for each in found.boundaries:
        change = f"{'comes' if each.comes else 'goes'} between {each.before} and {each.after}"
        side = "" if each.moving == "both" else f" on the side that {each.moving}s"
        yield f"  - It {change}{side}. Responsible: **{describe_packages(each.responsible)}**"
    yield from (f"  - {describe_series(each)}" for each in found.series)


def describe_series(series: FindingSeries) -> str:
    unreached = ", ".join(map(span_in_words, series.unclear))
    unclear = f". The test did not get that far with {unreached}" if unreached else ""
    shows = ", ".join(map(span_in_words, series.shows))
    return f"It shows when {SIDES[series.moving].format(series.other)} {shows}{unclear}"
