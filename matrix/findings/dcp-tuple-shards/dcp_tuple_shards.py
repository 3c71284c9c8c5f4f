"""DCP saves only one rank's shard of a DTensor inside a tuple, and loads it on every rank."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._tensor import Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh


def run(rank: int, store: str, step: str, directory: str) -> None:
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    weight = distribute_tensor(torch.arange(4.0), mesh, [Shard(0)])
    if step == "save":
        dcp.save({"weights": (weight,)}, checkpoint_id=directory)
    else:
        state = {"weights": (distribute_tensor(torch.zeros(4), mesh, [Shard(0)]),)}
        dcp.load(state, checkpoint_id=directory)
        loaded, saved = state["weights"][0].to_local(), weight.to_local()
        assert torch.equal(loaded, saved), f"differs: loaded {loaded}, saved {saved} on rank {rank}"


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"file://{folder}/store", *sys.argv[1:]), 2, start_method="fork")
