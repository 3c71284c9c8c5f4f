"""Resume torchtitan's own data loader, which keeps one key for each rank, and stores and checks the world size."""

from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch_resume import Samples, load_and_finish, stop_and_save
from torchtitan.components.dataloader import ParallelAwareDataloader

REQUIRES = ["torchtitan.components.dataloader"]


def new_loader() -> Any:
    return ParallelAwareDataloader(Samples(), dist.get_rank(), dist.get_world_size(), batch_size=1)


def save(directory: Path) -> Any:
    loader = new_loader()
    return stop_and_save(directory, loader, loader)


def load(directory: Path) -> Any:
    loader = new_loader()
    return load_and_finish(directory, loader, loader, [f"dp_rank_{dist.get_rank()}", "world_size"])
