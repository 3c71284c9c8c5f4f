"""A DCP folder, from one rank. DCP reshards as it loads, so any world size can read it."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp

from .spools import Spools
from .torch_file import Tensors


@dataclasses.dataclass
class OneEntry:
    """Keeps DCP from taking apart a dict that torch 2.3 stored whole, and that a load therefore gives back whole."""

    value: Any


class Planner(dcp.DefaultSavePlanner):
    def transform_object(self, item: Any, value: Any) -> Any:
        return super().transform_object(item, value.value if isinstance(value, OneEntry) else value)


def write(spools: Spools, target: Path) -> None:
    dcp.save(spools.tree(Tensors(spools).leaf, OneEntry), checkpoint_id=target, planner=Planner())
