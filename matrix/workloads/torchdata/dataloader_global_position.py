"""Keep one position for the whole job, which means the same at every world size."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch_resume import SAMPLES, load_and_finish, stop_and_save
from torchdata.stateful_dataloader import StatefulDataLoader

REQUIRES = ["torchdata.stateful_dataloader"]


class Samples(torch.utils.data.IterableDataset):
    def __init__(self) -> None:
        self.position = 0  # how many samples all ranks together have taken

    def __iter__(self) -> Iterator[int]:
        for sample in range(self.position + dist.get_rank(), SAMPLES, dist.get_world_size()):
            self.position += dist.get_world_size()
            yield sample

    def state_dict(self) -> dict[str, Any]:
        return {"position": torch.tensor(self.position)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = int(state["position"])


def save(directory: Path) -> Any:
    samples = Samples()
    return stop_and_save(directory, StatefulDataLoader(samples), samples)


def load(directory: Path) -> Any:
    samples = Samples()
    return load_and_finish(directory, StatefulDataLoader(samples), samples, ["position"])
