"""With full_state_dict=True, set_optimizer_state_dict fails for SGD without momentum, which has no state."""

import sys
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
options = StateDictOptions(full_state_dict=True)
if step == "save":
    Path(directory).mkdir()
    torch.save(get_optimizer_state_dict(model, optimizer, options=options), f"{directory}/optimizer.pt")
else:
    set_optimizer_state_dict(model, optimizer, torch.load(f"{directory}/optimizer.pt"), options=options)
