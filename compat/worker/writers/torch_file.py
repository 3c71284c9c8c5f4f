"""One torch.save file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from ..failures import UnsupportedError
from ..spooled import Spooled
from .spools import Spools


def write(spools: Spools, target: Path) -> None:
    torch.save(state_of(spools), target)


def state_of(spools: Spools) -> Any:
    def make(source: Spooled) -> Any:
        if source["form"] != "tensor":
            return spools.value(source)
        if not hasattr(torch, source["dtype"]):
            raise UnsupportedError(f"this torch has no {source['dtype']}, the dtype of {'/'.join(source['keys'])}")
        dtype = getattr(torch, source["dtype"])
        flat = torch.frombuffer(spools.data(source), dtype=dtype) if source["length"] else torch.empty(0, dtype=dtype)
        return flat.reshape(source["shape"])

    return spools.tree(make)
