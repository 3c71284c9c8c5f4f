"""The flow of `compare`: hash every leaf of both, then fetch the values of only those that differ."""

import filecmp
import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.judge.describing import show
from compat.judge.differences import fingerprint, how_it_differs, likely_renames, needs_values
from compat.judge.elements import Tolerance
from compat.judge.pieces import is_hashed
from compat.processes.threads import in_threads
from compat.stacks.catalog import Stack
from compat.subjects.checkpoints.contents import Leaf, Rename, by_path, idle_renames
from compat.subjects.checkpoints.identified import DamageError, Identified, counted, read_json
from compat.subjects.checkpoints.inventory import Inventory
from compat.subjects.checkpoints.recipes import Keeping
from compat.worker.recording.store import INLINE_BYTES
from compat.worker.records import Record
from compat.workflows.reading import Readers

# The values of so many elements of each side lie in the temporary folder at once, unless one leaf has more.
BATCH_ELEMENTS = 1 << 28
Pair = tuple[Leaf, Leaf]


@dataclass
class Comparison:
    same: int = 0
    close: int = 0  # within the tolerance
    differing: dict[str, str] = field(default_factory=dict)  # by path, how
    only: tuple[dict[str, Record], dict[str, Record]] = field(default_factory=lambda: ({}, {}))
    files: list[str] = field(default_factory=list)  # side files that differ
    notes: list[str] = field(default_factory=list)

    @property
    def is_same(self) -> bool:
        return not (self.differing or any(self.only) or self.files)

    def lines(self) -> Iterator[str]:
        alike = counted(self.same + self.close, "leaf", "leaves")
        if self.is_same:
            how = f"{self.close:,} of them only within the tolerance" if self.close else "bit for bit"
            yield f"SAME: {alike} with the same paths, dtypes, shapes and values, {how}."
        else:
            counts = {"differing": len(self.differing), "only in A": len(self.only[0]), "only in B": len(self.only[1])}
            facts = [f"{count:,} {title}" for title, count in counts.items() if count]
            facts += [f"{counted(len(self.files), 'side file')} differing"] * bool(self.files)
            yield f"DIFFERENT: {alike} alike, {', '.join(facts)}."
        yield from self.details()
        yield from self.notes

    def details(self) -> Iterator[str]:
        yield from (f"  {path or 'the state'}: {how}" for path, how in self.differing.items())
        ours, theirs = self.only
        renames = likely_renames(ours, theirs)
        for old, new in sorted(renames.items()):
            is_same = fingerprint(ours[old]) == fingerprint(theirs[new])
            how = "the same values" if is_same else f"{show(ours[old])} and {show(theirs[new])}, not the same"
            yield f"  only in A: {old}, likely renamed to {new} in B ({how})"
        yield from (f"  only in A: {path} ({show(ours[path])})" for path in ours if path not in renames)
        taken = set(renames.values())
        yield from (f"  only in B: {path} ({show(theirs[path])})" for path in theirs if path not in taken)
        yield from (f"  {line}" for line in self.files)


