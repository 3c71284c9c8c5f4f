"""Of the steps of a run, choose the one that its library would resume from."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compat.subjects.checkpoints.dcp_files import is_dcp_file, lacks_metadata
from compat.subjects.checkpoints.identified import DamageError, counted, read_object
from compat.subjects.checkpoints.orbax_files import COMMIT, STEP_METADATA, is_tree

STEP = re.compile(r"(?i)(?:(?:global_?|epoch=\d+-)?(step|iter|iteration|epoch)[-_=]?|(?:checkpoint|ckpt)[-_]?)?(\d+)")
# Orbax and Flax take any prefix. It is only taken for one if it cannot be the name of an item or of a rank.
PREFIXED = re.compile(r"(?i)(?!.*(?:rank|shard|process|part|node|worker))([a-z]+(?:[-_][a-z]+)*)[-_](\d+)")
TEMPORARY = re.compile(r".*\.orbax-checkpoint-tmp.*|tmp-checkpoint-\d+|checkpoint_tmp")
# DeepSpeed's and Megatron's. They are written once a step is complete.
TRACKERS = ("latest", "latest_checkpointed_iteration.txt")
# The only files whose contents the choice depends on.
MARKERS = (*TRACKERS, STEP_METADATA, "checkpoint")


@dataclass(frozen=True)
class Choice:
    passed_over: frozenset[Path] = frozenset()
    note: str = ""
    is_made: bool = False  # there were steps to choose from
    earlier: Path | None = None


def choose_step(folder: Path, children: Sequence[Path], needs_commit: bool = False) -> Choice:
    """With `needs_commit`, Orbax's steps count only with their commit file, as on Google Cloud Storage."""
    temporary = {child: "was never renamed" for child in children if TEMPORARY.fullmatch(child.name)}
    steps = _steps(folder, [child for child in children if child not in temporary])
    if not steps:
        return Choice(frozenset(temporary), "; ".join(f"{each.name} is unfinished" for each in temporary))
    tracked, unfinished = _tracked(folder, steps), dict(temporary)
    for number in sorted(steps, reverse=True):
        step, earlier = steps[number][0], [steps[other][0] for other in steps if other < number]
        if tracked is not None and number > tracked:
            unfinished[step] = "comes after the step that the tracker file names"
        elif why := _why_unfinished(step, earlier, needs_commit):
            unfinished[step] = why
        else:
            break
    else:
        raise DamageError(f"{folder} holds only unfinished saves: {_listed(unfinished)}")
    finished = sum(paths[0] not in unfinished for paths in steps.values())
    note = f"{step.name} is the last of {counted(finished, 'step')}" if finished > 1 else f"its step is {step.name}"
    note += f"; unfinished: {_listed(unfinished)}" if unfinished else ""
    others = {path for other, paths in steps.items() if other != number for path in paths}
    before = max((other for other in steps if other < number), default=None)
    return Choice(frozenset({*others, *temporary}), note, True, None if before is None else steps[before][0])


def _listed(unfinished: dict[Path, str]) -> str:
    return ", ".join(f"{path.name} ({why})" for path, why in unfinished.items())


def _steps(folder: Path, children: Sequence[Path]) -> dict[int, list[Path]]:
    if (folder / STEP_METADATA).exists() or (folder / "_METADATA").exists() or _is_array(folder):
        return {}
    steps: dict[int, list[Path]] = defaultdict(list)
    may_be_ranks = True
    for child in children:
        name = child.name if child.is_dir() else re.sub(r"(\.[A-Za-z]\w*)+$", "", child.name)
        if (match := STEP.fullmatch(name.removesuffix("_gda"))) and child.suffix not in (".txt", ".log", ".png"):
            steps[int(match[2])].append(child)
            may_be_ranks = may_be_ranks and not match[1] and child.is_file() and bool(child.suffix)
    if any(path.is_dir() for paths in steps.values() for path in paths):  # then files only go with those
        steps = {number: paths for number, paths in steps.items() if any(map(Path.is_dir, paths))}
    if steps:
        is_complete_series = may_be_ranks and set(steps) == set(range(len(steps)))
        return {} if is_complete_series else {number: sorted(paths) for number, paths in steps.items()}
    prefixed = [(PREFIXED.fullmatch(child.name), child) for child in children if child.is_dir() or not child.suffix]
    prefixed = [(match, child) for match, child in prefixed if child.name != "metadata"]
    if STEP.fullmatch(folder.name) or len({match and match[1] for match, _ in prefixed}) != 1:
        return {}
    return {int(match[2]): [child] for match, child in prefixed if match}


def _is_array(folder: Path) -> bool:
    """Its chunks are numbered too."""
    return any((each / name).exists() for each in (folder, folder.parent) for name in (".zarray", "zarr.json"))


def _tracked(folder: Path, steps: dict[int, list[Path]]) -> int | None:
    for tracker in filter(Path.is_file, (folder / name for name in TRACKERS)):
        with tracker.open(errors="replace") as file:
            named = re.search(r"\d+", file.read(100))
        if named and int(named[0]) not in steps:
            raise DamageError(f"{tracker} names step {named[0]}, which is missing")
        if named:
            return int(named[0])
    return None


def _why_unfinished(step: Path, earlier: Sequence[Path], needs_commit: bool) -> str:
    """Hugging Face's Trainer takes the highest number whatever it holds, and so does Orbax on a local disk."""
    if not step.is_dir():
        return ""
    is_dcp = any(map(is_dcp_file, step.iterdir())) or (
        not any(step.iterdir()) and any((each / ".metadata").exists() for each in earlier)
    )
    if is_dcp and lacks_metadata(step):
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
