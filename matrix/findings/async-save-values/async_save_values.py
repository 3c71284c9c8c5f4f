"""dcp.async_save of torch 2.3 refuses a NumPy value, which dcp.save accepts."""

import os
import sys

import numpy as np
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if step == "save":
    dcp.async_save({"loss": np.float32(0.5)}, checkpoint_id=directory).result()
else:
    dcp.load({"loss": np.float32(0.0)}, checkpoint_id=directory)
