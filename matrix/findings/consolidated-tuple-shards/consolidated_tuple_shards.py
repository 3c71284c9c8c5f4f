"""dcp_to_torch_save gives only one rank's shard of a DTensor inside a tuple."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._tensor import Shard, distribute_tensor
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh


def run(rank: int, store: str, step: str, directory: str) -> None:
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    weight = distribute_tensor(torch.arange(4.0), mesh, [Shard(0)])
    if step == "save":
        dcp.save({"weights": (weight,)}, checkpoint_id=directory)
        if rank == 0:
            dcp_to_torch_save(directory, f"{directory}/state.pt")
    else:
        [whole] = torch.load(f"{directory}/state.pt", weights_only=False)["weights"]
        loaded = whole.to_local() if hasattr(whole, "to_local") else whole
        assert loaded.numel() == weight.numel(), f"differs: the file holds {loaded}, of {weight.numel()} elements"


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"file://{folder}/store", *sys.argv[1:]), 2, start_method="fork")
