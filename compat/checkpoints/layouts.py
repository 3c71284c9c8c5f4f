"""Apply the rules that all trainers' folders share: a file for each rank, and a tracker that names a step."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from compat.checkpoints.files import DamageError
from compat.checkpoints.item import Item
from compat.model.wording import count_of

STEP = re.compile(r"(?i)(?:(?:global_?|epoch=\d+-)?(step|iter|iteration|epoch)[-_=]?|(checkpoint|ckpt)[-_]?)?(\d+)")
RANK_IN_NAME = re.compile(r"(?i)(?!.*lora)(.*?(?:rng_state_|random_states_|process_(?=\d+-of-)|rank[-_]?))(\d+)(.*)")
BARE_RANK = re.compile(r"(\d+)(/.*|\.[a-z.]+)?")
WORLD_IN_NAME = re.compile(r"(?:world_size_|-of-)(\d+)")
# This is the rank along one axis of a mesh. Only the last of these axes grows with the world.
AXIS_IN_NAME = re.compile(r"(?i)(?<![a-z])(mp|tp|pp|ep|dp)[-_]?rank[-_]?(\d+)")


@dataclass(frozen=True)
class Folder:
    path: Path
    names: Sequence[str]
    items: Mapping[str, Item]  # they may lie at any depth, and are found by their paths from here
    is_step: bool

    def has(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name in self.names)

    def matches(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [match for name in self.names if (match := pattern.fullmatch(name))]


@dataclass(frozen=True)
class RankFiles:
    """The names of these files differ only in the number of a rank of the world."""

    before: str
    after: str
    ranks: frozenset[int]


@dataclass(frozen=True)
class ParallelFiles:
    """Each part of a model that is split over several ranks has such files."""

    what: str
    model_ranks: int
    data_ranks: int | None = None  # it is set if each copy of the model has files of its own
    cure: str = ""


@dataclass
class Layout:
    """A layout holds what the trainers' rules found in one folder."""

    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # it was saved without these on purpose
    gaps: list[str] = field(default_factory=list)  # the files are whole, but a resume needs more
    rank_files: list[RankFiles | ParallelFiles] = field(default_factory=list)
    checked: set[str] = field(default_factory=set)  # a trainer's own rule has dealt with the ranks in these names
    world: int | None = None  # the Trainer recorded this size

    def lacks(self, folder: Path, missing: Sequence[str], reason: str) -> None:
        if missing:
            more = f" and {count_of(len(missing) - 1, 'other')} are" if missing[1:] else " is"
            self.gaps.append(f"{folder / missing[0]}{more} missing, {reason}")


@dataclass(frozen=True)
class TrackedStep:
    """A tracker is the file in which a run names the step to resume from, and this is what it says."""

    step: Path | None = None
    rivals: Sequence[Path] = ()  # the same library saved these, whatever they are called
    gaps: Sequence[str] = ()


def read_tracker(tracker: Path) -> str:
    with tracker.open(errors="replace") as file:
        return file.read(1000).strip().replace("\0", "?")


def step_named_by(tracker: Path, steps: Sequence[tuple[int, Path]]) -> Path | None:
    """Return the step that a file, or a link, names by its name or its number."""
    if tracker.is_symlink() and STEP.fullmatch(tracker.readlink().name.partition(".")[0]):
        text = tracker.readlink().name
    elif tracker.is_file():
        text = Path(read_tracker(tracker)).name
    else:
        return None
    named = STEP.fullmatch(text)
    found = [path for _, path in steps if path.name == text]
    if found := found or [path for number, path in steps if named and number == int(named[3])]:
        return found[0]
    if named and not tracker.with_name(text).exists():
        raise DamageError(f"{tracker} names step {named[3]}, which is missing")
    return None


def check_rank_files(folder: Folder, layout: Layout) -> None:
    """Note a gap among the files that are numbered by rank."""
    names = [name for name in folder.names if name not in layout.checked]
    on_mesh = [name for name in names if any(axis.lower() != "dp" for axis, _ in AXIS_IN_NAME.findall(name))]
    _check_mesh_files(folder.path, on_mesh, layout)
    for files in _rank_files([name for name in names if name not in on_mesh]):
        stated = WORLD_IN_NAME.search(files.before) or WORLD_IN_NAME.search(files.after)
        recorded = layout.world if "rng_state" in files.before else None
        count = int(stated[1]) if stated else recorded or max(files.ranks) + 1
        layout.rank_files.append(files)
        layout.notes.append(f"{files.before}N{files.after} is there for {count_of(len(files.ranks), 'rank')}")
        if (first := next((rank for rank in range(count) if rank not in files.ranks), None)) is not None:
            layout.lacks(folder.path, [f"{files.before}{first}{files.after}"], f"though at least {count} ranks saved")
    if folder.is_step:
        _check_bare_ranks(folder, layout)
    if "rng_state.pth" in names:
        layout.rank_files.append(RankFiles("rng_state_", ".pth", frozenset()))


def _check_bare_ranks(folder: Folder, layout: Layout) -> None:
    """Note only a gap between two bare numbers, since they may count from 1, and may be stages."""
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


def _check_mesh_files(folder: Path, names: Sequence[str], layout: Layout) -> None:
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
