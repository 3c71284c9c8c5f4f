"""Compare the next checkpoint of a restart with that of the run that saved, for what no step shows."""

import filecmp
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from compat.checkpoints.contents import Leaf
from compat.checkpoints.files import canonical_json, read_json
from compat.checkpoints.formats.huggingface import is_trainer_arguments
from compat.checkpoints.inventory import take_inventory
from compat.checkpoints.item import Item
from compat.judge.arrays import Tolerance
from compat.judge.losses import Judgement
from compat.model.errors import UsageError
from compat.model.rehearsal import Loss
from compat.model.wording import count_of, join_with_and
from compat.rehearsal.saves import Save, may_be_state
from compat.stacks.catalog import Stack
from compat.worker.checkpoints.leaves import leaves_of, path_text
from compat.workflows.compare import Comparer
from compat.workflows.reading import KeepOptions, Readers

# A launch may give its folder a new number or the time of day.
LAUNCH_NAME = re.compile(r"(?<=version_)\d+|(?<![^\W_])(20\d\d[-_]?\d\d[-_]?\d\d[-_T:\d]*|1\d{9})(?![^\W_])")
# A number or a text with one of these words in its path is about the launch, and is no state of the training.
ABOUT_THE_LAUNCH = re.compile(
    r"(?i)(?<![a-z])(time(?!_?step)(stamp)?s?|(wall|run|date)_?(time|clock)|elapsed|duration|date|seconds|secs|saved_at|created"
    r"|speed|throughput|per_sec(ond)?|mfu|eta|pid|host(name)?|uuid|run_id|wandb|resumed?|restarts?|restarted"
    r"|args|argv|arguments|options|flags|config|cfg|hparams|hyper_?parameters|(fit|validate|test)_loop)(?![a-z])"
)
TIMES = re.compile(r"(?i)(times|stamps|durations|seconds)$")
LOG = re.compile(r"(?i)(?<![^ /])(log_history|logs?)/")
RANDOM_STATE = re.compile(r"(?i)rng|(?<![a-z])(rand(om)?|seed|generator_state|key)(?![a-z])")
# Many steps have passed on the other stack or topology, and each has rounded differently.
LOOSE_TOLERANCE: Tolerance = (1e-2, 1e-3)


@dataclass
class CheckpointDifferences:
    leaves: dict[str, str] = field(default_factory=dict)  # it says how each path differs
    random_states: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)  # these files differ, and cannot be read
    arrays: set[str] = field(default_factory=set)  # these are among the leaves, and cannot be times

    def add_to(self, judgement: Judgement, step: int, varying: "CheckpointDifferences") -> None:
        """Judge the save after this step. A number that differs between two restarts too is a time or the like."""
        if lost := [path for path in self.leaves if path not in varying.leaves or path in self.arrays]:
            more = f" It differs in {count_of(len(lost) - 1, 'more place')}, such as {lost[-1]}." if lost[1:] else ""
            detail = f"every step is the same, but the save after step {step:,} differs at {lost[0]}"
            judgement.losses.append(Loss(lost="other", step=step, detail=f"{detail} ({self.leaves[lost[0]]}).{more}"))
            return
        if self.unread:
            judgement.unexamined["continuation"] = f"the next save differs, and {self.unread[0]}"
        else:
            judgement.remarks.append(f"The next save, after step {step:,}, holds the same state in both runs.")
        if self.random_states:
            names = join_with_and(self.random_states[:3])
            judgement.remarks.append(f"Random state in it differs, which changed no step: {names}.")
        if log := next((path for path in self.logs if path not in varying.logs), None):
            judgement.remarks.append(f"The log in it differs, which is no state: {log} ({self.logs[log]}).")


@dataclass(frozen=True)
class SavedBy:
    save: Save
    stack: Stack  # it can read the save


def compare_saves(
    sides: tuple[SavedBy, SavedBy], rounds_alike: bool, readers: Readers, scratch: Path
) -> CheckpointDifferences:
    """Compare the files that either save wrote. No library is started for those that have the same bytes."""
    files = _paired_files(sides[0].save, sides[1].save)
    same = {name for name in files[0].keys() & files[1].keys() if filecmp.cmp(files[0][name], files[1][name], False)}
    found = CheckpointDifferences()
    if same == files[0].keys() == files[1].keys():
        return found
    try:
        ours, theirs = (
            _read(_linked(own, scratch / str(number)), same, side.stack, readers)
            for number, (side, own) in enumerate(zip(sides, files, strict=True))
        )
    except UsageError as error:
        found.unread.append(" ".join(str(error).replace(f"{scratch}/", "").split()))
        return found
    for path, how in _differences(ours, theirs, rounds_alike, readers):
        if RANDOM_STATE.search(path) and not (path in ours.leaves and _is_float_array(ours.leaves[path])):
            found.random_states.append(path)
        else:
            (found.logs if LOG.search(path) else found.leaves)[path] = how
    found.arrays = {path for path, leaf in ours.leaves.items() if _is_float_array(leaf) and not TIMES.search(path)}
    found.unread = [f"{name} is in no known format" for name in sorted({*ours.unread, *theirs.unread})]
    return found


