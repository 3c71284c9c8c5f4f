"""Tell which of the numbered things in a folder are the steps of a run, and which are the ranks or stages of a step."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from compat.checkpoints.names import BYSTANDER, files_in, own_name
from compat.checkpoints.orbax_files import STEP_METADATA, has_tree_files, is_manager_step, is_marked_step
from compat.model.errors import UsageError

STEP = re.compile(r"(?i)(?:(?:global_?|epoch=\d+-)?(step|iter|iteration|epoch)[-_=]?|(checkpoint|ckpt)[-_]?)?(\d+)")
# A manager's step, with any `step_prefix` and any `step_format_fixed_length`.
MANAGER_STEP = re.compile(r"(?s)(.*_)?([0-9]+)")
PREFIXED = re.compile(r"(?i)([a-z]+(?:[-_][a-z]+)*)[-_](\d+)")
# Words that count the parts of one step, and words that count runs.
PARTS = re.compile(
    r"(?i)(?:rank|shard|stage|process|partition|node|worker|layer|expert|replica|device"
    r"|(?<![a-z])(?:part|proc|host|gpu|cuda|tpu|chunk|block|[dtpme]p))s?(?![a-z])"
)
RUNS = re.compile(r"(?i)seed|fold|trial|version")
ACCELERATE_FILE = re.compile(r"random_states_\d+\.pkl|optimizer(_\d+)?\.bin")


class AmbiguousStepError(UsageError):
    """Numbered things may be the steps of a run, or the ranks of one step."""


class Within(Enum):
    """What a folder is known to be."""

    UNKNOWN = "unknown"
    MAYBE_STEP = "maybe a step"  # a bare number also names a job
    STEP = "a step, or a part of one"


@dataclass(frozen=True)
class Series:
    steps: dict[int, list[Path]]
    library: str = ""  # that resumes from the highest number, whatever it holds

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.steps.values() for path in paths]


def place_of(folder: Path) -> Within:
    """Return what the name of a path that the user gave says of it."""
    names = (own_name(folder), folder.resolve().name)
    if any(STEP.fullmatch(name) and not name.isdigit() for name in names):
        return Within.STEP
    is_hinted = any(name.isdigit() or PARTS.fullmatch(name) for name in names)
    is_hinted = is_hinted or bool(STEP.fullmatch(folder.resolve().parent.name))
    return Within.MAYBE_STEP if is_hinted else Within.UNKNOWN


def series_in(folder: Path, children: Sequence[Path], within: Within, is_tracked: bool) -> list[Series]:
    """Return one series for each way in which steps are named. A tracker file shows that the folder is a run."""
    if (folder / STEP_METADATA).exists() or (folder / "_METADATA").exists() or _is_array(folder):
        return []
    within = Within.UNKNOWN if is_tracked else within
    found = list(_of_managers(folder, children, within))
    taken = {path for series in found for path in series.paths}
    taken_words = {_word(match) for path in taken if (match := STEP.fullmatch(path.name))}
    for word, steps in _by_word([child for child in children if child not in taken]).items():
        paths = [path for each in steps.values() for path in each]
        if word in taken_words or not any(map(may_hold_checkpoint, paths)):
            continue
        if series := _of_trainer(paths, within):
            found.append(series)
        elif word not in ("", "checkpoint", "ckpt") or is_tracked or _are_steps(folder, word, steps, within):
            found.append(Series(steps))
    return found or (_prefixed(children) if within is not Within.STEP else [])


def may_hold_checkpoint(path: Path) -> bool:
    """Return false if it is all pictures, logs and settings."""
    if re.fullmatch(r"checkpoint-\d+", path.name) or not any(files_in(path)):
        return True
    return not all(BYSTANDER.fullmatch(file.name) for file in files_in(path))


def _may_be_ranks(numbers: Collection[int]) -> bool:
    """Ranks count from 0 or 1, and some may be lost."""
    return len(numbers) > 1 and max(numbers) <= 2 * len(numbers)


def _word(match: re.Match[str]) -> str:
    return (match[1] or match[2] or "").lower()


def _by_word(children: Sequence[Path]) -> dict[str, dict[int, list[Path]]]:
    found: dict[str, dict[int, list[Path]]] = defaultdict(dict)
    for child in sorted(children):
        name = child.name if child.is_dir() else re.sub(r"(\.[A-Za-z]\w*)+$", "", child.name)
        if (match := STEP.fullmatch(name.removesuffix("_gda"))) and child.suffix not in (".txt", ".log", ".png"):
            found[_word(match)].setdefault(int(match[3]), []).append(child)
    return found


def _of_managers(folder: Path, children: Sequence[Path], within: Within) -> Iterator[Series]:
    by_prefix: dict[str, dict[int, list[Path]]] = defaultdict(dict)
    for child in sorted(filter(Path.is_dir, children)):
        if match := MANAGER_STEP.fullmatch(child.name):
            by_prefix[match[1] or ""].setdefault(int(match[2]), []).append(child)
    for prefix, steps in by_prefix.items():
        paths = [path for each in steps.values() for path in each]
        if not any(map(is_manager_step, paths)):
            continue
        is_marked = any(map(is_marked_step, paths))
        if not is_marked and (PARTS.search(prefix) or RUNS.search(prefix) or within is Within.STEP):
            continue
        if _may_be_ranks(steps) and (PARTS.search(prefix) or (within is Within.STEP and 0 in steps)):
            raise _ambiguous(folder, steps)
        yield Series(steps, "Orbax")


def _of_trainer(paths: Sequence[Path], within: Within) -> Series | None:
    """Hugging Face's Trainer and accelerate look only at the names of folders."""

    def folders(prefix: str) -> dict[int, list[Path]]:
        named = (path for path in paths if path.is_dir() and re.fullmatch(prefix + r"\d+", path.name))
        return {int(path.name.removeprefix(prefix)): [path] for path in named}

    if (steps := folders("checkpoint-")) and not (within is Within.STEP and 0 in steps):
        return Series(steps, "the Trainer")
    steps = folders("checkpoint_")
    if any(ACCELERATE_FILE.fullmatch(file.name) for [step] in steps.values() for file in step.iterdir()):
        return Series(steps, "accelerate")
    return None


