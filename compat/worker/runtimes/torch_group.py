"""Join a process to the other torch ranks, on gloo."""

from __future__ import annotations

import os

import torch.distributed as dist

from ..failures import UnsupportedError


def probe(processes: int, devices: int) -> None:
    if devices > 1:
        raise UnsupportedError(
            f"a torch rank has one device; for world size {processes * devices}, use {processes * devices}x1"
        )


def start_torch(devices: int) -> None:
    # The ranks meet through a file, because the TCP store listens on every interface.
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = dist.FileStore(os.environ["RENDEZVOUS_FILE"], world)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world)
