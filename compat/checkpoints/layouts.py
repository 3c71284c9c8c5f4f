"""What the names in a folder show of the ranks that wrote it, whichever trainer that was."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from compat.checkpoints.identified import Identified
from compat.model.wording import count_of as counted

RANK_IN_NAME = re.compile(r"(?i)(?!.*lora)(.*?(?:rng_state_|random_states_|process_(?=\d+-of-)|rank[-_]?))(\d+)(.*)")
BARE_RANK = re.compile(r"(\d+)(/.*|\.[a-z.]+)?")
WORLD_IN_NAME = re.compile(r"(?:world_size_|-of-)(\d+)")
# The rank along one axis of a mesh. Only the last of these axes grows with the world.
AXIS_IN_NAME = re.compile(r"(?i)(?<![a-z])(mp|tp|pp|ep|dp)[-_]?rank[-_]?(\d+)")


@dataclass(frozen=True)
class Folder:
    path: Path
    names: Sequence[str]
    items: Mapping[str, Identified]  # at any depth, by their paths from here
    is_step: bool

    def has(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name in self.names)

    def matches(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [match for name in self.names if (match := pattern.fullmatch(name))]


@dataclass(frozen=True)
class RankFiles:
    """Files whose names differ only in the number of a rank of the world."""

    before: str
    after: str
    ranks: frozenset[int]

    def name(self, rank: int) -> str:
        return f"{self.before}{rank}{self.after}"


@dataclass(frozen=True)
class ParallelFiles:
    """Files for each part of a model that is split over several ranks."""

    what: str
    model_ranks: int
    data_ranks: int | None = None  # if each copy of the model has files of its own
    cure: str = ""


@dataclass
class Layout:
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what it was saved without, on purpose
    gaps: list[str] = field(default_factory=list)  # each is whole as a file, but a resume needs more
    rank_files: list[RankFiles | ParallelFiles] = field(default_factory=list)
    counted: set[str] = field(default_factory=set)  # names whose ranks a library's own rule has dealt with
    world: int | None = None  # as the Trainer recorded it

    def lacks(self, folder: Path, missing: Sequence[str], reason: str) -> None:
        if missing:
            more = f" and {counted(len(missing) - 1, 'other')} are" if missing[1:] else " is"
            self.gaps.append(f"{folder / missing[0]}{more} missing, {reason}")


def add_rank_files(folder: Folder, layout: Layout) -> None:
    """Hold the files that are numbered by rank to having no gap."""
    names = [name for name in folder.names if name not in layout.counted]
    on_mesh = [name for name in names if any(axis.lower() != "dp" for axis, _ in AXIS_IN_NAME.findall(name))]
    _add_mesh_files(folder.path, on_mesh, layout)
    for files in _rank_files([name for name in names if name not in on_mesh]):
        stated = WORLD_IN_NAME.search(files.before) or WORLD_IN_NAME.search(files.after)
        recorded = layout.world if "rng_state" in files.before else None
        count = int(stated[1]) if stated else recorded or max(files.ranks) + 1
        layout.rank_files.append(files)
        layout.notes.append(f"{files.before}N{files.after} is there for {counted(len(files.ranks), 'rank')}")
        if (first := next((rank for rank in range(count) if rank not in files.ranks), None)) is not None:
            layout.lacks(folder.path, [files.name(first)], f"though at least {count} ranks saved")
    if folder.is_step:
        _add_bare_ranks(folder, layout)
    if "rng_state.pth" in names:
        layout.rank_files.append(RankFiles("rng_state_", ".pth", frozenset()))


def _add_bare_ranks(folder: Folder, layout: Layout) -> None:
    """They may count from 1, and they may be stages, so only a gap between two of them shows anything."""
    numbers = {int(match[1]) for name in folder.items if (match := BARE_RANK.fullmatch(name))}
    if numbers and max(numbers) <= 2 * len(numbers):
        absent = [str(number) for number in range(min(numbers), max(numbers)) if number not in numbers]
        layout.lacks(folder.path, absent, f"though ranks or stages up to {max(numbers)} saved")


def _rank_files(names: Sequence[str]) -> Iterator[RankFiles]:
    families = defaultdict(set)
    for match in filter(None, map(RANK_IN_NAME.fullmatch, names)):
        families[match[1], match[3]].add(int(match[2]))
    for (before, after), ranks in families.items():
        # With more gaps than files, "rank" probably means something else.
        if "rank" not in before.lower() or max(ranks) < 2 * len(ranks):
            yield RankFiles(before, after, frozenset(ranks))


def _add_mesh_files(folder: Path, names: Sequence[str], layout: Layout) -> None:
    families: dict[str, set[tuple[int, ...]]] = defaultdict(set)
    for name in names:
        form = AXIS_IN_NAME.sub(lambda match: match[0].removesuffix(match[2]) + "N", name)
        families[form].add(tuple(int(number) for _, number in AXIS_IN_NAME.findall(name)))
    for form, places in families.items():
        axes = [axis.lower() for axis, _ in AXIS_IN_NAME.findall(form.replace("N", "0"))]
        sizes = [max(numbers) + 1 for numbers in zip(*places, strict=True)]
        if (absent := next((place for place in product(*map(range, sizes)) if place not in places), None)) is not None:
            where = ", ".join(f"{axis} rank {rank}" for axis, rank in zip(axes, absent, strict=False))
            layout.lacks(folder, [form], f"for {where}")
        data = sizes[axes.index("dp")] if "dp" in axes else None
        layout.rank_files.append(ParallelFiles(form, math.prod(sizes) // (data or 1), data))
