"""After dcp_to_torch_save, an int32 DTensor inside a tuple has the dtype float32."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._tensor import Replicate, distribute_tensor
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh

step, directory = sys.argv[1:]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if step == "save":
    weight = distribute_tensor(torch.ones(2, dtype=torch.int32), init_device_mesh("cpu", (1,)), [Replicate()])
    dcp.save({"weights": (weight,)}, checkpoint_id=directory)
    dcp_to_torch_save(directory, f"{directory}/state.pt")
else:
    [loaded] = torch.load(f"{directory}/state.pt", weights_only=False)["weights"]
    assert loaded.dtype == torch.int32, f"differs: its dtype is {loaded.dtype}"
