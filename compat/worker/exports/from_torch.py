"""The first hop of a route out of torch: the native checkpoint, and its tensors by name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from ..integrations.dcp import save_dcp
from ..runtimes.torch_arrays import gathered
from .files import exporting, flatten


def export_from_torch(directory: Path, tree: Any, live: bool, write: Callable[[dict[str, Any]], None]) -> None:
    """With `live`, from the tensors in memory, which keep their strides and share their storage."""
    save_dcp(directory, flatten(tree))
    with exporting():
        flat = flatten(gathered(tree)) if live else {}
        if torch.distributed.get_rank() == 0:
            if not live:
                dcp_to_torch_save(directory / "dcp", directory / "whole.pt")
                flat = torch.load(directory / "whole.pt", weights_only=False)
            write(flat)
