"""set_optimizer_state_dict before torch 2.7 drops the settings of an empty parameter group, so step() fails."""

import sys
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.AdamW([{"params": model.parameters()}, {"params": [], "weight_decay": 0.0}])
if step == "save":
    Path(directory).mkdir()
    torch.save(get_optimizer_state_dict(model, optimizer), f"{directory}/optimizer.pt")
else:
    set_optimizer_state_dict(model, optimizer, optim_state_dict=torch.load(f"{directory}/optimizer.pt"))
    optimizer.step()
