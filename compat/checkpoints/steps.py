"""Of the steps of a run, choose the one that its library would resume from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.checkpoints.dcp_files import is_dcp_file, lacks_metadata
from compat.checkpoints.identified import DamageError
from compat.checkpoints.orbax_files import COMMIT, METRICS, STEP_METADATA, is_orbax_save
from compat.checkpoints.series import PARTS, Series, Within, may_hold_checkpoint, series_in
from compat.checkpoints.trackers import TRACKERS, tracked_in
from compat.model.wording import count_of

TEMPORARY = re.compile(r".*\.orbax-checkpoint-tmp.*|.*\.partial_save|tmp-checkpoint-\d+|checkpoint_tmp")
# Beside a checkpoint, a name that someone's own save gives to what it has yet to rename.
UNRENAMED = re.compile(rf"{TEMPORARY.pattern}|.+\.tmp(-\d+)?")
# The only files that are read of a step that is not chosen, or to choose one.
MARKERS = (*TRACKERS, STEP_METADATA, METRICS, "checkpoint")


@dataclass
class Choice:
    chosen: list[Path] = field(default_factory=list)
    passed_over: set[Path] = field(default_factory=set)
    unfinished: dict[Path, str] = field(default_factory=dict)  # and what shows it
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    earlier: Path | None = None
    takers: dict[Path, str] = field(default_factory=dict)  # who resumes from a chosen step, whatever it holds
    opened: list[Path] = field(default_factory=list)  # the other steps that an Orbax manager looks into

    def place_of(self, child: Path, within: Within) -> Within:
        """Return what a folder is, given what the folder that holds it is."""
        if within is Within.STEP or child in self.chosen or (child.parent / STEP_METADATA).exists():
            return Within.STEP
        return Within.MAYBE_STEP if within is Within.MAYBE_STEP or PARTS.fullmatch(child.name) else Within.UNKNOWN


def choose_step(folder: Path, children: Sequence[Path], within: Within, needs_commit: bool) -> Choice:
    """With `needs_commit`, Orbax's steps count only with their commit file, as on Google Cloud Storage."""
    choice = Choice(unfinished={child: "was never renamed" for child in children if UNRENAMED.fullmatch(child.name)})
    children = [child for child in children if child not in choice.unfinished]
    series = series_in(folder, children, within, is_tracked=any((folder / name).exists() for name in TRACKERS))
    numbered = [(number, path) for each in series for number, paths in each.steps.items() for path in paths]
    tracked = tracked_in(folder, children, numbered)
    choice.gaps += tracked.gaps
    for each in series:  # the numbers of epoch_3 and step_100 cannot be compared, so each kind has its last
        if tracked.step in each.paths or set(tracked.rivals).isdisjoint(each.paths):
            _choose(each, tracked.step, needs_commit, choice)
        else:
            choice.passed_over.update(each.paths)
    if tracked.step:
        choice.takers[tracked.step] = "a resume"
        if tracked.step not in choice.chosen:
            choice.chosen.append(tracked.step)
            choice.notes.append(f"its step is {tracked.step.name}, which the tracker file names")
    choice.passed_over = {*choice.passed_over, *tracked.rivals, *choice.unfinished} - set(choice.chosen)
    choice.notes += [f"unfinished: {_listed(choice.unfinished)}"] * bool(choice.unfinished)
    return choice


def _choose(series: Series, tracked: Path | None, needs_commit: bool, choice: Choice) -> None:
    steps, unfinished = series.steps, choice.unfinished
    for number in sorted(steps, reverse=True):
        step, earlier = steps[number][0], [steps[other][0] for other in sorted(steps) if other < number]
        if tracked in steps[number]:
            break
        if tracked in series.paths:
            unfinished[step] = "comes after the step that the tracker file names"
        elif why := _why_unfinished(steps[number], earlier, series.library, needs_commit):
            unfinished[step] = why
        else:
            break
    else:
        raise DamageError(f"{step.parent} holds only unfinished saves: {_listed(unfinished)}")
    finished = sum(paths[0] not in unfinished for paths in steps.values())
    among = count_of(finished, "finished step" if unfinished else "step")
    choice.notes.append(f"{step.name} is the last of {among}" if finished > 1 else f"its step is {step.name}")
    choice.chosen += steps[number]
    choice.passed_over.update(series.paths)
    choice.earlier = earlier[-1] if earlier else choice.earlier
    if series.library:
        choice.takers[step] = series.library
    if series.library == "Orbax":
        choice.opened += [each for each in earlier if not needs_commit or (each / COMMIT).exists()]


def _listed(unfinished: dict[Path, str]) -> str:
    return ", ".join(f"{path.name} ({why})" for path, why in unfinished.items())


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
