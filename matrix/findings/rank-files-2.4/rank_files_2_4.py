"""torch 2.4 refuses to copy a DTensor that another process saved, although both meshes hold the same ranks."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed._tensor import Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh

step, directory = sys.argv[1:]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
weight = distribute_tensor(torch.ones(2), init_device_mesh("cpu", (1,)), [Shard(0)])
if step == "save":
    Path(directory).mkdir(exist_ok=True)
    torch.save(weight, f"{directory}/rank0.pt")
else:
    weight.copy_(torch.load(f"{directory}/rank0.pt", weights_only=False))
