"""After loading a consolidated checkpoint, turn the keys that were integers back into integers."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def save(directory: Path, cure: bool = True) -> Any:
    state = {"state": {0: {"exp_avg": torch.arange(3.0)}, 1: {"exp_avg": torch.ones(2)}}}
    dcp.save(state, checkpoint_id=directory / "dcp")
    dcp_to_torch_save(directory / "dcp", directory / "state.pt")
    return state


def load(directory: Path, cure: bool = True) -> Any:
    state = torch.load(directory / "state.pt", weights_only=True)
    if cure:
        state["state"] = {int(key): value for key, value in state["state"].items()}
    return state
