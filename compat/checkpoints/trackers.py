"""The files in which a run names the step to resume from: DeepSpeed's, Megatron's, and their likes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.checkpoints.deepspeed_files import is_tag
from compat.checkpoints.identified import DamageError
from compat.checkpoints.megatron_files import RELEASE, is_iteration
from compat.checkpoints.series import STEP

LATEST, UNIVERSAL, MEGATRON = TRACKERS = ("latest", "latest_universal", "latest_checkpointed_iteration.txt")
# accelerate gives DeepSpeed the tag of each model itself.
ACCELERATE_TAG = re.compile(r"pytorch_model(_\d+)?")


@dataclass(frozen=True)
class Tracked:
    step: Path | None = None
    rivals: Sequence[Path] = ()  # what the same library saved, whatever it is called
    gaps: Sequence[str] = field(default_factory=tuple)


def tracked_in(folder: Path, children: Sequence[Path], steps: Sequence[tuple[int, Path]]) -> Tracked:
    """`steps` are the children that are numbered as steps, each with its number."""
    tags = [child for child in children if is_tag(child)]
    if tags and all(ACCELERATE_TAG.fullmatch(tag.name) for tag in tags):
        return Tracked()
    if tags or ((folder / "zero_to_fp32.py").exists() and (folder / LATEST).is_file()):
        return _by_deepspeed(folder, tags)
    iterations = [child for child in children if is_iteration(child)]
    if (folder / MEGATRON).is_file():
        return _by_megatron(folder / MEGATRON, iterations, steps)
    if iterations and not (folder / "latest_train_state.pt").exists():
        return Tracked(gaps=[f"{folder / MEGATRON} is missing, so Megatron loads nothing and starts afresh"])
    return Tracked(_by_name(folder / LATEST, steps))


def _text(tracker: Path) -> str:
    with tracker.open(errors="replace") as file:
        return file.read(1000).strip().replace("\0", "?")


def _by_deepspeed(folder: Path, tags: Sequence[Path]) -> Tracked:
    if not (tracker := next((folder / name for name in (LATEST, UNIVERSAL) if (folder / name).is_file()), None)):
        gap = f"{folder / LATEST} is missing or no file, so DeepSpeed's load_checkpoint loads nothing"
        return Tracked(gaps=[f"{gap}. If your code names the tag, give the tag's path"])
    if not (tag := _text(tracker)):
        raise DamageError(f"{tracker} is empty, so DeepSpeed's load_checkpoint fails")
    if len(tag) > 255 or not (folder / tag).is_dir():
        raise DamageError(f"{tracker} names the tag {tag}, which is missing")
    return Tracked(folder / tag if (folder / tag).parent == folder else None, tags)


def _by_megatron(tracker: Path, iterations: Sequence[Path], steps: Sequence[tuple[int, Path]]) -> Tracked:
    if (text := _text(tracker)) == RELEASE:
        if not (release := tracker.with_name(RELEASE)).is_dir():
            raise DamageError(f"{tracker} names {RELEASE}, which is missing")
        trained = [path.name for number, path in sorted(steps) if number]
        effect = "so Megatron loads only the weights of that and starts at iteration 0"
        advice = f", passing over {trained[-1]}" if trained else f". To check those weights alone, give {release}"
        gaps = [f"{tracker} names {RELEASE}, {effect}{advice}"]
        return Tracked(release, [*iterations, *(path for _, path in steps)], gaps)
    if text.isdecimal() and (step := tracker.with_name(f"iter_{int(text[:200]):07}")).is_dir():
        return Tracked(step, iterations)
    # Other trainers keep the file, and name their steps in their own way.
    if found := _by_name(tracker, () if iterations else steps):
        return Tracked(found)
    raise DamageError(f"{tracker} is damaged: it holds neither a number nor {RELEASE}")


def _by_name(tracker: Path, steps: Sequence[tuple[int, Path]]) -> Path | None:
    """Return the step that a file, or a link, names by its name or its number."""
    if tracker.is_symlink() and STEP.fullmatch(tracker.readlink().name.partition(".")[0]):
        text = tracker.readlink().name
    elif tracker.is_file():
        text = Path(_text(tracker)).name
    else:
        return None
    named = STEP.fullmatch(text)
    found = [path for _, path in steps if path.name == text]
    if found := found or [path for number, path in steps if named and number == int(named[3])]:
        return found[0]
    if named and not tracker.with_name(text).exists():
        raise DamageError(f"{tracker} names step {named[3]}, which is missing")
    return None
