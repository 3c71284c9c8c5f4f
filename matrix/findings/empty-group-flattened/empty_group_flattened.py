"""set_optimizer_state_dict raises on a flattened state if a parameter group is empty."""

import sys
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.AdamW([{"params": model.parameters()}, {"params": [], "weight_decay": 0.0}])
options = StateDictOptions(flatten_optimizer_state_dict=True)
if step == "save":
    Path(directory).mkdir()
    torch.save(get_optimizer_state_dict(model, optimizer, options=options), f"{directory}/optimizer.pt")
else:
    set_optimizer_state_dict(model, optimizer, torch.load(f"{directory}/optimizer.pt"), options=options)
