"""In the stack that saved, turn the DCP folder into one torch.save file. Any version of torch reads that."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def example_state(start: int) -> Any:
    return {"model": {"weight": start + torch.arange(6.0).reshape(2, 3)}, "scheduler": {"last_epoch": start}}


def save(directory: Path, cure: bool = True) -> Any:
    state = example_state(7)
    dcp.save(state, checkpoint_id=directory / "dcp")
    if cure and torch.distributed.get_rank() == 0:
        dcp_to_torch_save(directory / "dcp", directory / "state.pt")
    return state


def load(directory: Path, cure: bool = True) -> Any:
    if cure:
        return torch.load(directory / "state.pt", weights_only=True)
    state = example_state(0)
    dcp.load(state, checkpoint_id=directory / "dcp")
    return state
