"""What a trainer's folder must hold for a resume, and who wrote it on how many ranks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compat.subjects.checkpoints.identified import Identified, counted, read_object
from compat.subjects.checkpoints.names import own_name
from compat.subjects.checkpoints.pickled import attributes

WEIGHTS = r"(model|pytorch_model|adapter_model)([-_.].*)?(?<!\.json)(?<!\.md)(?<!\.txt)(?<!\.yaml)|global_step\d+"
# What Hugging Face's Trainer saves beside the weights, and what it does without a word if that is not there.
TRAINER_STATE = {
    "optimizer.pt": (r".*optimizer.*|global_step\d+", "start the optimiser and the schedule afresh"),
    "scheduler.pt": (r"scheduler\.pt|global_step\d+", "start the optimiser and the schedule afresh"),
    "rng_state.pth": (r"rng_state(_\d+)?\.pth", "draw other random numbers"),
}
RANK_IN_NAME = re.compile(r"(?i)(?!.*lora)(.*?(?:rng_state_|random_states_|process_(?=\d+-of-)|rank[-_]?))(\d+)(.*)")
ZERO = "zero_pp_rank_"  # DeepSpeed's
WORLD_IN_NAME = re.compile(r"(?:world_size_|-of-)(\d+)")


@dataclass(frozen=True)
class RankFiles:
    """Files whose names differ only in the number of a rank."""

    before: str
    after: str
    ranks: frozenset[int]

    def name(self, rank: int) -> str:
        return f"{self.before}{rank}{self.after}"


@dataclass
class Layout:
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # each is whole as a file, but a resume needs more
    rank_files: list[RankFiles] = field(default_factory=list)


def layout_of(folder: Path, names: Sequence[str], items: Mapping[str, Identified]) -> Layout:
    """`names` are those in the folder, and `items` those of them that were identified."""
    layout, world = Layout(rank_files=list(_rank_files(names))), None
    arguments = items["training_args.bin"].settings if "training_args.bin" in items else {}
    is_trainers = "per_device_train_batch_size" in arguments
    if is_trainers or "trainer_state.json" in names:
        world = attributes(arguments.get("distributed_state")).get("num_processes")
        _trainer(folder, names, arguments if is_trainers else None, world, layout)
    elif _has(names, r"random_states_\d+\.pkl") or {"optimizer.bin", "model.safetensors"} <= set(names):
        _accelerate(folder, names, layout)
    if "adapter_config.json" in names or _has(names, r"adapter_model\.(safetensors|bin)"):
        _adapter(folder, names, layout)
    if (
        _has(names, r".*-\d+-of-\d+\.(safetensors|bin)")
        and "config.json" in names
        and not _has(names, r".*index.*json")
    ):
        layout.gaps.append(f"{folder} lacks the index of its shards, without which transformers does not find them")
    if _has(names, f".*{ZERO}.*optim_states\\.pt") and not _has(names, r".*model_states\.pt"):
        layout.gaps.append(f"{folder} lacks the model_states.pt that DeepSpeed saves beside its optimiser's files")
    for files in layout.rank_files:
        stated = WORLD_IN_NAME.search(files.before) or WORLD_IN_NAME.search(files.after)
        count = int(stated[1]) if stated else world if world and "rng_state" in files.before else max(files.ranks) + 1
        if files.before.endswith(ZERO):  # each of its ranks writes a file of each kind
            count = max(max(each.ranks) + 1 for each in layout.rank_files if each.before.endswith(ZERO))
        layout.notes.append(f"{files.before}N{files.after} is there for {counted(len(files.ranks), 'rank')}")
        if (first := next((rank for rank in range(count) if rank not in files.ranks), None)) is not None:
            layout.gaps.append(f"{folder / files.name(first)} is missing, though at least {count} ranks saved")
    if "rng_state.pth" in names:
        layout.rank_files.append(RankFiles("rng_state_", ".pth", frozenset()))
    return layout


def _has(names: Sequence[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, name) for name in names)


def _rank_files(names: Sequence[str]) -> Iterator[RankFiles]:
    families = defaultdict(set)
    for match in filter(None, map(RANK_IN_NAME.fullmatch, names)):
        families[match[1], match[3]].add(int(match[2]))
    for (before, after), ranks in families.items():
        # With more gaps than files, "rank" probably means something else.
        if "rank" not in before.lower() or max(ranks) < 2 * len(ranks):
            yield RankFiles(before, after, frozenset(ranks))


def _trainer(
    folder: Path, names: Sequence[str], arguments: Mapping[str, Any] | None, world: int | None, layout: Layout
) -> None:
    version = read_object(folder / "config.json").get("transformers_version")
    step = read_object(folder / "trainer_state.json").get("global_step")
    facts = [f"transformers {version}" if version else "", f"step {step}" if step else ""]
    facts.append(counted(world, "rank") if isinstance(world, int) else "")
    known = ", ".join(filter(None, facts))
    layout.notes.append(f"it is from Hugging Face's Trainer{f' ({known})' if known else ''}")
    named = re.fullmatch(r"checkpoint-(\d+)", own_name(folder))
    if named and arguments and isinstance(step, int) and step != int(named[1]):
        layout.gaps.append(f"{folder / 'trainer_state.json'} is of step {step}, but its folder is of step {named[1]}")
    absent = {name: effect for name, (pattern, effect) in TRAINER_STATE.items() if not _has(names, pattern)}
    is_elsewhere = _has(names, r"checkpoint-\d+") or any(folder.glob("*/adapter_model.*"))
    if not _has(names, WEIGHTS) and not is_elsewhere:
        layout.gaps.append(f"{folder} lacks the model's weights: model.safetensors is missing")
    if "generation_config.json" in names and "config.json" not in names and "adapter_config.json" not in names:
        layout.gaps.append(f"{folder / 'config.json'} is missing, so from_pretrained cannot build the model")
    is_step = bool(named) and not (arguments or {}).get("save_only_model")
    if len(absent) == len(TRAINER_STATE) and not (is_step and arguments):
        layout.notes.append("it holds the model alone, so a resume starts the optimiser afresh")
        return
    if "trainer_state.json" not in names:
        absent["trainer_state.json"] = "fail, or count its steps from 0"
    # Without the Trainer's own arguments, it may be the folder of a program that only uses the same names.
    remarks = layout.gaps if arguments else layout.notes
    remarks += [f"{folder / name} is missing, so the Trainer would {effect}" for name, effect in absent.items()]


def _accelerate(folder: Path, names: Sequence[str], layout: Layout) -> None:
    layout.notes.append("it is from accelerate's save_state")
    needed = {
        "model.safetensors": (_has(names, r"optimizer.*"), WEIGHTS),
        "optimizer.bin": (_has(names, r"scheduler.*\.bin"), r"optimizer.*|pytorch_model"),
        "random_states_0.pkl": (True, r"random_states_\d+\.pkl"),
    }
    for name, (is_due, pattern) in needed.items():
        if is_due and not _has(names, pattern):
            layout.gaps.append(f"{folder / name} is missing, which accelerate's load_state reads")


def _adapter(folder: Path, names: Sequence[str], layout: Layout) -> None:
    config = read_object(folder / "adapter_config.json")
    if not _has(names, r"adapter_model\..*"):
        layout.gaps.append(f"{folder} lacks the adapter's weights: adapter_model.safetensors is missing")
    elif "adapter_config.json" not in names:
        layout.gaps.append(f"{folder / 'adapter_config.json'} is missing, without which PEFT cannot load the adapter")
    else:
        writer = f"PEFT {config.get('peft_version') or ''}".strip()
        base = config.get("base_model_name_or_path")
        layout.notes.append(f"it is an adapter from {writer}; its base model{f' {base}' if base else ''} is not in it")
