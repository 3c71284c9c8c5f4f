"""dcp.load replaces a DTensor inside a tuple with what was saved, unsharded. Inside a list it stays sharded."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._tensor import Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh

step, directory = sys.argv[1:]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if step == "save":
    weight = torch.ones(2)
    dcp.save({"weights": (weight,)}, checkpoint_id=directory)
else:
    template = distribute_tensor(torch.zeros(2), init_device_mesh("cpu", (1,)), [Shard(0)])
    state = {"weights": (template,)}
    dcp.load(state, checkpoint_id=directory)
    loaded = getattr(state["weights"][0], "placements", "a plain tensor")
    assert loaded == template.placements, f"differs: loaded {loaded}, asked for {template.placements}"
