"""Find the tag that DeepSpeed's `load_checkpoint` takes, and verify that its folder has all that is read."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compat.checkpoints.files import DamageError
from compat.checkpoints.layouts import Folder, Layout, ParallelFiles, TrackedStep, read_tracker
from compat.model.wording import count_of

LATEST, UNIVERSAL = "latest", "latest_universal"
# accelerate gives DeepSpeed the tag of each model itself.
ACCELERATE_TAG = re.compile(r"pytorch_model(_\d+)?")
# Under ZeRO 3, each data-parallel rank has a file of the model too.
MODEL = re.compile(r"(?:zero_pp_rank_(?P<dp>\d+)_)?mp_rank_(?P<mp>\d+)_model_states\.pt")
OPTIMISER = re.compile(r"(?P<bf16>bf16_)?zero_pp_rank_(?P<dp>\d+)_mp_rank_(?P<mp>\d+)_?optim_states\.pt")
EXPERT = re.compile(r"((?:layer_\d+_)?expert_)(\d+)(_mp_rank_\d+_model_states\.pt)")
EXPERT_OPTIMISER = re.compile(r"(expp_rank_)(\d+)(_mp_rank_\d+_optim_states\.pt)")
PIPELINE_LAYER = re.compile(r"(layer_\d+)(-.*model_states\.pt)")
# A universal checkpoint has a folder for each parameter, with a file for each of the optimiser's values.
UNIVERSAL_VALUE = re.compile(r"zero/([^/]+)/([^/]+)\.pt")
UNIVERSAL_OPTIMISER = "zero/optimizer_state.pt"
FILES = (MODEL, OPTIMISER, EXPERT, EXPERT_OPTIMISER, PIPELINE_LAYER)


def tracked_tag(folder: Path, children: Sequence[Path]) -> TrackedStep | None:
    """Return what a run's tracker says, or None if the run is not DeepSpeed's."""
    tags = [child for child in children if _is_tag(child)]
    if tags and all(ACCELERATE_TAG.fullmatch(tag.name) for tag in tags):
        return TrackedStep()
    if not tags and not ((folder / "zero_to_fp32.py").exists() and (folder / LATEST).is_file()):
        return None
    if not (tracker := next((folder / name for name in (LATEST, UNIVERSAL) if (folder / name).is_file()), None)):
        gap = f"{folder / LATEST} is missing or no file, so DeepSpeed's load_checkpoint loads nothing"
        return TrackedStep(gaps=[f"{gap}. If your code names the tag, give the tag's path"])
    if not (tag := read_tracker(tracker)):
        raise DamageError(f"{tracker} is empty, so DeepSpeed's load_checkpoint fails")
    if len(tag) > 255 or not (folder / tag).is_dir():
        raise DamageError(f"{tracker} names the tag {tag}, which is missing")
    return TrackedStep(folder / tag if (folder / tag).parent == folder else None, tags)


def check_deepspeed(folder: Folder, layout: Layout) -> None:
    own = {match[0] for pattern in FILES for match in folder.matches(pattern)}
    if not own and UNIVERSAL_OPTIMISER not in folder.items:
        return
    layout.checked |= own
    models, optimisers = folder.matches(MODEL), folder.matches(OPTIMISER)
    saved: Mapping[str, Any] = next((folder.items[m[0]].entries for m in models if m[0] in folder.items), {})
    mp = _size(saved.get("mp_world_size"), [m["mp"] for m in (*models, *optimisers)])
    dp = _size(saved.get("dp_world_size"), [m["dp"] for m in (*models, *optimisers)])
    layout.notes.append(f"it is from DeepSpeed, on {dp} data-parallel by {count_of(mp, 'model-parallel rank')}")
    ranks = [(f"zero_pp_rank_{d}_", f"mp_rank_{m:02}") for d in range(dp) for m in range(mp)]
    is_stage_3 = any(m["dp"] for m in models)
    if not models:
        layout.gaps.append(f"{folder.path} lacks the model_states.pt that DeepSpeed saves beside its optimiser's files")
        return
    wanted = dict.fromkeys(f"{data * is_stage_3}{model}_model_states.pt" for data, model in ranks)
    layout.lacks(folder.path, [name for name in wanted if name not in folder.names], "so DeepSpeed's load fails")
    if "zero" in folder.names and not optimisers:
        _check_universal(folder, layout, saved.get("parameters", ()))
        return
    is_zero = bool(optimisers or saved.get("param_shapes"))
    if is_zero:
        prefix = "bf16_" * any(m["bf16"] for m in optimisers)
        held = {f"{prefix}zero_pp_rank_{m['dp']}_mp_rank_{m['mp']}_optim_states.pt" for m in optimisers}
        files = (f"{prefix}{data}{model}_optim_states.pt" for data, model in ranks)
        layout.lacks(folder.path, [name for name in files if name not in held], "so the optimiser is not restored")
    elif not saved.get("optimizer") and not folder.matches(EXPERT_OPTIMISER):
        if "param_shapes" in saved and not folder.matches(EXPERT):  # the engine had no optimiser
            layout.caveats.append("it holds the model alone, so a resume starts the optimiser afresh")
        else:
            layout.gaps.append(f"{folder.path} lacks the optimiser: no optim_states.pt is there")
    _check_experts_and_layers(folder, layout)
    cure = "convert it with DeepSpeed's ds_to_universal.py"
    if (folder.path.parent / UNIVERSAL).is_file():
        cure += f". If {UNIVERSAL} already names a conversion of this step, give that tag's path"
    layout.rank_files.append(ParallelFiles("DeepSpeed's files", mp, dp if is_zero or is_stage_3 else None, cure))


def _check_universal(folder: Folder, layout: Layout, recorded: Sequence[str]) -> None:
    """Require the weight and Adam's values of each parameter that trains. A frozen one can have its weight alone."""
    layout.notes.append("it is a universal checkpoint, which loads at any world size")
    layout.rank_files.append(ParallelFiles("DeepSpeed's universal checkpoint", 1))
    held = [match for name in folder.items if (match := UNIVERSAL_VALUE.fullmatch(name))]
    trained = {match[1] for match in held if match[2] != "fp32"}
    # A pipeline records other names than those of its folders.
    if not held or any(match[1] in recorded for match in held):
        trained.update(recorded)
    values = ["fp32", "exp_avg", "exp_avg_sq", *{"step"}.intersection(match[2] for match in held)]
    wanted = [UNIVERSAL_OPTIMISER, *(f"zero/{name}/{value}.pt" for name in sorted(trained) for value in values)]
    missing = [name for name in wanted if name not in folder.items]
    layout.lacks(folder.path, missing, "so DeepSpeed does not restore the whole state")


def _is_tag(path: Path) -> bool:
    return path.is_dir() and any(pattern.fullmatch(file.name) for file in path.iterdir() for pattern in FILES)


def _size(recorded: Any, numbers: list[str | None]) -> int:
    """Return the number of ranks. Only a size that was recorded shows that the last rank's files are gone."""
    return recorded if isinstance(recorded, int) else max(int(number or 0) for number in [*numbers, "0"]) + 1


def _check_experts_and_layers(folder: Folder, layout: Layout) -> None:
    experts, layers = defaultdict(set), defaultdict(set)
    for match in (*folder.matches(EXPERT), *folder.matches(EXPERT_OPTIMISER)):
        experts[match[1], match[3]].add(int(match[2]))
    wanted = [f"{before}{number}{after}" for (before, after), held in experts.items() for number in range(max(held))]
    for match in folder.matches(PIPELINE_LAYER):
        layers[match[1]].add(match[2])
    wanted += [layer + part for layer in layers for part in sorted(set().union(*layers.values()))]
    layout.lacks(folder.path, [name for name in wanted if name not in folder.names], "so DeepSpeed's load fails")
