"""Of the steps of a run, choose the one that its library would resume from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.subjects.checkpoints.dcp_files import is_dcp_file, lacks_metadata
from compat.subjects.checkpoints.identified import DamageError, counted
from compat.subjects.checkpoints.orbax_files import COMMIT, STEP_METADATA, is_orbax_save
from compat.subjects.checkpoints.series import PARTS, Series, Within, may_hold_checkpoint, series_in
from compat.subjects.checkpoints.series import STEP as STEP

TEMPORARY = re.compile(r".*\.orbax-checkpoint-tmp.*|.*\.partial_save|tmp-checkpoint-\d+|checkpoint_tmp")
# Beside a checkpoint, a name that someone's own save gives to what it has yet to rename.
UNRENAMED = re.compile(rf"{TEMPORARY.pattern}|.+\.tmp(-\d+)?")
# DeepSpeed's and Megatron's. They are written once a step is complete.
TRACKERS = ("latest", "latest_checkpointed_iteration.txt")
# The only files whose contents the choice depends on.
MARKERS = (*TRACKERS, STEP_METADATA, "checkpoint")


@dataclass
class Choice:
    chosen: list[Path] = field(default_factory=list)
    passed_over: set[Path] = field(default_factory=set)
    unfinished: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    earlier: Path | None = None

    def place_of(self, child: Path, within: Within) -> Within:
        """Return what a folder is, given what the folder that holds it is."""
        if within is Within.STEP or child in self.chosen or (child.parent / STEP_METADATA).exists():
            return Within.STEP
        return Within.MAYBE_STEP if within is Within.MAYBE_STEP or PARTS.fullmatch(child.name) else Within.UNKNOWN


def choose_step(folder: Path, children: Sequence[Path], within: Within, needs_commit: bool) -> Choice:
    """With `needs_commit`, Orbax's steps count only with their commit file, as on Google Cloud Storage."""
    unfinished = {child: "was never renamed" for child in children if UNRENAMED.fullmatch(child.name)}
    choice = Choice(passed_over=set(unfinished))
    is_tracked = any((folder / name).exists() for name in TRACKERS)
    series = series_in(folder, [child for child in children if child not in unfinished], within, is_tracked)
    tracked = _tracked(folder, series)
    for each in series:  # the numbers of epoch_3 and step_100 cannot be compared, so each kind has its last
        steps = each.steps
        last = next((number for number, paths in steps.items() if tracked in paths), max(steps))
        for number in sorted(steps, reverse=True):
            step, earlier = steps[number][0], [steps[other][0] for other in steps if other < number]
            if number > last:
                unfinished[step] = "comes after the step that the tracker file names"
            elif why := _why_unfinished(steps[number], earlier, each.library, needs_commit):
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


def _tracked(folder: Path, series: Sequence[Series]) -> Path | None:
    """The step that a tracker file, or a link of that name, names."""
    for tracker in (folder / name for name in TRACKERS):
        if tracker.is_symlink() and STEP.fullmatch(tracker.readlink().name.partition(".")[0]):
            text = tracker.readlink().name
        elif tracker.is_file():
            with tracker.open(errors="replace") as file:
                text = Path(file.read(1000).strip()).name
        else:
            continue
        steps = [(number, path) for each in series for number, paths in each.steps.items() for path in paths]
        named = STEP.fullmatch(text)
        found = [path for _, path in steps if path.name == text]
        if found := found or [path for number, path in steps if named and number == int(named[3])]:
            return found[0]
        if named and not (folder / text).exists():
            raise DamageError(f"{tracker} names step {named[3]}, which is missing")
    return None


def _why_unfinished(paths: Sequence[Path], earlier: Sequence[Path], library: str, needs_commit: bool) -> str:
    """Return why a resume would pass over a step, or nothing if it would take it."""
    step = paths[0]
    if needs_commit and not (step / COMMIT).exists() and (library == "Orbax" or is_orbax_save(step)):
        return f"it has no {COMMIT}"
    if library:
        return ""
    if not any(map(may_hold_checkpoint, paths)):
        return "it holds no checkpoint"
    if not step.is_dir():
        return ""
    parts = [step, *filter(Path.is_dir, step.iterdir())]
    is_begun = not any(step.iterdir()) and any((each / ".metadata").exists() for each in earlier)
    if is_begun or any(any(map(is_dcp_file, part.iterdir())) and lacks_metadata(part) for part in parts):
        return "DCP writes .metadata last, and it is missing"
    return ""
