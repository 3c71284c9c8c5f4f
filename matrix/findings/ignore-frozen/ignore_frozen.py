"""Under DDP, set_model_state_dict before torch 2.7 looks up the parameters that ignore_frozen_params left out."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, set_model_state_dict

step, directory = sys.argv[1:]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
layers = torch.nn.ModuleDict({"body": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 2)})
layers.body.requires_grad_(False)
model = torch.nn.parallel.DistributedDataParallel(layers)
options = StateDictOptions(ignore_frozen_params=True, strict=False)
if step == "save":
    Path(directory).mkdir()
    torch.save(get_model_state_dict(model, options=options), f"{directory}/model.pt")
else:
    set_model_state_dict(model, torch.load(f"{directory}/model.pt"), options=options)
