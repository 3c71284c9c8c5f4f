"""Each rank has its own random generator. With `own_keys` each is saved under its rank's key, else all under one."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp


def key(own_keys: bool) -> str:
    return f"rng_rank_{dist.get_rank()}" if own_keys else "rng"


def draws_of_all_ranks() -> Any:
    draws: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(draws, float(torch.rand(())))
    return {"draws": {f"rank_{rank}": draw for rank, draw in enumerate(draws)}}


def save(directory: Path, own_keys: bool = False) -> Any:
    torch.manual_seed(100 + dist.get_rank())
    dcp.save({key(own_keys): torch.get_rng_state()}, checkpoint_id=directory)
    return draws_of_all_ranks()


def load(directory: Path, own_keys: bool = False) -> Any:
    torch.manual_seed(0)
    state = {key(own_keys): torch.get_rng_state()}
    dcp.load(state, checkpoint_id=directory)
    torch.set_rng_state(state[key(own_keys)])
    return draws_of_all_ranks()
