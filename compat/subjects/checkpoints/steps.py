"""Of the steps of a run, choose the one that its library would resume from."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.subjects.checkpoints.dcp_files import is_dcp_file, lacks_metadata
from compat.subjects.checkpoints.identified import DamageError, counted, read_object
from compat.subjects.checkpoints.names import BYSTANDER, files_in, own_name
from compat.subjects.checkpoints.orbax_files import COMMIT, STEP_METADATA, is_tree

STEP = re.compile(r"(?i)(?:(?:global_?|epoch=\d+-)?(step|iter|iteration|epoch)[-_=]?|(checkpoint|ckpt)[-_]?)?(\d+)")
# Orbax and Flax take any prefix. It is only taken for one if it cannot be the name of an item, a rank or a run.
PREFIXED = re.compile(
    r"(?i)(?!.*(?:rank|shard|process|part|node|worker|layer|expert|seed|fold|trial|version))"
    r"([a-z]+(?:[-_][a-z]+)*)[-_](\d+)"
)
TEMPORARY = re.compile(r".*\.orbax-checkpoint-tmp.*|tmp-checkpoint-\d+|checkpoint_tmp")
# Beside a checkpoint, a name that someone's own save gives to what it has yet to rename.
UNRENAMED = re.compile(rf"{TEMPORARY.pattern}|.+\.tmp(-\d+)?")
# DeepSpeed's and Megatron's. They are written once a step is complete.
TRACKERS = ("latest", "latest_checkpointed_iteration.txt")
# The only files whose contents the choice depends on.
MARKERS = (*TRACKERS, STEP_METADATA, "checkpoint")
Steps = dict[int, list[Path]]


@dataclass
class Choice:
    chosen: list[Path] = field(default_factory=list)
    passed_over: set[Path] = field(default_factory=set)
    unfinished: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    earlier: Path | None = None


def choose_step(folder: Path, children: Sequence[Path], needs_commit: bool = False) -> Choice:
    """With `needs_commit`, Orbax's steps count only with their commit file, as on Google Cloud Storage."""
    unfinished = {child: "was never renamed" for child in children if UNRENAMED.fullmatch(child.name)}
    choice = Choice(passed_over=set(unfinished))
    series = _series(folder, [child for child in children if child not in unfinished])
    tracked = _tracked(folder, series)
    for steps in series:  # the numbers of epoch_3 and step_100 cannot be compared, so each kind has its last
        last = next((number for number, paths in steps.items() if tracked in paths), max(steps))
        for number in sorted(steps, reverse=True):
            step, earlier = steps[number][0], [steps[other][0] for other in steps if other < number]
            if number > last:
                unfinished[step] = "comes after the step that the tracker file names"
            elif why := _why_unfinished(steps[number], earlier, needs_commit):
                unfinished[step] = why
            else:
                break
        else:
            raise DamageError(f"{folder} holds only unfinished saves: {_listed(unfinished)}")
        finished = sum(paths[0] not in unfinished for paths in steps.values())
        among = counted(finished, "finished step" if unfinished else "step")
        choice.notes.append(f"{step.name} is the last of {among}" if finished > 1 else f"its step is {step.name}")
        choice.chosen += steps[number]
        choice.passed_over |= {path for other, paths in steps.items() if other != number for path in paths}
        if earlier:
            choice.earlier = steps[max(other for other in steps if other < number)][0]
    choice.unfinished = list(unfinished)
    choice.notes += [f"unfinished: {_listed(unfinished)}"] * bool(unfinished)
    return choice


def _listed(unfinished: dict[Path, str]) -> str:
    return ", ".join(f"{path.name} ({why})" for path, why in unfinished.items())


