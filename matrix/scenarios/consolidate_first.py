"""In the stack that saved, turn the DCP folder into one torch.save file. Any version of torch reads that."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def save(directory: Path) -> Any:
    state = {"model": {"weight": torch.arange(6.0).reshape(2, 3)}, "step": 7}
    dcp.save(state, checkpoint_id=directory / "dcp")
    if torch.distributed.get_rank() == 0:
        dcp_to_torch_save(directory / "dcp", directory / "state.pt")
    return state


def load(directory: Path) -> Any:
    return torch.load(directory / "state.pt", weights_only=True)