def _paired_files(*saves: Save) -> list[dict[Path, Path]]:
    """Return the files of each save by a name that both share, with those that only the other one wrote anew."""
    found = []
    for save, other in zip(saves, saves[::-1], strict=True):
        assert save.copy
        paths = [*(path for path in other.written if path in save.copy.listing), *save.written]
        found.append({Path(LAUNCH_NAME.sub("0", str(path))): save.copy.path / path for path in paths})
    return found


def _linked(files: Mapping[Path, Path], folder: Path) -> Path:
    for name, file in files.items():
        if not file.is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(file, folder / name)
    return folder


@dataclass
class _Contents:
    leaves: dict[str, Leaf] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # these are the leaves of JSON files
    unread: list[Path] = field(default_factory=list)


def _read(folder: Path, same: set[Path], stack: Stack, readers: Readers) -> _Contents:
    inventory, found = take_inventory(folder, deep=False), _Contents()
    if inventory.damage:
        raise UsageError(inventory.damage[0])
    for item in inventory.items:
        name = item.path.relative_to(folder)
        if not (same.issuperset(file.relative_to(folder) for file in item.files) or is_trainer_arguments(item)):
            leaves = readers.leaves(_as_plain_data(replace(item, name="")), [stack], KeepOptions())
            found.leaves |= {f"{name}: {leaf.path}".removesuffix(": "): leaf for leaf in leaves}
    for file in inventory.side_files:
        for keys, value in leaves_of(read_json(file)):
            found.texts[f"{file.relative_to(folder)}: {path_text(keys)}"] = canonical_json(value)
    unknown = (file.relative_to(folder) for file in inventory.unknown)
    found.unread = [name for name in unknown if name not in same and may_be_state(name)]
    return found


def _as_plain_data(item: Item) -> Item:
    """Have a pickle read without its classes, since those of the trainer's own file cannot be imported."""
    if item.reader.module not in ("torch_file", "pickles"):
        return item
    return replace(item, own_reader=replace(item.reader, recipes=("read_as_plain_data",), trusting=""), untrusted="")


def _differences(ours: _Contents, theirs: _Contents, rounds_alike: bool, readers: Readers) -> Iterator[tuple[str, str]]:
    def state_of(leaves: Mapping[str, Leaf]) -> dict[str, Leaf]:
        # Between stacks or topologies, the structure and the counts of ranks and rows may rightly change.
        return {
            path: leaf
            for path, leaf in leaves.items()
            if (_is_float_array(leaf) or is_state(path))
            and (rounds_alike or (_is_float(leaf) and _has_twin(path, ours, theirs)))
        }

    one, other = state_of(ours.leaves), state_of(theirs.leaves)
    comparison = Comparer(readers, tolerance=None if rounds_alike else LOOSE_TOLERANCE).compare_leaves(one, other)
    for path, how in comparison.differing.items():
        if "cannot be compared" not in how:
            yield path, how.replace(" in A", " in the first run").replace(" in B", " after the restart")
    texts = ours.texts.keys() | theirs.texts.keys() if rounds_alike else ()
    for path in sorted(filter(is_state, texts)):
        if (before := ours.texts.get(path, "nothing")) != (after := theirs.texts.get(path, "nothing")):
            yield path, f"{before} in the first run, {after} after the restart"
    for only, side in zip(comparison.only, ("in the first run", "after the restart"), strict=True):
        yield from ((path, f"it is there only {side}") for path in only)


def is_state(path: str) -> bool:
    """Return whether a leaf that is no array of floats counts. Its path begins with that of its file."""
    file, _, keys = path.partition(": ")
    return not ABOUT_THE_LAUNCH.search(f"{Path(file).name} {keys}")


def _is_float_array(leaf: Leaf) -> bool:
    return _is_float(leaf) and leaf.record["kind"] == "array" and bool(leaf.record["shape"])


def _is_float(leaf: Leaf) -> bool:
    return leaf.record["kind"] == "array" and "float" in leaf.record["dtype"]


def _has_twin(path: str, *sides: _Contents) -> bool:
    records = [side.leaves[path].record for side in sides if path in side.leaves]
    shapes = [record["shape"] for record in records if record["kind"] == "array"]
    return len(shapes) == 2 and shapes[0] == shapes[1]
