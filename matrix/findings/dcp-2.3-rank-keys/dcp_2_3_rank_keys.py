"""Where each rank has its own key in a dict without tensors, DCP of torch 2.3 saves the dict of one rank only."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp


class Loader:
    def __init__(self, rank: int, position: int) -> None:
        self.key, self.position = f"dp_rank_{rank}", position

    def state_dict(self) -> dict[str, int]:
        return {self.key: self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.position = state[self.key]


def run(rank: int, store: str, step: str, directory: str) -> None:
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    if step == "save":
        dcp.save({"dataloader": Loader(rank, position=7)}, checkpoint_id=directory)
    else:
        dcp.load({"dataloader": Loader(rank, position=0)}, checkpoint_id=directory)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"file://{folder}/store", *sys.argv[1:]), 2, start_method="fork")
