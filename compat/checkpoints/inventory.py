"""Account for every file under a path: each belongs to an item, is whole JSON, is not read, or is a desktop's stray."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from compat.checkpoints import orbax_files
from compat.checkpoints.checksums import CHECKSUMS, listed_checksums, mismatches
from compat.checkpoints.dcp_files import dcp_folder, is_dcp_file
from compat.checkpoints.identified import DamageError, Identified, UnknownFormatError, read_json
from compat.checkpoints.identify import identify, is_needed, refuse_stand_in
from compat.checkpoints.layouts import Folder, ParallelFiles, RankFiles
from compat.checkpoints.names import files_in, is_someone_elses, may_hold_state, own_name, visible
from compat.checkpoints.orbax_files import COMMIT, JSON_ITEMS, STEP_METADATA
from compat.checkpoints.series import STEP, Within, place_of
from compat.checkpoints.shards import indexed, is_index, without_index
from compat.checkpoints.steps import TEMPORARY, UNRENAMED, Choice, choose_step
from compat.checkpoints.trainers import layout_of
from compat.checkpoints.zarr_stores import ARRAY_FILES
from compat.model.wording import count_of
from compat.worker.readers.shards import SHARD, files_of

ORBAX_JSON = (STEP_METADATA, "_ROOT_METADATA")
ORBAX_MARKERS = (COMMIT, "orbax.checkpoint")
T = TypeVar("T")


@dataclass
class Inventory:
    path: Path
    items: list[Identified] = field(default_factory=list)
    side_files: list[Path] = field(default_factory=list)  # JSON that is whole
    markers: list[Path] = field(default_factory=list)  # Orbax's own, of a step and of a run, and checksums
    unread: list[Path] = field(default_factory=list)
    steps: list[Path] = field(default_factory=list)  # that were chosen
    other_steps: list[Path] = field(default_factory=list)
    unfinished: list[Path] = field(default_factory=list)  # some of those
    earlier: Path | None = None  # the step before the one that was chosen
    ignored: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # files that a resume needs, and nothing else
    rank_files: list[RankFiles | ParallelFiles] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what it was saved without, on purpose
    unknown: list[Path] = field(default_factory=list)  # those of the unread that may hold state, with no checksum
    managed: list[Path] = field(default_factory=list)  # those of the steps that an Orbax manager finds in a local run

    @property
    def base(self) -> Path:
        """The folder that the names of the items start from."""
        if len(self.items) == 1:
            return self.items[0].path if self.items[0].path.is_dir() else self.items[0].path.parent
        return Path(os.path.commonpath([_place(item) for item in self.items] or [self.path]))

    def require_whole(self, for_resume: bool = False, any_format: bool = False) -> None:
        """With `any_format`, it need hold nothing that we can read."""
        if problems := list(dict.fromkeys(self.damage + (self.gaps if for_resume else []))):
            lines = [f"{self.path} is damaged or incomplete.", *problems, *self.notes]
            if self.earlier and any(str(step) in problem for step in self.steps for problem in problems):
                lines.append(f"the step before it is {self.earlier}; give that path to check it")
                lines.append("to resume from there, move the damaged step aside, or the library still takes that one")
            raise DamageError("\n  ".join(lines))
        if not any_format and all(item.kind == "json" for item in self.items):
            if self.path.is_dir():
                raise UnknownFormatError(
                    f"{self.path} is not a checkpoint: no file in it holds arrays in a known format"
                )
            raise UnknownFormatError(
                f"{self.path} is not a torch.save, safetensors, Flax msgpack, pickle, NumPy or Keras file"
            )


def take_inventory(path: Path, deep: bool = True, needs_commit: bool = False, as_step: bool = False) -> Inventory:
    """With `deep`, all data is read for its checksums. With `as_step`, bare numbers in it are ranks."""
    if TEMPORARY.fullmatch(own_name(path)) or TEMPORARY.fullmatch(path.resolve().name):
        raise DamageError(f"{path} is an unfinished save: its library renames it when the save completes")
    if not any(files_in(path)):
        raise DamageError(f"{path} is an empty folder")
    if path.is_file() and not path.stat().st_size:
        raise DamageError(f"{path} is an empty file")
    # One of these files alone is only a part, or only points at the data.
    is_part = is_dcp_file(path) or (path.name == "checkpoint" and path.is_file() and orbax_files.is_tree(path.parent))
    walk = _Walk(Inventory(path.parent if is_part else path), deep, needs_commit)
    found = walk.found
    within = Within.STEP if as_step else place_of(found.path)
    if found.path.is_dir():
        walk.folder(found.path, within)
    elif SHARD.fullmatch(path.name):
        walk.files(files_of(path))
        found.notes.append(f"{path.name} is one shard of a model, so all its shards were read")
    else:
        walk.files([path])
    temporary = [each.name for each in found.other_steps if UNRENAMED.fullmatch(each.name)]
    if temporary and not found.items and not found.steps:
        raise DamageError(f"{path} holds an unfinished save: {temporary[0]} was never renamed")
    found.items = _named(found)
    steps = [found.path] if within is Within.STEP else found.steps
    found.unknown = [file for file in found.unknown if file not in walk.summed and _is_in_steps(file, steps)]
    return found


@dataclass
class _Walk:
    found: Inventory
    deep: bool
    needs_commit: bool
    claimed: set[Path] = field(default_factory=set)
    seen: set[Path] = field(default_factory=set)
    summed: set[Path] = field(default_factory=set)  # files that a list of checksums covers

    def folder(self, path: Path, within: Within) -> None:
        found, children = self.found, visible(path)
        self.seen.add(path.resolve())
        found.ignored += sorted(set(path.iterdir()) - set(children))
        if (path / CHECKSUMS).is_file() and self.deep:
            self._checksums(path / CHECKSUMS)
        if self.needs_commit:
            self._tried(lambda: self._require_commit(path))
        first_item = len(found.items)
        if self._tried(lambda: orbax_files.is_tree(path)):
            self._whole_folder(path, list(files_in(path)), lambda: orbax_files.tree_folder(path))
            return
        if dcp_files := [child for child in children if is_dcp_file(child)]:
            self._whole_folder(path, dcp_files, lambda: dcp_folder(path, self.deep))
            children = [child for child in children if child not in dcp_files]
        if not (choice := self._tried(lambda: choose_step(path, children, within, self.needs_commit))):
            return
        self._take(choice)
        children = [child for child in children if child not in choice.passed_over]
        self.files([child for child in children if not child.is_dir()])
        folders = [child for child in children if child.is_dir()]
        for child in sorted(folders, key=Path.is_symlink):
            is_alias = child.resolve() in self.seen or (child.is_symlink() and child.resolve().parent == path.resolve())
            if is_alias or is_someone_elses(child):
                found.unread.append(child)
            elif choice.chosen and (child / "metadata").is_file() and child.name == "metadata":
                self._tried(lambda: read_json(child / "metadata"))  # noqa: B023  (a manager's own notes on its run)
                found.markers += files_in(child)
            elif any((child / name).exists() for name in ARRAY_FILES):  # only what points at it can say what it is
                self._array(child)
            else:
                self.folder(child, choice.place_of(child, within))
        items = found.items[first_item:]
        self._orbax_step(path, folders, items)
        for step, taker in choice.takers.items():
            if not found.damage and not any(item.path.is_relative_to(step) for item in items):
                found.gaps.append(f"{step} holds no checkpoint in a known format, yet {taker} takes that step")
        by_path = {item.path.relative_to(path).as_posix(): item for item in items}
        is_step = within is Within.STEP and self._is_step(path) and not found.damage
        folder = Folder(path, [child.name for child in children], by_path, is_step)
        if layout := self._tried(lambda: layout_of(folder)):
            found.notes += layout.notes + layout.caveats
            found.caveats += layout.caveats
            found.gaps += layout.gaps
            found.rank_files += layout.rank_files

    def _take(self, choice: Choice) -> None:
        found = self.found
        found.notes += choice.notes
        found.gaps += choice.gaps
        found.steps += choice.chosen
        found.other_steps += sorted(choice.passed_over, key=lambda step: (len(step.name), step))
        found.unfinished += choice.unfinished
        found.earlier = found.earlier or choice.earlier
        managed = (step for step, taker in choice.takers.items() if taker == "Orbax" and not self.needs_commit)
        found.managed += filter(orbax_files.is_marked_step, managed)
        for step in choice.opened:
            try:
                found.notes += filter(None, [orbax_files.require_openable(step)])
            except (DamageError, PermissionError) as error:
                found.gaps.append(f"{error}. A manager reads that of every step, so it cannot open the run")

    def _require_commit(self, path: Path) -> None:
        """The commit file of a step stands for its items."""
        above = (folder for folder in (path, *path.parents) if folder.is_relative_to(self.found.path))
        is_save = (path / STEP_METADATA).exists() or orbax_files.is_tree(path)
        is_step = orbax_files.is_manager_step(path) and (path.name.isdigit() or (path / "default").exists())
        is_named = any(f"{folder} is an unfinished" in line for folder in path.parents for line in self.found.damage)
        if (is_save or is_step) and not is_named and not any((folder / COMMIT).exists() for folder in above):
            raise DamageError(f"{path} is an unfinished save: it has no {COMMIT}, so Orbax refuses it at that URL")

    def files(self, paths: list[Path]) -> None:
        """Indexes come first, since they claim their shards."""
        loose = []
        for path in sorted(paths, key=lambda each: each.suffix != ".json"):
            if path not in self.claimed and (item := self._tried(lambda: self._file(path))):  # noqa: B023
                self.claimed |= item.files
                loose.append(item)
        if self.found.damage:  # a shard that is damaged is not missing too
            self.found.items += loose
        else:
            self.found.items += self._tried(lambda: list(without_index(loose))) or []

    def _file(self, path: Path) -> Identified | None:
        found = self.found
        is_due = is_needed(path) or path in found.steps
        if not path.is_file() and (path.exists() or not is_due):  # a pipe, a device or a link to something else
            found.unread.append(path)
            return None
        refuse_stand_in(path)
        if path.name in ORBAX_JSON:
            read_json(path)
        if path.name in (*ORBAX_JSON, *ORBAX_MARKERS):
            found.markers.append(path)
        elif path.name in JSON_ITEMS and _is_item(path.parent):
            return orbax_files.json_item(path)
        elif path.suffix == ".json" and not _is_json_lines(path):
            contents = read_json(path)
            if is_index(path, contents) and (item := indexed(path, contents, self.deep)):
                return item
            found.side_files.append(path)
        elif item := identify(path, self.deep):
            return item
        else:
            found.unread.append(path)
            is_in_item = (path.parent.parent / STEP_METADATA).exists() and not orbax_files.is_tree(path.parent)
            found.unknown += [path] * (is_in_item or may_hold_state(path))
        return None

    def _whole_folder(self, path: Path, files: list[Path], examine: Callable[[], Identified]) -> None:
        before = len(self.found.damage)
        for file in files:
            self._tried(lambda: refuse_stand_in(file))  # noqa: B023
        if len(self.found.damage) == before and (item := self._tried(examine)):
            self.found.items.append(item)
            self.claimed |= item.files
            left = [file for file in files if file not in self.claimed]
            is_beside = [file for file in left if file.parent == path and not is_dcp_file(file)]
            self.found.unread += [file for file in left if file not in is_beside]
            if is_beside:
                self.files(is_beside)

    def _checksums(self, file: Path) -> None:
        """Outside a step, a file that is absent may just be one of several downloads."""
        found, checksums = self.found, self._tried(lambda: listed_checksums(file)) or {}
        found.damage += self._tried(lambda: list(mismatches(checksums))) or []
        absent = [path for path in checksums if not path.is_file()]
        remarks = found.gaps if self._is_step(file.parent) else found.notes
        remarks += [f"{path} is missing, though {CHECKSUMS} lists it" for path in absent]
        found.notes.append(
            f"{count_of(len(checksums) - len(absent), 'file')} compared with the checksums in {CHECKSUMS}"
        )
        found.markers.append(file)
        self.claimed.add(file)
        self.summed.update(checksums)

    def _is_step(self, folder: Path) -> bool:
        return folder in self.found.steps or bool(STEP.fullmatch(own_name(folder)))

    def _array(self, folder: Path) -> None:
        left, item = [file for file in files_in(folder) if file not in self.claimed], folder.parent
        self.found.unread += left
        is_dataset = ".zarr" in (folder.suffix, item.suffix) or (item / ".zgroup").exists()
        self.found.unknown += [] if is_dataset or not self.claimed.isdisjoint(files_in(item)) else left
        is_orphan = left and self.claimed.isdisjoint(files_in(item)) and not self.found.damage
        if is_orphan and not is_dataset and (self._is_step(item) or self._is_step(item.parent)):
            self.found.damage.append(f"{item} holds arrays, but its _METADATA or checkpoint file is missing")

    def _orbax_step(self, path: Path, folders: list[Path], items: list[Identified]) -> None:
        listed = self._tried(lambda: orbax_files.listed_items(path)) or []
        is_step = any(item.kind == "orbax" and item.path.parent == path for item in items) and self._is_step(path)
        for item in {*(path / name for name in listed), *(folders if is_step else ())}:
            if not item.exists():
                self.found.damage.append(f"{item} is missing, though {STEP_METADATA} lists that item")
            elif all(file.name in (*ORBAX_JSON, COMMIT) for file in files_in(item)):
                self.found.damage.append(f"{item} is an empty item: its files are missing")

    def _tried(self, examine: Callable[[], T]) -> T | None:
        """One damaged file does not keep the others from being looked at."""
        try:
            return examine()
        except DamageError as error:
            self.found.damage.append(str(error))
        except PermissionError as error:
            self.found.damage.append(f"{error.filename} cannot be read: {error.strerror}")
        return None


def _is_in_steps(file: Path, steps: list[Path]) -> bool:
    """What lies beside the steps of a run is no part of one."""
    beside = [step for step in steps if file.is_relative_to(step.parent)]
    return not beside or any(map(file.is_relative_to, beside))


def _is_item(folder: Path) -> bool:
    return len([child for child in visible(folder) if child.name not in (*ORBAX_JSON, COMMIT)]) == 1


def _is_json_lines(path: Path) -> bool:
    """A log, though it is called .json."""
    with path.open("rb") as file:
        first, second = file.readline(1 << 20), file.readline(2)
    return first.startswith(b"{") and first.rstrip().endswith(b"}") and second.startswith(b"{")


def _place(item: Identified) -> Path:
    return item.path.parent if item.kind == "json" else item.path


def _named(found: Inventory) -> list[Identified]:
    """As the item is called in its step, or as the file without its ending, unless two would then be alike."""
    if len(found.items) == 1:
        return found.items
    base, stems = found.base, []
    for item in found.items:
        place = _place(item)
        shard = SHARD.fullmatch(place.name)
        stem = place.name if place.is_dir() else shard["stem"] if shard else place.name.removesuffix(".index.json")
        stem = stem if place.is_dir() or shard else Path(stem).stem
        stems.append("" if place == base else (place.parent.relative_to(base) / stem).as_posix())
    uses = Counter(stems)
    return [
        replace(item, name=stem if uses[stem] == 1 else _place(item).relative_to(base).as_posix())
        for item, stem in zip(found.items, stems, strict=True)
    ]