def _series(folder: Path, children: Sequence[Path]) -> list[Steps]:
    if (folder / STEP_METADATA).exists() or (folder / "_METADATA").exists() or _is_array(folder):
        return []
    series: dict[str, Steps] = defaultdict(lambda: defaultdict(list))
    for child in sorted(children):
        name = child.name if child.is_dir() else re.sub(r"(\.[A-Za-z]\w*)+$", "", child.name)
        if (match := STEP.fullmatch(name.removesuffix("_gda"))) and child.suffix not in (".txt", ".log", ".png"):
            series[(match[1] or match[2] or "").lower()][int(match[3])].append(child)
    found = []
    for word, steps in series.items():
        paths = [path for each in steps.values() for path in each]
        is_ranks = word in ("", "checkpoint", "ckpt") and all(path.suffix and not path.is_dir() for path in paths)
        if any(map(_may_hold_one, paths)) and not (is_ranks and set(steps) == set(range(len(steps)))):
            found.append(dict(steps))
    return found or _prefixed(folder, children)


def _prefixed(folder: Path, children: Sequence[Path]) -> list[Steps]:
    """Numbers without a gap may count anything, so then all are read."""
    others = [child for child in children if child.name != "metadata" and _may_hold_one(child)]
    matches = [PREFIXED.fullmatch(child.name) for child in others]
    steps = {int(match[2]): [child] for match, child in zip(matches, others, strict=True) if match}
    if not steps or STEP.fullmatch(own_name(folder)) or len({match and match[1] for match in matches}) > 1:
        return []
    return [steps] if max(steps) - min(steps) >= len(steps) else []


def _may_hold_one(path: Path) -> bool:
    """Not if it is all pictures, logs and settings. The Trainer takes its highest number whatever that holds."""
    if re.fullmatch(r"checkpoint-\d+", path.name) or not any(files_in(path)):
        return True
    return not all(BYSTANDER.fullmatch(file.name) for file in files_in(path))


def _is_array(folder: Path) -> bool:
    """Its chunks are numbered too."""
    return any((each / name).exists() for each in (folder, folder.parent) for name in (".zarray", "zarr.json"))


def _tracked(folder: Path, series: Sequence[Steps]) -> Path | None:
    """The step that a tracker file, or a link of that name, names."""
    for tracker in (folder / name for name in TRACKERS):
        if tracker.is_symlink() and STEP.fullmatch(tracker.readlink().name.partition(".")[0]):
            text = tracker.readlink().name
        elif tracker.is_file():
            with tracker.open(errors="replace") as file:
                text = Path(file.read(1000).strip()).name
        else:
            continue
        steps = [(number, path) for each in series for number, paths in each.items() for path in paths]
        named = STEP.fullmatch(text)
        found = [path for _, path in steps if path.name == text]
        if found := found or [path for number, path in steps if named and number == int(named[3])]:
            return found[0]
        if named and not (folder / text).exists():
            raise DamageError(f"{tracker} names step {named[3]}, which is missing")
    return None


def _why_unfinished(paths: Sequence[Path], earlier: Sequence[Path], needs_commit: bool) -> str:
    """Hugging Face's Trainer takes the highest number whatever it holds, and so does Orbax on a local disk."""
    if not any(map(_may_hold_one, paths)):
        return "it holds no checkpoint"
    if not (step := paths[0]).is_dir():
        return ""
    is_trainers = step.name.startswith("checkpoint-")
    parts = [step, *(part for part in step.iterdir() if part.is_dir() and not is_trainers)]
    is_begun = not any(step.iterdir()) and any((each / ".metadata").exists() for each in earlier)
    if is_begun or any(any(map(is_dcp_file, part.iterdir())) and lacks_metadata(part) for part in parts):
        return "DCP writes .metadata last, and it is missing"
    if (step / COMMIT).exists():
        return ""
    if needs_commit and ((step / STEP_METADATA).exists() or any(map(is_tree, filter(Path.is_dir, step.iterdir())))):
        return f"it has no {COMMIT}"
    # A folder from there. An older Orbax writes no such file on a local disk, but does note the time of its commit.
    is_marked = any((each / COMMIT).exists() for each in earlier)
    if is_marked and not read_object(step / STEP_METADATA).get("commit_timestamp_nsecs"):
        return f"it has no {COMMIT}, as earlier steps do"
    return ""
