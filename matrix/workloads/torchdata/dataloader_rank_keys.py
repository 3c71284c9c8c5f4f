"""Save a StatefulDataLoader under one key for each data-parallel rank, and do not check the world size."""

import pickle
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch_resume import Samples, load_and_finish, stop_and_save
from torchdata.stateful_dataloader import StatefulDataLoader

REQUIRES = ["torchdata.stateful_dataloader"]


class ByRank:
    def __init__(self) -> None:
        self.loader, self.key = StatefulDataLoader(Samples()), f"dp_rank_{dist.get_rank()}"

    def state_dict(self) -> dict[str, bytes]:
        return {self.key: pickle.dumps(self.loader.state_dict())}

    def load_state_dict(self, state: dict[str, bytes]) -> None:
        self.loader.load_state_dict(pickle.loads(state[self.key]))


def save(directory: Path) -> Any:
    state = ByRank()
    return stop_and_save(directory, state.loader, state)


def load(directory: Path) -> Any:
    state = ByRank()
    return load_and_finish(directory, state.loader, state, [state.key])