@dataclass(frozen=True)
class Comparer:
    readers: Readers
    stacks: Sequence[Stack] = ()
    tolerance: Tolerance | None = None

    def checkpoints(self, sides: Sequence[Inventory], renames: Sequence[Rename]) -> Comparison:
        ours, theirs = in_threads(self.leaves, sides, 2)
        found = self.of_leaves(by_path(ours, renames), by_path(theirs))
        found.notes += idle_renames(ours, renames)
        for letter, side in zip("AB", sides, strict=True):
            used = dict.fromkeys(self.readers.used[i.path][0].label for i in side.items if i.path in self.readers.used)
            found.notes.append("; ".join([f"{letter} is {side.path}, read in {', '.join(used)}", *side.notes]))
            found.notes += [f"Not compared: {what}" for what in side.beyond_leaves()]
        notes = [{k: v for i in side.items if i.kind == "safetensors" for k, v in i.settings.items()} for side in sides]
        if keys := [key for key in notes[0] | notes[1] if notes[0].get(key) != notes[1].get(key) and key != "format"]:
            found.notes.append(f"Not counted: the notes in the safetensors headers differ at {', '.join(keys)}")
        _side_files([self._beside(side) for side in sides], found)
        return found

    def leaves(self, side: Inventory) -> list[Leaf]:
        items = [item for item in side.items if not self._is_set_aside(item, side)]
        return [leaf for item in items for leaf in self.readers.leaves(item, self.stacks, Keeping())]

    def of_leaves(self, ours: Mapping[str, Leaf], theirs: Mapping[str, Leaf]) -> Comparison:
        found = Comparison()
        for own, other, only in zip((ours, theirs), (theirs, ours), found.only, strict=True):
            only |= {path: leaf.record for path, leaf in own.items() if path not in other}
        pairs = [(leaf, theirs[path]) for path, leaf in ours.items() if path in theirs]
        unlike = [(one, other) for one, other in pairs if fingerprint(one.record) != fingerprint(other.record)]
        found.same = len(pairs) - len(unlike)
        for batch in _batches(unlike):
            folder = self.readers.pool.scratch / "values"
            lacking = [pair for pair in batch if _lacks_values(pair)]
            sides = [([pair[side] for pair in lacking], folder / str(side)) for side in (0, 1)]
            in_a, in_b = in_threads(lambda task: self._values(*task), sides, 2)
            records = [(in_a.get(a, a.record), in_b.get(b, b.record)) for a, b in batch]
            hows = in_threads(lambda both: how_it_differs(*both, self.tolerance), records, 2)
            found.differing |= {pair[0].path: how for pair, how in zip(batch, hows, strict=True) if how}
            shutil.rmtree(folder, ignore_errors=True)
        found.close = len(unlike) - len(found.differing)
        return found

    def _values(self, leaves: Sequence[Leaf], folder: Path) -> dict[Leaf, Record]:
        found: dict[Leaf, Record] = {}
        for item in {leaf.item.path: leaf.item for leaf in leaves}.values():
            own = {leaf.stored: leaf for leaf in leaves if leaf.item is item}
            keeping = Keeping("values", folder, ["/".join(keys) for keys in own])
            found |= {own[leaf.stored]: leaf.record for leaf in self.readers.leaves(item, (), keeping)}
        return found

    def _is_set_aside(self, item: Identified, side: Inventory) -> bool:
        """An unsafe pickle without arrays does not keep the rest from being compared."""
        return bool(item.untrusted) and not self.readers.trust and not item.has_arrays and len(side.items) > 1

    def _beside(self, side: Inventory) -> dict[str, Path]:
        files = [*side.side_files, *side.unread, *(i.path for i in side.items if self._is_set_aside(i, side))]
        found: dict[str, Path] = {}
        for file in files:  # by the shortest name that is free, so that those of two steps meet
            folders = [each for each in (side.base, *side.steps[::-1], side.path) if each in file.parents]
            names = [str(file.relative_to(folder)) for folder in folders]
            found[next((name for name in names if name not in found), str(file))] = file
        return found


def _side_files(sides: Sequence[Mapping[str, Path]], found: Comparison) -> None:
    """JSON that both have counts, since it holds a trainer's counters. Any other file is only named."""
    ours, theirs = sides
    left = sorted(ours.keys() ^ theirs.keys())
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name].is_file() and filecmp.cmp(ours[name], theirs[name], shallow=False):
            continue
        try:
            one, other = read_json(ours[name]), read_json(theirs[name])
        except (DamageError, IsADirectoryError):
            left.append(name)
            continue
        if isinstance(one, dict) and isinstance(other, dict):
            keys = [
                key for key in {**one, **other} if key not in one or key not in other or _unlike(one[key], other[key])
            ]
            found.files += [f"{name} differs at {', '.join(keys)}"] * bool(keys)
        elif _unlike(one, other):
            found.files.append(f"{name} differs")
    if left:
        found.notes.append(f"Not compared: {', '.join(left[:20])}" + f" and {len(left) - 20} more" * bool(left[20:]))


def _unlike(one: object, other: object) -> bool:
    """NaN is like NaN, 1 is not like 1.0, and the order of keys does not count."""
    return json.dumps(one, sort_keys=True) != json.dumps(other, sort_keys=True)


def _lacks_values(pair: Pair) -> bool:
    records = [leaf.record for leaf in pair]
    return needs_values(*records) and any(each["kind"] != "array" or is_hashed(each) for each in records)


def _batches(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    batch: list[Pair] = []
    size = 0
    for pair in pairs:
        record = pair[0].record
        elements = math.prod(record["shape"]) if record["kind"] == "array" and _lacks_values(pair) else 0
        elements *= 32 if elements <= INLINE_BYTES else 1  # those travel in the record itself, and so take memory
        if batch and size + elements > BATCH_ELEMENTS:
            yield batch
            batch, size = [], 0
        batch.append(pair)
        size += elements
    if batch:
        yield batch
