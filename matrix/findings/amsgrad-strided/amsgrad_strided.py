"""Under FSDP2 with tensor parallelism, torch 2.8 loads amsgrad's maximum into other rows than it belongs to."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module


def run(rank: int, store: str, step: str, directory: str) -> None:
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=4)
    model = torch.nn.Linear(1, 4, bias=False)
    if step == "load":
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
        fully_shard(parallelize_module(model, mesh["tensor"], ColwiseParallel()), mesh=mesh["data"])
    optimizer = torch.optim.Adam(model.parameters(), amsgrad=True)
    if step == "save":
        model.weight.grad = torch.arange(1.0, 5.0).reshape(4, 1)
        optimizer.step()  # after one step, the maximum is the second moment itself
        dcp.save(get_optimizer_state_dict(model, optimizer), checkpoint_id=directory)
    else:
        state = get_optimizer_state_dict(model, optimizer)
        dcp.load(state, checkpoint_id=directory)
        set_optimizer_state_dict(model, optimizer, state)
        moment, maximum = (optimizer.state[model.weight][key].to_local() for key in ("exp_avg_sq", "max_exp_avg_sq"))
        assert torch.equal(moment, maximum), f"differs: rank {rank} has the maximum {maximum} for the moment {moment}"


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"file://{folder}/store", *sys.argv[1:]), 4, start_method="fork")
