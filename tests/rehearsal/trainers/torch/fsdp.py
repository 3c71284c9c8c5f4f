"""Train with FSDP2 under torchrun, and save in the background. The global batch is the same on any number of ranks."""

import argparse
from pathlib import Path

import loopback
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_model_state_dict, set_optimizer_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--dump-folder", type=Path, required=True)
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--flaw", default="none", choices=["none", "empty-optimizer", "one-generator", "late-init"])
job = parser.parse_args()

rank, world = loopback.init_process_group()
mesh = init_device_mesh("cpu", (world,))
saving_group = dist.new_group(backend="gloo")

torch.manual_seed(42)
model = nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Dropout(job.dropout), nn.Linear(16, 4))
fully_shard(model[0], mesh=mesh)
fully_shard(model, mesh=mesh)
optim = torch.optim.AdamW(model.parameters(), lr=5e-3)
torch.manual_seed(43 + rank)
# DCP takes a plain tensor under one key to be the same on all ranks, and keeps one copy.
rng_key = "rng" if job.flaw == "one-generator" else f"rng_{rank}"


def app_state(step):
    weights, moments = get_state_dict(model, optim)
    return {"model": weights, "optim": moments, "step": step, rng_key: torch.get_rng_state()}


step = 0
finished = sorted(job.dump_folder.glob("step-*/.metadata"))
if finished:
    if job.flaw == "empty-optimizer":
        # DCP fills only the entries that it is given, and a new optimiser has no moments yet.
        state = {"model": model.state_dict(), "optim": {"state": optim.state_dict()["state"]}}
        state |= {"step": 0, rng_key: torch.get_rng_state()}
        dcp.load(state, checkpoint_id=finished[-1].parent)
    else:
        state = app_state(0)
        dcp.load(state, checkpoint_id=finished[-1].parent)
        set_optimizer_state_dict(model, optim, state["optim"])
    set_model_state_dict(model, state["model"])
    torch.set_rng_state(state[rng_key])
    step = state["step"]
if not finished or job.flaw == "late-init":
    nn.init.zeros_(model[-1].bias)

pending = None
while step < job.steps:
    inputs = torch.randn(8, 8, generator=torch.Generator().manual_seed(step)).chunk(world)[rank]
    nn.functional.mse_loss(model(inputs), inputs[:, :4].cos()).backward()
    optim.step()
    optim.zero_grad()
    step += 1
    if step % 4 == 0:
        if pending:
            pending.result()
        folder = job.dump_folder / f"step-{step:07}"
        pending = dcp.async_save(app_state(step), checkpoint_id=folder, process_group=saving_group)
if pending:
    pending.result()
dist.destroy_process_group()
