"""Stop a data loader in mid-epoch, resume it, and account for every sample and every saved key."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

SAMPLES = 48
STEPS_BEFORE_THE_STOP = 3


class Samples(torch.utils.data.IterableDataset):
    """Rank r takes every world-size-th sample from r on, and counts how many it has given."""

    def __init__(self) -> None:
        self.given = 0

    def __iter__(self) -> Iterator[int]:
        for sample in range(dist.get_rank(), SAMPLES, dist.get_world_size())[self.given :]:
            self.given += 1
            yield sample

    def state_dict(self) -> dict[str, int]:
        return {"given": self.given}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.given = state["given"]


def from_all_ranks(items: list[Any]) -> list[Any]:
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, items)
    return [item for part in gathered for item in part]


def stop_and_save(directory: Path, loader: Any, state: Any) -> Any:
    seen = from_all_ranks([int(batch) for batch in itertools.islice(loader, STEPS_BEFORE_THE_STOP)])
    dcp.save({"dataloader": state}, checkpoint_id=directory / "step")
    if dist.get_rank() == 0:
        (directory / "seen.json").write_text(json.dumps(seen))
    return {"repeated_samples": set(), "skipped_samples": set(), "state_that_no_rank_read": set()}


def load_and_finish(directory: Path, loader: Any, state: Any, keys: list[str]) -> Any:
    dcp.load({"dataloader": state}, checkpoint_id=directory / "step")
    seen = Counter(json.loads((directory / "seen.json").read_text()) + from_all_ranks([int(batch) for batch in loader]))
    saved = dcp.FileSystemReader(directory / "step").read_metadata().state_dict_metadata
    return {
        "repeated_samples": {sample for sample, times in seen.items() if times > 1},
        "skipped_samples": set(range(SAMPLES)) - set(seen),
        "state_that_no_rank_read": set(saved) - {f"dataloader.{key}" for key in from_all_ranks(keys)},
    }
