"""Decide where in the target of `convert` each item and each other file of the source goes."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import digits

from compat.checkpoints.checksums import CHECKSUMS
from compat.checkpoints.contents import Key, Leaf, matches, prefix_of
from compat.checkpoints.identified import Identified
from compat.checkpoints.inventory import Inventory
from compat.checkpoints.names import is_someone_elses
from compat.checkpoints.side_files import is_log, side_files
from compat.checkpoints.targets import TARGETS, Format
from compat.checkpoints.trackers import TRACKERS
from compat.worker.readers.shards import SHARD


@dataclass(frozen=True)
class Part:
    """One file or folder that a writer makes."""

    place: Path  # within the target
    leaves: Sequence[Leaf]  # with the keys that they have there
    item: Identified | None = None  # of the source, if the part stands for that one item
    prefix: tuple[Key, ...] = ()  # what the paths of its leaves start with, in the whole checkpoint

    @property
    def is_json(self) -> bool:
        return bool(self.item and self.item.kind == "json")

    @property
    def sources(self) -> list[Identified]:
        return list({leaf.item.path: leaf.item for leaf in self.leaves}.values())

    def writer(self, to: Format) -> str:
        """Return the module in worker/writers/ that makes it."""
        if self.item and self.item.is_one_array and [leaf.path for leaf in self.leaves] == ["checkpoint"]:
            return "orbax_array"
        return "json_file" if self.is_json else TARGETS[to].writer


@dataclass
class Arrangement:
    root: Path  # the folder of the source that the target stands for
    keeps_folders: bool = False
    parts: list[Part] = field(default_factory=list)
    copies: dict[Path, Path] = field(default_factory=dict)  # by their places within the target
    dropped: list[str] = field(default_factory=list)
    without_place: list[str] = field(default_factory=list)  # files that a resume may need
    left_behind: list[str] = field(default_factory=list)  # files that it does not

    def place_of(self, path: Path) -> Path | None:
        return path.relative_to(self.root) if self.keeps_folders and path.is_relative_to(self.root) else None


def arranged(
    source: Inventory,
    target: Path,
    to: Format,
    leaves: Sequence[Leaf],
    unchanged: Collection[Path],
    drops: Sequence[re.Pattern[str]],
) -> Arrangement:
    """Within one format, keep the source's folders. Otherwise, put all leaves into one state.

    `unchanged` has the paths of the items from which nothing is dropped or renamed.
    """
    found = Arrangement(_root(source, target))
    by_item = defaultdict(list)
    for leaf in leaves:
        by_item[leaf.item.path].append(leaf)
    own = [item for item in source.items if item.kind == TARGETS[to].kind and item.path in by_item]
    others = [item for item in source.items if item.kind != TARGETS[to].kind]
    is_file = target.suffix[1:].isalpha() if to == "torch" else to == "safetensors" == target.suffix[1:]
    found.keeps_folders = (
        bool(own)
        and source.path.is_dir()
        and not is_file
        and all(map(_stays_in_its_item, leaves))
        and all(item.kind == "json" or item.path in unchanged for item in others if item.path in by_item)
    )
    if found.keeps_folders:
        folder: Path | None = Path()
        for item in source.items:
            inner = [replace(leaf, keys=leaf.keys[len(prefix_of(item)) :]) for leaf in by_item[item.path]]
            is_spare = not inner and not item.has_arrays  # as the Trainer's arguments, which are not run unasked
            if item.path in unchanged and (item.kind != TARGETS[to].kind or is_spare):
                found.copies |= {file.relative_to(found.root): file for file in item.files}
            elif inner:
                found.parts.append(Part(_as_one_file(item).relative_to(found.root), inner, item, prefix_of(item)))
        markers = (
            file for file in source.markers if file.name != CHECKSUMS and not _is_of_dropped(file, source, found)
        )
        found.copies |= {place: file for file in markers if (place := found.place_of(file))}
    else:
        is_same_folder = own and to in ("orbax", "dcp") and source.path.is_dir()
        folder = None if is_file or to == "torch" else source.base.relative_to(found.root) if is_same_folder else Path()
        place = _weights_file(source, by_item) if to == "safetensors" and folder else folder or Path()
        found.parts.append(Part(place, leaves, own[0] if len(own) == len(by_item) == 1 else None))
    for name, file in side_files(source).items():
        beside = folder / name if folder and not name.startswith("../") else None
        place_of_file = found.place_of(file) if found.keeps_folders else beside
        if matches(drops, name):
            found.dropped.append(name)
        elif place_of_file and _can_be_copied(file, source, found):
            found.copies[place_of_file] = file
        else:
            (found.left_behind if _is_dispensable(file) else found.without_place).append(name)
    return found


def _root(source: Inventory, target: Path) -> Path:
    """A target that is named as its steps are, or like a folder above the items, stands for that folder itself."""
    if not source.path.is_dir():
        return source.path.parent
    for folder in (source.base, *source.base.parents):
        if folder == source.path or folder.name == target.name:
            return folder
        is_named_alike = target.name[-1:].isdigit() and folder.name.rstrip(digits) == target.name.rstrip(digits)
        if folder in source.steps and is_named_alike:
            return folder
    return source.path


def _weights_file(source: Inventory, kept: Collection[Path]) -> Path:
    """PEFT and diffusers look for their weights under names of their own."""
    [name, *others] = [_as_one_file(item).name for item in source.items if item.path in kept] or [""]
    is_theirs = name.startswith(("adapter_model.", "diffusion_pytorch_model.")) and not others
    return Path(name if is_theirs else "model").with_suffix(".safetensors")


def _stays_in_its_item(leaf: Leaf) -> bool:
    prefix = tuple(key.text for key in prefix_of(leaf.item))
    return leaf.texts[: len(prefix)] == prefix


def _as_one_file(item: Identified) -> Path:
    """Return the name under which a loader looks for the item when it has no shards, as model.fp16.safetensors."""
    if item.path.is_dir() or (item.files == {item.path} and not SHARD.fullmatch(item.path.name)):
        return item.path
    ending = next(file.suffix for file in item.files if file.suffix != ".json")
    words = re.sub(r"-\d+-of-\d+", "", item.path.name).split(".")
    return item.path.with_name(".".join(word for word in words if word not in ("index", "json", ending[1:])) + ending)


def _is_of_dropped(marker: Path, source: Inventory, found: Arrangement) -> bool:
    """Return whether a marker lies in the folder of an item that the target does not have."""
    kept = {part.item.path for part in found.parts if part.item} | set(found.copies.values())
    dropped = (item for item in source.items if item.path not in kept and item.kind in ("orbax", "json"))
    return any(marker.parent == (item.path.parent if item.kind == "json" else item.path) for item in dropped)


def _can_be_copied(path: Path, source: Inventory, found: Arrangement) -> bool:
    """What names another file can be copied only if the target has that file under the same name."""
    if path.is_dir():
        is_alias = path.is_symlink() and not path.readlink().is_absolute() and not is_someone_elses(path)
        return is_alias and found.keeps_folders and any(step.resolve() == path.resolve() for step in source.steps)
    names_another = path.name in TRACKERS or path.name.endswith(".index.json")
    return path.is_file() and (found.keeps_folders or not names_another)


def _is_dispensable(path: Path) -> bool:
    is_alias = path.is_dir() and path.is_symlink()
    return is_alias or is_log(path) or path.name in TRACKERS or path.name.endswith(".index.json")
