"""DTensor.full_tensor() before torch 2.10 fails where it has to pad a shard that has no elements."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed._tensor import Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh


def run(rank: int, store: str, step: str, directory: str) -> None:
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=4)
    if step == "save":
        weight = distribute_tensor(torch.ones(3, 1), init_device_mesh("cpu", (2, 2)), [Shard(1), Shard(0)])
        whole = weight.full_tensor()
        if rank == 0:
            Path(directory).mkdir()
            torch.save(whole, f"{directory}/weight.pt")
    else:
        torch.load(f"{directory}/weight.pt")
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        # Every rank prints its own error: one fails, and the others then lose their connection to it.
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run, args=(rank, f"file://{folder}/store", *sys.argv[1:])) for rank in range(4)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    sys.exit(any(process.exitcode for process in ranks))
