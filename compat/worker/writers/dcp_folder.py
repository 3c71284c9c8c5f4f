"""A DCP folder, from one rank. DCP reshards as it loads, so any world size can read it."""

from __future__ import annotations

from pathlib import Path

import torch.distributed.checkpoint as dcp

from .spools import Spools
from .torch_file import state_of


def write(spools: Spools, target: Path) -> None:
    dcp.save(state_of(spools), checkpoint_id=target)
