"""set_optimizer_state_dict of torch 2.3 looks for state under both names of a tied weight, and only one is saved."""

import sys
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.ModuleDict({"embed": torch.nn.Embedding(2, 2), "head": torch.nn.Linear(2, 2)})
model.head.weight = model.embed.weight
optimizer = torch.optim.AdamW(model.parameters())
if step == "save":
    Path(directory).mkdir()
    torch.save(get_optimizer_state_dict(model, optimizer), f"{directory}/optimizer.pt")
else:
    set_optimizer_state_dict(model, optimizer, optim_state_dict=torch.load(f"{directory}/optimizer.pt"))
