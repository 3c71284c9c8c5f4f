"""Find the iteration that Megatron's `load_checkpoint` takes, and verify that its folder has all that is read."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from compat.checkpoints.files import DamageError, last_name, read_object
from compat.checkpoints.formats.dcp import DCP
from compat.checkpoints.layouts import Folder, Layout, ParallelFiles, TrackedStep, read_tracker, step_named_by
from compat.model.wording import count_of

TRACKER = "latest_checkpointed_iteration.txt"
RELEASE = "release"
ITERATION = re.compile(rf"iter_\d{{7,}}|{RELEASE}")
# The name has the tensor-parallel rank, and then the pipeline's and the experts' where those are in use.
RANK = re.compile(r"mp_rank_(\d+)((?:_\d{3})*)")
STATE, OPTIMISER, COMMON, CONFIG = "model_optim_rng.pt", "distrib_optim.pt", "common.pt", "metadata.json"
SIZES = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "expert_model_parallel_size")


def tracked_iteration(folder: Path, children: Sequence[Path], steps: Sequence[tuple[int, Path]]) -> TrackedStep | None:
    """Return what a run's tracker says, or None if the run is not Megatron's."""
    iterations = [child for child in children if _is_iteration(child)]
    if (folder / TRACKER).is_file():
        return _follow_tracker(folder / TRACKER, iterations, steps)
    if iterations and not (folder / "latest_train_state.pt").exists():
        return TrackedStep(gaps=[f"{folder / TRACKER} is missing, so Megatron loads nothing and starts afresh"])
    return None


def check_megatron(folder: Folder, layout: Layout) -> None:
    if folder.matches(RANK):
        _check_ranks(folder, layout)
    elif (whole := folder.items.get(".")) and whole.format is DCP:
        config = read_object(folder.path / CONFIG) if ITERATION.fullmatch(last_name(folder.path)) else {}
        if COMMON in folder.names and ITERATION.fullmatch(last_name(folder.path)) and "sharded_backend" not in config:
            layout.lacks(folder.path, [CONFIG], "by which Megatron knows a distributed checkpoint")
        has_common = COMMON in folder.names or any(key.startswith("common_state") for key in whole.keys)
        if "sharded_backend" in config and not has_common:
            layout.lacks(folder.path, [COMMON], "so Megatron's load fails")


def _is_iteration(path: Path) -> bool:
    if not ITERATION.fullmatch(path.name) or not path.is_dir():
        return False
    return any(RANK.fullmatch(child.name) or child.name == COMMON for child in path.iterdir())


def _follow_tracker(tracker: Path, iterations: Sequence[Path], steps: Sequence[tuple[int, Path]]) -> TrackedStep:
    if (text := read_tracker(tracker)) == RELEASE:
        if not (release := tracker.with_name(RELEASE)).is_dir():
            raise DamageError(f"{tracker} names {RELEASE}, which is missing")
        trained = [path.name for number, path in sorted(steps) if number]
        effect = "so Megatron loads only the weights of that and starts at iteration 0"
        advice = f", passing over {trained[-1]}" if trained else f". To check those weights alone, give {release}"
        gaps = [f"{tracker} names {RELEASE}, {effect}{advice}"]
        return TrackedStep(release, [*iterations, *(path for _, path in steps)], gaps)
    if text.isdecimal() and (step := tracker.with_name(f"iter_{int(text[:200]):07}")).is_dir():
        return TrackedStep(step, iterations)
    # Other trainers keep the file, and name their steps in their own way.
    if found := step_named_by(tracker, () if iterations else steps):
        return TrackedStep(found)
    raise DamageError(f"{tracker} is damaged: it holds neither a number nor {RELEASE}")


def _check_ranks(folder: Folder, layout: Layout) -> None:
    ranks = {tuple(map(int, re.findall(r"\d+", match[0]))): match[0] for match in folder.matches(RANK)}
    layout.checked |= set(ranks.values())
    states = [folder.items[name] for rank in ranks.values() if (name := f"{rank}/{STATE}") in folder.items]
    arguments: Mapping[str, Any] = states[0].entries.get("args", {}) if states else {}
    tensor, pipeline, expert = (_size(arguments, name) for name in SIZES)
    sizes = [max(numbers) + 1 for numbers in zip(*ranks, strict=False)]
    if SIZES[0] in arguments:
        sizes = [tensor, *(size for size in (pipeline, expert) if size > 1)]
    # Experts may lie across the tensor-parallel ranks, and then not every pairing of the two is saved.
    places = product(*map(range, sizes)) if expert == 1 else _one_for_each_expert(ranks, sizes)
    wanted = ["_".join([f"mp_rank_{first:02}", *(f"{rank:03}" for rank in rest)]) for first, *rest in places]
    missing = [
        name for name in wanted if name not in folder.names and tuple(map(int, name.split("_")[2:])) not in ranks
    ]
    is_release = last_name(folder.path) == RELEASE
    has_optimiser = not states or "optimizer" in states[0].keys
    files = [STATE] * bool(states or (ITERATION.fullmatch(last_name(folder.path)) and not folder.items))
    is_distributed = arguments.get("use_distributed_optimizer") and not arguments.get("no_save_optim")
    if not is_release and ((is_distributed and has_optimiser) or any(n.endswith(OPTIMISER) for n in folder.items)):
        files.append(OPTIMISER)
    missing += [
        f"{rank}/{file}" for rank in ranks.values() for file in files if not (folder.path / rank / file).exists()
    ]
    layout.lacks(folder.path, missing, "so Megatron's load fails")
    if is_release:
        layout.caveats.append("it is a release, of which Megatron loads the weights alone and starts at iteration 0")
    elif not has_optimiser:
        layout.caveats.append("it holds no optimiser, so Megatron loads it only with --no-load-optim or --finetune")
    layout.notes.append(f"it is laid out as Megatron's, for {count_of(len(ranks), 'model-parallel rank')}")
    model_ranks = math.prod(sizes) if expert == 1 else math.lcm(tensor, expert) * pipeline
    layout.rank_files.append(ParallelFiles("the mp_rank folders", model_ranks))


def _size(arguments: Mapping[str, Any], name: str) -> int:
    return size if isinstance(size := arguments.get(name), int) else 1


def _one_for_each_expert(ranks: Mapping[tuple[int, ...], str], sizes: list[int]) -> list[tuple[int, ...]]:
    held = {place[1:] for place in ranks}
    return [(0, *rest) for rest in product(*map(range, sizes[1:])) if rest not in held]
