"""dcp.save before torch 2.8 fails on a dimension that is split twice and leaves some ranks an empty shard."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._tensor import Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh


def run(rank: int, store: str, step: str, directory: str) -> None:
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=4)
    if step == "save":
        weight = distribute_tensor(torch.ones(2), init_device_mesh("cpu", (2, 2)), [Shard(0), Shard(0)])
        dcp.save({"weight": weight}, checkpoint_id=directory)
    else:
        dcp.load({"weight": torch.zeros(2)}, checkpoint_id=directory)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"file://{folder}/store", *sys.argv[1:]), 4, start_method="fork")
