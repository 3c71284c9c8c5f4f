"""The versions behind a run: those that it depends on, and those in which its two sides differ."""

from collections.abc import Iterator

from compat.model.results import Results
from compat.stacks.projects.builds import DRIVER

MOST_CELLS = 4  # beyond these, each stack's own line has to do


def version_lines(results: Results, with_changes: bool = True) -> Iterator[str]:
    for label, info in results.stacks.items():
        if info.packages:
            yield f"{label}: {info.summary}"
        yield from (f"{label}: {note}" for note in info.notes)
    cells = [cell for cell in results.cells if cell[0] != cell[1]]
    for save, load in cells if with_changes and len(cells) <= MOST_CELLS else ():
        before, after = results.stacks[save].packages, results.stacks[load].packages
        names = [
            name for name in before if after.get(name, before[name]) != before[name] and not DRIVER.fullmatch(name)
        ]
        if names:
            yield f"From {save} to {load}, these change: " + ", ".join(f"{n} {before[n]} to {after[n]}" for n in names)
