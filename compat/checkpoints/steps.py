"""Tell the steps of a run from the ranks of a step, and choose the step that the run's library would resume from."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from compat.checkpoints.files import NO_ARRAYS, DamageError, files_in, last_name
from compat.checkpoints.formats import TRACKERS, orbax, tracked_step
from compat.checkpoints.formats.dcp import why_dcp_is_unfinished
from compat.checkpoints.formats.huggingface import numbered_steps
from compat.checkpoints.formats.zarr import ARRAY_FILES
from compat.checkpoints.layouts import STEP
from compat.model.errors import UsageError
from compat.model.wording import count_of

PREFIXED = re.compile(r"(?i)([a-z]+(?:[-_][a-z]+)*)[-_](\d+)")
# These words count the parts of one step, and the next ones count runs.
PARTS = re.compile(
    r"(?i)(?:rank|shard|stage|process|partition|node|worker|layer|expert|replica|device"
    r"|(?<![a-z])(?:part|proc|host|gpu|cuda|tpu|chunk|block|[dtpme]p))s?(?![a-z])"
)
RUNS = re.compile(r"(?i)seed|fold|trial|version")
TEMPORARY = re.compile(r".*\.orbax-checkpoint-tmp.*|.*\.partial_save|tmp-checkpoint-\d+|checkpoint_tmp")
# Beside a checkpoint, someone's own save gives such a name to what it has yet to rename.
UNRENAMED = re.compile(rf"{TEMPORARY.pattern}|.+\.tmp(-\d+)?")
# Only these files are read to choose a step, or of a step that is not chosen.
MARKERS = (*TRACKERS, orbax.STEP_METADATA, orbax.METRICS, "checkpoint")


class AmbiguousStepError(UsageError):
    """Numbered things may be the steps of a run, or the ranks of one step."""


class FolderRole(Enum):
    """A role says whether a folder is known to be a step."""

    UNKNOWN = "unknown"
    MAYBE_STEP = "maybe a step"  # a bare number also names a job
    STEP = "a step, or a part of one"


@dataclass(frozen=True)
class StepSeries:
    """A series is the steps whose names have the same form."""

    steps: dict[int, list[Path]]
    library: str = ""  # this library resumes from the highest number, whatever it holds

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.steps.values() for path in paths]


@dataclass
class StepChoice:
    chosen: list[Path] = field(default_factory=list)
    passed_over: set[Path] = field(default_factory=set)
    unfinished: dict[Path, str] = field(default_factory=dict)  # each comes with the sign of that
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    earlier: Path | None = None
    takers: dict[Path, str] = field(default_factory=dict)  # these resume from a chosen step, whatever it holds
    opened: list[Path] = field(default_factory=list)  # an Orbax manager looks into these other steps

    def role_of(self, child: Path, role: FolderRole) -> FolderRole:
        """Return what a folder is, given what the folder that holds it is."""
        if role is FolderRole.STEP or child in self.chosen or (child.parent / orbax.STEP_METADATA).exists():
            return FolderRole.STEP
        return FolderRole.MAYBE_STEP if PARTS.fullmatch(child.name) else role


def role_of(folder: Path) -> FolderRole:
    """Return what the name of a path that the user gave says of it."""
    names = (last_name(folder), folder.resolve().name)
    if any(STEP.fullmatch(name) and not name.isdigit() for name in names):
        return FolderRole.STEP
    is_hinted = any(name.isdigit() or PARTS.fullmatch(name) for name in names)
    is_hinted = is_hinted or bool(STEP.fullmatch(folder.resolve().parent.name))
    return FolderRole.MAYBE_STEP if is_hinted else FolderRole.UNKNOWN


def choose_step(folder: Path, children: Sequence[Path], role: FolderRole, needs_commit: bool) -> StepChoice:
    """Choose among a folder's children.

    With `needs_commit`, Orbax's steps count only with their commit file, as on Google Cloud Storage.
    """
    choice = StepChoice()
    choice.unfinished |= {child: "was never renamed" for child in children if UNRENAMED.fullmatch(child.name)}
    children = [child for child in children if child not in choice.unfinished]
    series = _series_in(folder, children, role, is_tracked=any((folder / name).exists() for name in TRACKERS))
    numbered = [(number, path) for each in series for number, paths in each.steps.items() for path in paths]
    tracked = tracked_step(folder, children, numbered)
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
    choice.notes += [f"unfinished: {_list_unfinished(choice.unfinished)}"] * bool(choice.unfinished)
    return choice


def _choose(series: StepSeries, tracked: Path | None, needs_commit: bool, choice: StepChoice) -> None:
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
        raise DamageError(f"{step.parent} holds only unfinished saves: {_list_unfinished(unfinished)}")
    finished = sum(paths[0] not in unfinished for paths in steps.values())
    among = count_of(finished, "finished step" if unfinished else "step")
    choice.notes.append(f"{step.name} is the last of {among}" if finished > 1 else f"its step is {step.name}")
    choice.chosen += steps[number]
    choice.passed_over.update(series.paths)
    choice.earlier = earlier[-1] if earlier else choice.earlier
    if series.library:
        choice.takers[step] = series.library
    if series.library == "Orbax":
        choice.opened += [each for each in earlier if not needs_commit or orbax.is_committed(each)]


def _list_unfinished(unfinished: dict[Path, str]) -> str:
    return ", ".join(f"{path.name} ({why})" for path, why in unfinished.items())


def _why_unfinished(paths: Sequence[Path], earlier: Sequence[Path], library: str, needs_commit: bool) -> str:
    """Return why a resume would pass over a step, or nothing if it would take it."""
    step = paths[0]
    if needs_commit and not orbax.is_committed(step) and (library == "Orbax" or orbax.is_orbax_save(step)):
        return f"it has no {orbax.COMMIT}"
    if library:
        return ""
    if not any(map(_may_hold_checkpoint, paths)):
        return "it holds no checkpoint"
    return why_dcp_is_unfinished(step, earlier) if step.is_dir() else ""


def _series_in(folder: Path, children: Sequence[Path], role: FolderRole, is_tracked: bool) -> list[StepSeries]:
    """Return one series for each way in which steps are named. A tracker file shows that the folder is a run."""
    if (folder / orbax.STEP_METADATA).exists() or (folder / orbax.TREE_METADATA).exists() or _is_array(folder):
        return []
    role = FolderRole.UNKNOWN if is_tracked else role
    found = list(_manager_series(folder, children, role))
    taken = {path for series in found for path in series.paths}
    taken_words = {_word(match) for path in taken if (match := STEP.fullmatch(path.name))}
    for word, steps in _steps_by_word([child for child in children if child not in taken]).items():
        paths = [path for each in steps.values() for path in each]
        if word in taken_words or not any(map(_may_hold_checkpoint, paths)):
            continue
        if own := numbered_steps(paths, is_in_step=role is FolderRole.STEP):
            found.append(StepSeries(*own))
        elif word not in ("", "checkpoint", "ckpt") or is_tracked or _are_steps(folder, word, steps, role):
            found.append(StepSeries(steps))
    return found or (_prefixed_series(children) if role is not FolderRole.STEP else [])


def _may_hold_checkpoint(path: Path) -> bool:
    """Return false if it is all pictures, logs and settings."""
    if re.fullmatch(r"checkpoint-\d+", path.name) or not any(files_in(path)):
        return True
    return not all(NO_ARRAYS.fullmatch(file.name) for file in files_in(path))


def _may_be_ranks(numbers: Collection[int]) -> bool:
    """Return whether the numbers could be ranks, which count from 0 or 1, and of which some may be lost."""
    return len(numbers) > 1 and max(numbers) <= 2 * len(numbers)


def _word(match: re.Match[str]) -> str:
    return (match[1] or match[2] or "").lower()


def _steps_by_word(children: Sequence[Path]) -> dict[str, dict[int, list[Path]]]:
    found: dict[str, dict[int, list[Path]]] = defaultdict(dict)
    for child in sorted(children):
        name = child.name if child.is_dir() else re.sub(r"(\.[A-Za-z]\w*)+$", "", child.name)
        if (match := STEP.fullmatch(name.removesuffix("_gda"))) and child.suffix not in (".txt", ".log", ".png"):
            found[_word(match)].setdefault(int(match[3]), []).append(child)
    return found


def _manager_series(folder: Path, children: Sequence[Path], role: FolderRole) -> Iterator[StepSeries]:
    by_prefix: dict[str, dict[int, list[Path]]] = defaultdict(dict)
    for child in sorted(filter(Path.is_dir, children)):
        if match := orbax.MANAGER_STEP.fullmatch(child.name):
            by_prefix[match[1] or ""].setdefault(int(match[2]), []).append(child)
    for prefix, steps in by_prefix.items():
        paths = [path for each in steps.values() for path in each]
        if not any(map(orbax.is_manager_step, paths)):
            continue
        is_marked = any(map(orbax.is_marked_step, paths))
        if not is_marked and (PARTS.search(prefix) or RUNS.search(prefix) or role is FolderRole.STEP):
            continue
        if _may_be_ranks(steps) and (PARTS.search(prefix) or (role is FolderRole.STEP and 0 in steps)):
            raise _ambiguity_error(folder, steps)
        yield StepSeries(steps, "Orbax")


def _are_steps(folder: Path, word: str, steps: dict[int, list[Path]], role: FolderRole) -> bool:
    """Decide for names that do not say what they count. If they are no steps, all of them are read."""
    paths = [path for each in steps.values() for path in each]
    if role is FolderRole.STEP or (role is FolderRole.MAYBE_STEP and not word and max(steps) <= 2 * len(steps)):
        return False
    if all(path.suffix and not path.is_dir() for path in paths) and 0 in steps and max(steps) <= 2 * len(steps):
        return False
    holding = {number: each for number, each in steps.items() if any(map(_may_hold_checkpoint, each))}
    if not word and _may_be_ranks(holding) and not any(map(orbax.has_tree_files, paths)):
        raise _ambiguity_error(folder, holding)
    return True


def _prefixed_series(children: Sequence[Path]) -> list[StepSeries]:
    """Return the steps with a prefix of the user's own. Numbers without a gap may count anything, so those are none."""
    others = [child for child in children if child.name != "metadata" and _may_hold_checkpoint(child)]
    matches = [PREFIXED.fullmatch(child.name) for child in others]
    steps = {int(match[2]): [child] for match, child in zip(matches, others, strict=True) if match}
    prefixes = {match[1] if match else "" for match in matches}
    if not steps or len(prefixes) > 1 or any(PARTS.search(each) or RUNS.search(each) for each in prefixes):
        return []
    return [StepSeries(steps)] if max(steps) - min(steps) >= len(steps) and not _may_be_ranks(steps) else []


def _ambiguity_error(folder: Path, steps: dict[int, list[Path]]) -> AmbiguousStepError:
    first, last = steps[min(steps)][0], steps[max(steps)][0]
    return AmbiguousStepError(
        f"{folder} is ambiguous: {first.name} {'to' if len(steps) > 2 else 'and'} {last.name} may be the steps of a "
        f"run, or the ranks or stages of one step.\n  If they are steps, give the path of the step, such as {last}\n"
        "  If they are one step, give their folder a step's name, such as step_0; a link of that name will do"
    )


def _is_array(folder: Path) -> bool:
    """Return whether a folder is or lies in a zarr array, whose chunks are numbered too."""
    return any((each / name).exists() for each in (folder, folder.parent) for name in ARRAY_FILES)
