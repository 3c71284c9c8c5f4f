"""A DCP checkpoint turned into one torch.save file. `torch_file` loads it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from .dcp import save_dcp


def save_consolidated(directory: Path, tree: Any) -> None:
    save_dcp(directory, tree)
    if torch.distributed.get_rank() == 0:
        dcp_to_torch_save(directory / "dcp", directory / "state.pt")