def _are_steps(folder: Path, word: str, steps: dict[int, list[Path]], within: Within) -> bool:
    """Decide for names that do not say what they count. What is no step is read, all of it."""
    paths = [path for each in steps.values() for path in each]
    if within is Within.STEP or (within is Within.MAYBE_STEP and not word and max(steps) <= 2 * len(steps)):
        return False
    if all(path.suffix and not path.is_dir() for path in paths) and 0 in steps and max(steps) <= 2 * len(steps):
        return False
    holding = {number: each for number, each in steps.items() if any(map(may_hold_checkpoint, each))}
    if not word and _may_be_ranks(holding) and not any(map(has_tree_files, paths)):
        raise _ambiguous(folder, holding)
    return True


def _prefixed(children: Sequence[Path]) -> list[Series]:
    """Numbers without a gap may count anything, so then all are read."""
    others = [child for child in children if child.name != "metadata" and may_hold_checkpoint(child)]
    matches = [PREFIXED.fullmatch(child.name) for child in others]
    steps = {int(match[2]): [child] for match, child in zip(matches, others, strict=True) if match}
    prefixes = {match[1] if match else "" for match in matches}
    if not steps or len(prefixes) > 1 or any(PARTS.search(each) or RUNS.search(each) for each in prefixes):
        return []
    return [Series(steps)] if max(steps) - min(steps) >= len(steps) and not _may_be_ranks(steps) else []


def _ambiguous(folder: Path, steps: dict[int, list[Path]]) -> AmbiguousStepError:
    first, last = steps[min(steps)][0], steps[max(steps)][0]
    return AmbiguousStepError(
        f"{folder} is ambiguous: {first.name} {'to' if len(steps) > 2 else 'and'} {last.name} may be the steps of a "
        f"run, or the ranks or stages of one step.\n  If they are steps, give the path of the step, such as {last}\n"
        "  If they are one step, give their folder a step's name, such as step_0; a link of that name will do"
    )


def _is_array(folder: Path) -> bool:
    """Its chunks are numbered too."""
    return any((each / name).exists() for each in (folder, folder.parent) for name in (".zarray", "zarr.json"))
